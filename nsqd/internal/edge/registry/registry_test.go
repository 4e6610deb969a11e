package registry

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/lookupd"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/cluster"
)

type logBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func options(fs *faultfs.FS, host string) Options {
	return Options{
		FS: fs, Dir: "/",
		ConnectTimeout: time.Minute, RequestTimeout: time.Minute, exchangeTimeout: time.Minute,
		Node: cluster.Node{BroadcastAddress: host, TCPPort: 4150, HTTPPort: 4151, Weight: 3},
	}
}

// start opens a registry that holds the given "topic channel" pairs.
func start(t *testing.T, o Options, held ...string) *Registry {
	t.Helper()
	r, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	for _, pair := range held {
		topic, channel, _ := strings.Cut(pair, " ")
		r.Added(topic, channel)
	}
	if err := r.Start(); err != nil {
		t.Fatal(err)
	}
	return r
}

func startLookupd(t *testing.T, g cluster.Gossip) *lookupd.Daemon {
	t.Helper()
	o := lookupd.DefaultOptions()
	o.TCPAddress, o.HTTPAddress, o.BroadcastAddress, o.Gossip = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1", g
	d, err := lookupd.New(o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { _ = d.Run(ctx) })
	t.Cleanup(func() { stop(); wg.Wait() })
	return d
}

func get(d *lookupd.Daemon, target string) func() string {
	return func() string {
		resp, err := http.Get("http://" + d.HTTPAddr().String() + target)
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
}

// await polls until what get returns contains want.
func await(t *testing.T, want string, get func() string) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !strings.Contains(get(), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("got %s\nwant %s", get(), want)
		}
	}
}

func expectChannels(t *testing.T, r *Registry, topic, want string) {
	t.Helper()
	if got := fmt.Sprint(r.Channels(topic)); got != want {
		t.Errorf("channels of %s: got %s, want %s", topic, got, want)
	}
}

func TestNewNodeGetsChannelsByGossip(t *testing.T) {
	t.Parallel()
	o := options(faultfs.New(), "a")
	o.Gossip = cluster.Gossip{Address: "127.0.0.1:0", ClusterName: rand.Text()}
	a, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	for _, channel := range []string{"x", "y", "tail#ephemeral"} {
		a.Added("t", channel)
	}
	var settled atomic.Bool
	o.FS, o.Node.BroadcastAddress, o.OnCurrent = faultfs.New(), "b", settled.Store
	o.Gossip.Join = []string{a.Member().Addr().String()}
	b := start(t, o)
	expectChannels(t, b, "t", "[] false")
	if err := a.Start(); err != nil {
		t.Fatal(err)
	}
	await(t, "true", func() string { return fmt.Sprint(settled.Load()) })
	expectChannels(t, b, "t", "[x y] true")
}

func TestNewNodeGetsChannelsOverV1(t *testing.T) {
	t.Parallel()
	l1, l2 := startLookupd(t, cluster.Gossip{}), startLookupd(t, cluster.Gossip{})
	o := options(faultfs.New(), "a")
	o.Lookupds = []string{l1.TCPAddr().String()}
	a := start(t, o, "t x", "t tail#ephemeral", "bare")
	await(t, `"weight":3,"draining":false,"stock":false,"member":"","topics":["bare","t"]`, get(l1, "/nodes"))
	await(t, `["tail#ephemeral","x"]`, get(l1, "/channels?topic=t"))

	if err := a.SetLookupds([]string{l2.TCPAddr().String(), "no-port"}); err == nil || fmt.Sprint(a.Lookupds()) != fmt.Sprint(o.Lookupds) {
		t.Errorf("after a bad list: %v, %v", err, a.Lookupds())
	}
	if err := a.SetLookupds([]string{l2.TCPAddr().String()}); err != nil {
		t.Fatal(err)
	}
	await(t, `{"producers":[]}`, get(l1, "/nodes"))
	a.Removed("t", "x")
	a.Added("t", "y")
	await(t, `["tail#ephemeral","y"]`, get(l2, "/channels?topic=t"))

	o = options(faultfs.New(), "b")
	o.Lookupds = []string{l1.TCPAddr().String(), l2.TCPAddr().String()}
	expectChannels(t, start(t, o), "t", "[x y] true")
}

// The node asks straight after deleting, while its UNREGISTERs are on their way.
func TestDeletedChannelIsNotPreCreated(t *testing.T) {
	t.Parallel()
	l := startLookupd(t, cluster.Gossip{})
	o := options(faultfs.New(), "a")
	o.Lookupds = []string{l.TCPAddr().String()}
	r := start(t, o)
	for range 20 {
		r.Added("t", "")
		r.Added("t", "x")
		r.Removed("t", "")
		expectChannels(t, r, "t", "[] true")
	}
}

func TestNodeKnownBothWays(t *testing.T) {
	t.Parallel()
	g := cluster.Gossip{Address: "127.0.0.1:0", ClusterName: rand.Text()}
	l := startLookupd(t, g)
	o := options(faultfs.New(), "a")
	o.Gossip, o.Lookupds = g, []string{l.TCPAddr().String()}
	o.Gossip.Join = []string{l.GossipAddr().String()}
	r := start(t, o, "t x")
	await(t, "nsq_lookupd_v1_nodes 1", get(l, "/metrics"))
	await(t, `{"remote_address":"`+r.Member().Addr().String(), get(l, "/lookup?topic=t"))
	if nodes := get(l, "/nodes")(); strings.Count(nodes, "broadcast_address") != 1 {
		t.Errorf("nodes: %s", nodes)
	}
	r.Removed("t", "")
	r.Added("t", "")
	await(t, `{"channels":[],"producers":[{`, get(l, "/lookup?topic=t"))
	await(t, "[] true", func() string { return fmt.Sprint(r.Channels("t")) })
}

func TestLookupdAddressIsAnHTTPPort(t *testing.T) {
	t.Parallel()
	var log logBuffer
	o := options(faultfs.New(), "a")
	o.Logger, o.Lookupds = log.logger(), []string{startLookupd(t, cluster.Gossip{}).HTTPAddr().String()}
	r := start(t, o, "t x")
	await(t, "not its HTTP port", log.String)
	expectChannels(t, r, "t", "[x] true")
}
