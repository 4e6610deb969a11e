package cluster

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/pkg/replication"
)

// holderOptions are those of a node whose own volume is v-HOST, with two messages left over.
func holderOptions(t *testing.T, host string, seed *daemon) Options {
	o := gossip(t, NSQD, host, seed)
	o.Capabilities = []string{replication.Capability, replication.HoldsCapability}
	o.OwnVolume = func(context.Context) (string, error) { return "v-" + host, nil }
	o.Leftovers = func(string) int64 { return 2 }
	return o
}

func (d *daemon) expect(t *testing.T, method, target, body, want string) {
	t.Helper()
	if got := d.do(method, target, body); !strings.Contains(got, want) {
		t.Errorf("%s %s %s: got %s, want %s", method, target, body, got, want)
	}
}

func TestTheFirstWriteFreezesTheHomes(t *testing.T) {
	t.Parallel()
	const (
		target = "/policy?topic=orders*"
		scoped = `{"replicas":3,"scope":"cluster"}`
		homes  = `"homes":["v-a","v-b","v-c"]`
	)
	l := start(t, gossip(t, Lookupd, "l"))
	var full atomic.Bool
	o := holderOptions(t, "c", l)
	o.OwnVolume = func(context.Context) (string, error) {
		if full.Load() {
			return "", errors.New("disk full")
		}
		return "v-c", nil
	}
	a, _, _ := start(t, holderOptions(t, "a", l)), start(t, holderOptions(t, "b", l)), start(t, o)
	d := start(t, holderOptions(t, "d", l))
	d.SetDraining(true)
	old := start(t, gossip(t, NSQD, "old", l))
	await := func(volumes string) {
		for _, m := range []*daemon{l, a} {
			m.awaitHTTP(t, "GET", "/volumes", "", volumes)
			m.awaitCurrent(t, 0)
		}
	}
	await(`"holders":3,"incapable":["old:4151"]`)
	l.expect(t, "PUT", target, scoped, "keep one copy: old:4151")
	old.Leave()
	await(`"holders":3,"incapable":[]`)
	full.Store(true)
	l.expect(t, "PUT", target, scoped, "c:4151 has no volume")
	l.expect(t, "GET", "/policy", "", `"policies":[]`)
	full.Store(false)

	var both sync.WaitGroup
	both.Go(func() { l.expect(t, "PUT", target, scoped, homes) })
	both.Go(func() { a.expect(t, "PATCH", target, scoped, homes) })
	both.Wait()

	d.SetDraining(false)
	l.awaitHTTP(t, "GET", "/volumes", "", `"holders":4`)
	for _, step := range [][3]string{
		{"PUT", scoped, `"leftovers":8`},
		{"PATCH", `{"retention":"1h"}`, homes},
		{"PUT", `{` + homes + `,"replicas":3,"scope":"cluster"}`, homes},
		{"PATCH", `{"homes":["v-d"]}`, "the cluster chooses this list"},
		{"PATCH", `{"homes":null}`, "the cluster chooses this list"},
		{"PATCH", `{"replicas":null}`, "needs three replicas"},
		{"PATCH", `{"scope":null}`, `"fields":{"replicas":3}`},
		{"PATCH", `{"scope":"cluster"}`, `"homes":["v-a","v-b","v-c","v-d"]`},
	} {
		l.expect(t, step[0], target, step[1], step[2])
	}

	if err := a.ReplaceHome("v-b", "v-x"); err != nil {
		t.Fatal(err)
	}
	l.awaitHTTP(t, "GET", "/volumes", "", `"homes":["v-a","v-c","v-d","v-x"]`)
}

func TestLookupListsTheHomesMembers(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	member := func(host, copyOf string, topics ...string) {
		o := holderOptions(t, host, l)
		o.OwnVolume = func(context.Context) (string, error) { return "v", nil }
		o.Copies = func() []replication.Copy { return []replication.Copy{{Volume: copyOf}} }
		start(t, o, topics...).AnnounceCopies()
	}
	member("leader", "v", "orders", "plain")
	member("follower", "v")
	member("leftovers", "w", "orders")
	member("stranger", "w")
	l.awaitHTTP(t, "GET", "/volumes", "", `"holders":4`)
	l.awaitHTTP(t, "PUT", "/policy?topic=orders*", `{"replicas":3,"scope":"cluster"}`, "200 ")
	awaitLookup(t, "orders", "[c] on [follower leader leftovers]", l)
	awaitLookup(t, "plain", "[c] on [leader]", l)
	awaitLookup(t, "orders.unmade", "unknown", l)
}

func TestSyncedNeedsNoLostNode(t *testing.T) {
	t.Parallel()
	first := gossip(t, NSQD, "a")
	a := start(t, first)
	second := gossip(t, NSQD, "b", a)
	b, lost := start(t, second), start(t, gossip(t, NSQD, "lost", a))
	for _, d := range []*daemon{a, b} {
		d.awaitState(t, lost, Alive)
		d.awaitCurrent(t, 0)
	}
	for _, d := range []*daemon{lost, b, a} {
		d.Close()
	}
	first.Saved, second.Saved = a.saved(), b.saved()
	a = start(t, first)
	empty := start(t, gossip(t, Lookupd, "l", a))
	if a.awaitState(t, empty, Alive); a.Synced() {
		t.Error("a lookupd that knows no policies has brought the node up to date")
	}
	second.Gossip.Join = []string{a.Addr().String()}
	for _, d := range []*daemon{start(t, second), a} {
		await(t, "synced", func() string { return map[bool]string{true: "synced"}[d.Synced()] })
		if d.Current() {
			t.Error("the policies are current without the lost node")
		}
	}
}
