package view

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// A sim is a cluster of views, with no sockets and a clock of its own.
type sim struct {
	t     *testing.T
	now   time.Time
	views []*View
	known map[*View]map[Name]bool // the channels that each has reported as news
}

func newSim(t *testing.T) *sim {
	return &sim{t: t, known: map[*View]map[Name]bool{}, now: time.Unix(1_800_000_000, 0)}
}

func testNode(host string) Node { return Node{BroadcastAddress: host, TCPPort: 4150, HTTPPort: 4151} }

func (s *sim) add(member, host string, role Role) *View {
	s.pass(time.Millisecond)
	v := New(member, Profile{Role: role, Node: testNode(host)}, s.now)
	for _, other := range s.views {
		v.Join(other.name, s.now)
		other.Join(member, s.now)
	}
	s.views = append(s.views, v)
	return v
}

func (s *sim) nsqd(host string) *View { return s.add(host+"-1", host, NSQD) }

func (s *sim) lookupd(host string) *View { return s.add(host+"-1", host, Lookupd) }

// register gives v a V1 node in slot n.
func (s *sim) register(v *View, n uint64, host string) {
	v.commit(Change{Op: opProfile, Slot: n, Profile: &Profile{Role: NSQD, Node: testNode(host), Since: v.clock.next(s.now)}}, s.now)
}

func (s *sim) kill(v *View) {
	s.views = slices.DeleteFunc(s.views, func(o *View) bool { return o == v })
	for _, other := range s.views {
		other.Part(v.name)
	}
}

func (s *sim) pass(d time.Duration) {
	s.now = s.now.Add(d)
	for _, v := range s.views {
		v.Reassert(s.now)
		v.RecheckChannels()
	}
}

func (s *sim) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *sim) pull(to, from *View, req Request) {
	reply := from.Answer(req)
	for _, e := range reply.Entries {
		to.Merge(e, s.now)
	}
	for _, u := range reply.Updates {
		to.Receive(u, s.now)
	}
}

func (s *sim) converge() {
	s.t.Helper()
	for range 2 {
		for _, to := range s.views {
			for _, from := range s.views {
				s.pull(to, from, Request{Versions: to.versions(), Sums: to.table.sums[:]})
			}
		}
	}
	for _, v := range s.views {
		if v.Digest() != s.views[0].Digest() {
			s.t.Fatalf("%s and %s have different digests", v.name, s.views[0].name)
		}
		s.checkNews(v)
	}
}

// checkNews checks that all of a view's news adds up to what it looks up.
func (s *sim) checkNews(v *View) {
	s.t.Helper()
	if s.known[v] == nil {
		s.known[v] = map[Name]bool{}
	}
	got, want := s.known[v], map[Name]bool{}
	maps.Copy(got, v.TakeNews(s.now).Channels)
	maps.DeleteFunc(got, func(_ Name, listed bool) bool { return !listed })
	for _, topic := range v.Topics(s.now) {
		channels, _, _ := v.Lookup(topic, "", s.now)
		for _, c := range slices.DeleteFunc(channels, protocol.IsEphemeral) {
			want[Name{topic, c}] = true
		}
	}
	if !maps.Equal(got, want) {
		s.t.Fatalf("%s has reported %v, and lists %v", v.name, got, want)
	}
}

// expect converges, and checks every member's lookup of a topic.
func (s *sim) expect(topic, want string) {
	s.t.Helper()
	s.converge()
	for _, v := range s.views {
		if got := summary(v.Lookup(topic, "", s.now)); got != want {
			s.t.Fatalf("%s looks up %s as %q, want %q", v.name, topic, got, want)
		}
	}
}

func summary(channels []string, producers []Node, found bool) string {
	if !found {
		return "unknown"
	}
	var hosts []string
	for _, p := range producers {
		hosts = append(hosts, p.BroadcastAddress)
	}
	return fmt.Sprint(channels, " on ", hosts)
}

