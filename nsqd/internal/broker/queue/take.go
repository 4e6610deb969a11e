package queue

import "github.com/millrace/millrace/nsqd/internal/storage/seqset"

// A Run is consecutive messages that were delivered together.
type Run struct {
	First    uint64
	Count    int
	Attempts uint16 // counting this delivery
}

// turns shares the deliveries of one level. Retries get half of them while first
// deliveries wait too.
type turns struct {
	odd   int // 1 if retries get the odd message next
	sweep sweep
	// recent has the retries that became ready since the last first delivery,
	// while one was waiting. They must not pass it.
	recent seqset.Set
}

// A sweep goes through retries from the oldest to the newest, so that a message
// that always fails cannot starve the others.
type sweep struct{ next, end uint64 }

// peek returns the member of retries whose turn it is.
func (s *sweep) peek(retries *seqset.Set) (uint64, bool) {
	seq, _, ok := retries.Next(s.next)
	if !ok || seq >= s.end {
		if seq, ok = retries.Min(); !ok {
			return 0, false
		}
		last, _ := retries.Max()
		s.end = last + 1
	}
	return seq, true
}

// pass ends the turn of a message.
func (s *sweep) pass(seq uint64) { s.next = seq + 1 }

// A handout is one call of Take.
type handout struct {
	*Queue
	terms terms
	left  int
	runs  []Run
	start int // the runs before this one are the caller's
}

// Take leases up to limit ready messages to h until now+timeout, and appends
// them to dst. Higher priorities go first, but a lower one that waits gets one
// delivery in ten. Within a priority, unless the rules have keys take turns,
// first deliveries are in order; neither they nor retries starve the other, and a
// retry never passes the message that was next when it became ready. Deferred
// messages become ready only in Expire.
func (q *Queue) Take(h *Holder, limit int, now, timeout int64, dst []Run) []Run {
	if limit <= 0 || h.Isolated() || q.moreDue {
		return dst
	}
	held := h.held
	h.isolated = false
	o := handout{Queue: q, left: limit, runs: dst, start: len(dst)}
	o.terms = terms{holder: h, sent: now, deadline: after(now, timeout), spent: q.rules.AtMostOnce}
	switch {
	case q.rules.Order == Strict:
		o.takeStrict()
	case q.keys == nil:
		o.takeAmong(&q.ready.suspect)
	case !q.keys.holds(now, q.cursor):
		o.takeAmong(&q.keys.suspects)
	}
	if h.held > held {
		h.alone = h.held == 1 && !h.owesBeside(o.runs[o.start].First)
		if h.owed.quiet != 0 && !h.isolated {
			h.owed.probes++
		}
	}
	return o.runs
}

func (o *handout) takeStrict() {
	if o.leases.held > 0 || o.dying.Len() > 0 || o.DeferredRetries() > 0 {
		return
	}
	seq, _, retry := o.ready.retry.min()
	if suspect, ok := o.ready.suspect.Min(); ok && (!retry || suspect < seq) {
		o.takeSuspect(&o.ready.suspect)
	} else if retry {
		o.takeRetry(seq)
	} else if seq, lv, ok := o.ready.fresh.min(); ok {
		o.takeFresh(lv, seq, seq+1)
	}
}

// takeAmong takes one of the suspects or other messages, in turn.
func (o *handout) takeAmong(suspects *seqset.Set) {
	if suspects.Len() > 0 {
		if !o.isolation.suspectsNext {
			o.isolation.suspectsNext = true
			if o.takeOrdinary(); len(o.runs) > o.start {
				return
			}
		}
		o.takeSuspect(suspects)
	}
	if o.left > 0 {
		o.takeOrdinary()
	}
}

