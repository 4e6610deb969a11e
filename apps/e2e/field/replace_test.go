package field

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestBacklogOutlivesEveryFirstNode(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 3)
	c.Lookupds[0].Put(t, "/policy?topic=orders", `{"replicas":3}`).OK()
	var bodies []string
	publish := func(node *rig.Daemon) {
		more := padded(300, 1000)
		for i := range more {
			more[i] = fmt.Sprint(len(bodies), "/", more[i])
		}
		rig.Eventually(t, func() error { // a busy machine may take longer to found a volume than a publish waits
			reply := node.Post(t, "/mpub?binary=true&topic=orders", rig.Batch(more...))
			if reply.Status == http.StatusServiceUnavailable {
				return errors.New(reply.Body)
			}
			reply.OK()
			return nil
		})
		bodies = append(bodies, more...)
	}
	for _, node := range c.Nodes {
		node.Await(t, "/volumes", rig.Object{"replicating": true})
		node.Create(t, "orders", "billing")
		publish(node)
	}
	c.AwaitWhole(t)

	for _, node := range c.Nodes {
		rig.Must(t, node.Process.Wipe())
		node.Restart(t)
		c.Settle(t)
		publish(node)
		c.AwaitWhole(t)
	}

	var depth int64
	for _, node := range c.Nodes {
		depth += node.Channel(t, "orders", "billing").Int("depth")
	}
	if depth != int64(len(bodies)) {
		t.Errorf("the depths sum to %d, want %d", depth, len(bodies))
	}
	consumer := c.Lookupds[0].Discover(t, "orders", "billing", nil)
	consumer.Await(t, bodies...)
	rig.ExpectSame(t, consumer.Bodies(), bodies)
}
