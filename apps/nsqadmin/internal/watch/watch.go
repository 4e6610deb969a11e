// Package watch reads a cluster again and again, and works out what one reading
// cannot show: rates, trends and nodes that have dropped off the list.
//
// Invariants: a [Snapshot] never changes once it is made; a rate compares a
// node only with itself, so a node that restarts or drops out makes no spike;
// and a total that lacks a node names it.
package watch

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
)

const (
	// idleInterval is the time between readings while nobody is looking, which
	// is once nobody has asked for attention.
	idleInterval = 15 * time.Second
	attention    = time.Minute
)

// A Watcher keeps a recent [Snapshot]. It is safe for concurrent use.
type Watcher struct {
	read     func(context.Context) fleet.Survey
	interval time.Duration
	tracker  *tracker // belongs to Run
	wake     chan struct{}

	mu      sync.Mutex
	latest  *Snapshot
	next    chan struct{} // closed when latest is replaced
	asked   time.Time     // when Current was last called
	changes int           // calls of Invalidate
	covered int           // those that came before latest was read
}

// New returns a watcher that calls read every interval while it is in demand.
func New(read func(context.Context) fleet.Survey, interval time.Duration, limits diagnosis.Limits) *Watcher {
	return &Watcher{
		read: read, interval: interval, tracker: newTracker(limits),
		wake: make(chan struct{}, 1), next: make(chan struct{}),
	}
}

// Run reads the cluster until ctx is done.
func (w *Watcher) Run(ctx context.Context) {
	for ctx.Err() == nil {
		w.mu.Lock()
		changes := w.changes
		w.mu.Unlock()
		snapshot := w.tracker.add(w.read(ctx))

		w.mu.Lock()
		w.latest, w.covered = snapshot, changes
		close(w.next)
		w.next = make(chan struct{})
		pause := w.interval
		if time.Since(w.asked) > attention {
			pause = max(pause, idleInterval)
		}
		w.mu.Unlock()

		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-time.After(pause):
		}
	}
}

// Invalidate says that the cluster was changed, so that Current returns only
// what was read afterwards.
func (w *Watcher) Invalidate() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes++
}

// Current returns a recent snapshot, and keeps the readings coming. It waits
// only after a change or an idle spell, so a node that hangs slows no page.
func (w *Watcher) Current(ctx context.Context) (*Snapshot, error) {
	w.mu.Lock()
	if time.Since(w.asked) > attention {
		w.changes++
	}
	w.asked = time.Now()
	for wanted := w.changes; w.covered < wanted; w.mu.Lock() {
		next := w.next
		w.mu.Unlock()
		select {
		case w.wake <- struct{}{}:
		default:
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer w.mu.Unlock()
	return w.latest, nil
}

// Last returns the latest snapshot, however old, or nil before the first.
func (w *Watcher) Last() *Snapshot {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
}
