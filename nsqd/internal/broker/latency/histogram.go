// Package latency summarises durations over a sliding window.
//
// Invariant: a quantile is within 1/64 of a sample of that rank, whatever the
// number of samples. Memory follows the spread of the samples: 256 bytes for
// each doubling between the shortest and the longest.
package latency

import (
	"math"
	"math/bits"
	"time"
)

// Each power of two is split into 1<<precision buckets of equal width.
const precision = 5

// A Histogram counts durations. The zero value is empty. Copies share their
// counts, so Merge into a zero value rather than into a copy.
type Histogram struct {
	first  int      // the bucket that counts[0] stands for
	counts []uint64 // no bucket outside it holds a sample
	total  uint64
}

// Count returns the number of samples.
func (h Histogram) Count() uint64 { return h.total }

// Quantile returns the duration that a fraction q of the samples do not
// exceed, or 0 if there are none.
func (h Histogram) Quantile(q float64) time.Duration {
	if h.total == 0 {
		return 0
	}
	rank := uint64(max(1, math.Ceil(min(q, 1)*float64(h.total))))
	var seen uint64
	for i, n := range h.counts {
		if seen += n; seen >= rank {
			return midpoint(h.first + i)
		}
	}
	return midpoint(h.first + len(h.counts) - 1)
}

// Merge adds the samples of other to h.
func (h *Histogram) Merge(other Histogram) {
	if other.total == 0 {
		return
	}
	h.cover(other.first, other.first+len(other.counts))
	for i, n := range other.counts {
		h.counts[other.first-h.first+i] += n
	}
	h.total += other.total
}

func (h *Histogram) add(d time.Duration) {
	b := bucket(d)
	h.cover(b, b+1)
	h.counts[b-h.first]++
	h.total++
}

// cover makes room for the buckets in [first, end).
func (h *Histogram) cover(first, end int) {
	if len(h.counts) == 0 {
		h.first, h.counts = first, make([]uint64, end-first)
		return
	}
	first, end = min(first, h.first), max(end, h.first+len(h.counts))
	if end-first == len(h.counts) {
		return
	}
	counts := make([]uint64, end-first)
	copy(counts[h.first-first:], h.counts)
	h.first, h.counts = first, counts
}

// bucket returns the bucket that holds d. A negative duration, which a clock
// that steps back can cause, counts as zero.
func bucket(d time.Duration) int {
	v := uint64(max(d, 0))
	shift := max(bits.Len64(v)-precision-1, 0)
	return shift<<precision + int(v>>shift)
}

// midpoint returns the duration that stands for every sample in bucket b.
func midpoint(b int) time.Duration {
	shift := max(b>>precision-1, 0)
	low := time.Duration(b-shift<<precision) << shift
	return low + time.Duration(1)<<shift/2
}