// takeOrdinary takes retries and first deliveries, but no suspect.
func (o *handout) takeOrdinary() {
	if o.keys == nil && o.priorities.empty() {
		o.shares = shares{}
		o.takeOldest(normal)
		return
	}
	for o.left > 0 {
		waiting := [levels]bool{o.waits(high), o.waits(normal), o.waits(low)}
		lv, quota := o.shares.next(waiting)
		if quota == 0 {
			return
		}
		quota = min(quota, o.left)
		rest := o.left - quota
		if o.left = quota; o.keys != nil && o.keys.rounds[lv].len > 0 {
			o.takeTurns(lv)
		} else {
			o.takeOldest(lv)
		}
		o.shares.count(lv, quota-o.left, waiting)
		o.left += rest
	}
}

// waits reports whether a level has a message that may go, suspects aside.
func (o *handout) waits(lv level) bool {
	k := o.keys
	if k == nil {
		return o.ready.fresh[lv].Len() > 0 || o.ready.retry[lv].Len() > 0
	}
	// With no order to keep, a level need not wait for others to leave it room for its keys.
	return k.rounds[lv].len > 0 || k.full && !k.byKey && o.ready.fresh[lv].Len() > 0
}

// takeTurns takes one message from each of a level's subqueues in turn.
func (o *handout) takeTurns(lv level) {
	for round := &o.keys.rounds[lv]; o.left > 0 && round.len > 0; {
		if seq, retry := round.pop().pick(); retry {
			o.takeRetry(seq)
		} else {
			o.takeFresh(lv, seq, seq+1)
		}
	}
}

// takeOldest takes messages of a level, whatever their keys.
func (o *handout) takeOldest(lv level) {
	retries, t := &o.ready.retry[lv], &o.turns[lv]
	if retries.Len() > 0 {
		t.odd ^= 1
		o.takeRetries(lv, o.left/2+o.left&t.odd)
	}
	for o.left > 0 && o.takeNext(lv, o.left) {
	}
	if retries.Len() > 0 {
		o.takeRetries(lv, o.left)
	}
}

// takeNext takes up to n consecutive first deliveries, and reports whether
// there were any.
func (o *handout) takeNext(lv level, n int) bool {
	if recent := &o.turns[lv].recent; recent.Len() > 0 {
		recent.Clear()
	}
	first, end, ok := o.ready.fresh[lv].Next(0)
	if ok {
		o.takeFresh(lv, first, min(end, first+uint64(n)))
	}
	return ok
}

func (o *handout) takeRetries(lv level, n int) {
	for t := &o.turns[lv]; n > 0 && o.left > 0; n-- {
		seq, ok := t.sweep.peek(&o.ready.retry[lv])
		if !ok {
			return
		}
		if t.recent.Has(seq) && o.takeNext(lv, 1) && o.left == 0 {
			t.odd = 0 // the next Take flips it, so retries keep their turn
			return
		}
		t.sweep.pass(seq)
		o.takeRetry(seq)
	}
}

func (o *handout) takeRetry(seq uint64) {
	attempts := o.notes.get(seq).attempts
	o.notes.remove(seq, seq+1)
	o.ready.retry.remove(seq, seq+1)
	o.ready.suspect.Remove(seq, seq+1)
	o.lend(seq, seq+1, min(attempts+1, o.rules.lastAttempt()))
}

func (o *handout) takeFresh(lv level, first, end uint64) {
	o.ready.fresh[lv].Remove(first, end)
	o.lend(first, end, 1)
}

// lend puts a range in flight. From a subqueue it is always a single message.
func (o *handout) lend(first, end uint64, attempts uint16) {
	o.terms.attempts = attempts
	o.leases.grant(first, end, o.terms)
	if o.keys != nil {
		o.keys.move(first, roleBusy)
	}
	if o.terms.spent {
		o.close(first, end)
	} else {
		o.unsaved.mark(first, end)
	}

	count := int(end - first)
	o.left -= count
	if i := len(o.runs) - 1; i >= o.start {
		if r := &o.runs[i]; r.Attempts == attempts && r.First+uint64(r.Count) == first {
			r.Count += count
			return
		}
	}
	o.runs = append(o.runs, Run{first, count, attempts})
}
