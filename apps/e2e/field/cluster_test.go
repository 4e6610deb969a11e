package field

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

func TestClusterOutlivesItsSeed(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 3)
	seed, lookupd := c.Lookupds[0], c.AddLookupd(t)
	c.Settle(t)
	victim := c.Nodes[0]

	victim.Publish(t, "t", "backlog")
	timed(t, "new topic listed everywhere", func() {
		for _, member := range c.Members() {
			member.AwaitProducers(t, "t", victim)
		}
	})

	seed.Kill()
	lookupd.AwaitNodes(t, c.Nodes...)
	victim.Kill()
	timed(t, "killed node gone", func() { lookupd.AwaitNodes(t, c.Nodes[1:]...) })
	timed(t, "restarted node back, with its seed down", func() {
		victim.Restart(t)
		lookupd.AwaitProducers(t, "t", victim)
	})
	lookupd.AwaitNodes(t, c.Nodes...)
	lookupd.Discover(t, "t", "c", nil).Await(t, "backlog")
}

func TestNodeRestartsOnAnotherAddress(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 1)
	lookupd, old := c.Lookupds[0], c.Nodes[0]
	old.Publish(t, "t", "backlog")
	lookupd.AwaitProducers(t, "t", old)

	old.Kill()
	timed(t, "only the new address listed", func() {
		lookupd.AwaitProducers(t, "t", rig.Millrace.NSQD(t, append(c.Join(), "--data-path="+old.DataPath)...))
	})
	lookupd.Discover(t, "t", "c", nil).Await(t, "backlog")
}

func TestNodesAreWipedAndReplaced(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 2)
	lookupd, wiped, replaced := c.Lookupds[0], c.Nodes[0], c.Nodes[1]
	lookupd.Put(t, "/policy?topic=t", `{"retention":"1h"}`).OK()
	wiped.Publish(t, "t", "lost with the disk")
	lookupd.AwaitProducers(t, "t", wiped)

	rig.Must(t, wiped.Process.Wipe())
	wiped.Restart(t)
	c.Remove(replaced)
	c.AddNode(t, launch.Config{})
	c.Settle(t)
	lookupd.AwaitProducers(t, "t")
	for _, node := range c.Nodes {
		node.Await(t, "/policy?topic=t", rig.Object{"effective": rig.Object{"retention": rig.Object{"source": "cluster"}}})
	}
}

func TestNewNodeFeedsEveryChannel(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 1)
	lookupd := c.Lookupds[0]
	c.Nodes[0].Create(t, "t", "x", "y")
	for _, member := range c.Members() {
		member.Await(t, "/channels?topic=t", rig.Object{"channels": rig.Set{"x", "y"}})
	}

	// It is published to at once, perhaps before it has heard from the others.
	b, bodies := rig.Millrace.NSQD(t, c.Join()...), rig.Bodies(20)
	b.Publish(t, "t", bodies...)
	b.Consume(t, "t", "x", nil).Await(t, bodies...)
	b.AwaitChannel(t, "t", "y", rig.Object{"depth": len(bodies)})
	lookupd.Discover(t, "t", "y", nil).Await(t, bodies...)
}

func TestAbandonedEphemeralNamesVanish(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 2, 1)
	node := c.Nodes[0]
	node.Create(t, "kept")
	var (
		conns    []*rig.Conn
		topics   = rig.Set{"kept"}
		channels rig.Set
	)
	for i := range 20 {
		name := fmt.Sprintf("name%d#ephemeral", i)
		conns = append(conns, node.Subscribe(t, name, name, 1), node.Subscribe(t, "kept", name, 1))
		node.Publish(t, name, "never finished")
		topics, channels = append(topics, name), append(channels, name)
	}
	awaitListed := func(topics, channels rig.Set) {
		for _, member := range c.Members() {
			member.Await(t, "/topics", rig.Object{"topics": topics})
			member.Await(t, "/channels?topic=kept", rig.Object{"channels": channels})
		}
	}
	awaitListed(topics, channels)
	for _, conn := range conns {
		conn.Close()
	}
	timed(t, "gone from every member", func() { awaitListed(rig.Set{"kept"}, rig.Set{}) })
	node.Await(t, "/stats?format=json", rig.Object{"topics": []rig.Object{{"topic_name": "kept", "channels": []rig.Object{}}}})
}

func TestLiveTopicDeletedOnALookupdComesBack(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 1)
	lookupd, node := c.Lookupds[0], c.Nodes[0]
	node.Publish(t, "t", "before")
	lookupd.AwaitProducers(t, "t", node)

	lookupd.Post(t, "/topic/delete?topic=t", "").OK()
	node.Publish(t, "t", "after")
	timed(t, "listed again", func() { lookupd.AwaitProducers(t, "t", node) })
	lookupd.Discover(t, "t", "c", nil).Await(t, "before", "after")
}

func TestDeletedChannelStaysDeleted(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 1)
	lookupd, node := c.Lookupds[0], c.Nodes[0]
	node.Create(t, "t", "gone")
	lookupd.Await(t, "/channels?topic=t", rig.Object{"channels": rig.Set{"gone"}})

	node.Post(t, "/channel/delete?topic=t&channel=gone", "").OK()
	node.Post(t, "/topic/delete?topic=t", "").OK()
	node.Publish(t, "t", "a")
	node.Topic(t, "t").Expect(t, rig.Object{"depth": 1, "channels": []rig.Object{}})
	lookupd.Await(t, "/channels?topic=t", rig.Object{"channels": rig.Set{}})
	lookupd.AwaitProducers(t, "t", node)
}

// Telegraf, KEDA and NSQ's exporters choke on anything else.
func TestWhatMonitorsRead(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 2)
	lookupd, node, other := c.Lookupds[0], c.Nodes[0], c.Nodes[1]
	other.Create(t, "t")
	node.Publish(t, "t", rig.Bodies(10)...)
	lookupd.AwaitProducers(t, "t", node, other)
	other.Stop(t)
	lookupd.AwaitProducers(t, "t", node)

	semver, negative := regexp.MustCompile(`^\d+\.\d+\.\d+$`), regexp.MustCompile(`"\w+":\s*-\d+`)
	check := func() {
		t.Helper()
		stats := node.Stats(t, "")
		stats.Expect(t, rig.Object{"health": "OK"})
		if !semver.MatchString(stats.Text("version")) || negative.MatchString(stats.String()) {
			t.Fatalf("want a plain version and no negative number: %s", stats)
		}
	}
	// A FIN after an empty, and a crash, are what could take a count below zero.
	consumer := node.Subscribe(t, "t", "c", 3)
	held := consumer.Message()
	node.Post(t, "/channel/empty?topic=t&channel=c", "").OK()
	consumer.Fin(held)
	consumer.ExpectError("E_FIN_FAILED")
	check()
	node.Publish(t, "t", rig.Bodies(10)...)
	node.Restart(t)
	check()

	lookupd.AwaitProducers(t, "t", node)
	listed := lookupd.Await(t, "/lookup?topic=t", rig.Object{"producers": []rig.Object{{"http_port": rig.Port(node.HTTP)}}})
	if p := listed.List("producers")[0]; !semver.MatchString(p.Text("version")) {
		t.Errorf("want a plain version: %s", p)
	}
}
