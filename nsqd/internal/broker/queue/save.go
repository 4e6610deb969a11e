package queue

import (
	"encoding/binary"
	"iter"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// The frames of a channel's journal; docs/storage-journals.md has their layout.
const (
	kindState = 1 // replaces the state of some ranges
	kindNotes = 2 // more notes, in a snapshot

	flagReset      = 1 << 0 // forget every earlier frame
	flagPaused     = 1 << 1
	flagPriorities = 1 << 2 // two more sets follow the unfinished

	// maxNoteRun is the most messages that one noteRun describes. It
	// bounds the memory that a byte of the journal can ask for.
	maxNoteRun = 256

	// notesFrameBytes is where a snapshot starts another frame of notes.
	notesFrameBytes = 64 << 10
)

// changes are what the journal has not been told. They say only which messages
// changed; a delta reads their state when it is made, so a message that comes
// and goes between two deltas costs nothing.
type changes struct {
	from  uint64     // the journal's cursor: all from here on is unsaved
	below seqset.Set // what changed below it
	reset bool
	dirty bool
}

func (c *changes) mark(first, end uint64) {
	c.dirty = true
	if first < c.from {
		c.below.Add(first, min(end, c.from))
	}
}

func (c *changes) saved(cursor uint64) {
	c.below.Clear()
	c.from, c.reset, c.dirty = cursor, false, false
}

// Dirty reports whether the journal needs a delta. Add and Skip alone do not
// make it so, since the broker repeats them after a restart; the next delta
// includes them all the same.
func (q *Queue) Dirty() bool { return q.unsaved.dirty }

// AppendDelta appends a frame with all that has changed since the last delta or
// snapshot, and clears Dirty. If the frame is lost, only a snapshot can follow.
func (q *Queue) AppendDelta(dst []byte) []byte {
	changed := &q.unsaved.below
	changed.Add(q.unsaved.from, q.cursor)
	s := q.newState(q.unsaved.reset)
	s.changed, s.open = *changed, intersect(&q.open, changed)
	if !q.priorities.empty() {
		s.priorities.high, s.priorities.low = intersect(&q.priorities.high, &s.open), intersect(&q.priorities.low, &s.open)
	}
	w := noteWriter{buf: s.append(dst)}
	for from, to := range changed.All() {
		for seq, n := range q.notes.between(from, to) {
			w.add(seq, seq+1, n)
		}
		w.addLeases(q.leases.between(from, to))
	}
	q.unsaved.saved(q.cursor)
	return w.finish()
}

// Snapshot returns frames that hold the whole state as it is now, and clears
// Dirty. They may be read later, while the queue is in use by another
// goroutine. Each is valid until the next is asked for.
//
// It copies only bitmaps, and no deferred message, so it is quick however many
// messages there are.
func (q *Queue) Snapshot() iter.Seq[[]byte] {
	s := q.newState(true)
	s.changed.Add(0, q.cursor)
	s.open, s.priorities.high, s.priorities.low = *q.open.Clone(), *q.priorities.high.Clone(), *q.priorities.low.Clone()
	for first, end := range q.leases.spent.All() {
		s.priorities.remove(first, end)
	}
	var w noteWriter
	w.addLeases(q.leases.between(0, q.cursor))
	inFlight, leaves := w.finish(), q.notes.freeze()
	q.unsaved.saved(q.cursor)

	return func(yield func([]byte) bool) {
		if !yield(append(s.append(nil), inFlight...)) {
			return
		}
		var buf []byte
		for rest := leaves; len(rest) > 0; {
			w := noteWriter{buf: append(buf[:0], kindNotes)}
			for ; len(rest) > 0 && len(w.buf) < notesFrameBytes; rest = rest[1:] {
				for _, n := range rest[0].notes {
					seq := rest[0].seq(n)
					w.add(seq, seq+1, n)
				}
			}
			if buf = w.finish(); !yield(buf) {
				return
			}
		}
	}
}

// A state is a state frame up to its notes.
type state struct {
	flags, generation, cursor uint64
	changed, open             seqset.Set
	priorities                priorities
}

// newState returns the queue's state, with empty sets.
func (q *Queue) newState(reset bool) state {
	s := state{generation: q.generation, cursor: q.cursor}
	if reset {
		s.flags |= flagReset
	}
	if q.paused {
		s.flags |= flagPaused
	}
	return s
}

func (s *state) append(dst []byte) []byte {
	flags := s.flags
	if !s.priorities.empty() {
		flags |= flagPriorities
	}
	dst = append(dst, kindState, byte(flags))
	dst = binary.AppendUvarint(dst, s.generation)
	dst = binary.AppendUvarint(dst, s.cursor)
	dst = s.open.Append(s.changed.Append(dst))
	if flags&flagPriorities != 0 {
		dst = s.priorities.low.Append(s.priorities.high.Append(dst))
	}
	return dst
}

// intersect returns the members of set that are in within. Its work follows the
// runs of within, and not all of set.
func intersect(set, within *seqset.Set) (both seqset.Set) {
	for from, to := range within.All() {
		for first, end := range set.Ranges(from, to) {
			both.Add(first, end)
		}
	}
	return both
}

// A noteRun gives the same attempts and due time to a range of messages.
type noteRun struct {
	first, end uint64
	attempts   uint16
	due        int64
}

// A noteWriter encodes notes as runs, each relative to the one before.
type noteWriter struct {
	buf           []byte
	pending, last noteRun
}

func (w *noteWriter) add(first, end uint64, n note) {
	p := &w.pending
	if first != p.end || n.attempts != p.attempts || n.due != p.due || end-p.first > maxNoteRun {
		w.finish()
		*p = noteRun{first: first, attempts: n.attempts, due: n.due}
	}
	p.end = end
}

// addLeases notes the attempts of messages in flight, which load as ready.
func (w *noteWriter) addLeases(leases iter.Seq2[*lease, bitmap]) {
	for l, mask := range leases {
		if l.spent {
			continue
		}
		for first, end := range mask.runs(l.base) {
			w.add(first, end, note{attempts: l.attempts})
		}
	}
}

// finish writes the pending run and returns all that is written.
func (w *noteWriter) finish() []byte {
	if p := w.pending; p.first < p.end {
		w.buf = binary.AppendVarint(w.buf, int64(p.first-w.last.end))
		w.buf = binary.AppendUvarint(w.buf, p.end-p.first)
		w.buf = binary.AppendUvarint(w.buf, uint64(p.attempts))
		w.buf = binary.AppendVarint(w.buf, p.due-w.last.due)
		w.last, w.pending = p, noteRun{}
	}
	return w.buf
}
