package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

// Besides frames, a fakeNode can answer a publish with one of these.
const (
	hangUp  = "hang up"
	silence = "silence"
)

// A fakeNode gives every publish the same answer.
type fakeNode struct {
	listing
	answer    string
	publishes atomic.Int64
}

func startFake(t *testing.T, answer string, l listing) *fakeNode {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	n := &fakeNode{listing: l, answer: answer}
	n.Host, n.TCPPort = "127.0.0.1", listener.Addr().(*net.TCPAddr).Port
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go n.serve(conn)
		}
	}()
	return n
}

func (n *fakeNode) serve(conn net.Conn) {
	defer conn.Close()
	r := bufio.NewReader(conn)
	for answer := protocol.OK; answer != hangUp; { // the first command is IDENTIFY
		line, _ := r.ReadString('\n')
		if _, err := protocol.ReadSized(r, 1<<20); err != nil {
			return
		}
		if strings.Contains(line, "PUB ") {
			n.publishes.Add(1)
			answer = n.answer
		}
		switch {
		case answer == protocol.OK:
			_, _ = conn.Write(protocol.AppendFrame(nil, protocol.FrameResponse, answer))
		case strings.HasPrefix(answer, "E_"):
			_, _ = conn.Write(protocol.AppendFrame(nil, protocol.FrameError, answer))
		}
	}
}

// A fakeLookupd lists whichever nodes it was last given.
type fakeLookupd struct {
	url string

	mu    sync.Mutex
	nodes []listing
	// waitingFor is what it says in /members.
	waitingFor string
}

func startLookupd(t *testing.T, nodes ...*fakeNode) *fakeLookupd {
	l := &fakeLookupd{}
	l.list(nodes...)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		l.mu.Lock()
		defer l.mu.Unlock()
		members := slices.Repeat([]map[string]string{{"role": "nsqd"}}, len(l.nodes))
		_ = json.NewEncoder(w).Encode(map[string]any{"producers": l.nodes, "gossip": true, "members": members, "waiting_for": l.waitingFor})
	}))
	t.Cleanup(server.Close)
	l.url = server.URL
	return l
}

func (l *fakeLookupd) list(nodes ...*fakeNode) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = nil
	for _, n := range nodes {
		l.nodes = append(l.nodes, n.listing)
	}
}

