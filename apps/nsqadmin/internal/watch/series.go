package watch

import (
	"math"
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
)

const (
	// A series keeps points for historySpan, at least pointSpacing apart. Past
	// maxSeries, a topic or channel keeps them for briefSpan, enough for its rates.
	historySpan  = 10 * time.Minute
	briefSpan    = 30 * time.Second
	pointSpacing = 2 * time.Second
	maxSeries    = 5000

	// Rates are averaged over rateWindow, and the time to drain over drainWindow.
	rateWindow  = 6 * time.Second
	drainWindow = 12 * time.Second
)

// A Point is the state of a backlog at one time.
type Point struct {
	At      int64 `json:"t"` // Unix milliseconds
	Backlog int64 `json:"backlog"`
	// In and Out count messages from the start of the series.
	In  int64 `json:"in"`
	Out int64 `json:"out"`
}

// A flow is what came and went between two readings.
type flow struct{ in, out int64 }

func (f flow) plus(g flow) flow { return flow{f.in + g.in, f.out + g.out} }

// A series is the history of one backlog. Points are only ever appended, so
// snapshots can share them.
type series struct {
	points   []Point
	now      Point     // the latest reading, which may be too close to be kept
	moved    time.Time // when it last had nothing due, or finished something
	finished time.Time // when it last did that
}

// add records a reading, and forgets what is older than span.
func (s *series) add(at time.Time, backlog int64, f flow, span time.Duration) {
	s.now = Point{At: at.UnixMilli(), Backlog: backlog, In: s.now.In + f.in, Out: s.now.Out + f.out}
	for len(s.points) > 1 && s.now.At-s.points[0].At > span.Milliseconds() {
		s.points = s.points[1:]
	}
	if n := len(s.points); n == 0 || s.now.At-s.points[n-1].At >= pointSpacing.Milliseconds() {
		s.points = append(s.points, s.now)
	}
}

// activity takes note of what a channel has done since the last reading.
func (s *series) activity(at time.Time, due bool, f flow) diagnosis.Activity {
	if f.out > 0 {
		s.finished = at
	}
	if f.out > 0 || !due {
		s.moved = at
	}
	return diagnosis.Activity{Stalled: at.Sub(s.moved), Consumed: at.Sub(s.finished) < briefSpan}
}

// rates returns messages per second since the latest point that is at least
// window old, or else since the first.
func (s *series) rates(window time.Duration) (in, out float64) {
	from := s.points[0]
	for _, p := range s.points {
		if s.now.At-p.At >= window.Milliseconds() {
			from = p
		}
	}
	seconds := float64(s.now.At-from.At) / 1000
	if seconds <= 0 {
		return 0, 0
	}
	return float64(s.now.In-from.In) / seconds, float64(s.now.Out-from.Out) / seconds
}

func (s *series) trend() Trend {
	in, out := s.rates(rateWindow)
	t := Trend{Backlog: s.now.Backlog, In: math.Round(in*100) / 100, Out: math.Round(out*100) / 100}
	if in, out := s.rates(drainWindow); out > in {
		t.Drain = math.Ceil(float64(t.Backlog) / (out - in))
	}
	return t
}
