package queue

import "iter"

// A State is where an unfinished message stands.
type State uint8

const (
	// Ready messages wait for a consumer, or for their turn under an order.
	Ready State = iota
	// InFlight messages wait for their holder's answer.
	InFlight
	// Deferred messages wait for their due time.
	Deferred
	// Dying messages have no attempt left. They are not delivered, and block
	// their key, until the broker has copied and dropped them.
	Dying
)

// A Cause is how a dying message's last delivery ended.
type Cause uint8

const (
	// Requeued means that the consumer gave it back.
	Requeued Cause = iota + 1
	// TimedOut means that its deadline passed.
	TimedOut
	// Disconnected means that its holder was released.
	Disconnected
)

// An Item describes one message.
type Item struct {
	Seq      uint64
	State    State
	Attempts uint16  // deliveries so far, counting one in flight
	Cause    Cause   // if Dying
	Holder   *Holder // if InFlight
	Until    int64   // the deadline if InFlight, the due time if Deferred
}

// Counts are the numbers of messages in each state.
type Counts struct{ Ready, InFlight, Deferred, Dying int }

// Counts returns the number of messages in each state.
func (q *Queue) Counts() Counts {
	return Counts{
		Ready:    q.ready.len(),
		InFlight: q.leases.held,
		Deferred: q.notes.deferred,
		Dying:    q.dying.Len(),
	}
}

// Unfinished yields the ranges of unfinished messages in [from, to). Those in
// flight at most once are finished.
func (q *Queue) Unfinished(from, to uint64) iter.Seq2[uint64, uint64] {
	return q.open.Ranges(from, to)
}

// CountUnfinished returns the number of unfinished messages in [first, end).
func (q *Queue) CountUnfinished(first, end uint64) int { return q.open.Count(first, end) }

// Spent yields the ranges in [from, to) that are in flight at most once. They
// count as finished, but may yet be read or returned.
func (q *Queue) Spent(from, to uint64) iter.Seq2[uint64, uint64] {
	return q.leases.spent.Ranges(from, to)
}

// CountSpent returns the number of messages that Spent would yield.
func (q *Queue) CountSpent(first, end uint64) int { return q.leases.spent.Count(first, end) }

// Lookup describes a message, if it is unfinished or in flight.
func (q *Queue) Lookup(seq uint64) (Item, bool) {
	if l := q.leases.find(seq); l != nil {
		return l.item(seq), true
	}
	if !q.open.Has(seq) {
		return Item{}, false
	}
	return q.notes.get(seq).item(seq), true
}

func (l *lease) item(seq uint64) Item {
	return Item{Seq: seq, State: InFlight, Attempts: l.attempts, Holder: l.holder, Until: l.deadline}
}

func (n note) item(seq uint64) Item {
	it := Item{Seq: seq, Attempts: n.attempts, Cause: n.cause, Until: n.due}
	if n.cause != 0 {
		it.State = Dying
	} else if n.due != 0 {
		it.State = Deferred
	}
	return it
}

// Items lazily yields the messages in a state: those in flight by holder and
// then deadline, the others by sequence.
func (q *Queue) Items(state State) iter.Seq[Item] {
	switch state {
	case Ready:
		return q.waiting(q.readyRanges)
	case InFlight:
		return q.inFlight
	case Deferred:
		return q.deferred
	default:
		return q.waiting(q.dying.All())
	}
}

// Dying returns the oldest dying messages, up to limit.
func (q *Queue) Dying(limit int) []Item {
	if q.dying.Len() == 0 {
		return nil
	}
	var items []Item
	for it := range q.Items(Dying) {
		if len(items) >= limit {
			break
		}
		items = append(items, it)
	}
	return items
}

func (q *Queue) readyRanges(yield func(first, end uint64) bool) {
	first, end, ok := q.ready.next(0)
	for ok && yield(first, end) {
		first, end, ok = q.ready.next(end)
	}
}

func (q *Queue) waiting(ranges iter.Seq2[uint64, uint64]) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		for seq := range members(ranges) {
			if !yield(q.notes.get(seq).item(seq)) {
				return
			}
		}
	}
}

func (q *Queue) inFlight(yield func(Item) bool) {
	for _, t := range q.leases.deadlines {
		for l := t.owner.first; l != nil; l = l.later {
			for seq := range members(l.mask.runs(l.base)) {
				if !yield(l.item(seq)) {
					return
				}
			}
		}
	}
}

func (q *Queue) deferred(yield func(Item) bool) {
	for _, l := range q.notes.leaves {
		if l.timer.place == 0 {
			continue
		}
		for _, n := range l.notes {
			if n.due != 0 && !yield(n.item(l.seq(n))) {
				return
			}
		}
	}
}

// members yields each sequence of some ranges.
func members(ranges iter.Seq2[uint64, uint64]) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for first, end := range ranges {
			for seq := first; seq < end; seq++ {
				if !yield(seq) {
					return
				}
			}
		}
	}
}

// DeferredRetries returns how many of the deferred messages have been delivered before.
func (q *Queue) DeferredRetries() int { return q.notes.deferredRetries.Len() }
