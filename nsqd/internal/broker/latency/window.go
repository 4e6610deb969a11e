package latency

import (
	"sync"
	"time"
)

// A Window keeps the samples of the last half to whole of its length. It
// holds two halves, and forgets the older when a third begins. Times are in
// nanoseconds on any one clock. A Window is safe for concurrent use.
type Window struct {
	half int64

	mu                sync.Mutex
	epoch             int64 // the number of the half that current stands for
	current, previous Histogram
}

// NewWindow returns an empty window of length d.
func NewWindow(d time.Duration) *Window {
	return &Window{half: max(int64(d)/2, 1)}
}

// Add records a sample d taken at now.
func (w *Window) Add(now int64, d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advanceLocked(now)
	w.current.add(d)
}

// Histogram returns a copy of the samples that the window holds at now.
func (w *Window) Histogram(now int64) Histogram {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advanceLocked(now)
	var h Histogram
	h.Merge(w.previous)
	h.Merge(w.current)
	return h
}

func (w *Window) advanceLocked(now int64) {
	epoch := now / w.half
	switch epoch - w.epoch {
	case 0, -1: // -1: a caller read the clock just before the half ended
		return
	case 1:
		w.previous, w.current = w.current, Histogram{}
	default:
		w.previous, w.current = Histogram{}, Histogram{}
	}
	w.epoch = epoch
}
