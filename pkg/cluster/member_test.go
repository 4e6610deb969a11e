package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/stream"
	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/launch"
	"github.com/millrace/millrace/pkg/policy"
)

func TestNodesComeAndGo(t *testing.T) {
	t.Parallel()
	seed := start(t, gossip(t, Lookupd, "seed"))
	l := start(t, probing(gossip(t, Lookupd, "l", seed)))
	a := start(t, gossip(t, NSQD, "a", seed), "t")
	b := start(t, probing(gossip(t, NSQD, "b", seed)), "t")
	awaitLookup(t, "t", "[c] on [a b]", seed, l, a, b)

	for i := range 300 { // too much for a packet
		if err := a.Add(fmt.Sprint("many", i), ""); err != nil {
			t.Fatal(err)
		}
	}
	awaitLookup(t, "many299", "on [a]", l, b)
	b.SetDraining(true)
	l.awaitHTTP(t, "GET", "/lookup?topic=t", "", `"draining":true`)

	a.awaitState(t, l, Alive)
	seed.Close()
	a.Close()
	awaitLookup(t, "t", "[c] on [b]", l)
	l.awaitState(t, a, Lost)

	// It moves, has only a dead seed, and has lost the topics that it saved.
	o := probing(gossip(t, NSQD, "moved", seed))
	o.Saved = a.saved()
	moved := start(t, o, "t")
	awaitLookup(t, "t", "[c] on [b moved]", l, moved)
	awaitLookup(t, "many0", "unknown", l)
	await(t, "former boot shown: false", func() string {
		return fmt.Sprint("former boot shown: ", strings.Contains(l.do("GET", "/members", ""), a.view.Member()))
	})
}

func TestGoodbye(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	a := start(t, gossip(t, NSQD, "a", l), "t")
	awaitLookup(t, "t", "[c] on [a]", l)
	a.awaitState(t, l, Alive)
	a.Leave()
	awaitLookup(t, "t", "[c] on []", l)
	l.awaitState(t, a, Left)
}

// After a crash and a quick restart, the cluster tells a node of its own
// former boot, which the node then finds dead.
func TestOwnFormerBootIsNotALostMember(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	o := probing(gossip(t, NSQD, "a", l))
	// On an address of its own, nobody takes the port meanwhile.
	o.Gossip.Address = net.JoinHostPort(launch.Loopback(), "0")
	former := start(t, o)
	l.awaitState(t, former, Alive)
	former.Close()

	o.Gossip.Address, o.Saved = former.Addr().String(), former.saved()
	a := start(t, o)
	await(t, former.view.Member(), a.output)
	await(t, "shown: false, remembered: false", func() string {
		shown := strings.Contains(a.do("GET", "/members", ""), former.view.Member())
		return fmt.Sprintf("shown: %v, remembered: %v", shown, bytes.Contains(a.saved(), []byte(o.Gossip.Address)))
	})
}

func TestNodeLeavesBeforeItsCrashedBootIsMissed(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	former := start(t, gossip(t, NSQD, "a", l))
	l.awaitState(t, former, Alive)
	former.Close()
	a := restart(t, former, l)
	l.awaitState(t, a, Alive)
	a.Leave()
	l.awaitState(t, a, Left)
	if members := l.do("GET", "/members", ""); strings.Contains(members, former.view.Member()) {
		t.Errorf("the former boot is still shown: %s", members)
	}
}

func TestLeaveAndCloseAtOnce(t *testing.T) {
	t.Parallel()
	for range 50 {
		d := start(t, gossip(t, Lookupd, "l"))
		var wg sync.WaitGroup
		d.lock() // lines the two up
		wg.Go(d.Leave)
		wg.Go(func() {
			if err := d.Close(); err != nil {
				t.Error(err)
			}
		})
		runtime.Gosched()
		d.unlock()
		wg.Wait()
	}
}

