package cluster

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const (
	expiring = `{"max_age":"1m"}`
	onT      = "/policy?topic=t"
)

// awaitCurrent waits until d is told that its policies are current, and checks
// the max_age that topic t had at that moment.
func (d *daemon) awaitCurrent(t *testing.T, maxAge time.Duration) {
	t.Helper()
	await(t, "current: true", func() string { return fmt.Sprint("current: ", d.current.Load() != nil, d.do("GET", "/members", "")) })
	if got := d.current.Load().Topic("t", false).MaxAge; got != maxAge {
		t.Fatalf("%s became current with max_age %v, want %v", d.opts.Node.BroadcastAddress, got, maxAge)
	}
}

// expectWaiting checks that d still waits by the time that it says so in its log.
func (d *daemon) expectWaiting(t *testing.T, what string) {
	t.Helper()
	await(t, "POST /policy/confirm", d.output)
	if got := d.do("GET", "/members", ""); d.Current() || d.current.Load() != nil || !strings.Contains(got, what) {
		t.Fatalf("%s should be waiting for %s: %s", d.opts.Node.BroadcastAddress, what, got)
	}
}

// restart starts a daemon on what a stopped one saved.
func restart(t *testing.T, old *daemon, seeds ...*daemon) *daemon {
	t.Helper()
	o := gossip(t, old.opts.Role, old.opts.Node.BroadcastAddress, seeds...)
	o.Saved = old.saved()
	return start(t, o)
}

// nodes starts a cluster in which topic t expires.
func nodes(t *testing.T, hosts ...string) []*daemon {
	t.Helper()
	var all []*daemon
	for _, host := range hosts {
		d := start(t, gossip(t, NSQD, host, all...))
		d.awaitCurrent(t, 0)
		all = append(all, d)
	}
	for _, d := range all {
		for _, other := range all {
			d.awaitState(t, other, Alive)
		}
	}
	all[0].awaitHTTP(t, "PUT", onT, expiring, `"unsaved":[]`)
	return all
}

func TestWholeClusterWaitsForTheNodeThatKnowsBetter(t *testing.T) {
	t.Parallel()
	all := nodes(t, "a", "b", "c")
	all[0].Close()
	all[1].Close()
	all[2].awaitHTTP(t, "DELETE", onT, "", `"saved":["c:4151"]`)
	all[2].Close()

	l := start(t, gossip(t, Lookupd, "l"))
	a, b := restart(t, all[0], l), restart(t, all[1], l)
	a.awaitState(t, b, Alive)
	a.expectWaiting(t, all[2].Addr().String())
	for _, d := range []*daemon{a, l} {
		if got := d.do("PATCH", onT, `{"retention":"1h"}`); !strings.Contains(got, "NOT_SYNCED") {
			t.Fatalf("a PATCH wrote the stale max_age anew: %s", got)
		}
	}
	fresh := start(t, gossip(t, NSQD, "fresh", l))
	fresh.expectWaiting(t, "the other members")
	c := restart(t, all[2], l)
	for _, d := range []*daemon{a, b, c, fresh, l} {
		d.awaitCurrent(t, 0)
	}
}

func TestOneCurrentMemberIsEnough(t *testing.T) {
	t.Parallel()
	all := nodes(t, "a", "gone", "c")
	all[0].Close()
	all[1].Close()
	all[2].awaitHTTP(t, "DELETE", onT, "", `"saved":["c:4151"]`)
	restart(t, all[0]).awaitCurrent(t, 0)
}

func TestNewNodeCannotSpeakForOldOnes(t *testing.T) {
	t.Parallel()
	l := start(t, gossip(t, Lookupd, "l"))
	a, b := start(t, gossip(t, NSQD, "a", l)), start(t, gossip(t, NSQD, "b", l))
	a.awaitState(t, b, Alive)
	a.awaitCurrent(t, 0)
	await(t, `"seeds"`, func() string { return string(a.saved()) })
	a.Close()
	b.Close()
	l.Close()

	o := gossip(t, Lookupd, "l")
	o.Gossip.Address = l.Addr().String()
	l = start(t, o)
	fresh := start(t, gossip(t, NSQD, "fresh", l))
	l.awaitCurrent(t, 0)
	a = restart(t, a, l)
	a.awaitState(t, fresh, Alive)
	a.expectWaiting(t, b.Addr().String())
}

