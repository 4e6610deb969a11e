package queue

import (
	"math"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// subqueueBytes is what a subqueue takes beside its runs, with its entries in the maps.
const subqueueBytes = 320

// A subqueue is the known messages of one key. Unless it is ordered, it has those
// of one level only.
type subqueue struct {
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
	prev, next *subqueue
	rank       timer[*subqueue]
}

// pick returns the message that a subqueue in line delivers on its turn.
func (sq *subqueue) pick() (seq uint64, retry bool) {
	retryWaits := sq.retry.Len() > 0
	retry = retryWaits && (sq.ordered || sq.retryNext || !sq.anchored)
	sq.retryNext = retryWaits && !retry
	switch {
	case !retry:
		seq, _ = sq.fresh.Min()
	case sq.ordered:
		seq, _ = sq.retry.Min()
	default:
		seq, _ = sq.sweep.peek(&sq.retry)
		sq.sweep.pass(seq)
	}
	return seq, retry
}

// A round is the subqueues that offer a message of one level. They stand in line for
// their turns. If they are also ranked, the best gets every other turn: a busy key
// has one message outstanding, and would otherwise fall ever further behind.
type round struct {
	head, tail *subqueue
	len        int
	ranked     timerHeap[*subqueue] // with ranks for times
	retries    int64                // how many have been ranked
	bestNext   bool
}

// rank ranks a subqueue of the round by the message that it offers: first retries, as
// they became ready, and then first deliveries, from the oldest.
func (r *round) rank(sq *subqueue, seq uint64, retry bool) {
	if !retry {
		r.ranked.set(&sq.rank, sq, int64(seq))
	} else if sq.rank.place == 0 || sq.rank.at >= 0 {
		r.retries++
		r.ranked.set(&sq.rank, sq, math.MinInt64+r.retries)
	}
}

// join moves sq to the back of a round's line, or with nil out of its round. If it
// is in that round already, it keeps its place.
func (sq *subqueue) join(to *round) {
	if sq.round == to {
		return
	}
	if from := sq.round; from != nil {
		if sq.prev == nil {
			from.head = sq.next
		} else {
			sq.prev.next = sq.next
		}
		if sq.next == nil {
			from.tail = sq.prev
		} else {
			sq.next.prev = sq.prev
		}
		from.len--
		from.ranked.stop(&sq.rank)
	}
	if sq.round, sq.prev, sq.next = to, nil, nil; to == nil {
		return
	}
	if sq.prev = to.tail; sq.prev == nil {
		to.head = sq
	} else {
		sq.prev.next = sq
	}
	to.tail = sq
	to.len++
}

// pop takes the subqueue whose turn it is out of the round. There must be one.
func (r *round) pop() *subqueue {
	sq := r.head
	if best, ok := r.ranked.due(math.MaxInt64); ok {
		if r.bestNext {
			sq = best
		}
		r.bestNext = sq != best
	}
	sq.join(nil)
	return sq
}
