package cluster

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/launch"
	"github.com/millrace/millrace/pkg/policy"
)

// A daemon is a member on loopback, with a disk and a log in memory.
type daemon struct {
	*Member
	policies atomic.Pointer[policy.Set]
	current  atomic.Pointer[policy.Set] // the policies when they became current, or nil
	diskFull atomic.Bool

	memory sync.Mutex
	disk   []byte
	logged bytes.Buffer
}

func (d *daemon) Write(b []byte) (int, error) {
	d.memory.Lock()
	defer d.memory.Unlock()
	return d.logged.Write(b)
}

func (d *daemon) output() string {
	d.memory.Lock()
	defer d.memory.Unlock()
	return d.logged.String()
}

func (d *daemon) saved() []byte {
	d.memory.Lock()
	defer d.memory.Unlock()
	return d.disk
}

// gossip returns the options of a member in the test's own cluster. It
// suspects nobody, however starved the machine is.
func gossip(t *testing.T, role Role, host string, seeds ...*daemon) Options {
	o := Options{
		Role: role, Node: testNode(host), probeEvery: 24 * time.Hour,
		Gossip: Gossip{Address: net.JoinHostPort(loopback, "0"), ClusterName: t.Name() + runID},
	}
	for _, s := range seeds {
		o.Gossip.Join = append(o.Gossip.Join, s.Addr().String())
	}
	return o
}

// probing makes a member notice deaths. Now and then it may imagine one.
func probing(o Options) Options {
	o.probeEvery = probeEvery
	return o
}

var (
	runID = rand.Text()
	// Members keep calling the ports of the dead, which on a shared address
	// could by then be another package's.
	loopback = launch.Loopback()
)

func start(t *testing.T, o Options, topics ...string) *daemon {
	t.Helper()
	d := &daemon{}
	o.Logger, o.OnPolicies = slog.New(slog.NewTextHandler(d, nil)), d.policies.Store
	o.OnCurrent = func(current bool) {
		if d.current.Store(nil); current {
			d.current.Store(d.policies.Load())
		}
	}
	if o.Role == NSQD {
		o.Save = func(state []byte) error {
			if d.diskFull.Load() {
				return errors.New("disk full")
			}
			d.memory.Lock()
			defer d.memory.Unlock()
			d.disk = state
			return nil
		}
	}
	var err error
	if d.Member, err = New(o); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { d.Close() })
	for _, topic := range topics {
		err = errors.Join(err, d.Add(topic, "c"))
	}
	if err := errors.Join(err, d.Start()); err != nil {
		t.Fatal(err)
	}
	return d
}

// await polls until what get returns contains want.
func await(t *testing.T, want string, get func() string) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		got := get()
		if strings.Contains(got, want) {
			return
		}
		if time.Now().After(limit) {
			t.Fatalf("got %s\nwant %s", got, want)
		}
	}
}

func awaitLookup(t *testing.T, topic, want string, ds ...*daemon) {
	t.Helper()
	for _, d := range ds {
		await(t, want, func() string { return summary(d.Lookup(topic)) })
	}
}

// awaitHTTP repeats a request until its status and body contain want.
func (d *daemon) awaitHTTP(t *testing.T, method, target, body, want string) {
	t.Helper()
	await(t, want, func() string { return d.do(method, target, body) })
}

func (d *daemon) do(method, target, body string) string {
	guard, _ := httpapi.NewGuard(httpapi.GuardOptions{Open: true})
	rt, w := httpapi.NewRouter(guard, nil), httptest.NewRecorder()
	d.Mount(rt)
	rt.ServeHTTP(w, httptest.NewRequest(method, target, strings.NewReader(body)))
	return fmt.Sprint(w.Code, " ", w.Body)
}

func (d *daemon) awaitState(t *testing.T, of *daemon, want State) {
	t.Helper()
	await(t, of.view.Member()+" "+string(want), func() (states string) {
		for _, p := range d.Members() {
			states += fmt.Sprintln(p.Name, p.State)
		}
		return states
	})
}

func testNode(host string) Node { return Node{BroadcastAddress: host, TCPPort: 4150, HTTPPort: 4151} }

func summary(channels []string, producers []Node, found bool) string {
	if !found {
		return "unknown"
	}
	hosts := make([]string, len(producers))
	for i, p := range producers {
		hosts[i] = p.BroadcastAddress
	}
	return fmt.Sprint(channels, " on ", hosts)
}
