package latency

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestQuantilesOfMergedHistogramsAreClose(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var parts [3]Histogram
	samples := make([]time.Duration, 5000)
	for i := range samples {
		samples[i] = time.Duration(rng.Int64() >> rng.IntN(63))
		parts[rng.IntN(len(parts))].add(samples[i])
	}
	var h Histogram
	for _, part := range parts {
		h.Merge(part)
	}
	if h.Count() != uint64(len(samples)) {
		t.Fatalf("Count = %d, want %d", h.Count(), len(samples))
	}
	slices.Sort(samples)
	for percent := 1; percent <= 100; percent++ {
		q := float64(percent) / 100
		want := samples[int(math.Ceil(q*float64(len(samples))))-1]
		if got := h.Quantile(q); (got - want).Abs() > want/64 {
			t.Errorf("Quantile(%v) = %d, want %d within 1/64", q, got, want)
		}
	}
}

func TestExtremes(t *testing.T) {
	var h Histogram
	if got := h.Quantile(0.5); got != 0 {
		t.Errorf("empty median = %v, want 0", got)
	}
	h.add(-time.Hour)
	h.add(math.MaxInt64)
	if low, high := h.Quantile(0.5), h.Quantile(1); low != 0 || high < math.MaxInt64/64*63 {
		t.Errorf("quantiles = %d, %d; want 0 and nearly the longest duration", low, high)
	}
}

func TestWindowForgets(t *testing.T) {
	for _, tc := range []struct {
		name string
		now  time.Duration
		want uint64
	}{
		{"keeps both halves", 119 * time.Second, 2},
		{"tolerates a late caller", 114 * time.Second, 2},
		{"drops the older half", 120 * time.Second, 1},
		{"drops both", 125 * time.Second, 0},
		{"starts again when the clock steps back", 10 * time.Second, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := NewWindow(10 * time.Second)
			w.Add(int64(111*time.Second), time.Millisecond)
			w.Add(int64(116*time.Second), time.Second)
			if got := w.Histogram(int64(tc.now)).Count(); got != tc.want {
				t.Errorf("Count = %d, want %d", got, tc.want)
			}
		})
	}
}