func startPool(t *testing.T, c PoolConfig, lookupds ...*fakeLookupd) *Pool {
	t.Helper()
	c.NSQ, c.Timeout = nsq.NewConfig(), time.Minute
	c.NSQ.DialTimeout, c.NSQ.WriteTimeout = time.Minute, time.Minute
	for _, l := range lookupds {
		c.Lookupds = append(c.Lookupds, l.url)
	}
	p, err := NewPool(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

var body = []byte("x")

func TestPoolFailover(t *testing.T) {
	heavy, keyed := listing{Weight: 100}, Options{Keys: []string{"k"}}
	for _, tc := range []struct {
		name, answer  string
		first         listing
		options       Options
		tried, second int64 // publishes that each node sees
		wantErr       string
	}{
		{"a lost connection", hangUp, heavy, Options{}, 1, 1, ""},
		{"a full disk", "E_PUB_FAILED full", heavy, Options{}, 1, 1, ""},
		{"a full topic is the caller's", "E_TOPIC_FULL full", heavy, Options{}, 1, 0, "E_TOPIC_FULL"},
		{"a bad message is the caller's", "E_BAD_MESSAGE big", heavy, Options{}, 1, 0, "E_BAD_MESSAGE"},
		{"draining is avoided", "OK", listing{Weight: 100, Draining: true}, Options{}, 0, 1, ""},
		{"stock gets plain messages", "OK", listing{Weight: 100, Stock: true}, Options{}, 1, 0, ""},
		{"stock gets no options", "OK", listing{Weight: 100, Stock: true}, keyed, 0, 1, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			first, second := startFake(t, tc.answer, tc.first), startFake(t, "OK", listing{})
			p := startPool(t, PoolConfig{}, startLookupd(t, first), startLookupd(t, second))
			err := p.Publish(t.Context(), "t", tc.options, body)
			if code(err) != tc.wantErr || (err == nil) != (tc.wantErr == "") {
				t.Errorf("got %v, want %q", err, tc.wantErr)
			}
			if a, b := first.publishes.Load(), second.publishes.Load(); a != tc.tried || b != tc.second {
				t.Errorf("the nodes saw %d and %d publishes, want %d and %d", a, b, tc.tried, tc.second)
			}
		})
	}
}

func TestPoolTriesEveryNodeOnce(t *testing.T) {
	a, b := startFake(t, "E_MPUB_FAILED draining", listing{Draining: true}), startFake(t, hangUp, listing{})
	err := startPool(t, PoolConfig{}, startLookupd(t, a, b)).Publish(t.Context(), "t", Options{}, body, body)
	for _, n := range []*fakeNode{a, b} {
		if err == nil || !strings.Contains(err.Error(), hostPort(n.Host, n.TCPPort)) || n.publishes.Load() != 1 {
			t.Errorf("port %d saw %d publishes, and the error is %v", n.TCPPort, n.publishes.Load(), err)
		}
	}
}

func TestPoolDoesNotWaitForEver(t *testing.T) {
	frozen := startFake(t, silence, listing{})
	lookupd := startLookupd(t, frozen)

	p := startPool(t, PoolConfig{Refresh: time.Hour}, lookupd)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i, tc := range []struct {
		ctx  context.Context
		end  func()
		want error
	}{{ctx, cancel, context.Canceled}, {t.Context(), p.Close, nsq.ErrStopped}} {
		result := make(chan error)
		go func() { result <- p.Publish(tc.ctx, "t", Options{}, body) }()
		eventually(t, "the node has the publish", func() bool { return frozen.publishes.Load() > int64(i) })
		tc.end()
		if err := <-result; !errors.Is(err, tc.want) {
			t.Errorf("got %v, want %v", err, tc.want)
		}
	}

	p = startPool(t, PoolConfig{Refresh: time.Hour}, lookupd)
	p.config.Timeout = time.Millisecond
	if err := p.Publish(t.Context(), "t", Options{}, body); !errors.Is(err, errTimeout) {
		t.Errorf("got %v, want %v", err, errTimeout)
	}
}

func TestPoolFollowsTheLookupd(t *testing.T) {
	old, fresh := startFake(t, "OK", listing{}), startFake(t, "OK", listing{})
	lookupd := startLookupd(t, old)
	p := startPool(t, PoolConfig{Refresh: time.Millisecond, Token: "s3cret", HTTPSPort: 4152}, lookupd)

	lookupd.list()
	if err := p.refresh(t.Context()); !errors.Is(err, ErrNoNodes) {
		t.Errorf("an empty list: %v", err)
	}
	if err := p.Publish(t.Context(), "t", Options{}, body); err != nil {
		t.Errorf("the known node was forgotten: %v", err)
	}

	lookupd.list(fresh)
	eventually(t, "the new node is used", func() bool {
		return p.Publish(t.Context(), "t", Options{}, body) == nil && fresh.publishes.Load() > 0
	})
	n, err := p.Source(t.Context(), &nsq.Message{NSQDAddress: hostPort(fresh.Host, fresh.TCPPort)})
	if err != nil || n != (Node{URL: "https://127.0.0.1:4152", Token: "s3cret"}) {
		t.Errorf("Source = %v, %v", n, err)
	}
	if n, err := p.Source(t.Context(), &nsq.Message{NSQDAddress: hostPort(old.Host, old.TCPPort)}); err == nil {
		t.Errorf("Source of an unlisted node = %v", n)
	}
}

func TestPoolSendsARepeatToTheSameNode(t *testing.T) {
	a, b := startFake(t, "OK", listing{}), startFake(t, "OK", listing{})
	p := startPool(t, PoolConfig{}, startLookupd(t, a, b))
	for range 6 {
		if err := p.Publish(t.Context(), "t", Options{Dedup: "o-1842"}, body); err != nil {
			t.Fatal(err)
		}
	}
	if n := a.publishes.Load(); n != 0 && n != 6 {
		t.Errorf("one node got %d of 6", n)
	}
}

func TestPoolRefusesBadPublishes(t *testing.T) {
	node := startFake(t, "OK", listing{})
	p, ctx := startPool(t, PoolConfig{}, startLookupd(t, node)), t.Context()
	for want, err := range map[string]error{
		`topic "a b"`: p.Publish(ctx, "a b", Options{}, body),
		"one node":    p.Publish(ctx, "t", Options{Commit: "c"}, body),
		"4096 bytes":  p.Publish(ctx, "t", Options{Keys: []string{strings.Repeat("k", protocol.MaxOptionsLength)}}, body),
		"one or more": p.Publish(ctx, "t", Options{}),
		"empty":       p.Publish(ctx, "t", Options{}, body, nil),
		"needs a key": p.PublishByKey(ctx, "t", Options{}, body),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
	if n := node.publishes.Load(); n != 0 {
		t.Errorf("%d publishes reached the node", n)
	}
}
