package features

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
	"github.com/millrace/millrace/pkg/launch"
)

// newPool returns a pool that asks the lookupd again only when a publish is
// stuck, so that it must find out about a node's loss for itself.
func newPool(t *testing.T, cluster *rig.Cluster) *client.Pool {
	t.Helper()
	pool, err := client.NewPool(t.Context(), client.PoolConfig{
		Lookupds: []string{cluster.Lookupds[0].HTTP},
		NSQ:      rig.Config(),
		Timeout:  rig.Patience,
		Refresh:  time.Hour,
	})
	rig.Must(t, err)
	t.Cleanup(pool.Close)
	// On a starved machine a live node can be unlisted for a moment. Source
	// looks again for one that the pool lacks.
	rig.Eventually(t, func() error {
		for _, node := range slices.Repeat(cluster.Nodes, 2) {
			if _, err := pool.Source(t.Context(), &nsq.Message{NSQDAddress: node.TCP}); err != nil {
				return err
			}
		}
		return nil
	})
	return pool
}

// weightedCluster starts a lookupd, and a node for each weight.
func weightedCluster(t *testing.T, weights ...int) *rig.Cluster {
	t.Helper()
	cluster := rig.StartCluster(t, 1, 0)
	for _, weight := range weights {
		cluster.AddNode(t, launch.Config{Args: []string{fmt.Sprint("--weight=", weight)}})
	}
	cluster.Settle(t)
	return cluster
}

// clusterScoped starts a lookupd and three nodes, and gives some topics the scope "cluster".
func clusterScoped(t *testing.T, topics string, flags ...string) *rig.Cluster {
	t.Helper()
	cluster := rig.StartCluster(t, 1, 3, flags...)
	setClusterScope(t, cluster, topics)
	return cluster
}

// setClusterScope tries again while a starved machine is still founding the volumes.
func setClusterScope(t *testing.T, cluster *rig.Cluster, topics string) {
	t.Helper()
	rig.Eventually(t, func() error {
		reply := cluster.Lookupds[0].Put(t, "/policy?topic="+topics, `{"replicas":3,"scope":"cluster"}`)
		if reply.Status != http.StatusOK {
			return errors.New(reply.String())
		}
		return nil
	})
}

func TestPoolSpreadsByWeightAndSurvivesALoss(t *testing.T) {
	t.Parallel()
	cluster := weightedCluster(t, 1, 2, 3)
	pool := newPool(t, cluster)
	for _, body := range rig.Bodies(120) {
		rig.Must(t, pool.Publish(t.Context(), "spread", client.Options{}, []byte(body)))
	}
	for i, node := range cluster.Nodes {
		node.Topic(t, "spread").Expect(t, rig.Object{"message_count": 20 * (i + 1)})
	}

	// The heaviest node dies while eight callers are busy.
	bodies := rig.Bodies(800)
	var (
		callers sync.WaitGroup
		count   atomic.Int64
	)
	for share := range slices.Chunk(bodies, len(bodies)/8) {
		callers.Go(func() {
			for _, body := range share {
				if err := pool.Publish(t.Context(), "orders", client.Options{}, []byte(body)); err != nil {
					t.Errorf("publish %s: %v", body, err)
				}
				if count.Add(1) == int64(len(bodies)/3) {
					cluster.Nodes[2].Kill()
				}
			}
		})
	}
	callers.Wait()

	cluster.Nodes[2].Restart(t)
	var all []string
	for _, node := range cluster.Nodes {
		all = append(all, stored(t, node, "orders")...)
	}
	slices.Sort(all)
	rig.ExpectSame(t, slices.Compact(all), bodies)

	rig.Until(t, "the pool uses the node again", func() bool {
		rig.Must(t, pool.Publish(t.Context(), "again", client.Options{}, []byte("x")))
		return cluster.Nodes[2].Topic(t, "again") != nil
	})
}

func TestPoolPartitionsAndAvoidsADrainingNode(t *testing.T) {
	t.Parallel()
	cluster, keys := weightedCluster(t, 1, 1, 1), rig.Bodies(90)
	place := func(pool *client.Pool, topic string) (placed [3][]string) {
		t.Helper()
		for _, key := range keys {
			rig.Must(t, pool.PublishByKey(t.Context(), topic, client.Options{Keys: []string{key}}, []byte(key)))
		}
		for i, node := range cluster.Nodes {
			if node.Topic(t, topic) != nil {
				placed[i] = stored(t, node, topic)
			}
		}
		return placed
	}
	unaware := newPool(t, cluster)
	before := place(unaware, "before")

	cluster.Nodes[0].Post(t, "/drain?exit=false", "").OK()
	rig.Until(t, "the lookupd knows of the drain", func() bool {
		return slices.ContainsFunc(cluster.Lookupds[0].Get(t, "/nodes").JSON().List("producers"),
			func(p rig.Object) bool { return p["draining"] == true })
	})
	refused, avoided := place(unaware, "refused"), place(newPool(t, cluster), "avoided")
	rig.ExpectSame(t, slices.Concat(avoided[1], avoided[2]), keys)
	for i := 1; i < 3; i++ {
		rig.ExpectSame(t, refused[i], avoided[i])
		for _, key := range before[i] {
			if !slices.Contains(avoided[i], key) {
				t.Errorf("key %s left a node that is well", key)
			}
		}
	}
}
