package main

import (
	"context"

	"github.com/millrace/millrace/bench/internal/report"
)

// A scaleCase runs once, and judges its figures against limits of their own.
// With an error it returns the checks that it had completed.
type scaleCase struct {
	name string
	run  func(context.Context, *suite) ([]report.Check, error)
}

var scaleCases = []scaleCase{
	{"backlog", largeBacklogs},
	{"many-topics", manyTopics},
	{"connections", idleConnections},
	{"many-deferred", manyDeferred},
	{"cancel", cancelAmongMany},
	{"find", findInLargeTopic},
	{"dedup", batched.streamWith("dedup").atTwoSizes(100_000)},
	{"transactions", synchronous.streamWith("prepare", "commit").atTwoSizes(100_000)},
	{"ten-backlogs", paced(drainTenBacklogs).atTwoSizes(batched.messages)},
	{"gossip", gossipClusters},
	{"key-order", byKeyOrder.run},
	{"fair", byFairness.run},
	{"priority", byPriority.run},
}
