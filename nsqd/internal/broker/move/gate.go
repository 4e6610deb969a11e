package move

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"
)

// A Gate lets a topic's moves be held off. Each passes it for one batch: from
// before it reads the messages until it has finished them.
type Gate struct{ places *semaphore.Weighted }

// NewGate returns an open Gate.
func NewGate() Gate { return Gate{semaphore.NewWeighted(math.MaxInt64)} }

// Shut waits for the batches under way, and lets none begin before open is called.
func (g Gate) Shut() (open func()) { return g.take(math.MaxInt64) }

func (g Gate) pass() (done func()) { return g.take(1) }

func (g Gate) take(n int64) (release func()) {
	_ = g.places.Acquire(context.Background(), n) // only its context can fail it
	return func() { g.places.Release(n) }
}
