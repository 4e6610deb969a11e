package queue

import (
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// leafSize is the most notes in a leaf: 4 KiB, which is what one message coming
// due costs to scan.
const leafSize = 256

// A note is what is known of a waiting message beyond its sequence.
type note struct {
	due      int64  // 0 unless it is deferred
	low      uint32 // the low half of its sequence; the table's own
	attempts uint16
	cause    Cause // 0 unless it is dying
	suspect  bool  // its next attempt is its last, and must be made alone
}

// A leaf holds the notes from its base to the next leaf's, sorted. They share
// the high half of their sequences with the base. It is never empty.
type leaf struct {
	base   uint64
	notes  []note
	shared bool // a snapshot may be reading notes: copy before writing
	timer  timer[*leaf]
}

func highHalf(seq uint64) uint64 { return seq &^ math.MaxUint32 }

func (l *leaf) seq(n note) uint64 { return highHalf(l.base) | uint64(n.low) }

// search returns the index of the first note at or after seq.
func (l *leaf) search(seq uint64) int {
	if l.seq(l.notes[len(l.notes)-1]) < seq {
		return len(l.notes)
	}
	return sort.Search(len(l.notes), func(i int) bool { return l.seq(l.notes[i]) >= seq })
}

// resize moves the notes to a private array with room for size.
func (l *leaf) resize(size int) {
	l.notes, l.shared = append(make([]note, 0, size), l.notes...), false
}

func (l *leaf) unshare() {
	if l.shared {
		l.resize(len(l.notes))
	}
}

// A noteTable is both a sorted map of notes and the priority queue of deferred
// messages. Notes lie in small leaves by sequence, and a heap orders the leaves
// by their earliest due time. So a message costs 16 bytes, is found by either
// key, and no growth copies more than a leaf.
type noteTable struct {
	leaves []*leaf
	dues   timerHeap[*leaf]

	deferred        int
	deferredRetries seqset.Set // those of them that have been delivered before
}

// search returns the index of the last leaf whose base is at most seq, or -1.
func (t *noteTable) search(seq uint64) int {
	n := len(t.leaves)
	if n == 0 || t.leaves[n-1].base <= seq {
		return n - 1
	}
	return sort.Search(n, func(i int) bool { return t.leaves[i].base > seq }) - 1
}

// get returns the note on seq, or the zero note.
func (t *noteTable) get(seq uint64) note {
	for _, n := range t.between(seq, seq+1) {
		return n
	}
	return note{}
}

// between yields the notes in [first, end), in order.
func (t *noteTable) between(first, end uint64) iter.Seq2[uint64, note] {
	return func(yield func(uint64, note) bool) {
		for _, l := range t.leaves[max(t.search(first), 0):] {
			for _, n := range l.notes[l.search(first):] {
				if seq := l.seq(n); seq >= end || !yield(seq, n) {
					return
				}
			}
		}
	}
}

// put sets the note on seq.
func (t *noteTable) put(seq uint64, n note) {
	n.low = uint32(seq)
	defer t.tally(seq, n, +1) // after the note that it replaces has been taken off
	i := t.search(seq)
	if i < 0 || highHalf(t.leaves[i].base) != highHalf(seq) {
		t.insertLeaf(i+1, highHalf(seq), []note{n})
		return
	}
	l := t.leaves[i]
	at := l.search(seq)
	switch {
	case at < len(l.notes) && l.notes[at].low == n.low:
		l.unshare()
		t.tally(seq, l.notes[at], -1)
		l.notes[at] = n
		t.refresh(l)
		return
	case at == leafSize && i == len(t.leaves)-1: // rising sequences fill their leaves
		t.insertLeaf(i+1, seq, append(make([]note, 0, leafSize), n))
		return
	case len(l.notes) == leafSize:
		const half = leafSize / 2
		right := t.insertLeaf(i+1, l.seq(l.notes[half]), slices.Clone(l.notes[half:]))
		l.notes = l.notes[:half]
		l.resize(half)
		t.refresh(l)
		if at > half {
			l, at = right, at-half
		}
	}
	if size := len(l.notes); l.shared || size == cap(l.notes) {
		l.resize(min(size+size/4+2, leafSize))
	}
	l.notes = slices.Insert(l.notes, at, n)
	if n.due != 0 && (l.timer.place == 0 || n.due < l.timer.at) {
		t.dues.set(&l.timer, l, n.due)
	}
}

func (t *noteTable) insertLeaf(i int, base uint64, notes []note) *leaf {
	l := &leaf{base: base, notes: notes}
	t.leaves = slices.Insert(t.leaves, i, l)
	t.refresh(l)
	return l
}

// remove removes the notes in [first, end).
func (t *noteTable) remove(first, end uint64) {
	start := max(t.search(first), 0)
	i, kept := start, start
	for ; i < len(t.leaves) && t.leaves[i].base < end; i++ {
		l := t.leaves[i]
		if t.cut(l, l.search(first), l.search(end)); len(l.notes) > 0 {
			t.leaves[kept] = l
			kept++
		}
	}
	t.deleteLeaves(kept, i)
}

// cut removes l.notes[from:to].
func (t *noteTable) cut(l *leaf, from, to int) {
	if from >= to {
		return
	}
	earliest := false
	for _, n := range l.notes[from:to] {
		t.tally(l.seq(n), n, -1)
		earliest = earliest || n.due != 0 && n.due == l.timer.at
	}
	if from == 0 {
		l.notes = l.notes[to:]
	} else {
		l.unshare()
		l.notes = slices.Delete(l.notes, from, to)
	}
	if earliest {
		t.refresh(l)
	}
}

func (t *noteTable) deleteLeaves(from, to int) {
	switch {
	case from == to:
	case to-from == len(t.leaves):
		t.leaves, t.dues = nil, nil
	case from == 0:
		clear(t.leaves[:to])
		t.leaves = t.leaves[to:]
	default:
		t.leaves = slices.Delete(t.leaves, from, to)
	}
}

// dueBatch bounds the work of one Expire, as millions may be due at one time.
const dueBatch = 1 << 16

// takeDue clears the due times that have come, and calls ready for each of their
// messages, which must not use the table.
// It stops once it has looked at dueBatch notes, and then reports that more are due.
func (t *noteTable) takeDue(now int64, ready func(seq uint64, r role)) (more bool) {
	for seen := 0; ; {
		l, ok := t.dues.due(now)
		if !ok || seen >= dueBatch {
			return ok
		}
		seen += len(l.notes)
		l.unshare()
		kept := l.notes[:0]
		for _, n := range l.notes {
			if n.due != 0 && n.due <= now {
				t.tally(l.seq(n), n, -1)
				if n.due = 0; n.attempts == 0 {
					ready(l.seq(n), roleFresh)
					continue
				}
				ready(l.seq(n), n.role())
			}
			kept = append(kept, n)
		}
		l.notes = kept
		if t.refresh(l); len(kept) == 0 {
			i := t.search(l.base)
			t.deleteLeaves(i, i+1)
		}
	}
}

// refresh sets l's timer to its earliest due time, and frees its spare room.
func (t *noteTable) refresh(l *leaf) {
	var earliest int64
	for _, n := range l.notes {
		if n.due != 0 && (earliest == 0 || n.due < earliest) {
			earliest = n.due
		}
	}
	if earliest == 0 {
		t.dues.stop(&l.timer)
	} else {
		t.dues.set(&l.timer, l, earliest)
	}
	if size := len(l.notes); size > 0 && size < cap(l.notes)/2 && l != t.leaves[len(t.leaves)-1] {
		l.resize(size)
	}
}

func (t *noteTable) tally(seq uint64, n note, by int) {
	if n.due == 0 {
		return
	}
	if t.deferred += by; n.attempts > 0 && by > 0 {
		t.deferredRetries.Add(seq, seq+1)
	} else if n.attempts > 0 {
		t.deferredRetries.Remove(seq, seq+1)
	}
}

// freeze returns the leaves as they are now, without copying their notes.
func (t *noteTable) freeze() []leaf {
	frozen := make([]leaf, len(t.leaves))
	for i, l := range t.leaves {
		l.shared = true
		frozen[i] = leaf{base: l.base, notes: l.notes}
	}
	return frozen
}
