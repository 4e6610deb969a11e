package report

import (
	"cmp"
	"math"
	"slices"
)

// A Spread summarises the rounds of one measurement.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// Summarize returns the spread of values, or nil if there are none.
func Summarize(values []float64) *Spread {
	n := len(values)
	if n == 0 {
		return nil
	}
	s := slices.Sorted(slices.Values(values))
	return &Spread{Median: (s[(n-1)/2] + s[n/2]) / 2, Min: s[0], Max: s[n-1]}
}

// Percentile returns the least of values that p percent of them do not exceed.
// There must be at least one value.
func Percentile[T cmp.Ordered](values []T, p float64) T {
	rank := int(math.Ceil(p * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// advantage compares samples round by round, so that a slow minute on the
// machine weighs on both sides of a ratio. Above 1, ours are the better.
func advantage(ours, theirs []Sample, u Unit) *Spread {
	var ratios []float64
	for i := range min(len(ours), len(theirs)) {
		a, b := ours[i].Value, theirs[i].Value
		if u != PerSecond {
			a, b = b, a
		}
		ratios = append(ratios, a/b)
	}
	return Summarize(ratios)
}
