package queue

import "github.com/millrace/millrace/nsqd/internal/storage/seqset"

// laneBytes is what a lane takes beside its runs, with its entries in the maps.
const laneBytes = 320

// A lane is the known messages of one key. Unless it is ordered, it has those
// of one level only.
type lane struct {
	id      uint64
	ordered bool // it has one message outstanding, and retries go first

	// fresh has the messages that wait for a first delivery, and perhaps some
	// that have been dropped: those go when they come to the front.
	fresh    seqset.Set
	anchored bool // the oldest of fresh is a member
	bytes    int  // its share of keyIndex.bytes

	retry   seqset.Set // the members that are ready again, with suspects if it is ordered
	others  int        // the members that are neither fresh nor in retry
	sweep   sweep
	retries alternation

	line       *line // nil if it has nothing to offer
	prev, next *lane
}

// pick returns the message that a lane in line delivers on its turn.
func (l *lane) pick() (seq uint64, retry bool) {
	switch {
	case l.ordered && l.retry.Len() > 0:
		seq, _ = l.retry.Min()
		return seq, true
	case l.retries.turn(l.anchored, l.retry.Len() > 0):
		seq, _ = l.sweep.peek(&l.retry)
		l.sweep.pass(seq)
		return seq, true
	}
	seq, _ = l.fresh.Min()
	return seq, false
}

// An alternation gives first deliveries and retries every other turn while
// both wait, beginning with the former.
type alternation struct{ retryNext bool }

// turn takes a turn, and reports whether it is a retry's.
func (a *alternation) turn(freshWaits, retryWaits bool) bool {
	retry := retryWaits && (a.retryNext || !freshWaits)
	a.retryNext = retryWaits && !retry
	return retry
}

// A line is lanes that wait for their turn, the longest first.
type line struct {
	head, tail *lane
	len        int
}

// join moves l to the back of a line, or with nil out of its line. If it is in
// that line already, it keeps its place.
func (l *lane) join(to *line) {
	if l.line == to {
		return
	}
	if from := l.line; from != nil {
		if l.prev == nil {
			from.head = l.next
		} else {
			l.prev.next = l.next
		}
		if l.next == nil {
			from.tail = l.prev
		} else {
			l.next.prev = l.prev
		}
		from.len--
	}
	if l.line, l.prev, l.next = to, nil, nil; to == nil {
		return
	}
	if l.prev = to.tail; l.prev == nil {
		to.head = l
	} else {
		l.prev.next = l
	}
	to.tail = l
	to.len++
}

// A round is the lanes that offer a message of one level.
type round struct {
	// again has the ordered lanes that offer a retry, unless the queue is fair.
	// They get half of the turns, as retries do in a queue without keys.
	main, again line
	retries     alternation
}

func (r *round) len() int { return r.main.len + r.again.len }

// pop takes the lane whose turn it is out of its line. There must be one.
func (r *round) pop() *lane {
	l := r.main.head
	if r.retries.turn(l != nil, r.again.len > 0) {
		l = r.again.head
	}
	l.join(nil)
	return l
}
