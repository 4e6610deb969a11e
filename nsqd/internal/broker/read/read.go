// Package read finds messages in a topic's log: by sequence, by position and by
// their tags. It changes nothing, and holds no lock while it reads.
package read

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// A Log reads one topic's confirmed messages.
//
// Each read ends by asking the lane whether it has ended, and then fails. Otherwise
// a message that is only damaged in this copy would pass for gone.
type Log struct {
	lane  volume.Lane
	topic *store.Topic
	log   *diskqueue.Log
	clock *job.Clock
}

// New returns the Log of a topic.
func New(lane volume.Lane, clock *job.Clock) Log {
	return Log{lane, lane.Topic(), lane.Topic().Log(), clock}
}

// ID returns the id of a sequence.
func (l Log) ID(seq uint64) protocol.ID { return protocol.ID(l.log.ID(seq)) }

// Seq undoes ID. For an id of another log it returns the greatest sequence.
func (l Log) Seq(id protocol.ID) uint64 { return l.log.Seq(uint64(id)) }

// Has reports whether an id is one of this log's, even if its message is gone.
func (l Log) Has(id protocol.ID) bool { return l.Seq(id) != math.MaxUint64 }

// First returns the oldest sequence that the log holds, or else its end.
func (l Log) First() uint64 { return min(l.log.First(), l.topic.End()) }

// End returns the sequence that follows the last message.
func (l Log) End() uint64 { return l.topic.End() }

// EndOf returns the sequence below which a bound covers this log: 0 if it names
// only others.
func (l Log) EndOf(b broker.Bound) uint64 {
	if b == nil {
		return math.MaxUint64
	}
	if i := slices.IndexFunc(b, l.Has); i >= 0 {
		return l.Seq(b[i]) + 1
	}
	return 0
}

// Extend returns a bound that also covers this log below end.
func (l Log) Extend(b broker.Bound, end uint64) broker.Bound {
	if end == 0 {
		return b
	}
	return append(b, l.ID(end-1))
}

// Count returns how many messages the log holds in [first, end), but for the
// cancelled ones.
func (l Log) Count(first, end uint64) (n uint64) {
	for first, end := range l.log.Ranges(first, end) {
		n += end - first - uint64(l.topic.CountCancelled(first, end))
	}
	return n
}

// Backlog counts the messages past the release mark.
func (l Log) Backlog() uint64 {
	end := l.topic.End() // first, as the mark may be following it
	return l.Count(l.topic.Mark(), end)
}

// Fill makes m the stored message, whose memory it shares.
func (l Log) Fill(m *broker.Message, stored *diskqueue.Message, attempts uint16) {
	m.ID, m.Seq, m.Attempts = l.ID(stored.Seq), stored.Seq, attempts
	m.Timestamp = meta.Timestamp(stored.Tags, stored.Time)
	m.Body, m.Tags = stored.Body, stored.Tags
}

func (l Log) get(reader *diskqueue.Reader, seq uint64) (*diskqueue.Message, error) {
	m, err := reader.Get(seq)
	return m, cmp.Or(l.lane.Ended(), err)
}

// Meta reads one message's tags, and the time at which it was stored.
func (l Log) Meta(seq uint64) (tags meta.Meta, stored int64, err error) {
	reader := l.log.NewReader()
	defer reader.Release()
	m, err := l.get(reader, seq)
	if err != nil {
		return meta.Meta{}, 0, err
	}
	tags, err = meta.Decode(m.Tags)
	return tags, m.Time, err
}

