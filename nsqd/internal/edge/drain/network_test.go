package drain

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/replica/simnet"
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
	*simnet.Network
	mu    sync.Mutex
	hosts map[cluster.MemberID]cluster.Host
}

func newNetwork() *network {
	return &network{Network: simnet.New(), hosts: make(map[cluster.MemberID]cluster.Host)}
}

// A testNode is a broker, its Drainer, and the Cluster that the Drainer sees.
type testNode struct {
	*Drainer
	net    *network
	id     cluster.MemberID
	member *simnet.Member
	disk   *faultfs.FS
	broker *node.Node
	exited chan struct{}
	stop   func()
}

func (n *network) start(t *testing.T, disk *faultfs.FS) *testNode {
	t.Helper()
	return n.startAs(t, cluster.MemberID(fmt.Sprint(len(n.hosts))), disk)
}

func (n *network) startAs(t *testing.T, id cluster.MemberID, disk *faultfs.FS) *testNode {
	t.Helper()
	o := node.DefaultOptions()
	o.FS, o.Dir, o.MinFreeBytes = disk, "/", 1
	b, err := node.Open(o)
	must(t, err)
	self := &testNode{net: n, id: id, member: n.Join(replica.Node{ID: string(id)}), disk: disk, broker: b, exited: make(chan struct{})}
	self.edit(func(h *cluster.Host) { *h = cluster.Host{ID: id, Capable: true, Holds: true} })
	self.Drainer, err = New(Options{FS: disk, Dir: "/", Logger: slog.New(slog.DiscardHandler), Broker: b, Cluster: self})
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(self.exited)
		self.Run(ctx)
	}()
	self.stop = sync.OnceFunc(func() {
		cancel()
		self.member.Kill()
		<-self.exited
		synctest.Wait()
		_ = b.Close() // some tests cut its power
	})
	t.Cleanup(self.stop)
	return self
}

// cutPower returns the node as it starts again.
func (n *testNode) cutPower(t *testing.T, seed uint64) *testNode {
	t.Helper()
	n.member.Vanish()
	disk := n.disk.Crash(seed)
	n.stop()
	return n.net.startAs(t, n.id, disk)
}

func (n *testNode) ID() cluster.MemberID { return n.id }

func (n *testNode) Hosts() []cluster.Host {
	n.net.mu.Lock()
	defer n.net.mu.Unlock()
	return slices.Collect(maps.Values(n.net.hosts))
}

func (n *testNode) edit(change func(*cluster.Host)) {
	n.net.mu.Lock()
	defer n.net.mu.Unlock()
	h := n.net.hosts[n.id]
	change(&h)
	n.net.hosts[n.id] = h
}

func (n *testNode) SetDraining(on bool) { n.edit(func(h *cluster.Host) { h.Draining = on }) }

func (n *testNode) HandleCalls(string, cluster.CallHandler) {}

func (n *testNode) Handle(_ string, h func(net.Conn, cluster.MemberID)) {
	n.member.Serve(func(conn net.Conn, from string) { h(conn, cluster.MemberID(from)) })
}

func (n *testNode) Dial(ctx context.Context, member cluster.MemberID, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 6*time.Second)
	defer cancel()
	return n.member.Dial(ctx, string(member))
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
