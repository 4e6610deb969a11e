package field

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// replicated returns a cluster whose first node has a backlog in orders/billing, in three copies.
func replicated(t *testing.T, nodes int, bodies ...string) *rig.Cluster {
	t.Helper()
	c := rig.StartCluster(t, 1, nodes)
	c.Lookupds[0].Put(t, "/policy?topic=orders", `{"replicas":3}`).OK()
	c.Nodes[0].Create(t, "orders", "billing")
	c.Nodes[0].Publish(t, "orders", bodies...)
	nsqctl(t, c, 0, "volume", "wait")
	return c
}

// nsqctl runs a command that should end with a status, and returns all its output.
func nsqctl(t *testing.T, c *rig.Cluster, status int, args ...string) string {
	t.Helper()
	r := rig.Millrace.Run(t, "nsqctl", append([]string{"--address", c.Lookupds[0].HTTP}, args...)...)
	if r.Code != status {
		t.Fatalf("nsqctl %s: status %d, want %d\n%s%s", args, r.Code, status, r.Stdout, r.Stderr)
	}
	return r.Stdout + r.Stderr
}

func expectIn(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("%q is missing from:\n%s", text, output)
		}
	}
}

// With its defaults go-nsq polls once a minute, so a consumer that the single
// lookup after its connection's end has failed gets nothing in time.
func TestDefaultConsumerFollowsAFailover(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*testing.T, *rig.Daemon){
		"SIGKILL and a wipe": func(t *testing.T, node *rig.Daemon) {
			node.Kill()
			rig.Must(t, os.RemoveAll(node.DataPath))
		},
		"SIGTERM": func(t *testing.T, node *rig.Daemon) { node.Stop(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := replicated(t, 3, "first")
			leader := c.Nodes[0]
			c.Lookupds[0].AwaitProducers(t, "orders", leader)
			consumer := c.Lookupds[0].Discover(t, "orders", "billing", nsq.NewConfig())
			consumer.Await(t, "first")

			// A backlog that only the next leader can deliver: the consumer takes
			// none until the first has gone.
			consumer.ChangeMaxInFlight(0)
			rig.Until(t, "the consumer takes no more", func() bool {
				return leader.Channel(t, "orders", "billing").List("clients")[0].Int("ready_count") == 0
			})
			bodies := rig.Bodies(100)
			leader.Publish(t, "orders", bodies...)
			ended := time.Now()
			end(t, leader)
			consumer.ChangeMaxInFlight(1)
			consumer.Await(t, bodies[0])
			t.Logf("the first message came after %v", time.Since(ended))
			consumer.Await(t, bodies...)
			if took := time.Since(ended); took > nsq.NewConfig().LookupdPollInterval/2 {
				t.Errorf("the backlog came after %v, so with go-nsq's next poll", took)
			}
		})
	}
}

func TestForgetReplacesACopy(t *testing.T) {
	t.Parallel()
	c := replicated(t, 3, "kept")
	expectIn(t, nsqctl(t, c, 0, "doctor"), "no_gossip_key")
	gone := c.Nodes[2]
	expectIn(t, nsqctl(t, c, 1, "forget", gone.HTTP, "--yes"), "is running")
	expectIn(t, nsqctl(t, c, 1, "forget", "nowhere:4151", "--yes"), "no volume has a member")

	gone.Stop(t)
	c.Remove(gone)
	c.Nodes[0].Publish(t, "orders", "behind")
	rig.Until(t, "the leader misses a copy", func() bool {
		return strings.Contains(c.Nodes[0].Get(t, "/volumes").OK(), `"state":"away"`)
	})
	expectIn(t, nsqctl(t, c, 1, "volume", "wait", "--max-wait=1ms"), "2 of 3 copies are in step", gone.HTTP+" is away")
	expectIn(t, nsqctl(t, c, 1, "doctor"), "copies", "few_holders")
	expectIn(t, c.Nodes[0].Get(t, "/metrics").OK(), "nsq_volume_copies_in_step", `nsq_volume_lag_entries{member="`+gone.HTTP)

	added := c.AddNode(t, launch.Config{})
	c.Settle(t)
	expectIn(t, nsqctl(t, c, 1, "forget", gone.HTTP), "nothing was changed")
	expectIn(t, nsqctl(t, c, 0, "forget", gone.HTTP, "--yes"), "Told 3 nodes")
	expectIn(t, nsqctl(t, c, 0, "volume", "wait"), added.HTTP, "1 of 1 volume whole")
	c.Nodes[0].AwaitLog(t, "/volume/forget")
}

func TestRecoverAfterTwoAreLost(t *testing.T) {
	t.Parallel()
	c := replicated(t, 3, "kept")
	survivor := c.Nodes[2]
	id := survivor.Get(t, "/volumes").JSON().List("volumes")[0].Text("id")
	expectIn(t, nsqctl(t, c, 1, "volume", "recover", id, "--yes"), "needs no recovery")
	survivor.Post(t, "/volume/recover?volume="+id, "").Fails(http.StatusConflict, "VOLUME_NOT_LOST")
	survivor.Post(t, "/volume/recover?volume=../topics", "").Fails(http.StatusNotFound, "VOLUME_NOT_FOUND")
	survivor.Post(t, "/volume/forget?node=", "").Fails(http.StatusBadRequest, "INVALID_ARG_NODE")

	c.Remove(c.Nodes[1])
	c.Remove(c.Nodes[0])
	c.Settle(t)
	survivor.Get(t, "/ping").Is("OK")
	survivor.Get(t, "/ready").Is("OK")
	survivor.Post(t, "/pub?topic=orders", "one copy").Fails(http.StatusServiceUnavailable, "CANNOT_REPLICATE")
	expectIn(t, nsqctl(t, c, 1, "doctor"), "no_leader")
	expectIn(t, nsqctl(t, c, 1, "volume", "recover", id), "are lost", "nothing was changed")
	expectIn(t, nsqctl(t, c, 0, "volume", "recover", id, "--yes"), "may be lost")
	c.Lookupds[0].Discover(t, "orders", "billing", nil).Await(t, "kept")
}
