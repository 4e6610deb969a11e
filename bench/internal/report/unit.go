package report

import (
	"math"
	"strconv"
)

// A Unit says what a figure measures. In a comparison of brokers more is better
// for PerSecond, and less for every other.
type Unit string

// The units of the figures in a report.
const (
	PerSecond      Unit = "messages/s"
	Seconds        Unit = "s"
	Bytes          Unit = "B"
	BytesPerSecond Unit = "B/s"
	Percent        Unit = "%"
	Times          Unit = "x"
	Count          Unit = "count"
)

// Format writes v to three significant digits, with a decimal prefix that suits it.
func (u Unit) Format(v float64) string {
	switch u {
	case PerSecond:
		return scaled(v, "/s", "k/s", "M/s")
	case Seconds:
		return scaled(v*1e9, " ns", " µs", " ms", " s")
	case Bytes:
		return scaled(v, " B", " kB", " MB", " GB")
	case BytesPerSecond:
		return Bytes.Format(v) + "/s"
	case Percent:
		return scaled(v, "%")
	case Times:
		return scaled(v, "×")
	}
	return scaled(v, "", "k", "M")
}

// scaled picks among suffixes that each stand for 1,000 times the one before.
func scaled(v float64, suffixes ...string) string {
	for len(suffixes) > 1 && math.Abs(v) >= 999.5 {
		v, suffixes = v/1000, suffixes[1:]
	}
	if v != 0 {
		shift := math.Pow(10, max(0, 2-math.Floor(math.Log10(math.Abs(v)))))
		v = math.Round(v*shift) / shift
	}
	return strconv.FormatFloat(v, 'f', -1, 64) + suffixes[0]
}
