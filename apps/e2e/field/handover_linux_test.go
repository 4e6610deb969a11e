package field

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// twoNodes returns a cluster whose first node has orders/billing, and knows of the second.
func twoNodes(t *testing.T) (c *rig.Cluster, leaving, staying *rig.Daemon) {
	t.Helper()
	c = rig.StartCluster(t, 1, 2)
	c.Nodes[0].Create(t, "orders", "billing")
	c.Nodes[0].AwaitNodes(t, c.Nodes...)
	return c, c.Nodes[0], c.Nodes[1]
}

func handOver(t *testing.T, c *rig.Cluster, node *rig.Daemon) string {
	t.Helper()
	return nsqctl(t, c, 0, "drain", node.HTTP, "--handover", "--yes")
}

func TestAHandoverToAFrozenPeerStopsNoDeliveries(t *testing.T) {
	t.Parallel()
	_, leaving, frozen := twoNodes(t)
	leaving.Publish(t, "orders", "a", "b")
	frozen.Signal(t, syscall.SIGSTOP)
	leaving.Post(t, "/drain?handover=true", "").OK()
	leaving.AwaitLog(t, "draining")
	for range 5 {
		pulled := leaving.Post(t, "/channel/pull?topic=orders&channel=billing", "").JSON().List("messages")
		if len(pulled) != 1 {
			t.Fatalf("pulled %v", pulled)
		}
		leaving.Post(t, "/channel/req?topic=orders&channel=billing&receipt="+pulled[0].Text("receipt"), "").OK()
		time.Sleep(100 * time.Millisecond)
	}
	frozen.Signal(t, syscall.SIGCONT)
	leaving.AwaitExit(t)
	frozen.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 2})
}

func TestAHandoverIsNotHeldToThePeersCaps(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 1)
	leaving := c.Nodes[0]
	config := rig.File(t, "nsqd.cfg", "[[policy]]\ntopic = \"orders\"\nmax_age = \"1ms\"\nmax_bytes = \"10KB\"\non_full = \"drop_oldest\"\n")
	strict := c.AddNode(t, launch.Config{Args: []string{"--config=" + config}})
	c.Settle(t)
	leaving.Create(t, "orders", "billing")
	bodies := rig.Bodies(5000)
	leaving.Publish(t, "orders", bodies...)
	handOver(t, c, leaving)
	strict.Restart(t)
	strict.Consume(t, "orders", "billing", nil).Await(t, bodies...)
}

func TestAHandoverFitsBesideAFullTopic(t *testing.T) {
	t.Parallel()
	c, leaving, staying := twoNodes(t)
	leaving.Put(t, "/policy?topic=orders", `{"max_bytes":"500KB"}`).OK()
	for _, node := range c.Nodes {
		node.Publish(t, "orders", slices.Repeat([]string{strings.Repeat("x", 100)}, 4000)...)
	}
	handOver(t, c, leaving)
	staying.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 8000})
}

func TestAHandoverKeepsEverything(t *testing.T) {
	t.Parallel()
	c, leaving, staying := twoNodes(t)
	const billing = "?topic=orders&channel=billing"
	leaving.Put(t, "/policy?topic=orders", `{"retention":"1h"}`).OK()
	leaving.Put(t, "/policy"+billing, `{"order":"key","max_attempts":2}`).OK()
	leaving.Create(t, "orders", "paused")
	leaving.Post(t, "/channel/pause?topic=orders&channel=paused", "").OK()
	answer := func(how string) {
		t.Helper()
		pulled := leaving.Post(t, "/channel/pull"+billing+"&wait=10s", "").JSON().List("messages")
		leaving.Post(t, "/channel/"+how+billing+"&receipt="+pulled[0].Text("receipt"), "").OK()
	}
	leaving.Publish(t, "orders", "retained")
	answer("fin")
	leaving.Publish(t, "orders", "dead")
	answer("req")
	answer("req")
	leaving.AwaitChannel(t, "orders.billing.dead", "held", rig.Object{"depth": 1})
	leaving.Post(t, "/pub?topic=orders&key=k&dedup=once", "first").OK()
	answer("req")
	leaving.Post(t, "/pub?topic=orders&key=k", "second").OK()
	leaving.Post(t, "/pub?topic=orders&defer=3600000", "later").OK()
	leaving.Post(t, "/pub?topic=orders&prepare=tx", "staged").OK()
	// Each message as id, time, body and attempts.
	describe := func(node *rig.Daemon) (all []string) {
		for _, target := range []string{"/topic/messages?topic=orders&from=oldest", "/channel/peek" + billing, "/channel/peek" + billing + "&state=deferred"} {
			for _, m := range node.Get(t, target).JSON().List("messages") {
				all = append(all, fmt.Sprintln(m["id"], m["timestamp"], m["body"], m["attempts"]))
			}
		}
		return all
	}
	before := describe(leaving)
	handOver(t, c, leaving)
	if after := describe(staying); len(before) < 7 || !slices.Equal(after, before) {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}

	staying.Restart(t)
	staying.Channel(t, "orders", "paused").Expect(t, rig.Object{"paused": true})
	staying.Post(t, "/pub?topic=orders&key=k&dedup=once", "repeat").OK()
	staying.Post(t, "/pub?topic=orders&key=k", "third").OK()
	if got := staying.Subscribe(t, "orders", "billing", 10).Drain(3); !slices.Equal(got, []string{"first", "second", "third"}) {
		t.Errorf("the key's order is %q", got)
	}
	staying.Post(t, "/pub?topic=orders&commit=tx", "").OK()
	staying.Post(t, "/channel/redrive"+billing, "").OK()
	staying.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 0, "in_flight_count": 2, "deferred_count": 1})
}

