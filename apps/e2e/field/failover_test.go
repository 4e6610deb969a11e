package field

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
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
func TestDefaultConsumerFollowsTheLead(t *testing.T) {
	t.Parallel()
	for name, events := range map[string][]func(*rig.Daemon, testing.TB){
		"SIGKILL and a wipe": {func(node *rig.Daemon, t testing.TB) {
			node.Kill()
			rig.Must(t, os.RemoveAll(node.DataPath))
		}},
		"SIGTERM and a restart": {(*rig.Daemon).Stop, func(node *rig.Daemon, t testing.TB) { node.Restart(t) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bodies := rig.Bodies(2000)
			c := replicated(t, 3, bodies...)
			founder := c.Nodes[0]
			c.Lookupds[0].AwaitProducers(t, "orders", founder)

			config := nsq.NewConfig()
			config.LookupdPollJitter = 0 // or it would not look up again in its first 18 s
			var source atomic.Pointer[string]
			var hurry atomic.Bool
			consumer := rig.NewConsumer(t, "orders", "billing", config, func(m *nsq.Message) error {
				if source.Store(&m.NSQDAddress); !hurry.Load() {
					time.Sleep(20 * time.Millisecond) // so that a backlog is left
				}
				return nil
			})
			rig.Must(t, consumer.ConnectToNSQLookupd(c.Lookupds[0].HTTP))
			consumer.Await(t, bodies[0])

			began := time.Now()
			for _, event := range events {
				before, since := *source.Load(), time.Now()
				event(founder, t)
				rig.Until(t, "another node delivers", func() bool { return *source.Load() != before })
				t.Logf("another node delivered after %v", time.Since(since))
			}
			if took := time.Since(began); took > config.LookupdPollInterval/2 {
				t.Errorf("the consumer followed after %v, so with its next poll", took)
			}
			hurry.Store(true)
			consumer.Await(t, bodies...)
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
	rig.NewOperator(t, c.Lookupds[0]).Await(t, "problem copies", "problem few_holders")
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
