package queue

import "github.com/millrace/millrace/nsqd/internal/storage/seqset"

// OldestReady returns the first ready message, if there is one.
func (q *Queue) OldestReady() (seq uint64, ok bool) {
	seq, _, ok = q.ready.next(0)
	return seq, ok
}

// Oldest returns the first unfinished message that is not waiting out the delay
// that it was published with, and if it is in flight, when it was sent. It passes
// over no delayed message, so their number costs it nothing.
func (q *Queue) Oldest() (oldest Item, sent int64, ok bool) {
	seq := seqset.Limit
	if first, found := q.OldestReady(); found {
		seq = first
	}
	for _, set := range []*seqset.Set{&q.dying, &q.notes.deferredRetries} {
		if first, found := set.Min(); found {
			seq = min(seq, first)
		}
	}
	floor := q.Floor()
	end := min(seq, q.cursor)
	if q.leases.find(floor) != nil {
		end = min(end, floor+1) // as a rule, which spares a look at every lease
	}
	for l, mask := range q.leases.between(floor, end) {
		for first := range mask.runs(l.base) {
			if !l.spent && first < seq {
				seq, sent = first, l.sent
			}
		}
	}
	oldest, ok = q.Lookup(seq)
	return oldest, sent, ok
}
