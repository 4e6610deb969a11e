package queue

import (
	"iter"
	"math/bits"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

const (
	// leaseSpan is the aligned range of sequences that one lease can cover.
	leaseSpan = 64

	// spareLeases is the most ended leases that a queue keeps for reuse, and
	// the most buckets that it keeps with nothing in flight.
	spareLeases = 1024
)

// A bitmap is a set of the leaseSpan sequences from some base.
type bitmap uint64

// bit returns the bitmap of seq alone, which is empty if seq is out of range.
func bit(base, seq uint64) bitmap { return 1 << (seq - base) }

// bitsBetween returns the bitmap of a range that overlaps the one at base.
func bitsBetween(base, first, end uint64) bitmap {
	return (bit(base, end) - 1) &^ (bit(base, max(first, base)) - 1)
}

func (b bitmap) len() int { return bits.OnesCount64(uint64(b)) }

// runs yields the ranges of consecutive sequences in b.
func (b bitmap) runs(base uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(first, end uint64) bool) {
		for rest := uint64(b); rest != 0; {
			lo := bits.TrailingZeros64(rest)
			hi := lo + bits.TrailingZeros64(^(rest >> lo))
			if !yield(base+uint64(lo), base+uint64(hi)) {
				return
			}
			rest = rest >> hi << hi
		}
	}
}

// A Holder is a consumer of one queue. It must not be copied once used.
type Holder struct {
	ID uint64 // for the caller; the queue does not read it

	held        int
	first, last *lease // by deadline
	timer       timer[*Holder]
	conduct
}

// Held returns the number of messages in flight to h.
func (h *Holder) Held() int { return h.held }

// terms are what the deliveries of one lease have in common.
type terms struct {
	holder         *Holder
	sent, deadline int64
	attempts       uint16
	spent          bool // at most once: already finished
}

// A lease is the messages of one Take, within one leaseSpan, that are still in
// flight. It is never empty.
type lease struct {
	terms
	base uint64
	mask bitmap

	earlier, later *lease // the holder's list
	prev, next     *lease // the bucket's list
}

// A leaseTable finds leases by sequence and by deadline. A holder's deadlines
// nearly always rise, so its leases are a list, and only holders are in a heap.
type leaseTable struct {
	held      int        // messages
	count     int        // leases
	spent     seqset.Set // the messages in flight at most once
	buckets   []*lease   // by base; the length is a power of two
	deadlines timerHeap[*Holder]
	spare     *lease
	spares    int
	released  *[]*Holder // nil but during Queue.Watch
}

func (t *leaseTable) bucket(base uint64) **lease {
	const scatter = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio: no stride collides
	i, _ := bits.Mul64(base/leaseSpan*scatter, uint64(len(t.buckets)))
	return &t.buckets[i]
}

// find returns the lease on seq, or nil.
func (t *leaseTable) find(seq uint64) *lease {
	if t.count == 0 {
		return nil
	}
	l := *t.bucket(seq)
	for l != nil && l.mask&bit(l.base, seq) == 0 {
		l = l.next
	}
	return l
}

// heldBy returns the lease on seq if it is h's, or nil.
func (t *leaseTable) heldBy(h *Holder, seq uint64) *lease {
	if l := h.first; l == nil || l.mask&bit(l.base, seq) != 0 {
		return l // most consumers answer in order
	}
	if l := t.find(seq); l != nil && l.holder == h {
		return l
	}
	return nil
}

// between yields, in no order, each lease with messages in [first, end), and
// which those are. The caller may release them as it goes.
func (t *leaseTable) between(first, end uint64) iter.Seq2[*lease, bitmap] {
	return func(yield func(*lease, bitmap) bool) {
		visit := func(l *lease, from, to uint64) bool {
			for l != nil {
				next := l.next
				if l.base < to && from < l.base+leaseSpan {
					if mask := l.mask & bitsBetween(l.base, from, to); mask != 0 && !yield(l, mask) {
						return false
					}
				}
				l = next
			}
			return t.count > 0
		}
		if t.count == 0 || first >= end {
			return
		}
		if (end-first)/leaseSpan >= uint64(len(t.buckets)) {
			for _, l := range t.buckets {
				if !visit(l, first, end) {
					return
				}
			}
			return
		}
		for from := first; from < end; {
			to := from + min(end-from, leaseSpan-from%leaseSpan)
			if !visit(*t.bucket(from), from, to) {
				return
			}
			from = to
		}
	}
}

// grant puts [first, end) in flight.
func (t *leaseTable) grant(first, end uint64, on terms) {
	h := on.holder
	h.held += int(end - first)
	t.held += int(end - first)
	if on.spent {
		t.spent.Add(first, end)
	}
	for base := first &^ (leaseSpan - 1); base < end; base += leaseSpan {
		l := h.last
		if l == nil || l.base != base || l.terms != on {
			l = t.create(base, on)
		}
		l.mask |= bitsBetween(base, first, end)
	}
}

func (t *leaseTable) create(base uint64, on terms) *lease {
	l := t.spare
	if l == nil {
		l = new(lease)
	} else {
		t.spare = l.next
		t.spares--
	}
	l.terms, l.base = on, base
	if t.count++; t.count > len(t.buckets) {
		t.grow()
	}
	t.index(l)

	h := on.holder
	l.earlier, l.later = h.last, nil
	for l.earlier != nil && l.earlier.deadline > l.deadline {
		l.earlier, l.later = l.earlier.earlier, l.earlier
	}
	if l.later == nil {
		h.last = l
	} else {
		l.later.earlier = l
	}
	if l.earlier == nil {
		h.first = l
		t.deadlines.set(&h.timer, h, l.deadline)
	} else {
		l.earlier.later = l
	}
	return l
}

func (t *leaseTable) index(l *lease) {
	head := t.bucket(l.base)
	l.prev, l.next = nil, *head
	if l.next != nil {
		l.next.prev = l
	}
	*head = l
}

func (t *leaseTable) grow() {
	old := t.buckets
	t.buckets = make([]*lease, max(2*len(old), 4))
	for _, l := range old {
		for l != nil {
			next := l.next
			t.index(l)
			l = next
		}
	}
}

// release takes some of l's messages out of flight. If they are its last, l
// must not be used again.
func (t *leaseTable) release(l *lease, mask bitmap) {
	h := l.holder
	h.held -= mask.len()
	t.held -= mask.len()
	if l.spent {
		for first, end := range mask.runs(l.base) {
			t.spent.Remove(first, end)
		}
	}
	if r := t.released; r != nil && (len(*r) == 0 || (*r)[len(*r)-1] != h) {
		*r = append(*r, h)
	}
	if l.mask &^= mask; l.mask != 0 {
		return
	}

	if l.next != nil {
		l.next.prev = l.prev
	}
	if l.prev != nil {
		l.prev.next = l.next
	} else {
		*t.bucket(l.base) = l.next
	}

	if l.later != nil {
		l.later.earlier = l.earlier
	} else {
		h.last = l.earlier
	}
	if l.earlier != nil {
		l.earlier.later = l.later
	} else if h.first = l.later; h.first != nil {
		t.deadlines.set(&h.timer, h, h.first.deadline)
	} else {
		t.deadlines.stop(&h.timer)
	}

	if t.count--; t.count == 0 && len(t.buckets) > spareLeases {
		t.buckets = nil
	}
	if t.spares < spareLeases {
		*l = lease{next: t.spare}
		t.spare = l
		t.spares++
	}
}
