//go:build unix

package features

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
)

// livelyPool returns a pool that hears at once of a node's absence, and soon
// tires of a node that does not answer.
func livelyPool(t *testing.T, cluster *rig.Cluster) *client.Pool {
	t.Helper()
	pool, err := client.NewPool(t.Context(), client.PoolConfig{
		Lookupds: []string{cluster.Lookupds[0].HTTP},
		NSQ:      rig.Config(),
		Timeout:  time.Second,
		Refresh:  50 * time.Millisecond,
	})
	rig.Must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// accounts are enough keys for every node to have some.
var accounts = rig.Bodies(40)

// publishStep begins to publish one message for each account, and returns the function that waits for all.
func publishStep(t *testing.T, pool *client.Pool, step int) (wait func()) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	var callers sync.WaitGroup
	for _, key := range accounts {
		callers.Go(func() {
			body := fmt.Sprint(key, " ", step)
			if err := pool.PublishByKey(ctx, "ledger", client.Options{Keys: []string{key}, Dedup: body}, []byte(body)); err != nil {
				t.Errorf("publish %s: %v", body, err)
			}
		})
	}
	return func() { callers.Wait(); cancel() }
}

// expectSteps checks that each account's steps are in one of the nodes' logs, once each and in order.
func expectSteps(t *testing.T, steps int, nodes ...*rig.Daemon) {
	t.Helper()
	got := make(map[string][]string)
	for _, node := range nodes {
		for _, body := range stored(t, node, "ledger") {
			var key, step string
			_, err := fmt.Sscan(body, &key, &step)
			rig.Must(t, err)
			got[key] = append(got[key], step+" on "+node.TCP)
		}
	}
	for _, key := range accounts {
		if !slices.ContainsFunc(nodes, func(node *rig.Daemon) bool {
			var want []string
			for step := range steps {
				want = append(want, fmt.Sprint(step, " on ", node.TCP))
			}
			return slices.Equal(got[key], want)
		}) {
			t.Errorf("account %s has the steps %q", key, got[key])
		}
	}
}

func TestPoolKeepsKeysInOrderThroughARestart(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{`{}`, `{"replicas":3}`} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			cluster := rig.StartCluster(t, 1, 3)
			cluster.Lookupds[0].Put(t, "/policy?topic=ledger", policy).OK()
			pool := livelyPool(t, cluster)
			publishStep(t, pool, 0)()

			cluster.Nodes[0].Stop(t)
			cluster.Lookupds[0].AwaitNodes(t, cluster.Nodes[1:]...)
			// The second pool has never seen the node. It repeats the ids of the first.
			first, second := publishStep(t, pool, 1), publishStep(t, livelyPool(t, cluster), 1)
			rig.Must(t, pool.Publish(t.Context(), "unkeyed", client.Options{}, []byte("x")))
			cluster.Nodes[0].Restart(t)
			first()
			second()

			publishStep(t, pool, 2)()
			expectSteps(t, 3, cluster.Nodes...)
		})
	}
}

func TestPoolStoresOnceThroughAFreeze(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 1, 3)
	pool, frozen := livelyPool(t, cluster), cluster.Nodes[0]
	publishStep(t, pool, 0)()

	rig.Must(t, frozen.Process.Freeze())
	wait := publishStep(t, pool, 1)
	cluster.Lookupds[0].AwaitNodes(t, cluster.Nodes[1:]...) // which takes longer than the pool's Timeout
	rig.Must(t, frozen.Process.Thaw())
	wait()

	publishStep(t, pool, 2)()
	expectSteps(t, 3, cluster.Nodes...)
}

func TestKeysOfAStoppedNodeFailAndThoseOfADrainedOneMove(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 1, 2)
	pool, node := livelyPool(t, cluster), cluster.Nodes[0]
	node.Stop(t)
	cluster.Lookupds[0].AwaitNodes(t, cluster.Nodes[1])
	rig.Until(t, "a key of the stopped node fails", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		err := pool.Publish(ctx, "other", client.Options{Dedup: time.Now().String()}, []byte("x"))
		return errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, client.ErrMaybeStored)
	})

	node.Restart(t)
	cluster.Settle(t)
	node.Post(t, "/drain", "").OK()
	node.AwaitExit(t)
	publishStep(t, pool, 0)()
	publishStep(t, livelyPool(t, cluster), 1)()
	expectSteps(t, 2, cluster.Nodes[1])
}
