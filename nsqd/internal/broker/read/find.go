package read

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

const (
	// maxScanBytes is how much one [Finder] reads. Each message counts for
	// scanOverhead more than its size, so that tiny ones are bounded too.
	maxScanBytes = 64 << 20
	scanOverhead = 64
	// maxIndexBytes is how much of a log it indexes, if that lacks an index of its keys.
	maxIndexBytes = 256 << 20
)

// Keyed returns the sequences of all confirmed messages in the log that have a
// key, the void ones too. Without an error, none is left out.
func (l Log) Keyed(key string) (*seqset.Set, error) {
	seqs := new(seqset.Set)
	_, err := l.log.WalkKey(key, 0, l.topic.End(), math.MaxInt64, func(s diskqueue.Span) error {
		seqs.Add(s.First, s.End)
		return nil
	})
	return seqs, cmp.Or(l.lane.Ended(), err)
}

// Tagged visits the confirmed messages that have tags, in ranges that share those,
// whether void, cancelled or neither. A key, unless empty, picks those that have it.
func (l Log) Tagged(key string, visit func(first, end uint64, m *meta.Meta)) error {
	decode := func(s diskqueue.Span) error {
		m, err := meta.Decode(s.Tags)
		if err == nil && len(s.Tags) > 0 {
			visit(s.First, s.End, &m)
		}
		return err
	}
	var err error
	if key == "" {
		err = l.log.Walk(0, l.topic.End(), decode)
	} else {
		_, err = l.log.WalkKey(key, 0, l.topic.End(), math.MaxInt64, decode)
	}
	return cmp.Or(l.lane.Ended(), err)
}

// A Finder makes one search of bounded work, in one log or several.
type Finder struct {
	search broker.Search
	limit  int // messages that it may still find
	budget int // bytes that it may still read
}

// NewFinder returns a Finder that finds up to limit messages.
func NewFinder(search broker.Search, limit int) *Finder {
	return &Finder{search: search, limit: limit, budget: maxScanBytes}
}

// Find returns copies of the messages of [from, to) that match and are not void,
// and the sequence to go on from. That is below to if the Finder has met one
// of its bounds, or a message did not fit.
func (f *Finder) Find(l Log, from, to uint64, fits broker.Fits) (found []broker.Message, next uint64, err error) {
	reader := l.log.NewReader()
	defer reader.Release()
	examine := func(first, end uint64) error {
		for next = first; next < end; next++ {
			if f.limit == 0 || f.budget <= 0 {
				return ErrFull
			}
			stored, err := l.get(reader, next)
			if errors.Is(err, diskqueue.ErrMissing) {
				continue
			} else if err != nil {
				return err
			}
			if f.budget -= len(stored.Tags) + len(stored.Body) + scanOverhead; !f.matches(stored) {
				continue
			}
			var m broker.Message
			if l.Fill(&m, stored, 0); fits.Refuses(&m) {
				return ErrFull
			}
			found, f.limit = append(found, m.Clone()), f.limit-1
		}
		return nil
	}
	for first, end := range l.topic.NotVoid(from, to) {
		switch reached, err := f.candidates(l, first, end, examine); {
		case errors.Is(err, ErrFull):
			return found, next, l.lane.Ended()
		case err != nil:
			return nil, 0, err
		case reached < end:
			return found, reached, l.lane.Ended()
		}
	}
	return found, to, l.lane.Ended()
}

// candidates visits the ranges in [from, to) that can match, by the search's id or key,
// and returns how far it has come.
func (f *Finder) candidates(l Log, from, to uint64, visit func(first, end uint64) error) (reached uint64, err error) {
	switch {
	case f.search.ID != nil:
		if seq := l.Seq(*f.search.ID); from <= seq && seq < to {
			err = visit(seq, seq+1)
		}
	case f.search.Key != "":
		return l.log.WalkKey(f.search.Key, from, to, maxIndexBytes, func(s diskqueue.Span) error { return visit(s.First, s.End) })
	default:
		for first, end := range l.log.Ranges(from, to) {
			if err = visit(first, end); err != nil {
				break
			}
		}
	}
	return to, err
}

// matches checks all but the id.
func (f *Finder) matches(m *diskqueue.Message) bool {
	s := &f.search
	if !bytes.Contains(m.Body, s.Contains) || s.Dedup != "" && meta.MarksOf(m.Tags).Dedup != s.Dedup {
		return false
	}
	if s.Key == "" && len(s.Headers) == 0 {
		return true
	}
	tags, _ := meta.Decode(m.Tags) // as in [broker.Message.Meta]
	for name, wanted := range s.Headers {
		if !slices.ContainsFunc(tags.Headers[name], func(value string) bool { return slices.Contains(wanted, value) }) {
			return false
		}
	}
	return s.Key == "" || slices.Contains(tags.Keys, s.Key)
}
