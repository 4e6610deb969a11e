package history

import (
	"slices"
	"sync"
	"time"
)

// A Recorder builds a history. It is safe for concurrent use.
type Recorder struct {
	start time.Time

	mu     sync.Mutex
	h      History
	newest map[int]time.Duration // by node: when the newest message that has arrived was sent
}

// NewRecorder starts the run's clock.
func NewRecorder() *Recorder {
	return &Recorder{start: time.Now(), newest: map[int]time.Duration{}}
}

// Now returns the time on the run's clock.
func (r *Recorder) Now() time.Duration { return time.Since(r.start) }

// At returns t on the run's clock.
func (r *Recorder) At(t time.Time) time.Duration { return t.Sub(r.start) }

// Publish notes that count messages like m are about to be sent as one batch,
// and returns the first of their numbers.
func (r *Recorder) Publish(m Message, count int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.Batch, m.Sent = len(r.h.Messages), r.Now()
	for range count {
		r.h.Messages = append(r.h.Messages, m)
	}
	return m.Batch
}

// Commit notes that a withheld message is about to be committed.
func (r *Recorder) Commit(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.h.Messages[n].Sent, r.h.Messages[n].Outcome = r.Now(), Unknown
}

// Answer notes the outcome of the batch that starts at first.
func (r *Recorder) Answer(first int, o Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for n := first; n < len(r.h.Messages) && r.h.Messages[n].Batch == first; n++ {
		r.h.Messages[n].Outcome = o
	}
}

// Deliver notes an arrival. Call it before the broker is answered.
func (r *Recorder) Deliver(d Delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d.At = r.Now()
	r.h.Deliveries = append(r.h.Deliveries, d)
	if !d.Garbled && d.Number >= 0 && d.Number < len(r.h.Messages) {
		r.newest[d.Node] = max(r.newest[d.Node], r.h.Messages[d.Number].Sent)
	}
}

// Defer notes a deferral.
func (r *Recorder) Defer(f Deferral) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.h.Deferrals = append(r.h.Deferrals, f)
}

// Lapse notes a lapse.
func (r *Recorder) Lapse(l Lapse) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.h.Lapses = append(r.h.Lapses, l)
}

// Heal notes the end of a fault.
func (r *Recorder) Heal(h Heal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.h.Heals = append(r.h.Heals, h)
}

// Resumed reports whether the node has delivered a message sent since t.
func (r *Recorder) Resumed(node int, t time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.newest[node] >= t
}

// History returns a copy of all that was noted.
func (r *Recorder) History() *History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &History{
		Messages:   slices.Clone(r.h.Messages),
		Deliveries: slices.Clone(r.h.Deliveries),
		Deferrals:  slices.Clone(r.h.Deferrals),
		Lapses:     slices.Clone(r.h.Lapses),
		Heals:      slices.Clone(r.h.Heals),
	}
}