func TestNamesOutliveDeadNodesUnlessEphemeral(t *testing.T) {
	s := newSim(t)
	a, l := s.nsqd("a"), s.lookupd("l")
	s.must(a.Hold(SelfSlot, "t", "x", s.now))
	s.must(a.Hold(SelfSlot, "t", "y#ephemeral", s.now))
	s.must(a.Hold(SelfSlot, "e#ephemeral", "x", s.now))
	s.expect("t", "[x y#ephemeral] on [a]")
	s.expect("e#ephemeral", "[x] on [a]")
	s.kill(a)
	s.expect("t", "[x] on []")
	if got := l.Topics(s.now); !slices.Equal(got, []string{"t"}) {
		t.Errorf("topics = %v", got)
	}
}

func TestAbandonedEphemeralsLeaveNothingBehind(t *testing.T) {
	s := newSim(t)
	a, l := s.nsqd("a"), s.lookupd("l")
	s.register(l, 1, "v1")
	for i := range 50 {
		topic := fmt.Sprintf("t%d#ephemeral", i)
		s.must(a.Hold(SelfSlot, topic, "c#ephemeral", s.now))
		s.must(l.Hold(1, topic, "c", s.now))
		s.converge()
		a.Release(SelfSlot, topic, "", s.now)
	}
	l.Close(1, s.now)
	s.converge()
	for _, v := range s.views {
		if n := len(v.table.byTopic) + v.records[a.name].holdings + v.records[l.name].holdings; n != 0 {
			t.Errorf("%s keeps %d items", v.name, n)
		}
	}
}

func TestChannelStaysWhileAnyNodeHoldsIt(t *testing.T) {
	s := newSim(t)
	a, b, _ := s.nsqd("a"), s.nsqd("b"), s.lookupd("l")
	s.must(a.Hold(SelfSlot, "t", "x", s.now))
	s.must(b.Hold(SelfSlot, "t", "x", s.now))
	s.converge()
	a.Release(SelfSlot, "t", "", s.now)
	s.expect("t", "[x] on [b]")
	s.pass(time.Second)
	s.converge()
	s.kill(b)
	s.expect("t", "[x] on []")
}

func TestNamesThatAV1NodeLeavesBehind(t *testing.T) {
	for name, tc := range map[string]struct {
		delete func(s *sim, other *View)
		want   string
	}{
		"given up by another node": {func(s *sim, l *View) { l.Release(2, "t", "x", s.now) }, "[x] on []"},
		"given up by the node itself, on another connection": {func(s *sim, l *View) {
			l.Release(2, "t", "x", s.now)
			l.Release(1, "t", "x", s.now)
			s.converge()
			s.pass(time.Minute)
		}, "[] on []"},
		"deleted by an operator": {func(s *sim, l *View) { s.must(l.Purge("t", "x", s.now)) }, "[] on []"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t)
			l1, l2 := s.lookupd("l1"), s.lookupd("l2")
			s.register(l1, 1, "a")
			s.register(l2, 1, "a")
			s.register(l2, 2, "b")
			s.must(errors.Join(l1.Hold(1, "t", "x", s.now), l2.Hold(1, "t", "x", s.now), l2.Hold(2, "t", "x", s.now)))
			s.converge()
			tc.delete(s, l2)
			s.converge()
			l1.Close(1, s.now)
			l2.Close(1, s.now)
			l2.Close(2, s.now)
			s.expect("t", tc.want)
		})
	}
}

func TestLiveTopicReturnsAfterDeletionOnLookupd(t *testing.T) {
	s := newSim(t)
	a, l := s.nsqd("a"), s.lookupd("l")
	s.register(l, 1, "v1")
	s.must(a.Hold(SelfSlot, "t", "x", s.now))
	s.must(l.Hold(1, "t", "", s.now))
	s.must(l.Create("t", "unheld", s.now))
	s.converge()
	s.must(l.Purge("t", "", s.now))
	s.expect("t", "unknown")
	s.must(l.Hold(1, "t", "", s.now)) // a repeated REGISTER does not wait
	s.expect("t", "[] on [v1]")
	s.pass(grace + time.Millisecond)
	s.expect("t", "[x] on [a v1]")
}

func TestPurgeCoversChannelsNotYetHeardOf(t *testing.T) {
	s := newSim(t)
	l1, l2 := s.lookupd("l1"), s.lookupd("l2")
	s.must(l1.Create("t", "x", s.now))
	s.pass(time.Millisecond)
	s.must(l2.Purge("t", "", s.now))
	s.must(l2.Create("t", "", s.now))
	s.expect("t", "[] on []")
}

