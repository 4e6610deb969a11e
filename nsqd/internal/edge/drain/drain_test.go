package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/drainstate"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/cluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// settle lets enough fake time pass for a drain to do all that it can.
func settle() {
	time.Sleep(5 * time.Second)
	synctest.Wait()
}

// A network joins nodes in memory.
type network struct {
	mu    sync.Mutex
	nodes []*testNode
}

// A testNode is a broker, its Drainer, and the Cluster that the Drainer sees.
type testNode struct {
	*Drainer
	net     *network
	disk    *faultfs.FS
	broker  *node.Node
	peer    cluster.Peer // guarded by net.mu
	handler cluster.CallHandler
	exited  chan struct{}
}

func (n *network) start(t *testing.T, disk *faultfs.FS) *testNode {
	t.Helper()
	o := node.DefaultOptions()
	o.FS, o.Dir, o.MinFreeBytes = disk, "/", 0
	b, err := node.Open(o)
	must(t, err)
	self := &testNode{net: n, disk: disk, broker: b, exited: make(chan struct{})}
	self.peer = cluster.Peer{Name: fmt.Sprint(len(n.nodes)), Role: cluster.NSQD, State: cluster.Alive}
	self.Drainer, err = New(Options{FS: disk, Dir: "/", Logger: slog.New(slog.DiscardHandler), Broker: b, Cluster: self})
	must(t, err)
	n.mu.Lock()
	n.nodes = append(n.nodes, self)
	n.mu.Unlock()
	go func() {
		defer close(self.exited)
		self.Run(t.Context())
	}()
	t.Cleanup(func() {
		<-self.exited
		_ = b.Close() // some tests cut its power
	})
	return self
}

func (n *testNode) Members() (peers []cluster.Peer) {
	n.net.mu.Lock()
	defer n.net.mu.Unlock()
	for _, other := range n.net.nodes {
		p := other.peer
		p.Self = other == n
		peers = append(peers, p)
	}
	return peers
}

func (n *testNode) edit(change func(*cluster.Peer)) {
	n.net.mu.Lock()
	defer n.net.mu.Unlock()
	change(&n.peer)
}

func (n *testNode) SetDraining(on bool)                         { n.edit(func(p *cluster.Peer) { p.Draining = on }) }
func (n *testNode) HandleCalls(_ string, h cluster.CallHandler) { n.handler = h }

func (n *testNode) Call(ctx context.Context, member, _ string, request []byte) ([]byte, error) {
	if len(request) > cluster.MaxCallBytes {
		return nil, errors.New("too large for a call")
	}
	n.net.mu.Lock()
	target := n.net.nodes[slices.IndexFunc(n.net.nodes, func(n *testNode) bool { return n.peer.Name == member })]
	n.net.mu.Unlock()
	return target.handler(ctx, request)
}

func (n *testNode) hasExited() bool {
	select {
	case <-n.exited:
		return true
	default:
		return false
	}
}

func (n *testNode) publish(topic string, o *broker.PublishOptions) error {
	batch := []broker.Publish{{Count: 1, Body: []byte("m"), Options: o}}
	n.broker.Publish(topic, batch)
	return batch[0].Err
}

func (n *testNode) shipments(t *testing.T) (all []broker.Shipment) {
	t.Helper()
	must(t, n.broker.Export(func(s broker.Shipment) error {
		all = append(all, s)
		return nil
	}))
	return all
}

func one(topic, channel string) broker.Shipment {
	return broker.Shipment{Topic: topic, Channel: channel, Messages: []broker.Transfer{{Body: []byte(topic + channel), Timestamp: 7}}}
}

func TestDrainWaitsForConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := new(network).start(t, faultfs.New())
		must(t, n.broker.Accept(one("t", "c")))
		must(t, n.publish("t", &broker.PublishOptions{Prepare: "x"}))
		must(t, n.publish("e#ephemeral", nil))
		must(t, n.Start(drainstate.Options{Exit: true}))
		if err := n.publish("t", nil); !errors.Is(err, broker.ErrDraining) {
			t.Fatalf("a publish gave %v", err)
		}
		settle()
		expect(t, "blockers", n.Status().Blockers, []drainstate.Blocker{
			{Topic: "t", Messages: 1, Reason: "prepared, and not yet committed or aborted"},
			{Topic: "t", Channel: "c", Messages: 1, Reason: "no consumer"},
		})

		must(t, n.publish("t", &broker.PublishOptions{Abort: "x"}))
		pulled, err := n.broker.Pull(t.Context(), "t", "c", broker.PullOptions{Max: 1})
		must(t, err)
		settle()
		expect(t, "blockers", n.Status().Blockers, []drainstate.Blocker{{Topic: "t", Channel: "c", Messages: 1, Reason: "in flight"}})
		expect(t, "exited", n.hasExited(), false)

		topic, _ := n.broker.Topic("t")
		channel, _ := topic.Channel("c")
		_, err = channel.Finish(broker.FinishOptions{Receipts: []string{pulled[0].Receipt}})
		must(t, err)
		settle()
		expect(t, "exited", n.hasExited(), true)
		must(t, n.Conclude())
		expect(t, "the next start drains", new(network).start(t, n.disk.Crash(0)).Status().Draining, false)
	})
}

func TestDrainAndCancelSurviveAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := new(network).start(t, faultfs.New())
		options := drainstate.Options{Handover: true}
		must(t, n.Start(options))
		n = new(network).start(t, n.disk.Crash(0))
		settle()
		expect(t, "status", n.Status(), drainstate.Status{Draining: true, Options: options})
		expect(t, "exited", n.hasExited(), false)
		expect(t, "announced", n.Members()[0].Draining, true)

		must(t, n.Cancel())
		must(t, n.publish("t", nil))
		expect(t, "announced", n.Members()[0].Draining, false)
		expect(t, "status", new(network).start(t, n.disk.Crash(0)).Status(), drainstate.Status{})
	})
}

func TestALatePublishKeepsTheDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := new(network).start(t, faultfs.New())
		must(t, n.Start(drainstate.Options{Exit: true}))
		<-n.exited
		n.broker.SetDraining(false) // as if the publish had passed the check earlier
		must(t, n.publish("t", nil))
		if n.Cancel() == nil || n.Conclude() == nil {
			t.Fatal("the drain ended")
		}
		expect(t, "the next start drains", new(network).start(t, n.disk.Kill()).Status().Draining, true)
	})
}

func TestHandoverKeepsEachMessageAsItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var net network
		from, to := net.start(t, faultfs.New()), net.start(t, faultfs.New())
		rich, dead := one("t", "a"), one("t.dead", "held")
		rich.Messages = append(rich.Messages, broker.Transfer{
			Body: []byte("rich"), Timestamp: 9, Attempts: 4, Due: time.Now().Add(time.Hour),
			Keys: []string{"k"}, Headers: map[string][]string{"h": {"1", "2"}},
		})
		dead.Dead = true
		want := []broker.Shipment{one("lone", ""), rich, one("t", "b"), dead}
		for _, s := range want {
			must(t, from.broker.Accept(s))
		}
		must(t, from.Start(drainstate.Options{Handover: true, Exit: true}))
		<-from.exited
		expect(t, "moved", from.Status().Moved, 5)

		got := new(network).start(t, to.disk.Crash(0)).shipments(t)
		expect(t, "shipments", len(got), len(want))
		expect(t, "due time's shift", got[1].Messages[1].Due.Sub(rich.Messages[1].Due), 0)
		got[1].Messages[1].Due = rich.Messages[1].Due
		expect(t, "shipments", got, want)
	})
}

func TestAPausedTopicsBacklogReachesItsChannels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var net network
		from, to := net.start(t, faultfs.New()), net.start(t, faultfs.New())
		topic, err := from.broker.CreateTopic("t")
		must(t, err)
		must(t, topic.SetPaused(true))
		for _, name := range []string{"a", "b"} {
			_, err := topic.CreateChannel(name)
			must(t, err)
		}
		must(t, from.publish("t", nil))
		must(t, from.Start(drainstate.Options{Handover: true, Exit: true}))
		<-from.exited
		if got := to.shipments(t); len(got) != 2 || got[0].Channel != "a" || got[1].Channel != "b" {
			t.Errorf("the peer has %+v", got)
		}
	})
}

func TestHandoverWaitsForAFitPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var net network
		from := net.start(t, faultfs.New())
		for _, unfit := range []func(*cluster.Peer){
			func(p *cluster.Peer) { p.Draining = true },
			func(p *cluster.Peer) { p.State = cluster.Lost },
			func(p *cluster.Peer) { p.Role = cluster.Lookupd },
		} {
			net.start(t, faultfs.New()).edit(unfit)
		}
		must(t, from.broker.Accept(one("t", "c")))
		must(t, from.Start(drainstate.Options{Handover: true, Exit: true}))
		blockedBy := func(reason string) {
			t.Helper()
			settle()
			if got := from.Status().Blockers; len(got) != 2 || !strings.Contains(got[0].Reason, reason) {
				t.Fatalf("blockers: %+v, want first %q", got, reason)
			}
		}
		blockedBy(errNoPeer.Error())

		// The news that this peer drains too has not arrived.
		net.nodes[1].broker.SetDraining(true)
		net.nodes[1].SetDraining(false)
		blockedBy(broker.ErrDraining.Error())

		fit := net.start(t, faultfs.New())
		<-from.exited
		expect(t, "the fit peer", fit.shipments(t), []broker.Shipment{one("t", "c")})
	})
}

func TestAMessageLargerThanACallIsHandedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var net network
		from, to := net.start(t, faultfs.New()), net.start(t, faultfs.New())
		large := one("t", "c")
		large.Messages[0].Body = make([]byte, cluster.MaxCallBytes+1)
		must(t, from.broker.Accept(large))
		must(t, from.Start(drainstate.Options{Handover: true, Exit: true}))
		<-from.exited
		expect(t, "bytes", to.broker.Stats(broker.StatsFilter{})[0].MessageBytes, cluster.MaxCallBytes+1)
	})
}
