//go:build unix

package features

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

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

// Whichever node leads the topic, it is frozen in one of the steps.
func TestPoolGoesRoundAFrozenNodeOnAClusterTopic(t *testing.T) {
	t.Parallel()
	cluster := clusterScoped(t, "ledger")
	pool := livelyPool(t, cluster)
	publishStep(t, pool, 0)()
	for i, node := range cluster.Nodes {
		cluster.AwaitWhole(t)
		rig.Must(t, node.Process.Freeze())
		publishStep(t, pool, i+1)()
		rig.Must(t, node.Process.Thaw())
	}
	cluster.AwaitWhole(t)
	expectSteps(t, 4, cluster.Nodes[0])
}

func TestPoolTakesTransactionsOnceATopicHasTheScope(t *testing.T) {
	t.Parallel()
	cluster := rig.StartCluster(t, 1, 3)
	pool := newPool(t, cluster)
	step := func(o client.Options, body string) error {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		return pool.Publish(ctx, "payments", o, []byte(body))
	}
	if err := step(client.Options{Prepare: "early"}, "x"); err == nil || !strings.Contains(err.Error(), `scope = "cluster"`) {
		t.Fatalf("a prepare under the scope node: %v", err)
	}

	setClusterScope(t, cluster, "pay*")
	for _, token := range accounts {
		rig.Must(t, step(client.Options{Prepare: token}, token))
	}
	cluster.AwaitWhole(t)
	cluster.Nodes[0].Kill() // with a third of the tokens
	rig.Must(t, step(client.Options{Abort: accounts[0]}, "x"))
	for _, token := range accounts[1:] {
		rig.Must(t, step(client.Options{Commit: token}, "x"))
	}
	err := step(client.Options{Commit: accounts[0]}, "x")
	if refused, _ := errors.AsType[nsq.ErrProtocol](err); !strings.HasPrefix(refused.Reason, "E_NO_TRANSACTION") {
		t.Errorf("a commit after an abort: %v", err)
	}
	rig.ExpectSame(t, stored(t, cluster.Nodes[1], "payments"), accounts[1:])
}

func TestRequestAndReplyAcrossNodes(t *testing.T) {
	t.Parallel()
	cluster := clusterScoped(t, "shout*")
	pool := newPool(t, cluster)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	for topic, reply := range map[string]func(topic string, m *nsq.Message) error{
		"shout.tcp": func(topic string, m *nsq.Message) error { // the pool takes the nodes in turn
			return pool.Publish(ctx, topic, client.Options{Reply: m.ID}, bytes.ToUpper(m.Body))
		},
		"shout.http": func(topic string, m *nsq.Message) error {
			return client.Node{URL: cluster.Nodes[1].HTTP}.Reply(ctx, topic, "workers", m, bytes.ToUpper(m.Body))
		},
	} {
		responder := rig.NewConsumer(t, topic, "workers", rig.Config(), func(m *nsq.Message) error {
			if err := reply(topic, m); err != nil {
				t.Errorf("reply on %s: %v", topic, err)
			}
			return nil
		})
		rig.Must(t, responder.ConnectToNSQD(cluster.Nodes[0].TCP))
		for _, node := range cluster.Nodes {
			for _, body := range rig.Bodies(3) {
				answer, err := client.Node{URL: node.HTTP}.Request(ctx, topic, client.Options{}, []byte(body))
				if err != nil || string(answer) != strings.ToUpper(body) {
					t.Fatalf("a request to %s on %v: %q, %v", topic, node, answer, err)
				}
			}
		}
		responder.Close(t)
	}
}