// Each actor's steps keep their order; all else, and what has been gossiped
// when, is random. The clocks disagree.
func TestDeletedChannelStaysDeletedInAnyOrder(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s := newSim(t)
		a, b, l1, l2 := s.nsqd("a"), s.nsqd("b"), s.lookupd("l1"), s.lookupd("l2")
		s.register(l1, 1, "stock")
		s.register(l2, 1, "stock")
		s.register(l2, 2, "a")
		holder := func(v *View, n uint64) []func() {
			skew := time.Duration(rng.IntN(60)-30) * time.Second
			return []func(){
				func() { s.must(v.Hold(n, "t", "x", s.now.Add(skew))) },
				func() { v.Release(n, "t", []string{"x", ""}[rng.IntN(2)], s.now.Add(skew)) },
			}
		}
		actors := [][]func(){
			holder(a, SelfSlot), holder(b, SelfSlot), holder(l1, 1), holder(l2, 1), holder(l2, 2),
			{func() { s.must(l1.Purge("t", "x", s.now)) }},
			{func() { s.must(l2.Purge("t", "", s.now)) }},
		}[:5+seed%3]
		for len(actors) > 0 {
			i := rng.IntN(len(actors))
			actors[i][0]()
			if actors[i] = actors[i][1:]; len(actors[i]) == 0 {
				actors = slices.Delete(actors, i, i+1)
			}
			for range rng.IntN(4) {
				to, from := s.views[rng.IntN(4)], s.views[rng.IntN(4)]
				s.pull(to, from, []Request{{Versions: to.versions()}, {Sums: to.table.sums[:]}}[rng.IntN(2)])
				s.checkNews(to)
				s.pass(time.Duration(rng.IntN(4000)) * time.Millisecond)
			}
		}
		s.converge()
		s.pass(time.Minute)
		s.must(b.Hold(SelfSlot, "t", "", s.now))
		s.converge()
		if channels, _, _ := l1.Lookup("t", "", s.now); len(channels) > 0 {
			t.Fatalf("seed %d: channels = %v", seed, channels)
		}
	}
}

func TestTombstones(t *testing.T) {
	s := newSim(t)
	a, b, l := s.nsqd("a"), s.nsqd("b"), s.lookupd("l")
	s.must(a.Hold(SelfSlot, "t", "", s.now))
	s.must(b.Hold(SelfSlot, "t", "", s.now))
	s.converge()
	bury := func() { s.must(l.Tombstone("t", "a:4151", time.Minute, s.now)) }
	bury()
	s.pass(50 * time.Second)
	bury()
	s.pass(50 * time.Second)
	s.must(a.Hold(SelfSlot, "t", "x", s.now))
	s.expect("t", "[x] on [b]")
	if h := b.Nodes(s.now)[0].Holdings[0]; h.TombstonedAt.IsZero() {
		t.Errorf("a's holding is %+v", h)
	}
	s.pass(11 * time.Second)
	s.expect("t", "[x] on [a b]")

	bury()
	s.expect("t", "[x] on [b]")
	a.Release(SelfSlot, "t", "", s.now)
	s.must(a.Hold(SelfSlot, "t", "", s.now))
	s.expect("t", "[] on [a b]")
}

func TestOneListingPerAddressAndIdentity(t *testing.T) {
	s := newSim(t)
	a, l1, l2 := s.nsqd("a"), s.lookupd("l1"), s.lookupd("l2")
	s.must(a.Hold(SelfSlot, "t", "", s.now))
	for _, l := range []*View{l1, l2} {
		for n, host := range []string{"a", "stock"} {
			s.register(l, uint64(n+1), host)
			s.must(l.Hold(uint64(n+1), "t", "", s.now))
		}
	}
	s.expect("t", "[] on [a stock]")
	if got := l1.Nodes(s.now)[0].Member; got != a.name {
		t.Errorf("a is listed as member %q", got)
	}

	for _, l := range []*View{l1, l2} {
		l.Close(1, s.now)
	}
	moved := s.add("a-2", "moved", NSQD)
	s.must(moved.Hold(SelfSlot, "t", "", s.now))
	s.expect("t", "[] on [moved stock]")
	s.pass(twinLimit) // both are still alive, so they are two nodes
	s.expect("t", "[] on [a moved stock]")
}