// unstarted returns a member with no sockets, which the test feeds by hand.
func unstarted(t *testing.T, role Role, host string) *Member {
	t.Helper()
	m, err := New(Options{Role: role, Node: testNode(host)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func TestGoodbyeCarriesTheLastChanges(t *testing.T) {
	l, a := unstarted(t, Lookupd, "l"), unstarted(t, NSQD, "a")
	l.addPeer(a.view.Member(), "a:5150")
	tell := func(bye bool, want string) {
		t.Helper()
		p := a.takeChanges()
		p.Member, p.Bye = a.view.Member(), bye
		l.receivePacket(encode(p))
		if got := summary(l.Lookup("t")); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if err := errors.Join(a.Add("t", "x"), a.Add("t", "y")); err != nil {
		t.Fatal(err)
	}
	tell(false, "[x y] on [a]")
	a.Remove("t", "x")
	tell(true, "[y] on []")
}

func TestLongLivedPeerIsSavedAnew(t *testing.T) {
	m := unstarted(t, NSQD, "a")
	m.addPeer("b-1", "b:5150")
	before := m.stateEdits
	if m.forgetPeersLocked(time.Now().Add(resaveEvery)); m.stateEdits == before {
		t.Error("nothing is due to be saved")
	}
}

func TestSeedNameResolvesElsewhere(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	home := netip.MustParseAddrPort(l.Addr().String())
	var lookups atomic.Int64
	o := gossip(t, NSQD, "a")
	o.Gossip.Join = []string{fmt.Sprint("seed.invalid:", home.Port())}
	o.resolve = func(context.Context, string, string) ([]netip.Addr, error) {
		switch lookups.Add(1) {
		case 1:
			return nil, errors.New("no such host")
		case 2:
			return []netip.Addr{{}}, nil // nothing can be dialled there
		}
		return []netip.Addr{home.Addr()}, nil
	}
	a := start(t, o, "t")
	awaitLookup(t, "t", "[c] on [a]", l)
	await(t, "no such host", a.output)
}

func TestFirstSync(t *testing.T) {
	t.Parallel()
	// A member that is not started stands for a seed that does not answer.
	seed, err := New(gossip(t, NSQD, "seed"))
	if err != nil {
		t.Fatal(err)
	}
	defer seed.Close()
	b := start(t, gossip(t, NSQD, "b", &daemon{Member: seed}))
	if got := b.do("PATCH", "/policy?topic=t", "{}"); b.isSettled() || !strings.Contains(got, "NOT_SYNCED") {
		t.Fatalf("settled with its seed down; PATCH got %s", got)
	}
	if err := errors.Join(seed.CreateName("t", "x"), seed.CreateName("t", "y"), seed.Start()); err != nil {
		t.Fatal(err)
	}
	b.awaitHTTP(t, "GET", "/members", "", `"settled":true`)
	if got := summary(b.Lookup("t")); got != "[x y] on []" {
		t.Errorf("after the first sync: %s", got)
	}
}

func TestOnlySeedIsItself(t *testing.T) {
	t.Parallel()
	m, err := New(gossip(t, NSQD, "a"))
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	m.opts.Gossip.Join = []string{m.Addr().String()}
	if err := m.Start(); err != nil {
		t.Fatal(err)
	}
	await(t, "true", func() string { return strconv.FormatBool(m.isSettled()) })
}

func TestPoliciesSpreadAndLast(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	a, away := start(t, gossip(t, NSQD, "a", l)), start(t, gossip(t, NSQD, "away", l))
	for _, n := range []Node{testNode("stock"), {BroadcastAddress: "v1", TCPPort: 1, HTTPPort: 2, MillraceVersion: "1"}} {
		if _, err := l.Register(n); err != nil {
			t.Fatal(err)
		}
	}
	l.awaitHTTP(t, "PUT", "/policy?topic=old*", `{"paused":true}`, `"saved":["a:4151","away:4151"]`)
	if !a.policies.Load().Topic("older", false).Paused || !bytes.Contains(a.saved(), []byte("old*")) {
		t.Error("a acknowledged a policy that it had not applied and saved")
	}
	away.Close()
	l.awaitHTTP(t, "PUT", "/policy?topic=new", `{"sync":"fsync"}`, `"node":"stock:4151","reason":"stock"`)
	l.awaitHTTP(t, "PATCH", "/policy?topic=new", `{"paused":true}`, `"node":"v1:2","reason":"not_gossiping"`)
	l.awaitHTTP(t, "DELETE", "/policy?topic=old*", "", `"policy":null,"saved":["a:4151"],"unsaved":[{"node":"away:4151"`)
	l.Close()
	a.Close()

	// The whole cluster restarts, the node that missed the changes first.
	l = start(t, gossip(t, Lookupd, "l"))
	for _, old := range []*daemon{away, a} {
		o := gossip(t, NSQD, old.opts.Node.BroadcastAddress, l)
		o.Saved = old.saved()
		d := start(t, o)
		if old == away {
			away = d
			l.awaitHTTP(t, "GET", "/policy", "", "old*")
		}
	}
	for _, d := range []*daemon{l, away, start(t, gossip(t, NSQD, "late", l))} {
		d.awaitHTTP(t, "GET", "/policy", "", `{"policies":[{"topic":"new","fields":{"paused":true,"sync":"fsync"}}]`)
		await(t, "true false", func() string {
			set := d.policies.Load()
			return fmt.Sprint(set.Topic("new", false).Paused, set.Topic("old", false).Paused)
		})
	}
}

func TestPolicyRoutesWithGossipOff(t *testing.T) {
	t.Parallel()
	local, err := policy.Parse("*", "", []byte(`{"retention":"1h"}`))
	if err != nil {
		t.Fatal(err)
	}
	d := start(t, Options{Role: NSQD, Node: testNode("a"), LocalPolicies: []policy.Policy{local}}, "t")
	for _, tc := range [][4]string{
		{"GET", "/lookup?topic=t", "", `200 {"channels":["c"],"producers":[{"remote_address":"a:4150"`},
		{"GET", "/members", "", `"gossip":false`},
		{"PUT", "/policy", "{}", "MISSING_ARG_TOPIC"},
		{"PUT", "/policy?topic=t&channel=", "{}", "INVALID_ARG_CHANNEL"},
		{"DELETE", "/policy?topic=a+b", "", "INVALID_POLICY"},
		{"PUT", "/policy?topic=t", `{"retension":"1h"}`, "retension"},
		{"PUT", "/policy?topic=t", strings.Repeat(" ", policy.MaxSize+1), "413"},
		{"GET", "/policy", "", `{"policies":[],"local":[{"topic":"*"`},
		{"PUT", "/policy?topic=t&channel=c", `{"forward_to":"u"}`, `"saved":["a:4151"],"unsaved":[],"warnings":[]`},
		{"PUT", "/policy?topic=u&channel=c", `{"forward_to":"t"}`, "INVALID_POLICY"},
		{"PATCH", "/policy?topic=t*&channel=*", `{"max_attempts":9,"rate":1}`, `"warnings":["`},
		{"PATCH", "/policy?topic=t*&channel=*", `{"rate":null}`, `"fields":{"max_attempts":9}`},
		{"GET", "/policy?topic=t*&channel=*", "", `{"policies":[{"topic":"t*","channel":"*","fields":{"max_attempts":9}}],"local":[]}`},
		{"GET", "/policy?topic=t&channel=c", "", `"max_attempts":{"value":9,"source":"cluster","topic":"t*","channel":"*"}`},
		{"GET", "/policy?topic=t", "", `"source":"local"`},
	} {
		if got := d.do(tc[0], tc[1], tc[2]); !strings.Contains(got, tc[3]) {
			t.Errorf("%s %s: got %s\nwant %s", tc[0], tc[1], got, tc[3])
		}
	}
	d.diskFull.Store(true)
	if got := d.do("PUT", "/policy?topic=later", "{}"); !strings.Contains(got, `500 {"message":"NOT_SAVED"`) {
		t.Errorf("on a full disk: %s", got)
	}
	d.diskFull.Store(false)
	await(t, "later", func() string { return string(d.saved()) })
}

func writeKeys(t *testing.T, path string, keys ...byte) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(keyLines(keys...)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func keyed(t *testing.T, o Options, key byte) Options {
	o.Gossip.KeyFile = writeKeys(t, filepath.Join(t.TempDir(), "keys"), key)
	return o
}

func TestCallsAcrossAKeyChange(t *testing.T) {
	t.Parallel()
	a := start(t, keyed(t, gossip(t, NSQD, "a"), 1))
	b := start(t, keyed(t, gossip(t, NSQD, "b", a), 1))
	b.HandleCalls("count", func(_ context.Context, request []byte) ([]byte, error) {
		if len(request) == 0 {
			return nil, errors.New("nothing to count")
		}
		return fmt.Append(nil, len(request)), nil
	})
	call := func(member, service string, size int, want string) {
		t.Helper()
		await(t, want, func() string {
			reply, err := a.Call(t.Context(), member, service, make([]byte, size))
			return fmt.Sprintf("%s %v", reply, err)
		})
	}
	a.awaitState(t, b, Alive)
	call(b.view.Member(), "count", MaxCallBytes, fmt.Sprint(MaxCallBytes, " <nil>"))
	call(b.view.Member(), "count", MaxCallBytes+1, "larger than")
	call(b.view.Member(), "count", 0, "nothing to count")
	call(b.view.Member(), "other", 1, "no such service")
	call("nobody", "count", 1, "not a live peer")

	for _, keys := range [][]byte{{1, 2}, {2, 1}, {2}} {
		for _, d := range []*daemon{a, b} {
			writeKeys(t, d.opts.Gossip.KeyFile, keys...)
			if err := d.ReloadKeys(); err != nil {
				t.Fatal(err)
			}
			call(b.view.Member(), "count", 3, "3 <nil>")
		}
	}
	writeKeys(t, a.opts.Gossip.KeyFile)
	if err := a.ReloadKeys(); err == nil || !slices.EqualFunc(a.ring.GetKeys(), [][]byte{testKey(2)}, bytes.Equal) {
		t.Errorf("after reloading an empty file: %v, keys %v", err, a.ring.GetKeys())
	}
	awaitLookup(t, "t", "on [c]", b, start(t, keyed(t, gossip(t, NSQD, "c", a), 2), "t"))
}

// Different keys cut two members off from each other, as a split or a freeze would.
func TestPartitionHeals(t *testing.T) {
	t.Parallel()
	a := start(t, keyed(t, probing(gossip(t, NSQD, "a")), 1), "t")
	o := keyed(t, probing(gossip(t, NSQD, "b", a)), 1)
	b := start(t, o, "t")
	awaitLookup(t, "t", "[c] on [a b]", a, b)
	useKey := func(key byte) {
		writeKeys(t, o.Gossip.KeyFile, key)
		if err := b.ReloadKeys(); err != nil {
			t.Fatal(err)
		}
	}
	useKey(2)
	awaitLookup(t, "t", "[c] on [a]", a)
	awaitLookup(t, "t", "[c] on [b]", b)
	a.awaitHTTP(t, "PUT", "/policy?topic=t", `{"paused":true}`, `"node":"b:4151","reason":"lost"`)
	if err := b.Add("t", "d"); err != nil {
		t.Fatal(err)
	}
	useKey(1)
	awaitLookup(t, "t", "[c d] on [a b]", a, b)
	await(t, "true", func() string { return strconv.FormatBool(b.policies.Load().Topic("t", false).Paused) })
}

// Restarted lookupds can find only each other, while the nodes count them as
// members and so see no reason to join them.
func TestMemberKnownOneWayJoinsBack(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	a := start(t, gossip(t, NSQD, "a"), "t")
	await(t, "[c] on [a]", func() string {
		a.sendDigestTo(l.Addr().String())
		return summary(l.Lookup("t"))
	})
}

func TestJoinNamesTheMistake(t *testing.T) {
	t.Parallel()
	seed := start(t, keyed(t, gossip(t, Lookupd, "seed"), 1))
	web := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(web.Close)
	o := gossip(t, NSQD, "a", seed)
	otherName, httpPort := keyed(t, o, 1), o
	otherName.Gossip.ClusterName = "other"
	httpPort.Gossip.Join = []string{web.Listener.Addr().String()}
	for want, o := range map[error]Options{stream.ErrKeyOnOneSide: o, stream.ErrOtherKey: keyed(t, o, 2), stream.ErrOtherName: otherName, stream.ErrHTTPPort: httpPort} {
		d := start(t, o, "t")
		await(t, want.Error(), d.output)
		awaitLookup(t, "t", "on [a]", d)
		d.Close()
	}
	if members := seed.Members(); len(members) != 1 {
		t.Errorf("the seed let someone in: %v", members)
	}
}

func TestBadOptions(t *testing.T) {
	for want, o := range map[string]Options{
		"only with a --gossip-key-file": {Gossip: Gossip{Address: "127.0.0.1:0"}, RequireKey: true},
		`--join "look1"`:                {Gossip: Gossip{Join: []string{"look1"}}},
		"--gossip-key-file: open":       {Gossip: Gossip{Address: "127.0.0.1:0", KeyFile: filepath.Join(t.TempDir(), "none")}},
		"--gossip-address":              {Gossip: Gossip{Address: "127.0.0.1"}},
		"--gossip-advertise-address":    {Gossip: Gossip{Address: "127.0.0.1:0", AdvertiseAddress: "0.0.0.0"}},
	} {
		o.Role = NSQD
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("err = %v, want %q", err, want)
		}
	}
}

// MILLRACE_MEMBERS=100 makes this a large cluster.
func TestManyMembersConverge(t *testing.T) {
	t.Parallel()
	n, topics := 8, 5
	if large, err := strconv.Atoi(os.Getenv("MILLRACE_MEMBERS")); err == nil {
		n, topics = large, 100
	}
	began := time.Now()
	var all []*daemon
	for i := range n {
		var names []string
		for j := range topics {
			names = append(names, fmt.Sprintf("t%d-%d", i, j))
		}
		all = append(all, start(t, gossip(t, Lookupd, fmt.Sprint("n", i), all[:min(i, 1)]...), names...))
	}
	agree := func(event string) {
		await(t, "distinct digests: 1.", func() string {
			digests := map[view.Digest]bool{}
			for _, d := range all {
				d.edit(func(v *view.View, _ time.Time) { digests[v.Digest()] = true })
			}
			return fmt.Sprintf("distinct digests: %d.", len(digests))
		})
		t.Logf("%s: %v", event, time.Since(began))
		began = time.Now()
	}
	agree("joining")
	if err := all[n-1].Add("new", ""); err != nil {
		t.Fatal(err)
	}
	agree("a new topic")
	if got := len(all[1].Topics()); got != n*topics+1 {
		t.Errorf("%d topics, want %d", got, n*topics+1)
	}
}

func TestSimultaneousPatchesOnOneNodeAllHold(t *testing.T) {
	t.Parallel()
	d := nodes(t, "a", "b")[0]
	for i := range 20 {
		target := fmt.Sprint("/policy?topic=t", i)
		var wg sync.WaitGroup
		for _, field := range []string{`{"paused":true}`, `{"retention":"1h"}`} {
			wg.Go(func() { d.do("PATCH", target, field) })
		}
		wg.Wait()
		if got := d.do("GET", target, ""); !strings.Contains(got, `{"paused":true,"retention":"1h"}`) {
			t.Fatalf("a PATCH was lost: %s", got)
		}
	}
}

func TestUnknownPolicyFieldsSurviveAPatch(t *testing.T) {
	d := start(t, Options{Role: NSQD, Node: testNode("a")})
	e := view.PolicyEntry("t", "")
	e.Deleted, e.Value = false, `{"from_the_future":3}`
	d.edit(func(v *view.View, now time.Time) { _, _ = v.Write(e, now) })
	if got := d.do("PATCH", onT, `{"paused":true}`); !strings.Contains(got, `{"from_the_future":3,"paused":true}`) {
		t.Errorf("got %s", got)
	}
}

// A reader of a large view, such as /nodes, holds the member's lock for long.
func TestPublishesDoNotWaitForTheView(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	a, _ := start(t, gossip(t, NSQD, "a", l), "own"), start(t, gossip(t, NSQD, "b", l), "t")
	a.awaitCurrent(t, 0)
	awaitLookup(t, "t", "[c] on [b]", a)

	var got atomic.Value
	got.Store("still waiting")
	func() {
		a.lock()
		defer a.unlock()
		go func() {
			channels := a.Channels("t")
			a.Remove("own", "")
			a.Current()
			got.Store(fmt.Sprint(channels, a.Add("t", "c"), a.HasLookupd("l:4151")))
		}()
		await(t, "[c] <nil> true", func() string { return got.Load().(string) })
	}()
	if channels := a.Channels("own"); len(channels) > 0 {
		t.Errorf("a topic that is made again would get its deleted channels %v", channels)
	}
	awaitLookup(t, "t", "[c] on [a b]", l)
}
