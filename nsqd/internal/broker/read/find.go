package read

import (
	"bytes"
	"errors"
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
)

// Keyed returns the sequences of all confirmed messages in the log that have a
// key, the void ones too. Without an error, none is left out.
func (l Log) Keyed(key string) (*seqset.Set, error) {
	seqs := new(seqset.Set)
	return seqs, l.walkKey(key, 0, l.topic.End(), func(first, end uint64) error {
		seqs.Add(first, end)
		return nil
	})
}

// walkKey visits, in order, the ranges in [from, to) whose messages have a key.
func (l Log) walkKey(key string, from, to uint64, visit func(first, end uint64) error) error {
	return l.log.Walk(from, to, func(s diskqueue.Span) error {
		for has := range meta.Keys(s.Tags) {
			if string(has) == key {
				return visit(s.First, s.End)
			}
		}
		return nil
	})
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
			stored, err := reader.Get(next)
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
		if err := f.candidates(l, first, end, examine); errors.Is(err, ErrFull) {
			return found, next, nil
		} else if err != nil {
			return nil, 0, err
		}
	}
	return found, to, nil
}

// candidates visits the ranges in [from, to) that have the search's id and key.
func (f *Finder) candidates(l Log, from, to uint64, visit func(first, end uint64) error) error {
	if id := f.search.ID; id != nil {
		seq := l.Seq(*id)
		if seq < from || seq >= to {
			return nil
		}
		from, to = seq, seq+1
	}
	if f.search.Key != "" {
		return l.walkKey(f.search.Key, from, to, visit)
	}
	for first, end := range l.log.Ranges(from, to) {
		if err := visit(first, end); err != nil {
			return err
		}
	}
	return nil
}

// matches checks what candidates has not.
func (f *Finder) matches(m *diskqueue.Message) bool {
	s := &f.search
	if !bytes.Contains(m.Body, s.Contains) || s.Dedup != "" && meta.MarksOf(m.Tags).Dedup != s.Dedup {
		return false
	}
	if len(s.Headers) == 0 {
		return true
	}
	tags, _ := meta.Decode(m.Tags) // as in [broker.Message.Meta]
	for name, wanted := range s.Headers {
		if !slices.ContainsFunc(tags.Headers[name], func(value string) bool { return slices.Contains(wanted, value) }) {
			return false
		}
	}
	return true
}
