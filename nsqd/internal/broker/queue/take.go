package queue

import "github.com/millrace/millrace/nsqd/internal/storage/seqset"

// A Run is consecutive messages that were delivered together.
type Run struct {
	First    uint64
	Count    int
	Attempts uint16 // counting this delivery
}

// turns shares deliveries fairly. Retries get half of them while first
// deliveries wait too. They are served in sweeps from the oldest to the newest,
// so that a message that always fails cannot starve the others.
type turns struct {
	odd        int // 1 if retries get the odd message next
	sweep, end uint64
	// recent has the retries that became ready since the last first delivery,
	// while one was waiting. They must not pass it.
	recent seqset.Set

	suspectsNext bool    // suspects and other messages get a Take in turn
	draining     *Holder // gets nothing, so that it can be given a suspect
	recheck      int64   // when a holder that got nothing may be due something, or 0
}

// nextRetry returns the member of retries whose turn it is.
func (t *turns) nextRetry(retries *seqset.Set) (uint64, bool) {
	seq, _, ok := retries.Next(t.sweep)
	if !ok || seq >= t.end {
		if seq, ok = retries.Min(); !ok {
			return 0, false
		}
		last, _ := retries.Max()
		t.end = last + 1
	}
	return seq, true
}

// A handout is one call of Take.
type handout struct {
	*Queue
	terms terms
	left  int
	runs  []Run
	start int // the runs before this one are the caller's
}

// Take leases up to limit ready messages to h until now+timeout, and appends
// them to dst. First deliveries are in order; neither they nor retries starve
// the other, and a retry never passes the message that was next when it became
// ready. Deferred messages become ready only in Expire.
func (q *Queue) Take(h *Holder, limit int, now, timeout int64, dst []Run) []Run {
	if limit <= 0 || h.Isolated() {
		return dst
	}
	held := h.held
	h.isolated = false
	o := handout{Queue: q, left: limit, runs: dst, start: len(dst)}
	o.terms = terms{holder: h, sent: now, deadline: after(now, timeout), spent: q.rules.AtMostOnce}
	switch q.rules.Order {
	case Strict:
		o.takeStrict()
	case ByKey:
		if q.keys.urgent.Len() == 0 {
			o.takeFrom(&q.keys.heads)
		}
	default:
		o.takeFrom(&q.ready)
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
	if seq, set := o.ready.oldestRetry(); set == &o.ready.suspect {
		o.takeSuspect(&o.ready)
	} else if set != nil {
		o.takeRetry(seq)
	} else if seq, ok := o.ready.fresh.Min(); ok {
		o.takeFresh(seq, seq+1)
	}
}

func (o *handout) takeFrom(from *readySets) {
	if from.suspect.Len() > 0 {
		if !o.turns.suspectsNext {
			o.turns.suspectsNext = true
			if o.takeOrdinary(from); len(o.runs) > o.start {
				return
			}
		}
		o.takeSuspect(from)
	}
	if o.left > 0 {
		o.takeOrdinary(from)
	}
}

// takeOrdinary takes retries and first deliveries, but no suspect.
func (o *handout) takeOrdinary(from *readySets) {
	if from.retry.Len() > 0 {
		o.turns.odd ^= 1
		o.takeRetries(from, o.left/2+o.left&o.turns.odd)
	}
	for o.left > 0 && o.takeNext(from, o.left) {
	}
	if from.retry.Len() > 0 {
		o.takeRetries(from, o.left)
	}
}

// takeNext takes up to n consecutive first deliveries, and reports whether
// there were any.
func (o *handout) takeNext(from *readySets, n int) bool {
	if o.turns.recent.Len() > 0 {
		o.turns.recent.Clear()
	}
	first, end, ok := from.fresh.Next(0)
	if !ok || o.keys.unknownBefore(first) {
		return false
	}
	if o.keys != nil {
		n = 1 // each has a lane of its own
	}
	o.takeFresh(first, min(end, first+uint64(n)))
	return true
}

func (o *handout) takeRetries(from *readySets, n int) {
	for ; n > 0 && o.left > 0; n-- {
		seq, ok := o.turns.nextRetry(&from.retry)
		if !ok {
			return
		}
		if o.turns.recent.Has(seq) && o.takeNext(from, 1) && o.left == 0 {
			o.turns.odd = 0 // the next Take flips it, so retries keep their turn
			return
		}
		o.turns.sweep = seq + 1
		o.takeRetry(seq)
	}
}

func (o *handout) takeRetry(seq uint64) {
	attempts := o.notes.get(seq).attempts
	o.notes.remove(seq, seq+1)
	o.ready.removeRetries(seq, seq+1)
	o.lend(seq, seq+1, min(attempts+1, o.rules.lastAttempt()))
}

func (o *handout) takeFresh(first, end uint64) {
	o.ready.fresh.Remove(first, end)
	o.lend(first, end, 1)
}

// lend puts a range in flight. Under ByKey it is always a single message.
func (o *handout) lend(first, end uint64, attempts uint16) {
	o.terms.attempts = attempts
	o.leases.grant(first, end, o.terms)
	o.keys.move(first, roleBusy)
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
