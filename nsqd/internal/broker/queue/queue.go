// Package queue is a channel's state machine: which messages of a topic's log
// are unfinished, who holds them, and when they come due. It knows sequences,
// never bodies. It does no I/O and reads no clock: times are arguments, in
// positive nanoseconds. A Queue is not safe for concurrent use, and must not be
// changed while one of its iterators runs, except that of [Queue.Snapshot].
//
// Invariants:
//   - Every sequence below the cursor has been added or skipped.
//   - An unfinished message is in exactly one [State].
//   - Any prefix of the journal loads to an older state. The broker takes in the
//     log again from that state's cursor, so a lost frame repeats messages and
//     never drops one.
//   - A message is Dying only after a failure that was its own.
//
// A message that waits for its first delivery is only a member of a set. One
// that has attempts or a due time also has a 16-byte note, and one in flight is
// instead a bit in a lease.
package queue

import (
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/pkg/protocol"
)

// A Queue is the state of one channel.
type Queue struct {
	rules      Rules
	cursor     uint64
	generation uint64
	paused     bool

	open    seqset.Set // unfinished, in any state
	ready   readySets
	dying   seqset.Set
	notes   noteTable
	leases  leaseTable
	moreDue bool // the last Expire left messages that were due

	priorities priorities
	shares     shares
	turns      [levels]turns
	isolation  isolation
	keys       *keyIndex // nil unless the rules need keys

	unsaved changes
}

// New returns an empty queue that takes in the log from cursor.
func New(cursor uint64) *Queue {
	return &Queue{cursor: cursor, unsaved: changes{from: cursor, reset: true}}
}

// Cursor returns the next sequence to be added or skipped.
func (q *Queue) Cursor() uint64 { return q.cursor }

// Floor returns the oldest unfinished sequence, else the cursor.
func (q *Queue) Floor() uint64 {
	if seq, ok := q.open.Min(); ok {
		return seq
	}
	return q.cursor
}

// Generation returns the number of Resets in the channel's life.
func (q *Queue) Generation() uint64 { return q.generation }

// Paused returns what SetPaused stored.
func (q *Queue) Paused() bool { return q.paused }

// SetPaused stores a flag in the journal. The queue itself does not heed it.
func (q *Queue) SetPaused(paused bool) {
	if q.paused != paused {
		q.paused, q.unsaved.dirty = paused, true
	}
}

// Skip moves the cursor forward to end, adding nothing.
func (q *Queue) Skip(end uint64) { q.cursor = max(q.cursor, end) }

// Add adds [first, end) as ready and moves the cursor forward to end. Sequences
// below the cursor are ignored.
func (q *Queue) Add(first, end uint64) { q.AddWith(first, end, Tags{}) }

// Tags are what a queue must be told of a message as it is added.
type Tags struct {
	Due      int64  // 0 means now
	Attempts uint16 // deliveries that it has had elsewhere
	Priority protocol.Priority
}

// AddWith is Add for messages that have tags.
func (q *Queue) AddWith(first, end uint64, tags Tags) {
	first = max(first, q.cursor)
	q.Skip(end)
	if first >= end {
		return
	}
	n, lv := note{due: tags.Due, attempts: min(tags.Attempts, AttemptsLimit)}, levelOf(tags.Priority)
	q.open.Add(first, end)
	if lv != normal {
		q.priorities.add(first, end, lv)
	}
	if n == (note{}) {
		q.ready.fresh[lv].Add(first, end)
		if q.keys != nil {
			q.keys.ahead.Add(first, end)
		}
		return
	}
	q.unsaved.mark(first, end)
	for seq := first; seq < end; seq++ {
		q.park(seq, n)
	}
}

// park gives a state to an unfinished message that has none, and that has
// attempts or a due time.
func (q *Queue) park(seq uint64, n note) {
	n = q.rules.judge(n)
	q.notes.put(seq, n)
	if n.due == 0 && n.cause == 0 {
		q.makeReady(seq, n.role())
		return
	}
	if n.cause != 0 {
		q.dying.Add(seq, seq+1)
	}
	q.keys.move(seq, n.role())
}

// makeReady is the last step in making a message ready; its note is in order.
func (q *Queue) makeReady(seq uint64, r role) {
	lv := q.priorities.of(seq)
	q.ready.of(r, lv).Add(seq, seq+1)
	q.keys.move(seq, r)
	if r != roleFresh && q.ready.fresh[lv].Len() > 0 && q.plain() {
		q.turns[lv].recent.Add(seq, seq+1)
	}
}

// plain reports whether neither an order nor keys say which message goes next.
func (q *Queue) plain() bool { return q.keys == nil && q.rules.Order != Strict }

// Drop finishes every message in [first, end), whatever its state, and returns
// how many there were. Holders get their slots back.
func (q *Queue) Drop(first, end uint64) int {
	if end = min(end, q.cursor); first >= end {
		return 0
	}
	spent := 0
	for l, mask := range q.leases.between(first, end) {
		if l.spent {
			spent += mask.len()
		}
		q.leases.release(l, mask)
	}
	n := q.open.Count(first, end)
	if n > 0 {
		q.ready.remove(first, end)
		q.dying.Remove(first, end)
		q.notes.remove(first, end)
		q.close(first, end)
	}
	if n > keyBatch && q.Counts() == (Counts{}) {
		q.resetKeys() // sooner than subqueue by subqueue
	}
	q.forget(first, end)
	return n + spent
}

// forget lets go of the keys and priorities of a range that can't come back.
func (q *Queue) forget(first, end uint64) {
	if q.keys != nil {
		q.keys.forget(first, end)
	}
	if !q.priorities.empty() {
		q.priorities.remove(first, end)
	}
}

// close finishes a range in the journal's eyes.
func (q *Queue) close(first, end uint64) {
	q.open.Remove(first, end)
	q.unsaved.mark(first, end)
}

// DropOldest drops the n oldest ready messages, and returns how many there were.
func (q *Queue) DropOldest(n int) int {
	dropped := 0
	for dropped < n {
		first, end, ok := q.ready.next(0)
		if !ok {
			break
		}
		left := uint64(n - dropped)
		span := min(end-first, left)
		for span <= left/2 && q.onlyReady(first, first+2*span) {
			span *= 2 // so that many short runs go at once
		}
		dropped += q.Drop(first, first+span)
	}
	return dropped
}

// onlyReady reports whether a range is below the cursor, and all its messages are ready.
func (q *Queue) onlyReady(first, end uint64) bool {
	return end <= q.cursor && q.ready.count(first, end) == q.open.Count(first, end)+q.CountSpent(first, end)
}

// Reset voids every message and delivery, raises the generation, and takes over
// the cursor and messages of next. That must be a New queue that has only been
// added to, and is not used again. A message that is in both queues, and is
// deferred now, keeps its due time, though not its attempts.
func (q *Queue) Reset(next *Queue) {
	for l, mask := range q.leases.between(0, seqset.Limit) {
		q.leases.release(l, mask)
	}
	for old := range q.deferred {
		if seq := old.Seq; next.open.Has(seq) {
			next.ready.remove(seq, seq+1)
			next.notes.put(seq, note{due: old.Until, attempts: next.notes.get(seq).attempts})
		}
	}
	next.generation, next.paused, next.unsaved.dirty = q.generation+1, q.paused, true
	rules := q.rules
	*q = *next
	q.SetRules(rules)
}