// Walk visits the messages in [from, to) that are neither void nor cancelled,
// in ranges that share the tags m, which may be nil.
func (l Log) Walk(from, to uint64, visit func(first, end uint64, m *meta.Meta)) error {
	for first, end := range l.topic.NotVoid(from, to) {
		if err := l.log.Walk(first, end, func(s diskqueue.Span) error {
			var m *meta.Meta
			if len(s.Tags) > 0 {
				decoded, err := meta.Decode(s.Tags)
				if err != nil {
					return fmt.Errorf("sequence %d: %w", s.First, err)
				}
				m = &decoded
			}
			for first, end := range l.topic.NotCancelled(max(s.First, first), min(s.End, end)) {
				visit(first, end, m)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return l.lane.Ended()
}

// Locate returns the sequence that a position names. It is at most the log's
// end, but may be below its start.
func (l Log) Locate(p policy.Position) (uint64, error) {
	seq, err := l.sequenceOf(p)
	return min(seq, l.topic.End()), err
}

// LocateWithin is Locate, but refuses a sequence or id past the log's end, and
// one below lowest.
func (l Log) LocateWithin(p policy.Position, lowest uint64) (uint64, error) {
	seq, err := l.sequenceOf(p)
	if err != nil {
		return 0, err
	}
	// What lies between the end and Next may have been seen before a crash.
	end := l.topic.End()
	if seq > max(end, l.log.Next()) || seq < lowest {
		return 0, fmt.Errorf("%w: %s is not within seq:%d to seq:%d", broker.ErrOutOfRange, p, l.First(), end)
	}
	return min(seq, end), nil
}

func (l Log) sequenceOf(p policy.Position) (uint64, error) {
	switch p.Kind {
	case policy.Newest:
		return l.topic.End(), nil
	case policy.AtSeq:
		return p.Seq, nil
	case policy.AtID:
		return l.Seq(p.ID), nil
	case policy.AtTime:
		return l.firstSince(job.Later(l.clock.Wall(), l.clock.Until(p.Time)))
	case policy.Ago:
		return l.firstSince(l.clock.Wall() - int64(p.Ago))
	}
	return l.First(), nil
}

func (l Log) firstSince(wall int64) (uint64, error) {
	seq, err := l.log.SeqAt(wall)
	return min(seq, l.topic.End()), cmp.Or(l.lane.Ended(), err)
}

// FirstYounger returns the first message that is younger than age, or else the
// log's end.
func (l Log) FirstYounger(age time.Duration) (uint64, error) {
	return l.firstSince(l.clock.Wall() - int64(age) + 1)
}

// Copy returns up to limit messages of [from, to) that are neither void nor
// cancelled, and the sequence to go on from.
func (l Log) Copy(from, to uint64, limit int, fits broker.Fits) (messages []broker.Message, next uint64, err error) {
	to = min(to, l.topic.End())
	f := l.NewFetcher(fits)
	defer f.Close()
	for first, end := range l.topic.NotVoid(from, to) {
		for first, end := range l.log.Ranges(first, end) {
			for seq := first; seq < end; seq++ {
				if len(messages) >= limit {
					return messages, seq, nil
				}
				if l.topic.Cancelled(seq) {
					continue
				}
				switch m, err := f.Fetch(seq, 0); {
				case err == nil:
					messages = append(messages, m)
				case errors.Is(err, ErrFull):
					return messages, seq, nil
				case !errors.Is(err, diskqueue.ErrMissing):
					return nil, 0, err
				}
			}
		}
	}
	return messages, to, l.lane.Ended()
}

// ErrFull ends a batch of copies that has no room for another.
var ErrFull = errors.New("the batch is full")

// A Fetcher copies one batch of messages out of a log.
type Fetcher struct {
	log    Log
	reader *diskqueue.Reader
	fits   broker.Fits
	bytes  int
}

// NewFetcher returns a Fetcher, which must be closed.
func (l Log) NewFetcher(fits broker.Fits) *Fetcher {
	return &Fetcher{log: l, reader: l.log.NewReader(), fits: fits}
}

// Close ends the batch. Its messages stay valid.
func (f *Fetcher) Close() { f.reader.Release() }

// Fetch returns a copy of a message, or [ErrFull], or [diskqueue.ErrMissing]
// for one that the log does not hold.
func (f *Fetcher) Fetch(seq uint64, attempts uint16) (m broker.Message, err error) {
	if f.bytes >= broker.MaxBatchBytes {
		return m, ErrFull
	}
	stored, err := f.log.get(f.reader, seq)
	if err != nil {
		return m, err
	}
	if f.log.Fill(&m, stored, attempts); f.fits.Refuses(&m) {
		return broker.Message{}, ErrFull
	}
	f.bytes += m.Size()
	return m.Clone(), nil
}
