package volume

import (
	"sync"
	"time"
)

const (
	// A gatherer waits as long as the last sync took for each publish that it
	// expects, up to maxAwaited of them, and never plans on more than maxPatience.
	maxAwaited  = 4
	maxPatience = 2 * time.Millisecond
	// A wait in vain adds missCost to its doubt, and any other takes one off. So a steady
	// stream, which meets a few growing expectations in a row, can't keep it waiting.
	missCost = 5
	// After a wait in vain it rests for up to 256 syncs, doubling with each missCost of doubt.
	maxDoubt = 8 * missCost
)

// A gatherer lets the publishers that a sync has just answered join the next one.
// Otherwise those who wait for each answer fall into two groups that take turns,
// and every publish takes two syncs. It never delays a lone publisher.
type gatherer struct {
	// Only run uses these.
	took        time.Duration // the last sync
	ended       time.Time
	rest, doubt int

	mu sync.Mutex
	// joined counts the publishes since the last sync began. Expected is how many
	// were unanswered when that ended.
	joined, expected int
	full             chan struct{} // closed once they have come; nil unless run waits
}

// join counts a publish for the next sync.
func (g *gatherer) join() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.joined++; g.joined >= g.expected && g.full != nil {
		close(g.full)
		g.full = nil
	}
}

// run gathers publishes, and then calls sync. Calls must not overlap.
func (g *gatherer) run(sync func() error) error {
	g.gather()
	g.mu.Lock()
	served := g.joined
	g.joined, g.full = 0, nil
	g.mu.Unlock()

	start := time.Now()
	err := sync()
	g.ended = time.Now()
	g.took = g.ended.Sub(start)

	g.mu.Lock()
	defer g.mu.Unlock()
	g.expected = served + g.joined
	return err
}

func (g *gatherer) gather() {
	if g.rest > 0 {
		g.rest--
		return
	}
	if time.Since(g.ended) > maxPatience {
		return // whoever was to come back at once has not
	}
	full, patience := g.expect()
	if full == nil {
		return
	}
	start := time.Now()
	select {
	case <-full:
	case <-time.After(patience):
	}
	// The clock decides, since a timer this short may fire a millisecond late.
	if time.Since(start) < patience {
		g.doubt = max(g.doubt-1, 0)
	} else {
		g.rest, g.doubt = 1<<(g.doubt/missCost)-1, min(g.doubt+missCost, maxDoubt)
	}
}

// expect returns what to wait for, if anything, and for how long.
func (g *gatherer) expect() (full <-chan struct{}, patience time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if patience = min(g.took*time.Duration(min(g.expected-g.joined, maxAwaited)), maxPatience); patience > 0 {
		g.full = make(chan struct{})
	}
	return g.full, patience
}
