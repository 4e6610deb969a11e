package history

import (
	"math"
	"slices"
	"sync"
	"time"
)

// A Recorder builds a history. It is safe for concurrent use.
type Recorder struct {
	start time.Time

	mu      sync.Mutex
	h       History
	arrived map[int]bool             // by message
	newest  map[source]time.Duration // when the newest message that has arrived was sent
}

// A source is one topic of the node that was published to.
type source struct {
	node  int
	topic string
}

// NewRecorder starts the run's clock.
func NewRecorder() *Recorder {
	return &Recorder{start: time.Now(), arrived: map[int]bool{}, newest: map[source]time.Duration{}}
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
		r.h.Messages[n].Outcome, r.h.Messages[n].Answered = o, r.Now()
	}
}

// Deliver notes an arrival. Call it before the broker is answered.
func (r *Recorder) Deliver(d Delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d.At = r.Now()
	r.h.Deliveries = append(r.h.Deliveries, d)
	if !d.Garbled && d.Number >= 0 && d.Number < len(r.h.Messages) {
		from := source{r.h.Messages[d.Number].Node, d.Topic}
		r.arrived[d.Number], r.newest[from] = true, max(r.newest[from], r.h.Messages[d.Number].Sent)
	}
}

// Confirm notes that a finish has just been answered.
func (r *Recorder) Confirm(c Confirmation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.At = r.Now()
	r.h.Confirmations = append(r.h.Confirmations, c)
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

// Depart notes the start of a departure, and returns the function that ends it.
func (r *Recorder) Depart(node int) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := len(r.h.Departures)
	r.h.Departures = append(r.h.Departures, Departure{Node: node, From: r.Now(), To: math.MaxInt64})
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.h.Departures[i].To = r.Now()
	}
}

// Count notes a count.
func (r *Recorder) Count(c Count) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.h.Counts = append(r.h.Counts, c)
}

// Departed reports whether a node may have lost or given up what it got at time t.
func (r *Recorder) Departed(node int, t time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.h.departed(node, t, r.Now())
}

// Arrived reports whether message n has been delivered.
func (r *Recorder) Arrived(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.arrived[n]
}

// Resumed reports whether a message sent to a node's topic since t has been delivered.
func (r *Recorder) Resumed(node int, topic string, t time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	sent, ok := r.newest[source{node, topic}]
	return ok && sent >= t
}

// History returns a copy of all that was noted.
func (r *Recorder) History() *History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &History{
		Messages:      slices.Clone(r.h.Messages),
		Deliveries:    slices.Clone(r.h.Deliveries),
		Deferrals:     slices.Clone(r.h.Deferrals),
		Lapses:        slices.Clone(r.h.Lapses),
		Heals:         slices.Clone(r.h.Heals),
		Departures:    slices.Clone(r.h.Departures),
		Counts:        slices.Clone(r.h.Counts),
		Confirmations: slices.Clone(r.h.Confirmations),
	}
}