func TestOperatorEndsTheWaitForGood(t *testing.T) {
	t.Parallel()
	all := nodes(t, "a", "gone")
	all[0].Close()
	all[1].Close()
	a := restart(t, all[0])
	a.expectWaiting(t, all[1].Addr().String())
	a.awaitHTTP(t, "POST", "/policy/confirm", "", `200 {"policies":[{"topic":"t"`)
	a.awaitCurrent(t, time.Minute)
	a.Close()
	if !restart(t, a).Current() {
		t.Error("it waits again after a restart")
	}
}

func TestNobodyWaitsForAForgottenNode(t *testing.T) {
	t.Parallel()
	all := nodes(t, "a", "gone")
	all[0].Close()
	all[1].Close()
	a := restart(t, all[0])
	fresh := start(t, gossip(t, NSQD, "fresh", a))
	a.awaitState(t, fresh, Alive)
	a.Forget("another:4151")
	a.expectWaiting(t, all[1].Addr().String())

	a.Forget(string(all[1].ID()))
	a.awaitCurrent(t, time.Minute)
	fresh.awaitCurrent(t, time.Minute)
}

func TestNobodyWaitsForADrainedNode(t *testing.T) {
	t.Parallel()
	all := nodes(t, "a", "drained")
	a, drained := all[0], all[1]
	drained.SetDraining(true)
	drained.Leave()
	drained.Close()
	a.awaitState(t, drained, Left)
	a.Close()

	drained = restart(t, drained)
	drained.expectWaiting(t, a.Addr().String())
	drained.Close()
	restart(t, a).awaitCurrent(t, time.Minute)
}

func TestLostStateIsWaitedOutByNoTimerOrRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := Options{Role: NSQD, Node: testNode("a"), Lost: true}
		d := start(t, o)
		d.Close()
		o.Lost, o.Saved = false, d.saved()
		d = start(t, o)
		time.Sleep(2 * settleLimit)
		d.expectWaiting(t, "damaged or missing")
	})
}

func TestLostStateComesBackOnlyFromAMemberThatHasIt(t *testing.T) {
	t.Parallel()
	keeper := nodes(t, "keeper")[0]
	keeper.Close()
	l := start(t, gossip(t, Lookupd, "l"))
	o := gossip(t, NSQD, "a", l)
	o.Lost = true
	a := start(t, o)
	a.awaitHTTP(t, "GET", "/members", "", `"settled":true`)
	a.expectWaiting(t, "damaged or missing")
	restart(t, keeper, l)
	a.awaitCurrent(t, time.Minute)
}

func TestThawedMemberDoubtsItsPolicies(t *testing.T) {
	t.Parallel()
	all := nodes(t, "a", "b")
	a := all[0]
	all[1].Close()
	a.lock()
	a.wait.awakeAt = time.Now().Add(-2 * freezeLimit)
	a.unlock()
	if a.Current() {
		t.Fatal("it trusts the policies that it had before the freeze")
	}
	a.expectWaiting(t, all[1].Addr().String())
}

func TestOnlyTheSmallerSideOfASplitDoubtsItsPolicies(t *testing.T) {
	t.Parallel()
	all := nodes(t, "a", "b", "c")
	a := all[0]
	all[1].Close()
	all[2].Close()
	if a.removePeer(all[1].view.Member(), Lost); !a.Current() {
		t.Fatal("it doubts with two members of three")
	}
	a.removePeer(all[2].view.Member(), Lost)
	a.expectWaiting(t, all[2].Addr().String())
}
