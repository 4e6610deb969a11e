package broker

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// maxBatchBytes ends a read, peek or pull: the message that passes it is the last.
const maxBatchBytes = 8 << 20

// Fits is asked before each message of a read, peek or pull is copied, with its
// size in bytes. The first that does not fit ends the batch. A nil Fits takes all.
type Fits func(size int) bool

func (f Fits) refuses(m *Message) bool { return f != nil && !f(m.size()) }

// A Message is one message as a reader sees it.
type Message struct {
	ID  protocol.ID
	Seq uint64
	// Timestamp is when it was first published, in Unix nanoseconds.
	Timestamp int64
	Attempts  uint16
	Body      []byte

	tags []byte
}

func (m *Message) set(t *Topic, stored *diskqueue.Message, attempts uint16) {
	m.ID, m.Seq, m.Attempts = t.id(stored.Seq), stored.Seq, attempts
	m.Timestamp = meta.Timestamp(stored.Tags, stored.Time)
	m.Body, m.tags = stored.Body, stored.Tags
}

// clone returns a copy that outlives the reader's buffer.
func (m *Message) clone() Message {
	c := *m
	c.Body, c.tags = bytes.Clone(m.Body), bytes.Clone(m.tags)
	return c
}

func (m *Message) size() int { return len(m.Body) + len(m.tags) }

// decoded returns the message's tags. Those that don't decode have been
// refused by the intake, so here they count as none.
func (m *Message) decoded() meta.Meta {
	tags, _ := meta.Decode(m.tags)
	return tags
}

// Metadata returns the message's sequence, keys and headers.
func (m *Message) Metadata() protocol.Metadata {
	tags := m.decoded()
	return protocol.Metadata{Seq: m.Seq, Keys: tags.Keys, Headers: tags.Headers}
}

// A fetcher copies messages out of a log, up to maxBatchBytes.
type fetcher struct {
	topic   *Topic
	reader  *diskqueue.Reader
	bytes   int
	fits    Fits
	refused bool // by fits
}

func (t *Topic) newFetcher() *fetcher { return &fetcher{topic: t, reader: t.log.NewReader()} }

func (f *fetcher) close()     { f.reader.Release() }
func (f *fetcher) full() bool { return f.refused || f.bytes >= maxBatchBytes }

// fetch reports false for a message that the log does not hold, or that
// does not fit.
func (f *fetcher) fetch(seq uint64, attempts uint16) (Message, bool, error) {
	stored, err := f.reader.Get(seq)
	if errors.Is(err, diskqueue.ErrMissing) {
		return Message{}, false, nil
	} else if err != nil {
		return Message{}, false, err
	}
	var m Message
	m.set(f.topic, stored, attempts)
	if f.refused = f.fits.refuses(&m); f.refused {
		return Message{}, false, nil
	}
	f.bytes += m.size()
	return m.clone(), true, nil
}

// locate returns the sequence that a position names. It is at most the log's
// end, but may be below its start.
func (t *Topic) locate(p policy.Position) (uint64, error) {
	seq, err := t.sequenceOf(p)
	return min(seq, t.log.Next()), err
}

// locateWithin is locate, but refuses a sequence or id past the log's end, and
// one below lowest.
func (t *Topic) locateWithin(p policy.Position, lowest uint64) (uint64, error) {
	seq, err := t.sequenceOf(p)
	if err != nil {
		return 0, err
	}
	if next := t.log.Next(); seq > next || seq < lowest {
		return 0, fmt.Errorf("%w: %s is not within seq:%d to seq:%d", ErrOutOfRange, p, t.log.First(), next)
	}
	return seq, nil
}

func (t *Topic) sequenceOf(p policy.Position) (uint64, error) {
	switch p.Kind {
	case policy.Newest:
		return t.log.Next(), nil
	case policy.AtSeq:
		return p.Seq, nil
	case policy.AtID:
		return t.seq(p.ID), nil
	case policy.AtTime:
		// The difference saturates where UnixNano would overflow.
		now := t.broker.opts.Now()
		return t.log.SeqAt(later(now.UnixNano(), p.Time.Sub(now)))
	case policy.Ago:
		return t.log.SeqAt(t.broker.wall() - int64(p.Ago))
	}
	return t.log.First(), nil
}

// unexpired returns the first sequence from seq on that has not outlived
// max_age. Retention may keep older ones, for reading only. The caller holds admin.
func (t *Topic) unexpired(seq uint64) (uint64, error) {
	if t.policy.MaxAge == 0 {
		return seq, nil
	}
	young, err := t.log.SeqAt(t.broker.wall() - int64(t.policy.MaxAge) + 1)
	return max(seq, young), err
}

// Read returns up to limit messages of the log from a position on, and the
// sequence to go on from.
func (t *Topic) Read(from policy.Position, limit int, fits Fits) (messages []Message, next uint64, err error) {
	if next, err = t.locateWithin(from, 0); err != nil {
		return nil, 0, err
	}
	return t.read(next, math.MaxUint64, limit, fits)
}

func (t *Topic) read(from, to uint64, limit int, fits Fits) (messages []Message, next uint64, err error) {
	t.mu.Lock()
	void, to := t.state.Void, min(to, t.log.Next())
	t.mu.Unlock()
	f := t.newFetcher()
	f.fits = fits
	defer f.close()
	for first, end := range void.around(from, to) {
		for first, end := range t.log.Ranges(first, end) {
			for seq := first; seq < end; seq++ {
				if len(messages) >= limit || f.full() {
					return messages, seq, nil
				}
				m, ok, err := f.fetch(seq, 0)
				if err != nil {
					return nil, 0, err
				} else if f.refused {
					return messages, seq, nil
				} else if ok {
					messages = append(messages, m)
				}
			}
		}
	}
	return messages, to, nil
}