func TestEntriesConvergeInAnyOrder(t *testing.T) {
	now, rng := newSim(t).now, rand.New(rand.NewPCG(1, 2))
	for range 100 {
		entries := make([]Entry, 20)
		for i := range entries {
			entries[i] = Entry{
				Kind: kind(rng.IntN(5)), Topic: "t", Sub: []string{"", "x", "y"}[rng.IntN(3)],
				Stamp: stampAt(now) + Stamp(rng.IntN(4)), Deleted: rng.IntN(2) == 0, Value: fmt.Sprint(rng.IntN(2)),
			}
		}
		var tables [2]table
		for i := range tables {
			tables[i].byTopic = map[string][]*Entry{}
			for _, j := range rng.Perm(len(entries)) {
				if _, err := tables[i].merge(entries[j], now); err != nil {
					t.Fatal(err)
				}
			}
		}
		if a, b := tables[0], tables[1]; a.sums != b.sums || !slices.Equal(slices.Collect(a.all()), slices.Collect(b.all())) {
			t.Fatalf("tables differ:\n%v\n%v", slices.Collect(a.all()), slices.Collect(b.all()))
		}
	}
}

func TestEntryFromTheFutureIsHeldBack(t *testing.T) {
	s := newSim(t)
	fast, l := s.lookupd("fast"), s.lookupd("l")
	s.must(fast.Create("t", "", s.now.Add(time.Hour)))
	s.pull(l, fast, Request{Versions: l.versions(), Sums: l.table.sums[:]})
	if len(l.Topics(s.now)) != 0 || l.refusal == nil || l.clock.next(s.now) != stampAt(s.now) {
		t.Fatalf("topics %v, refusal %v", l.Topics(s.now), l.refusal)
	}
	s.pass(time.Hour)
	s.expect("t", "[] on []")
}

func TestWriteWinsAfterTheClockStepsBack(t *testing.T) {
	s := newSim(t)
	a := s.nsqd("a")
	s.must(a.Hold(SelfSlot, "t", "x", s.now))
	s.now = s.now.Add(-time.Hour)
	a.Release(SelfSlot, "t", "x", s.now)
	s.expect("t", "[] on [a]")
	s.must(a.Purge("t", "", s.now))
	s.pass(grace + time.Second)
	s.expect("t", "[] on [a]")
}

func TestOnlyPolicyDeletionsAreKeptForEver(t *testing.T) {
	s := newSim(t)
	a := s.nsqd("a")
	s.must(a.Hold(SelfSlot, "t", "x", s.now))
	a.Release(SelfSlot, "t", "", s.now)
	s.must(a.Purge("u", "", s.now))
	_, err := a.Write(Entry{Kind: kindPolicy, Topic: "*", Deleted: true}, s.now)
	s.must(err)
	a.table.sweep(s.now.Add(markerLifetime + time.Second))
	if left := slices.Collect(a.table.all()); len(left) != 1 || left[0].Kind != kindPolicy || a.table.namesSum() != 0 {
		t.Errorf("entries left: %v", left)
	}
}

func TestUpdatesWithGapsAndOverlaps(t *testing.T) {
	s := newSim(t)
	a, l := s.nsqd("a"), s.lookupd("l")
	s.converge()
	step := func(from uint64, topic string) Update {
		s.must(a.Hold(SelfSlot, topic, "", s.now))
		u, _ := a.since(a.name, from)
		return u
	}
	first, second, all := step(1, "t1"), step(2, "t2"), step(1, "t3")
	for i, tc := range []struct {
		u    Update
		want int
	}{{second, 0}, {first, 1}, {all, 3}, {second, 3}} {
		if l.Receive(tc.u, s.now); len(l.Topics(s.now)) != tc.want {
			t.Fatalf("step %d: topics = %v", i, l.Topics(s.now))
		}
	}
	a.Release(SelfSlot, "t1", "", s.now)
	for range logLength {
		s.must(a.Hold(SelfSlot, "e#ephemeral", "", s.now))
		a.Release(SelfSlot, "e#ephemeral", "", s.now)
	}
	if u, _ := a.since(a.name, all.To); u.From != 0 {
		t.Errorf("a peer behind the log gets an update from version %d", u.From)
	}
	s.expect("t1", "unknown")
	s.expect("t2", "[] on [a]")
}

