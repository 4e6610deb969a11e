// Package watch reads a cluster again and again, and works out what one reading
// cannot show: rates, trends, missing nodes and problems.
//
// Invariants: a [Snapshot] never changes once it is made; a rate compares a
// node only with itself, so a node that restarts or drops out makes no spike;
// and a total that lacks a node names it.
package watch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/replication"
)

const (
	// idleInterval is the time between readings while nobody is looking, which
	// is once nobody has asked for attention.
	idleInterval = 15 * time.Second
	attention    = time.Minute
)

// Limits say when a figure is a problem.
type Limits struct {
	StuckAfter time.Duration
	LowDisk    int64
}

// A Watcher keeps a recent [Snapshot]. It is safe for concurrent use.
type Watcher struct {
	read     func(context.Context) Reading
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
func New(read func(context.Context) Reading, interval time.Duration, limits Limits) *Watcher {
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

// A Reading is what the daemons said at one time.
type Reading struct {
	At       time.Time
	Stats    fleet.Results[fleet.Stats] // in direct mode, seeds that failed are here too
	Lookupds fleet.Failures
	Members  []fleet.Member // by gossip; none in a stock cluster
	Volumes  fleet.Results[replication.Report]
}

// Read asks the cluster once. It uses only routes that are open to all.
func Read(ctx context.Context, client *fleet.Client, seeds fleet.Seeds) Reading {
	cluster, _ := client.Discover(ctx, seeds) // its failures say all that the error does
	r := Reading{At: time.Now()}
	var views fleet.Results[fleet.Membership]
	var wg sync.WaitGroup
	wg.Go(func() {
		views = fleet.Each(ctx, fleet.At(slices.Concat(seeds.Lookupds, seeds.NSQDs)...), func(ctx context.Context, n fleet.Node) (fleet.Membership, error) {
			return client.Members(ctx, n.Address)
		})
	})
	wg.Go(func() {
		r.Volumes = fleet.Each(ctx, cluster.Nodes, func(ctx context.Context, n fleet.Node) (replication.Report, error) {
			return client.Volumes(ctx, n.Address)
		})
	})
	r.Stats = client.Gather(ctx, cluster.Nodes, fleet.Filter{})
	wg.Wait()

	direct := len(seeds.Lookupds) == 0
	for _, f := range cluster.Failures {
		if direct {
			r.Stats = append(r.Stats, fleet.Result[fleet.Stats]{Node: f.Node, Err: f.Err})
		} else {
			r.Lookupds = append(r.Lookupds, f)
		}
	}
	for _, view := range views {
		for _, m := range view.Value.Members {
			if view.Value.Gossip && (!direct || m.Self) {
				r.Members = append(r.Members, m)
			}
		}
	}
	return r
}
