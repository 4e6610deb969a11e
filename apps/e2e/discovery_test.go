package e2e

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestGoNSQFindsEveryNode(t *testing.T) {
	t.Parallel()
	cluster, bodies := rig.StartCluster(t, 2, 3), rig.Bodies(3)
	for i, node := range cluster.Nodes {
		rig.Must(t, node.Producer(t, nil).Publish("orders", []byte(bodies[i])))
	}
	cluster.Lookupds[0].Kill()
	cluster.Lookupds[1].Discover(t, "orders", "billing", nil).Await(t, bodies...)
}
