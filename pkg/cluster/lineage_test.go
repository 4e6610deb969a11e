package cluster

import (
	"fmt"
	"strings"
	"testing"
)

const refused = "belongs to another cluster"

// expectApart checks that none of ds has taken anything from nodes, or from
// the cluster that it starts.
func expectApart(t *testing.T, host string, ds ...*daemon) {
	t.Helper()
	for _, d := range ds {
		if got := d.do("GET", "/members", "") + d.do("GET", "/policy", ""); strings.Contains(got, host) || strings.Contains(got, "max_age") {
			t.Errorf("%s has let %s in: %s", d.opts.Node.BroadcastAddress, host, got)
		}
	}
}

// at makes a member listen where a stopped one did.
func at(o Options, old *daemon) Options {
	o.Gossip.Address = old.Addr().String()
	return o
}

func TestWrongSeedMergesNothing(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	production := start(t, gossip(t, NSQD, "production", l))
	l.awaitCurrent(t, 0)
	staging := nodes(t, "staging1", "staging2")
	staging[1].Close()
	stray := restart(t, staging[1], l)
	await(t, refused, stray.output)
	await(t, "refused a member of another cluster", l.output)
	stray.awaitState(t, staging[0], Alive)

	// Nor does it win the lookupd when that has forgotten its cluster.
	production.Close()
	l.Close()
	l = start(t, at(gossip(t, Lookupd, "l"), l))
	await(t, "refused a member of another cluster", l.output)
	production = restart(t, production, l)
	l.awaitState(t, production, Alive)
	expectApart(t, "staging", l, production)
}

func TestMemberWithNoPastIsNoBridge(t *testing.T) {
	t.Parallel()
	for _, role := range []Role{Lookupd, NSQD} {
		t.Run(string(role), func(t *testing.T) {
			t.Parallel()
			production, staging := start(t, gossip(t, NSQD, "production")), nodes(t, "staging")[0]
			await(t, refused, start(t, gossip(t, role, "both", production, staging)).output)
			expectApart(t, "staging", production)
		})
	}
}

// Its old cluster still takes it for a member, and memberlist talks to it.
func TestMovedNodeIsNoBridge(t *testing.T) {
	t.Parallel()
	production, staging := start(t, gossip(t, NSQD, "production")), nodes(t, "staging1", "staging2")
	staging[1].Close()
	moved := start(t, gossip(t, NSQD, "moved", production))
	moved.awaitCurrent(t, 0)
	if _, err := staging[0].list.Join([]string{moved.Addr().String()}); err != nil {
		t.Fatal(err)
	}
	if _, err := moved.list.Join([]string{staging[0].Addr().String()}); err != nil {
		t.Fatal(err)
	}
	expectApart(t, "staging", production, moved)
}

func TestLoneNodeBringsNoPolicies(t *testing.T) {
	t.Parallel()
	production := start(t, gossip(t, NSQD, "production"))
	plain, lone := start(t, Options{Role: NSQD, Node: testNode("plain")}), start(t, Options{Role: NSQD, Node: testNode("staging")})
	lone.awaitHTTP(t, "PUT", onT, expiring, "200")
	plain.Close()
	lone.Close()
	production.awaitState(t, restart(t, plain, production), Alive)
	await(t, refused, restart(t, lone, production).output)
	expectApart(t, "staging", production)
}

// Different keys keep the two halves apart until each has founded a cluster.
func TestOneSeedListMakesOneClusterAfterASplit(t *testing.T) {
	t.Parallel()
	seeds := []*daemon{start(t, keyed(t, gossip(t, Lookupd, "l1"), 1)), start(t, keyed(t, gossip(t, Lookupd, "l2"), 2))}
	a := start(t, keyed(t, gossip(t, NSQD, "a", seeds...), 1), "t")
	b := start(t, keyed(t, gossip(t, NSQD, "b", seeds[1], seeds[0]), 2), "t")
	all := append(seeds, a, b)
	for _, d := range all {
		d.awaitCurrent(t, 0)
	}
	a.awaitHTTP(t, "PUT", onT, expiring, "200")
	for _, d := range all {
		writeKeys(t, d.opts.Gossip.KeyFile, 1)
		if err := d.ReloadKeys(); err != nil {
			t.Fatal(err)
		}
	}
	awaitLookup(t, "t", "[c] on [a b]", all...)
	b.awaitHTTP(t, "GET", "/policy", "", "max_age")
}

func TestNodesThatStartAtOnceMakeOneCluster(t *testing.T) {
	t.Parallel()
	all := []*daemon{start(t, gossip(t, Lookupd, "l1"))}
	all = append(all, start(t, gossip(t, Lookupd, "l2", all[0])))
	for i := range 4 { // each with a seed list of its own
		all = append(all, start(t, gossip(t, NSQD, fmt.Sprint(i), all[len(all)-2]), "t"))
	}
	awaitLookup(t, "t", "[c] on [0 1 2 3]", all...)
	for _, d := range all {
		d.awaitCurrent(t, 0)
	}
}
