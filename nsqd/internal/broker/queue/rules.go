package queue

import (
	"cmp"
	"math"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// AttemptsLimit is where the count of deliveries stops: some clients read it as
// a signed 16-bit number.
const AttemptsLimit = math.MaxInt16

// An Order limits which ready messages may be delivered.
type Order uint8

const (
	// Unordered delivers any ready message.
	Unordered Order = iota
	// Strict has one message outstanding, and retries first. A retry that is
	// deferred or dying blocks the channel. A message published with a delay
	// blocks nothing before it is due. Priorities change nothing.
	Strict
	// ByKey is Strict for each key, and the keys that are free take turns, each
	// at the priority of its next message. Unless the queue is fair, a retry or
	// else the oldest message gets every other turn. Messages without a key are
	// unordered. The queue must be told the keys; see [Queue.WantedKeys].
	ByKey
)

// Rules are a channel's settings. The zero value is NSQ's behaviour.
type Rules struct {
	Order Order

	// Fair has all keys take turns within each priority, retries included. The
	// queue must be told the keys. Under Strict it changes nothing.
	Fair bool

	// MaxAttempts is the delivery whose failure leaves a message Dying, or 0.
	// If the failure may not have been the message's own, that delivery is
	// repeated under the same number: clients give up on higher ones.
	MaxAttempts int

	// Backoff is the least delay before the first retry. It doubles with each
	// attempt, up to MaxBackoff unless that is 0.
	Backoff, MaxBackoff int64

	// AtMostOnce makes Take finish a message. It still holds its slot until
	// Finish, Requeue, Release or its timeout, none of which brings it back.
	AtMostOnce bool

	keyBytes int // stands in for maxKeyBytes in tests
}

// lastAttempt returns the highest number that a delivery gets.
func (r *Rules) lastAttempt() uint16 {
	return uint16(min(cmp.Or(r.MaxAttempts, AttemptsLimit), AttemptsLimit))
}

func (r *Rules) exhausted(attempts uint16) bool {
	return r.MaxAttempts > 0 && attempts >= r.lastAttempt()
}

// judge fits a note to MaxAttempts. The note comes with a cause if its last
// failure is known to be its own, and as a suspect if that went unanswered.
func (r *Rules) judge(n note) note {
	switch {
	case !r.exhausted(n.attempts):
		n.cause, n.suspect = 0, n.suspect && r.exhausted(n.attempts+1)
	case n.cause != 0:
		n.due, n.suspect = 0, false
	default:
		n.suspect = true
	}
	return n
}

// retryAt returns when a message whose delivery has just failed is due, or 0
// for at once.
func (r *Rules) retryAt(now, delay int64, attempts uint16) int64 {
	if r.Backoff > 0 {
		least := r.MaxBackoff
		if least <= 0 {
			least = math.MaxInt64
		}
		if doublings := attempts - 1; r.Backoff <= least>>doublings {
			least = r.Backoff << doublings
		}
		delay = max(delay, least)
	}
	if delay <= 0 {
		return 0
	}
	return after(now, delay)
}

// after returns t+d, or the end of time if that overflows.
func after(t, d int64) int64 {
	if d > 0 && t > math.MaxInt64-d {
		return math.MaxInt64
	}
	return t + d
}

// SetRules changes the rules at once. Deliveries in flight go on, and count as
// outstanding under a new order. Waiting messages that are past a new
// MaxAttempts become suspects; dying ones that no longer are become ready.
func (q *Queue) SetRules(r Rules) {
	old := q.rules
	q.rules = r
	if r.MaxAttempts != old.MaxAttempts {
		q.reviewAttempts()
	}
	if r.Order != old.Order || r.Fair != old.Fair {
		q.resetKeys()
	}
}

// reviewAttempts judges the waiting messages by a new MaxAttempts.
func (q *Queue) reviewAttempts() {
	var wrong seqset.Set
	for seq, n := range q.notes.between(0, q.cursor) {
		if q.rules.judge(n) != n {
			wrong.Add(seq, seq+1)
		}
	}
	for seq := range members(wrong.All()) {
		q.dying.Remove(seq, seq+1)
		q.ready.remove(seq, seq+1)
		q.park(seq, q.notes.get(seq))
	}
}
