package node_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
)

// A machine is a node on a disk that can fail, with all that outlives a restart.
// It belongs in a synctest bubble.
type machine struct {
	*node.Node
	t          *testing.T
	fs         *faultfs.FS
	opts       node.Options
	policies   []policy.Policy
	configured []policy.Policy // in its config file
	started    func()          // called after each start, unless nil
	unknown    atomic.Bool     // it has never had the cluster's policies
	cluster    cluster
	log        logBuffer
	skew       atomic.Int64 // of the wall clock
	frozen     atomic.Bool  // the process has stood still, and the broker has yet to be told
}

// newMachine returns a node that has yet to be started.
func newMachine(t *testing.T) *machine {
	n := &machine{t: t, fs: faultfs.New(), opts: node.DefaultOptions()}
	n.opts.Dir = "data"
	n.opts.MinFreeBytes = 1 // 0 would turn the check off
	n.opts.Directory = &n.cluster
	n.opts.Current = func() bool { return !n.frozen.Load() }
	n.opts.PoliciesKnown = func() bool { return !n.unknown.Load() }
	n.opts.Logger = slog.New(slog.NewTextHandler(&n.log, nil))
	n.opts.Now = func() time.Time { return time.Now().Add(time.Duration(n.skew.Load())) }
	must(t, n.fs.Mkdir(n.opts.Dir))
	must(t, n.fs.SyncDir("/"))
	t.Cleanup(func() {
		if n.Node != nil {
			_ = n.Close() // the test may have left the disk broken
		}
		if t.Failed() {
			t.Logf("the broker's log:\n%s", n.log.String())
		}
	})
	return n
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *machine) start() (err error) {
	n.opts.FS, n.opts.Policies = n.fs, policy.NewSet(n.policies, n.configured)
	n.Node, err = node.Open(n.opts)
	if err == nil && !n.cluster.unsettled {
		n.Settle()
	}
	if err == nil && n.started != nil {
		n.started()
	}
	return err
}

// die ends the broker without letting it write, and goes on with disk.
func (n *machine) die(disk *faultfs.FS) {
	if n.Node != nil {
		_ = n.Close() // only to stop its timers: its disk is gone
	}
	n.Node, n.fs = nil, disk
}

func (n *machine) setPolicy(topic, channel, fields string) {
	p, err := policy.Parse(topic, channel, []byte(fields))
	must(n.t, err)
	n.policies = append(slices.DeleteFunc(n.policies, func(old policy.Policy) bool {
		return old.Topic == topic && old.Channel == channel
	}), p)
	if n.Node != nil {
		n.SetPolicies(policy.NewSet(n.policies, n.configured))
	}
}

func (n *machine) channel(topic, channel string) (*node.Channel, error) {
	t, err := n.Topic(topic)
	if err != nil {
		return nil, err
	}
	return t.Channel(channel)
}

// publish stores bodies as one group.
func (n *machine) publish(topic string, o *broker.PublishOptions, bodies ...string) broker.Publish {
	batch := []broker.Publish{{Count: len(bodies), Options: o}}
	for _, body := range bodies {
		batch[0].Bodies = append(binary.BigEndian.AppendUint32(batch[0].Bodies, uint32(len(body))), body...)
	}
	n.Publish(topic, batch)
	return batch[0]
}

// sleep lets fake time pass, and the work that falls due in it end.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A client is a connection. Like a real one, it asks for messages only when
// it has been woken, so a lost wake-up shows as a missing message.
type client struct {
	*node.Consumer
	woken, evicted atomic.Bool
}

func (c *client) Wake()                   { c.woken.Store(true) }
func (c *client) Evict()                  { c.evicted.Store(true) }
func (c *client) Info() broker.ClientInfo { return broker.ClientInfo{} }

func (n *machine) subscribe(topic, channel string, o broker.ConsumerOptions) (c *client, err error) {
	c = new(client)
	o.Peer = c
	c.Consumer, err = n.Subscribe(topic, channel, o)
	return c, err
}

// receive visits all that the client is sent now.
func (c *client) receive(visit func(*broker.Message)) {
	for again := c.woken.Swap(false); again; {
		again, _ = c.Deliver(func(m *broker.Message) error { // fails only if this does
			visit(m)
			return nil
		})
	}
}

// A cluster is a Directory that knows what it is told.
type cluster struct {
	mu        sync.Mutex
	unsettled bool
	channels  map[string][]string
	listed    map[string]bool // "topic/" and "topic/channel"
	deleted   []string
	slow      string // a glob of the topics whose answers wait for gate
	gate      chan struct{}
}

// holdAnswers has those about some topics arrive only after release.
func (c *cluster) holdAnswers(glob string) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.slow, c.gate = glob, make(chan struct{})
	return func() { close(c.gate) }
}

func (c *cluster) set(topic string, channels []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.channels, c.unsettled = map[string][]string{topic: channels}, false
}

func (c *cluster) Channels(topic string) ([]string, bool) {
	c.mu.Lock()
	names, settled, slow, gate := c.channels[topic], !c.unsettled, c.slow, c.gate
	c.mu.Unlock()
	if gate != nil && policy.Match(slow, topic) {
		<-gate
	}
	return names, settled
}

func (c *cluster) Added(topic, channel string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listed == nil {
		c.listed = make(map[string]bool)
	}
	c.listed[topic+"/"+channel] = true
}

func (c *cluster) Removed(topic, channel string) {
	c.Withdrawn(topic, channel)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deleted = append(c.deleted, topic+"/"+channel)
}

func (c *cluster) Withdrawn(topic, channel string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.listed {
		if name == topic+"/"+channel || channel == "" && strings.HasPrefix(name, topic+"/") {
			delete(c.listed, name)
		}
	}
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// label names a delivery by its body, without padding, and by its attempts
// after the first.
func label(m *broker.Message) string {
	body := strings.TrimRight(string(m.Body), ".")
	if m.Attempts > 1 {
		return fmt.Sprintf("%s:%d", body, m.Attempts)
	}
	return body
}