func TestAHandoverKeepsAges(t *testing.T) {
	t.Parallel()
	c, leaving, staying := twoNodes(t)
	leaving.Publish(t, "orders", "old")
	time.Sleep(3 * time.Second)
	handOver(t, c, leaving)
	staying.Put(t, "/policy?topic=orders", `{"max_age":"3s"}`).OK()
	staying.Channel(t, "orders", "billing").Expect(t, rig.Object{"depth": 0, "dropped_count": 1})
}

// With its defaults go-nsq looks up once when its connection ends, and then not for a minute.
func TestDefaultConsumerFollowsAHandover(t *testing.T) {
	t.Parallel()
	c, leaving, _ := twoNodes(t)
	leaving.Publish(t, "orders", "first")
	c.Lookupds[0].AwaitProducers(t, "orders", leaving)
	consumer := c.Lookupds[0].Discover(t, "orders", "billing", nsq.NewConfig())
	consumer.Await(t, "first")
	leaving.Post(t, "/pub?topic=orders&defer=2000", "second").OK()
	started := time.Now()
	handOver(t, c, leaving)
	if consumer.Await(t, "second"); time.Since(started) > nsq.NewConfig().LookupdPollInterval/2 {
		t.Errorf("the message came after %v, so with go-nsq's next poll", time.Since(started))
	}
}

func TestAHandoverMovesEveryCopyToAFourthNode(t *testing.T) {
	t.Parallel()
	bodies := rig.Bodies(1000)
	c := replicated(t, 3, bodies...)
	leaving := c.Nodes[0]
	c.Nodes[1].Publish(t, "orders", "of another volume")
	leaving.Publish(t, "single", "one copy")
	nsqctl(t, c, 0, "volume", "wait")

	// Among three, it gives up its lead and says that its copies remain.
	expectIn(t, nsqctl(t, c, 0, "drain", leaving.HTTP, "--handover", "--stay", "--yes"), "remains on this node")
	leaving.Restart(t)
	leaving.Await(t, "/drain", rig.Object{"draining": true, "blockers": []rig.Object{}})
	if topics := leaving.Stats(t, "").List("topics"); len(topics) > 0 {
		t.Errorf("it still serves %v", topics)
	}
	leaving.Do(t, http.MethodDelete, "/drain", "").OK()
	leaving.Publish(t, "orders", "after the cancel")

	c.AddNode(t, launch.Config{})
	c.Settle(t)
	if out := handOver(t, c, leaving); strings.Contains(out, "remains") {
		t.Errorf("a copy has stayed:\n%s", out)
	}
	c.Remove(leaving)
	c.Settle(t)
	expectIn(t, nsqctl(t, c, 0, "volume", "wait"), "2 of 2 volumes whole")
	c.Lookupds[0].Discover(t, "single", "first", nil).Await(t, "one copy")
	c.Remove(c.Nodes[0])
	c.Lookupds[0].Discover(t, "orders", "billing", nil).Await(t, append(bodies, "of another volume", "after the cancel")...)
}

func TestADrainWithoutHandoverKeepsLeading(t *testing.T) {
	t.Parallel()
	c := replicated(t, 3, "a")
	leader, other := c.Nodes[0], c.Nodes[1]
	other.Post(t, "/drain?exit=false", "").OK()
	other.Post(t, "/pub?topic=orders&abort=unknown", "").Fails(http.StatusServiceUnavailable, "DRAINING") // it would found a volume
	leader.Post(t, "/drain", "").JSON().Expect(t, rig.Object{"blockers": []rig.Object{{"topic": "orders", "reason": "no consumer"}}})
	rig.ExpectSame(t, leader.Subscribe(t, "orders", "billing", 1).Drain(1), []string{"a"})
	leader.AwaitExit(t)
}
