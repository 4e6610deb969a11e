package field

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// homeOf returns a topic's home, and the cluster's nodes with its leader first.
func homeOf(t *testing.T, c *rig.Cluster, topic string) (volume string, nodes []*rig.Daemon) {
	t.Helper()
	lookupd := c.Lookupds[0]
	volume = lookupd.Get(t, "/policy?topic="+topic).JSON().Object("effective").Object("home").Text("value")
	rig.Until(t, "the home has a leader", func() bool {
		leader := lookupd.Get(t, "/volumes").JSON().Find("volumes", "id", volume)["leader"]
		i := slices.IndexFunc(c.Nodes, func(n *rig.Daemon) bool { return n.HTTP == leader })
		if i >= 0 {
			nodes = slices.Concat(c.Nodes[i:], c.Nodes[:i])
		}
		return i >= 0
	})
	return volume, nodes
}

// oneQueue returns a cluster of three, in which every topic has a home, and orders the channel billing.
func oneQueue(t *testing.T) *rig.Cluster {
	t.Helper()
	c := rig.StartCluster(t, 1, 3)
	nsqctl(t, c, 0, "policy", "set", "*", "replicas=3", "scope=cluster")
	nsqctl(t, c, 0, "policy", "set", "orders/billing", "order=strict")
	nsqctl(t, c, 0, "volume", "wait")
	return c
}

func TestOneQueueThroughAFrozenLeader(t *testing.T) {
	t.Parallel()
	c := oneQueue(t)
	_, nodes := homeOf(t, c, "orders")
	leader, door, other := nodes[0], nodes[1], nodes[2]
	bodies := rig.Bodies(9)
	for i, n := range nodes {
		producer := n.Producer(t, nil)
		for _, body := range bodies[:3*(i+1)] {
			rig.Must(t, producer.Publish("orders?dedup="+body, []byte(body)))
		}
	}
	c.Lookupds[0].AwaitProducers(t, "orders", nodes...)
	leader.AwaitChannel(t, "orders", "billing", rig.Object{"depth": len(bodies)})
	if topics := door.Stats(t, "").List("topics"); len(topics) > 0 {
		t.Errorf("a node that does not lead counts %v", topics)
	}

	config := rig.Config()
	config.LookupdPollInterval = 5 * time.Minute // it would wait this long to connect again
	consumer := door.Consume(t, "orders", "billing", config)
	consumer.Await(t, bodies...)
	if got := consumer.Bodies(); !slices.Equal(got, bodies) {
		t.Errorf("got %q, want each once and in order", got)
	}

	rig.Must(t, leader.Producer(t, nil).Publish("orders?prepare=tx", []byte("committed")))
	leader.Signal(t, syscall.SIGSTOP)
	defer leader.Signal(t, syscall.SIGCONT)
	frozen := time.Now()
	rig.Eventually(t, func() error {
		if r := other.Post(t, "/pub?topic=orders&commit=tx", ""); r.Status != http.StatusOK {
			return fmt.Errorf("commit: %s", r)
		}
		return nil
	})
	consumer.Await(t, "committed")
	t.Logf("the consumer got a message %v after the freeze", time.Since(frozen))
}

func TestLimitsHoldForTheClustersTotal(t *testing.T) {
	t.Parallel()
	const maxBytes, size, rate = 64 << 10, 1 << 10, 20
	c := oneQueue(t)
	nsqctl(t, c, 0, "policy", "set", "orders", fmt.Sprint("max_bytes=", maxBytes), "--yes")
	nsqctl(t, c, 0, "policy", "set", "orders/billing", "order=none", fmt.Sprint("rate=", rate))
	stored := 0
	for _, n := range c.Nodes {
		for stored <= maxBytes/size && n.Post(t, "/pub?topic=orders", strings.Repeat("x", size)).Status == http.StatusOK {
			stored++
		}
	}
	if stored > maxBytes/size || stored < maxBytes/size*3/4 {
		t.Fatalf("%d messages of %d bytes were stored under a cap of %d", stored, size, maxBytes)
	}

	began := time.Now()
	var consumers []*rig.Consumer
	for _, n := range c.Nodes {
		consumers = append(consumers, n.Consume(t, "orders", "billing", nil))
	}
	rig.Until(t, "all are delivered", func() bool {
		delivered := 0
		for _, consumer := range consumers {
			delivered += len(consumer.Bodies())
		}
		return delivered >= stored
	})
	// The first second's worth may come at once.
	if took, least := time.Since(began), time.Duration(stored-rate-1)*time.Second/rate; took < least {
		t.Errorf("%d messages came in %v, at a rate of %d", stored, took, rate)
	}
}

func TestScopeMeetsABacklogAndADrain(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 3)
	c.Nodes[0].Create(t, "orders", "billing")
	c.Nodes[0].Publish(t, "orders", "old 1", "old 2")
	c.Nodes[1].Publish(t, "orders", "old 3")
	expectIn(t, nsqctl(t, c, 1, "policy", "set", "orders", "scope=cluster"), "needs three replicas")
	expectIn(t, nsqctl(t, c, 0, "policy", "set", "orders", "replicas=3", "scope=cluster"), "drain where they are", "3 messages")
	consumer := c.Lookupds[0].Discover(t, "orders", "billing", nil)
	consumer.Await(t, "old 1", "old 2", "old 3")
	consumer.Close(t)

	for _, flags := range [][]string{{"--stay"}, {"--stay", "--handover"}} {
		nsqctl(t, c, 0, "volume", "wait")
		_, nodes := homeOf(t, c, "orders")
		nodes[1].Publish(t, "orders", fmt.Sprint("before ", len(flags)))
		nsqctl(t, c, 0, append([]string{"drain", nodes[0].HTTP, "--yes"}, flags...)...)
		nodes[2].Publish(t, "orders", fmt.Sprint("during ", len(flags)))
		nsqctl(t, c, 0, "drain", nodes[0].HTTP, "--cancel")
	}
	c.Nodes[2].Consume(t, "orders", "billing", nil).Await(t, "before 1", "during 1", "before 2", "during 2")
}

func TestAHomeOutlivesItsNodes(t *testing.T) {
	t.Parallel()
	c := oneQueue(t)
	volume, nodes := homeOf(t, c, "orders")
	nodes[0].Post(t, "/pub?topic=orders&dedup=1", "first").OK()

	// The policies are not current without the lost node, and need not be.
	c.Remove(nodes[0])
	for _, d := range c.Members() {
		d.Kill()
	}
	for _, d := range c.Members() {
		d.Restart(t)
	}
	nodes[1].Publish(t, "orders", "second")

	c.Remove(nodes[1])
	c.Settle(t)
	expectIn(t, nsqctl(t, c, 0, "volume", "recover", volume, "--yes"), "may be lost")
	survivor := nodes[2]
	consumer := survivor.Consume(t, "orders", "billing", nil)
	consumer.Await(t, "first", "second")
	expectIn(t, survivor.Post(t, "/pub?topic=orders", "one copy").Fails(http.StatusServiceUnavailable, "CANNOT_REPLICATE").String(), "only one copy")

	added := c.AddNode(t, launch.Config{})
	rig.Until(t, "the home has a second copy", func() bool {
		return survivor.Post(t, "/pub?topic=orders&dedup=3", "third").Status == http.StatusOK
	})
	added.Post(t, "/pub?topic=orders&dedup=1&ids=1", "first").JSON().Expect(t, rig.Object{"duplicate": true})
	consumer.Await(t, "third")

	c.Remove(survivor)
	c.Settle(t)
	expectIn(t, nsqctl(t, c, 1, "doctor"), "no_home")
}
