package queue

import (
	"math"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// A delivery that ends without an answer says little about its message: another
// message may have killed the consumer, or kept it busy. So such a failure ends
// a message's life only if no other message can have caused it. Otherwise the
// message becomes a suspect, and gets its last attempt alone, from a holder that
// has answered all that it was sent.

// patience is how many timeouts a holder must be silent for, before the answers
// that it owes are taken never to come.
const patience = 15

// An isolation is how a queue stands in finding holders for its suspects.
type isolation struct {
	suspectsNext bool    // suspects and other messages get a Take in turn
	draining     *Holder // gets nothing, so that it can be given a suspect
	recheck      int64   // when a holder that got nothing may be due something, or 0
}

// A conduct is what a holder's answers tell of its failures.
type conduct struct {
	alone    bool // it holds one message, and has had no other to work on since it was sent
	isolated bool // that message is a suspect
	left     bool
	// answered is when the newest first delivery that it has answered was sent.
	// The answer to a retry may have been meant for an earlier delivery.
	answered int64
	owed     debt
}

// A debt is the deliveries to a holder that timed out and have had no answer
// since. The holder may still be working through them.
type debt struct {
	count  int
	since  int64  // the last timeout
	seq    uint64 // the message of all of them, unless mixed
	mixed  bool
	quiet  int64 // since when a suspect has waited for the next answer, or 0
	probes int   // messages sent meanwhile, to see whether it answers at all
}

// Isolated reports whether h holds a suspect, and so can take nothing else.
func (h *Holder) Isolated() bool { return h.isolated && h.held > 0 }

// Leave records that h will answer no more. Its deliveries stay in flight.
func (h *Holder) Leave() { h.left = true }

// Suspects returns how many suspects are ready. While there are any, Take may
// give one holder nothing and yet have messages for another.
func (q *Queue) Suspects() int { return q.ready.suspect.Len() }

// recordAnswer notes an answer for a delivery of l, or if l is nil for one that
// is over.
func (h *Holder) recordAnswer(l *lease) {
	switch {
	case l == nil && h.owed.count > 1:
		h.owed.count--
		h.owed.quiet = 0
	case l == nil:
		h.owed = debt{}
	case l.attempts == 1 && !h.isolated:
		h.answered = max(h.answered, l.sent)
		if h.owed.count > 0 && l.sent >= h.owed.since {
			h.owed = debt{} // it has got past them
		}
	}
}

// recordTimeout notes that the deliveries of l have timed out.
func (h *Holder) recordTimeout(l *lease, now int64) {
	if h.ignored(l) {
		return
	}
	d := &h.owed
	for first, end := range l.mask.runs(l.base) {
		d.mixed = d.mixed || end-first > 1 || d.count > 0 && d.seq != first
		d.seq, d.count = first, d.count+int(end-first)
	}
	d.since, d.quiet = now, 0
}

// ignored reports whether h is still here, and has answered a message that was
// sent long after those of l. Then nothing kept it from answering them.
func (h *Holder) ignored(l *lease) bool {
	return !h.left && h.answered > l.sent+(l.deadline-l.sent)/2
}

// owesBeside reports whether h may be working on a message other than seq.
func (h *Holder) owesBeside(seq uint64) bool {
	return h.owed.count > 0 && (h.owed.mixed || h.owed.seq != seq)
}

// blames reports whether a failure of l's deliveries was their messages' own.
func (h *Holder) blames(l *lease, cause Cause) bool {
	return cause == Requeued || h.alone || cause == TimedOut && h.ignored(l)
}

// takeSuspect takes one of the suspects in from if the holder is fit for it. If
// not, it may lower o.left, so that the holder becomes so.
func (o *handout) takeSuspect(from *seqset.Set) {
	h := o.terms.holder
	seq, _ := from.Min()
	if o.rules.Order != Strict && h.owed.count > 0 && !h.owed.mixed && from.Has(h.owed.seq) {
		seq = h.owed.seq
	}
	switch lv := o.priorities.of(seq); {
	case h.held > 0:
		// One busy holder at a time runs dry, and the others work on.
		if d := o.isolation.draining; d == nil || d.held == 0 || d.left {
			o.isolation.draining = h
		}
		if o.isolation.draining == h || h.owed.count > 0 {
			o.left = 0
		}
	case h.owesBeside(seq) && !o.waitOut(&h.owed):
	case o.plain() && o.turns[lv].recent.Has(seq) && o.takeNext(lv, 1):
	default:
		h.isolated, o.left = true, 1
		o.isolation.suspectsNext, o.isolation.draining = false, nil
		o.takeRetry(seq)
	}
}

// waitOut cancels a debt whose holder has been silent for long enough, and
// reports whether it did. Until then the holder gets one ordinary message at a
// time, at growing intervals: its answer to that cancels the debt too.
func (o *handout) waitOut(d *debt) bool {
	now := o.terms.sent
	if d.quiet == 0 {
		d.quiet = now
	}
	timeout := min(o.terms.deadline-now, math.MaxInt64/patience)
	end := after(d.quiet, patience*timeout)
	if now >= end {
		*d = debt{}
		return true
	}
	o.left = 1
	if probe := after(d.quiet, int64(min(d.probes, patience))*timeout); now < probe {
		o.left, end = 0, probe
	}
	if o.isolation.recheck == 0 || end < o.isolation.recheck {
		o.isolation.recheck = end
	}
	return false
}
