package diskqueue

import (
	"bytes"
	"errors"
	"fmt"
)

// This file copies messages from one log to another, with their sequences, ids,
// times and tags.

// Export returns a copy of the messages from first on, and the sequence that
// follows them. It stops at end, at a gap, at the end of a segment, or after
// about maxBytes. If the log lacks first, the error is [ErrMissing].
func (l *Log) Export(first, end uint64, maxBytes int) (b Batch, next uint64, err error) {
	s, held, err := l.locate(first)
	if err != nil {
		return Batch{}, 0, err
	} else if s == nil || !held.has(first) {
		return Batch{}, 0, ErrMissing
	}
	r := Reader{log: l}
	defer r.Release()
	b, next = Batch{First: first, IDBase: l.epochOf(first).idBase}, first
	for size := 0; next < min(end, held.end) && size < maxBytes; next = r.next {
		if err := r.seek(next); errors.Is(err, ErrMissing) && next > first {
			break
		} else if err != nil {
			return Batch{}, 0, err
		}
		start := r.bodyAt
		for r.next < min(end, r.stop) {
			r.skip()
		}
		e := Entry{Time: r.msg.Time, Tags: bytes.Clone(r.msg.Tags), Count: int(r.next - next), Bodies: bytes.Clone(r.data[start:r.bodyAt])}
		b.Entries, size = append(b.Entries, e), size+recordHeaderLen+len(e.Tags)+len(e.Bodies)
	}
	return b, next, nil
}

// ExportIDs returns batches without entries, from which another log learns the
// ids of messages that have been freed, and this one's End.
func (l *Log) ExportIDs() (batches []Batch) {
	end := l.End()
	for _, e := range *l.epochs.Load() {
		if e.first > 0 && e.first < end {
			batches = append(batches, Batch{First: e.first, IDBase: e.idBase})
		}
	}
	return append(batches, Batch{First: end, IDBase: l.epochOf(end).idBase})
}

// Restore stores what another log has exported, and this one lacks. Unlike Put,
// it also fills the gaps that damage has left within a segment, by rewriting that.
func (l *Log) Restore(b Batch) error {
	_, count, err := measure(b.Entries)
	switch {
	case err != nil:
		return err
	case count == 0:
		return l.advance(b)
	case !l.spans(run{b.First, b.First + count}):
		return l.Put(b)
	}
	for b.Entries = singles(b.Entries); len(b.Entries) > 0; {
		s, n := l.segmentAround(b.First), 1
		for n < len(b.Entries) && l.segmentAround(b.First+uint64(n)) == s {
			n++
		}
		if some := (Batch{b.First, b.IDBase, b.Entries[:n]}); s == nil {
			err = l.Put(some)
		} else {
			err = l.mend(s, some)
		}
		if err != nil {
			return err
		}
		b.First, b.Entries = b.First+uint64(n), b.Entries[n:]
	}
	return nil
}

// singles gives each message of valid entries an entry of its own.
func singles(entries []Entry) (all []Entry) {
	for _, e := range entries {
		if e.single() {
			all = append(all, Entry{Time: e.Time, Tags: e.Tags, Count: 1, Body: e.Body})
		}
		for rest := e.Bodies; len(rest) > 0; {
			n := sizeLen + int(be.Uint32(rest))
			all, rest = append(all, Entry{Time: e.Time, Tags: e.Tags, Count: 1, Bodies: rest[:n]}), rest[n:]
		}
	}
	return all
}

// segmentAround returns the segment within which seq lies, or nil.
func (l *Log) segmentAround(seq uint64) *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := l.placeLocked(seq); i > 0 && seq < l.segments[i-1].end {
		return l.segments[i-1]
	}
	return nil
}

// advance gives the sequences from b.First on its id base, and counts all
// before them as used.
func (l *Log) advance(b Batch) error {
	l.appending.Lock()
	defer l.appending.Unlock()
	l.enterEpoch(epoch{b.First, b.IDBase})
	if b.First > l.Next() {
		if err := l.reserve(b.First); err != nil {
			return fmt.Errorf("diskqueue: reserve sequences: %w", err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end.Store(max(l.End(), b.First))
	l.next.Store(max(l.Next(), b.First))
	l.needsUpkeep = true
	return l.err
}

// mend rewrites a segment with single messages that lie within it.
func (l *Log) mend(old *segment, b Batch) error {
	if err := l.Roll(); err != nil {
		return err
	}
	l.tidying.Lock()
	defer l.tidying.Unlock()
	all := func(uint64) bool { return true }
	return l.rewrite(old, func(w *rewriter) error {
		if err := w.copy(run{old.first, b.First}, all); err != nil {
			return err
		}
		for i, e := range b.Entries {
			if err := w.add(&fragment{Entry: e}, b.First+uint64(i)); err != nil {
				return err
			}
		}
		return w.copy(run{b.First + uint64(len(b.Entries)), old.end}, all)
	})
}
