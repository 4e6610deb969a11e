package migrate

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestDrainingOneNodeOfThreeLosesNothingAndKeepsDelays(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 3)
	lookupd, leaving, staying := c.Lookupds[0], c.Nodes[0], c.Nodes[1:]
	for _, node := range c.Nodes {
		node.Create(t, "orders", "busy", "idle")
	}
	lookupd.AwaitProducers(t, "orders", c.Nodes...)
	leaving.AwaitNodes(t, c.Nodes...)
	waiting, unclaimed := backlog(t, leaving, "orders", 5000), backlog(t, leaving, "unclaimed", 10)
	published := time.Now()
	rig.Must(t, leaving.Producer(t, nil).DeferredPublish("orders", time.Hour, []byte("later")))

	busy := lookupd.Discover(t, "orders", "busy", nil)
	l := startLoad(t, "orders", c.Nodes)
	l.advance(t)
	leaving.Post(t, "/drain?handover=true", "").JSON().Expect(t, rig.Object{"draining": true, "handover": true, "exit": true})
	leaving.AwaitExit(t)
	lookupd.AwaitNodes(t, staying...)
	l.advance(t)
	l.stop()

	all := slices.Concat(waiting, l.bodies())
	busy.Await(t, all...)
	lookupd.Discover(t, "orders", "idle", nil).Await(t, all...)
	lookupd.Discover(t, "unclaimed", "first", nil).Await(t, unclaimed...)
	for _, channel := range []string{"busy", "idle"} {
		var deferred []rig.Object
		for _, node := range staying {
			deferred = append(deferred, node.Get(t, "/channel/peek?state=deferred&topic=orders&channel="+channel).JSON().List("messages")...)
		}
		if len(deferred) != 1 || deferred[0].Text("body") != "later" {
			t.Fatalf("deferred in %s: %v", channel, deferred)
		}
		// The minute allows for a wall clock that steps.
		due := time.Unix(0, deferred[0].Int("due"))
		if due.Before(published.Add(59*time.Minute)) || due.After(time.Now().Add(61*time.Minute)) {
			t.Errorf("published at %v for an hour later, and now %v", published, deferred[0])
		}
	}
}

func TestADrainSurvivesARestartUntilCancelled(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	node.Publish(t, "orders", "a")
	node.Post(t, "/drain", "").OK()
	node.Restart(t)
	node.Await(t, "/drain", rig.Object{"draining": true, "blockers": []rig.Object{{"topic": "orders", "messages": 1, "reason": "no channel"}}})
	node.Post(t, "/pub?topic=orders", "b").Fails(http.StatusServiceUnavailable, "DRAINING")

	node.Do(t, http.MethodDelete, "/drain", "").JSON().Expect(t, rig.Object{"draining": false})
	node.Publish(t, "orders", "c")
	node.Post(t, "/drain", "").OK()
	rig.ExpectSame(t, node.Subscribe(t, "orders", "billing", 2).Drain(2), []string{"a", "c"})
	node.AwaitExit(t)
	node.Restart(t)
	node.Get(t, "/ready").OK()
}

func TestNoHandoverBetweenTheReleaseAndThisVersion(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 1)
	nodes := []*rig.Daemon{c.Nodes[0], rig.Release.NSQD(t, c.Join()...)}
	for i, cause := range []string{"run an older release", "too old to send"} {
		node := nodes[i]
		node.AwaitNodes(t, nodes...)
		node.Create(t, "orders", "billing")
		node.Publish(t, "orders", "a")
		node.Post(t, "/drain?handover=true&exit=false", "").OK()
		rig.Until(t, "the status has the cause", func() bool { return strings.Contains(node.Get(t, "/drain").OK(), cause) })
		rig.ExpectSame(t, node.Subscribe(t, "orders", "billing", 1).Drain(1), []string{"a"})
		node.Await(t, "/drain", rig.Object{"moved": 0, "blockers": []rig.Object{}})
		node.Do(t, http.MethodDelete, "/drain", "").OK()
	}
}