func TestFullTable(t *testing.T) {
	s := newSim(t)
	a := s.nsqd("a")
	s.must(a.Create("old", "", s.now))
	a.table.others, a.table.policies = maxEntries, maxPolicies
	_, policyErr := a.Write(Entry{Kind: kindPolicy, Topic: "*", Value: "{}"}, s.now)
	for _, err := range []error{a.Create("new", "", s.now), policyErr} {
		if err == nil || !strings.Contains(err.Error(), "limit of") {
			t.Errorf("err = %v", err)
		}
	}
	s.must(a.Hold(SelfSlot, "held", "x", s.now))
	s.expect("held", "[x] on [a]")
	s.must(a.Purge("old", "", s.now))
	s.expect("old", "unknown")
}

func TestPolicyMayShrinkAtTheLimit(t *testing.T) {
	s := newSim(t)
	l := s.lookupd("l")
	put := func(value string) error {
		_, err := l.Write(Entry{Kind: kindPolicy, Topic: "t", Value: value}, s.now)
		return err
	}
	s.must(put(`{"paused":false}`))
	l.table.bytes = maxPolicyBytes
	s.must(put(`{"paused":true}`))
	if put(`{"paused":true,"sync":"fsync"}`) == nil {
		t.Error("a policy grew past the limit")
	}
}

func TestDeletedPoliciesLeaveRoomAndStayDeleted(t *testing.T) {
	s := newSim(t)
	a, away := s.nsqd("a"), s.nsqd("away")
	write := func(topic string, deleted bool) {
		t.Helper()
		_, err := a.Write(Entry{Kind: kindPolicy, Topic: topic, Value: "{}", Deleted: deleted}, s.now)
		s.must(err)
	}
	write("first", false)
	s.converge()
	write("first", true)
	for i := range maxPolicies + 1 {
		write(fmt.Sprint("t", i), false)
		write(fmt.Sprint("t", i), true)
	}
	s.pass(2 * markerLifetime)
	a.table.sweep(s.now)
	s.converge()
	if n := len(a.Policies()) + len(away.Policies()); n != 0 {
		t.Errorf("%d policies came back", n)
	}

	for i := range maxDeletedPolicies {
		_, err := a.Write(Entry{Kind: kindPolicy, Topic: fmt.Sprint("u", i), Deleted: true}, s.now)
		s.must(err)
	}
	a.table.sweep(s.now)
	s.pull(a, away, Request{Sums: a.table.sums[:]})
	if a.table.deleted != maxDeletedPolicies {
		t.Errorf("%d deletions are remembered", a.table.deleted)
	}
}

func TestOnlyAHolderThatWasAwayRevivesAChannel(t *testing.T) {
	s := newSim(t)
	a, b := s.nsqd("a"), s.nsqd("b")
	s.must(a.Hold(SelfSlot, "t", "y", s.now))
	s.must(b.Hold(SelfSlot, "t", "y", s.now))
	s.converge()
	s.pass(time.Second)
	a.Release(SelfSlot, "t", "y", s.now)
	s.converge()
	s.pass(time.Second)
	s.converge()
	if got := a.Revivals(s.now); got != nil {
		t.Fatalf("a channel that is being deleted node by node came back: %v", got)
	}

	s.kill(b)
	a.Release(SelfSlot, "t", "y", s.now)
	s.pass(time.Second)
	c := s.nsqd("c")
	s.converge()
	s.pass(time.Second)
	s.must(c.Hold(SelfSlot, "t", "", s.now))
	s.must(s.add("b-2", "b", NSQD).Hold(SelfSlot, "t", "y", s.now))
	s.converge()
	if got := fmt.Sprint(a.Revivals(s.now), c.Revivals(s.now), c.Revivals(s.now)); got != "[{t y false}] [{t y true}] []" {
		t.Errorf("revivals = %s", got)
	}
}
