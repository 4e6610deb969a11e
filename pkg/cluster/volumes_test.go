package cluster

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/replication"
)

// A fakeHost is another member's view, whose record goes straight to a lookupd.
type fakeHost struct {
	*view.View
	lookupd *daemon
}

func (d *daemon) addHost(name string) fakeHost {
	h := fakeHost{view.New(name+"-1", view.Profile{Role: NSQD, Node: testNode(name)}, time.Now()), d}
	d.edit(func(v *view.View, now time.Time) { v.Join(h.Member(), now) })
	return h
}

// announce sends the record, with one copy of the volume v.
func (h fakeHost) announce(c replication.Copy) {
	c.Volume = "v"
	h.Describe(view.SelfSlot, func(p *view.Profile) { p.Copies = []replication.Copy{c} }, time.Now())
	h.lookupd.edit(func(v *view.View, now time.Time) {
		for _, u := range h.Answer(view.Request{Versions: map[string]uint64{h.Member(): v.Version(h.Member())}}).Updates {
			v.Receive(u, now)
		}
	})
}

func (h fakeHost) serve(term uint64) {
	_ = h.Hold(view.SelfSlot, "orders", "c", time.Now())
	h.announce(replication.Copy{Leader: view.IdentityOf(h.Member()), Term: term, Serving: true})
}

func TestLookupsAreHeldThroughAFailover(t *testing.T) {
	t.Parallel()
	lost := replication.Copy{Term: 2, Lost: true}
	killed := func(_, b fakeHost) { b.announce(lost) }
	handsOver := func(a, _ fakeHost) {
		a.Withdraw("orders", "", time.Now())
		a.announce(replication.Copy{Leader: "a", Term: 2})
	}
	for _, tc := range []struct {
		name, topic string
		event       func(a, b fakeHost)
		takeover    time.Duration // when b serves
		held        time.Duration
	}{
		{"the leader is killed", "orders", killed, time.Second, time.Second},
		{"the leader hands over", "orders", handsOver, time.Second, time.Second},
		{"the leader hands over and leaves", "orders", func(a, b fakeHost) {
			handsOver(a, b)
			a.lookupd.edit(func(v *view.View, _ time.Time) { v.Part(a.Member()) })
		}, time.Second, time.Second},
		{"nobody takes over", "orders", killed, time.Hour, lookupHold},
		{"the topic is elsewhere", "other", killed, time.Second, 0},
		{"a follower restarts", "orders", func(_, b fakeHost) { b.announce(replication.Copy{Term: 2}) }, time.Second, 0},
		{"it has long had no leader", "orders", func(_, b fakeHost) {
			b.announce(lost)
			time.Sleep(time.Minute)
			b.announce(replication.Copy{Term: 2, Lost: true, Problem: "no majority"})
		}, time.Second, 0},
		{"too many are held", "orders", func(_, b fakeHost) {
			b.announce(lost)
			for range maxHeldLookups {
				b.lookupd.heldLookups <- struct{}{}
			}
		}, time.Second, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := start(t, Options{Role: Lookupd})
				a, b := l.addHost("a"), l.addHost("b")
				a.serve(2)
				b.announce(replication.Copy{Leader: "a", Term: 2})
				tc.event(a, b)
				defer time.AfterFunc(tc.takeover, func() { b.serve(3) }).Stop()
				asked := time.Now()
				reply := l.do("GET", "/lookup?topic="+tc.topic, "")
				if held := time.Since(asked); held != tc.held {
					t.Errorf("held for %v, want %v", held, tc.held)
				}
				if named := strings.Contains(reply, `"broadcast_address":"b"`); named != (tc.held == tc.takeover) {
					t.Errorf("after %v the answer is %s", tc.held, reply)
				}
			})
		})
	}
}

