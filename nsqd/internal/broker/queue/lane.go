package queue

import (
	"math"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// laneBytes is what a lane takes beside its runs, with its entries in the maps.
const laneBytes = 320

// A lane is the known messages of one key. Unless it is ordered, it has those
// of one level only.
type lane struct {
	id        uint64
	ordered   bool // it has one message outstanding, and retries go first
	retryNext bool // otherwise retries and first deliveries alternate while both wait
	anchored  bool // the oldest of fresh is a member

	// fresh has the messages that wait for a first delivery, and perhaps some
	// that have been dropped: those go when they come to the front.
	fresh seqset.Set
	bytes int // its share of keyIndex.bytes

	retry  seqset.Set // the members that are ready again, with suspects if it is ordered
	others int        // the members that are neither fresh nor in retry
	sweep  sweep

	round      *round // nil if it has nothing to offer
	prev, next *lane
	rank       timer[*lane]
}

// pick returns the message that a lane in line delivers on its turn.
func (l *lane) pick() (seq uint64, retry bool) {
	retryWaits := l.retry.Len() > 0
	retry = retryWaits && (l.ordered || l.retryNext || !l.anchored)
	l.retryNext = retryWaits && !retry
	switch {
	case !retry:
		seq, _ = l.fresh.Min()
	case l.ordered:
		seq, _ = l.retry.Min()
	default:
		seq, _ = l.sweep.peek(&l.retry)
		l.sweep.pass(seq)
	}
	return seq, retry
}

// A round is the lanes that offer a message of one level. They stand in line for
// their turns. If they are also ranked, the best gets every other turn: a busy key
// has one message outstanding, and would otherwise fall ever further behind.
type round struct {
	head, tail *lane
	len        int
	ranked     timerHeap[*lane] // with ranks for times
	retries    int64            // how many have been ranked
	bestNext   bool
}

// rank ranks a lane of the round by the message that it offers: first retries, as
// they became ready, and then first deliveries, from the oldest.
func (r *round) rank(l *lane, seq uint64, retry bool) {
	if !retry {
		r.ranked.set(&l.rank, l, int64(seq))
	} else if l.rank.place == 0 || l.rank.at >= 0 {
		r.retries++
		r.ranked.set(&l.rank, l, math.MinInt64+r.retries)
	}
}

// join moves l to the back of a round's line, or with nil out of its round. If it
// is in that round already, it keeps its place.
func (l *lane) join(to *round) {
	if l.round == to {
		return
	}
	if from := l.round; from != nil {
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
		from.ranked.stop(&l.rank)
	}
	if l.round, l.prev, l.next = to, nil, nil; to == nil {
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

// pop takes the lane whose turn it is out of the round. There must be one.
func (r *round) pop() *lane {
	l := r.head
	if best, ok := r.ranked.due(math.MaxInt64); ok {
		if r.bestNext {
			l = best
		}
		r.bestNext = l != best
	}
	l.join(nil)
	return l
}
