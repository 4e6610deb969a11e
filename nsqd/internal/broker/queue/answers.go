package queue

// Finish finishes the messages among seqs that h holds, and appends the indexes
// of the others to failed.
func (q *Queue) Finish(h *Holder, seqs []uint64, failed []int) []int {
	for i := 0; i < len(seqs); {
		l := q.leases.heldBy(h, seqs[i])
		h.recordAnswer(l)
		if l == nil {
			failed = append(failed, i)
			i++
			continue
		}
		rest := l.mask
		for ; i < len(seqs); i++ {
			b := bit(l.base, seqs[i])
			if rest&b == 0 {
				break
			}
			rest &^= b
		}
		done := l.mask &^ rest
		for first, end := range done.runs(l.base) {
			q.forget(first, end)
			if !l.spent {
				q.close(first, end)
			}
		}
		q.leases.release(l, done)
	}
	return failed
}

// Requeue fails the delivery of a message, which is due again after delay or
// the backoff, whichever is longer. It reports whether h held the message.
func (q *Queue) Requeue(h *Holder, seq uint64, now, delay int64) bool {
	l := q.leases.heldBy(h, seq)
	h.recordAnswer(l)
	if l == nil {
		return false
	}
	q.fail(l, bit(l.base, seq), now, delay, Requeued)
	return true
}

// Touch moves a message's deadline to now+timeout, but no further than
// maxSinceDelivery from its delivery. It reports whether h held the message.
func (q *Queue) Touch(h *Holder, seq uint64, now, timeout, maxSinceDelivery int64) bool {
	l := q.leases.heldBy(h, seq)
	if l == nil {
		return false
	}
	t := l.terms
	t.deadline = min(after(now, timeout), after(t.sent, maxSinceDelivery))
	if t.deadline != l.deadline {
		q.leases.release(l, bit(l.base, seq))
		q.leases.grant(seq, seq+1, t)
	}
	return true
}

// Release ends every delivery to h, and returns how many there were. With
// refund they spend no attempt and wait for no backoff.
func (q *Queue) Release(h *Holder, now int64, refund bool) int {
	n := h.held
	for l := h.first; l != nil; l = h.first {
		if refund && !l.spent {
			q.refund(l, l.mask)
		} else {
			q.fail(l, l.mask, now, 0, Disconnected)
		}
	}
	return n
}

// Return undoes the Take of runs that were never sent, at-most-once ones too.
// It ignores messages that h no longer holds.
func (q *Queue) Return(h *Holder, runs []Run) {
	for _, r := range runs {
		for l, mask := range q.leases.between(r.First, r.First+uint64(r.Count)) {
			if l.holder == h {
				q.refund(l, mask)
			}
		}
	}
}

// Postpone undoes the Take of one message, if h holds it, and defers it until due.
func (q *Queue) Postpone(h *Holder, seq uint64, due int64) {
	l := q.leases.heldBy(h, seq)
	if l == nil {
		return
	}
	q.open.Add(seq, seq+1)
	q.unsaved.mark(seq, seq+1)
	q.keys.forget(seq, seq+1)
	q.park(seq, note{attempts: l.attempts - 1, due: due})
	q.leases.release(l, bit(l.base, seq))
}

// Expire fails the deliveries whose deadline has come, makes ready the messages
// that are due, and returns the number of the former. If very many are due it
// takes several calls, as NextWake says. Take gives nothing until the last, so
// that they keep their order.
func (q *Queue) Expire(now int64) (timeouts int) {
	for {
		h, ok := q.leases.deadlines.due(now)
		if !ok {
			break
		}
		timeouts += h.first.mask.len()
		h.recordTimeout(h.first, now)
		q.fail(h.first, h.first.mask, now, 0, TimedOut)
	}
	if q.isolation.recheck <= now {
		q.isolation.recheck = 0
	}
	// Coming due is not journaled: a due time in the past says the same.
	q.moreDue = q.notes.takeDue(now, q.makeReady)
	return timeouts
}

// Watch runs f, and returns the holders of the deliveries that it ended or
// touched, some perhaps more than once. Calls must not nest.
func (q *Queue) Watch(f func()) (holders []*Holder) {
	q.leases.released = &holders
	f()
	q.leases.released = nil
	return holders
}

// NextWake returns the earliest time at which Expire, or a Take after it, has
// work, if it ever will.
func (q *Queue) NextWake() (at int64, ok bool) {
	deadline, _ := q.leases.deadlines.next()
	due, _ := q.notes.dues.next()
	if q.moreDue {
		due = 1 // even if they have been dropped since
	}
	for _, t := range [...]int64{deadline, due, q.isolation.recheck} {
		if t != 0 && (at == 0 || t < at) {
			at = t
		}
	}
	return at, at != 0
}

// fail ends some deliveries of a lease, which have spent their attempt.
func (q *Queue) fail(l *lease, mask bitmap, now, delay int64, cause Cause) {
	n := note{attempts: l.attempts, due: q.rules.retryAt(now, delay, l.attempts), suspect: cause != Requeued}
	if l.holder.blames(l, cause) {
		n.cause = cause
	}
	if cause == TimedOut && l.holder.ignored(l) {
		n.suspect = false
	}
	for first, end := range mask.runs(l.base) {
		if l.spent {
			q.forget(first, end)
			continue
		}
		q.unsaved.mark(first, end)
		for seq := first; seq < end; seq++ {
			q.park(seq, n)
		}
	}
	q.leases.release(l, mask)
}

// refund ends some deliveries of a lease as if they had not been made.
func (q *Queue) refund(l *lease, mask bitmap) {
	for first, end := range mask.runs(l.base) {
		q.open.Add(first, end)
		q.unsaved.mark(first, end)
		for seq := first; seq < end; seq++ {
			switch isolated := l.holder.isolated; {
			case l.attempts > 1 || isolated:
				q.park(seq, note{attempts: max(l.attempts-1, 1), suspect: isolated})
			case q.rules.Order == Unordered:
				q.makeReady(seq, roleFresh)
			default: // it keeps its place among the retries
				q.makeReady(seq, roleRetry)
			}
		}
	}
	q.leases.release(l, mask)
}
