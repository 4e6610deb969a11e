package relay_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/replica/simnet"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const topic, channel = "orders", "billing"

// A cluster is four whole nodes under fake time. The first leads the topic's home,
// and the last has no copy of it.
type cluster struct {
	*testing.T
	network  *simnet.Network
	nodes    []*member
	home     string
	policies *policy.Set
}

type member struct {
	*node.Node
	name string
	fs   *faultfs.FS
	link *simnet.Member
}

// withCluster runs a test before the topic has its scope.
func withCluster(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, network: simnet.New()}
		c.network.SetDelay(time.Millisecond)
		for _, name := range []string{"a", "b", "c", "d"} {
			c.nodes = append(c.nodes, &member{name: name, fs: faultfs.New()})
			c.start(c.nodes[len(c.nodes)-1])
		}
		defer func() {
			for _, m := range c.nodes {
				m.kill()
			}
			time.Sleep(time.Minute) // for timers
		}()
		var err error
		c.home, err = c.nodes[0].OwnVolume(context.Background())
		c.must(err)
		test(c)
	})
}

// withHome runs a test on a topic that has a home and a channel.
func withHome(t *testing.T, test func(*cluster)) {
	withCluster(t, func(c *cluster) {
		c.setScope(c.home, c.nodes...)
		c.subscribe(c.nodes[0], 0).Close()
		test(c)
	})
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) start(m *member) {
	link := c.network.Join(replica.Node{ID: m.name, Address: m.name, Holds: m.name != "d"})
	var opened atomic.Pointer[node.Node]
	o := node.DefaultOptions()
	o.FS, o.Cluster, o.Policies, o.Logger = m.fs, link, c.policies, slog.New(slog.NewTextHandler(c.Output(), nil)).With("at", m.name)
	o.OnVolumes = func() {
		var ids []replica.ID
		for _, s := range opened.Load().Replicas().Volumes() {
			ids = append(ids, s.ID)
		}
		link.Announce(func(n *replica.Node) { n.Volumes = ids })
	}
	n, err := node.Open(o)
	c.must(err)
	opened.Store(n)
	m.Node, m.link = n, link
	link.Serve(n.Replicas().Accept)
	n.StartReplicas()
}

func (m *member) end(leave func()) {
	if m.Node != nil {
		leave()
		m.fs = m.fs.Kill()
		_ = m.Close() // its disk has gone
		m.Node = nil
	}
}

func (m *member) kill() { m.end(m.link.Kill) }

func (c *cluster) setScope(volume string, on ...*member) {
	p, err := policy.Parse(topic, "", []byte(`{"replicas":3,"scope":"cluster"}`))
	c.must(err)
	c.policies = policy.NewSet([]policy.Policy{p.WithHomes(policy.Homes{volume})}, nil)
	for _, m := range on {
		m.SetPolicies(c.policies)
	}
}

func (m *member) publish(name, body string, o *broker.PublishOptions) broker.Publish {
	batch := []broker.Publish{{Count: 1, Body: []byte(body), Options: o}}
	m.Publish(name, batch)
	return batch[0]
}

// stats returns the channel's, summed over the nodes.
func (c *cluster) stats() (sum broker.ChannelStats) {
	time.Sleep(100 * time.Millisecond)
	for _, m := range c.nodes {
		if m.Node == nil {
			continue
		}
		for _, t := range m.Stats(broker.StatsFilter{Topic: topic, Channel: channel}) {
			sum.Depth, sum.InFlight = sum.Depth+t.Channels[0].Depth, sum.InFlight+t.Channels[0].InFlight
		}
	}
	return sum
}

// A client is a connection that reads only when it is asked to.
type client struct {
	*node.Consumer
	cluster *cluster
	woken   chan struct{}
	evicted atomic.Bool
}

func (c *cluster) subscribe(m *member, ready int) *client {
	return c.subscribeTo(m, topic, ready)
}

func (c *cluster) subscribeTo(m *member, name string, ready int) *client {
	c.Helper()
	k := &client{cluster: c, woken: make(chan struct{}, 1)}
	var err error
	k.Consumer, err = m.Subscribe(name, channel, broker.ConsumerOptions{Peer: k, RemoteAddress: "client of " + m.name})
	c.must(err)
	k.SetReady(ready)
	return k
}

func (k *client) Info() broker.ClientInfo { return broker.ClientInfo{ClientID: "test"} }
func (k *client) Evict()                  { k.evicted.Store(true) }

func (k *client) Wake() {
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

// take returns up to n messages, or what comes within limit.
func (k *client) take(n int, limit time.Duration) (got []broker.Message) {
	for deadline := time.After(limit); len(got) < n; {
		again, err := k.Deliver(func(m *broker.Message) error {
			got = append(got, m.Clone())
			return nil
		})
		if k.cluster.must(err); !again {
			select {
			case <-k.woken:
			case <-deadline:
				return got
			}
		}
	}
	return got
}

// want takes and finishes messages, one at a time.
func (k *client) want(limit time.Duration, bodies ...string) {
	k.cluster.Helper()
	for _, body := range bodies {
		got := k.take(1, limit)
		if len(got) != 1 || string(got[0].Body) != body {
			k.cluster.Fatalf("got %s, want %q", describe(got), body)
		}
		if failed := k.Finish([]protocol.ID{got[0].ID}, nil); len(failed) > 0 || k.evicted.Load() {
			k.cluster.Fatalf("finishing %q: failed %v, evicted %v", body, failed, k.evicted.Load())
		}
	}
}

func describe(messages []broker.Message) (s []string) {
	for _, m := range messages {
		s = append(s, fmt.Sprintf("%.20s (attempt %d)", m.Body, m.Attempts))
	}
	return s
}