func TestWithdrawnNamesStay(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	a := start(t, gossip(t, NSQD, "a", l), "orders", "gone")
	echo, err := l.Register(testNode("a"))
	if err != nil {
		t.Fatal(err)
	}
	awaitLookup(t, "gone", summary([]string{"c"}, []Node{testNode("a")}, true), l)
	if err := echo.Add("orders", "c"); err != nil {
		t.Fatal(err)
	}
	a.Withdraw("orders", "")
	echo.Remove("orders", "c")
	echo.Remove("orders", "")
	a.Remove("gone", "")
	awaitLookup(t, "gone", summary(nil, nil, false), a, l)
	awaitLookup(t, "orders", summary([]string{"c"}, nil, true), a, l)
}

func TestAStartDeletesNoReplicatedName(t *testing.T) {
	t.Parallel()
	withCopy := func() []replication.Copy { return []replication.Copy{{Volume: "v"}} }
	for name, copies := range map[string][2]func() []replication.Copy{
		"it has since lost its copy":         {withCopy, nil},
		"its first copy came after the save": {nil, withCopy},
	} {
		a := start(t, Options{Role: NSQD, Node: testNode("a"), Copies: copies[0]}, "orders")
		a.AnnounceCopies()
		a.Close()
		m, err := New(Options{Role: NSQD, Node: testNode("a"), Copies: copies[1], Saved: a.saved()})
		if err != nil {
			t.Fatal(err)
		}
		m.AnnounceCopies()
		if err := m.Start(); err != nil {
			t.Fatal(err)
		}
		if got := m.Channels("orders"); len(got) != 1 {
			t.Errorf("%s: the channels are %q, want c", name, got)
		}
		m.Close()
	}
}

func TestReplicasNeedThreeCapableNodes(t *testing.T) {
	t.Parallel()
	const target, three = "/policy?topic=orders", `{"replicas":3}`
	l := start(t, gossip(t, Lookupd, "l"))
	holder := func(host string) *daemon {
		o := gossip(t, NSQD, host, l)
		o.Capabilities = []string{replication.Capability, replication.HoldsCapability}
		return start(t, o)
	}
	expect := func(volumes, answer string) {
		t.Helper()
		l.awaitHTTP(t, "GET", "/volumes", "", volumes)
		if got := l.do("PUT", target, three); !strings.Contains(got, answer) {
			t.Fatalf("got %s, want %s", got, answer)
		}
	}
	a, _ := holder("a"), holder("b")
	expect(`"holders":2`, "the cluster has 2")
	holder("c")
	old := start(t, gossip(t, NSQD, "old", l))
	expect(`"holders":3,"incapable":["old:4151"]`, "keep one copy: old:4151")
	old.Leave()
	a.SetDraining(true)
	expect(`"holders":2,"incapable":[]`, "the cluster has 2")
	a.SetDraining(false)
	expect(`"holders":3`, `200 {"policy"`)

	if _, err := l.Register(testNode("stock")); err != nil {
		t.Fatal(err)
	}
	await(t, "nodes=stock:4151", a.output)
	expect(`"replicating":true`, `200 {"policy"`) // it asks for nothing new
}

func TestPoliciesAreUnknownUntilTheFirstSync(t *testing.T) {
	t.Parallel()
	if !start(t, gossip(t, NSQD, "first")).PoliciesKnown() {
		t.Error("a node with no seeds waits for policies")
	}
	seed := start(t, gossip(t, NSQD, "seed"))
	o := gossip(t, NSQD, "a", seed)
	joined := start(t, o)
	joined.awaitCurrent(t, 0)
	joined.Close()
	seed.Close()

	stranded := start(t, o)
	stranded.Close()
	for _, tc := range []struct {
		name        string
		saved       []byte
		lost, known bool
	}{
		{"new", nil, false, false},
		{"restarted before its first sync", stranded.saved(), false, false},
		{"restarted after it", joined.saved(), false, true},
		{"its state is lost", nil, true, false},
	} {
		o.Saved, o.Lost = tc.saved, tc.lost
		d := start(t, o)
		if d.Close(); d.PoliciesKnown() != tc.known {
			t.Errorf("%s: PoliciesKnown() = %v", tc.name, !tc.known)
		}
	}
}
