package watch

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
)

var testLimits = diagnosis.Limits{StuckAfter: time.Minute, LowDisk: 100}

type answer = fleet.Result[fleet.Stats]

// node returns the answer of a healthy Millrace node with the one channel orders/billing.
func node(name string, c fleet.Channel, edits ...func(*fleet.Stats)) answer {
	c.Name = "billing"
	stats := fleet.Stats{
		Health: "OK", MillraceVersion: "1", FreeBytes: 1 << 20,
		Topics: []fleet.Topic{{Name: "orders", Messages: c.Messages, Channels: []fleet.Channel{c}}},
	}
	for _, edit := range edits {
		edit(&stats)
	}
	return answer{Node: fleet.At(name + ":1")[0], Value: stats}
}

func at(seconds int64, answers ...answer) fleet.Survey {
	return fleet.Survey{At: time.Unix(seconds, 0), Stats: answers}
}

func gossiped(r fleet.Survey, name, state string) fleet.Survey {
	m := fleet.Member{Role: "nsqd", State: state, Profile: fleet.Profile{BroadcastAddress: name, HTTPPort: 1}}
	r.SeedViews = fleet.Results[fleet.Membership]{{Value: fleet.Membership{Gossip: true, Members: []fleet.Member{m}}}}
	for _, f := range fleet.Missing(nil, r.Gossip()...) {
		r.Stats = append(r.Stats, answer{Node: f.Node, Err: f.Err})
	}
	return r
}

func last(readings ...fleet.Survey) (s *Snapshot) {
	tr := newTracker(testLimits)
	for _, r := range readings {
		s = tr.add(r)
	}
	return s
}

func TestRatesCompareEachNodeWithItself(t *testing.T) {
	restarted := func(s *fleet.Stats) { s.StartTime = 5 }
	s := last(
		at(0, node("a", fleet.Channel{Messages: 1000, Depth: 500}), node("b", fleet.Channel{Messages: 9000}), node("c", fleet.Channel{Messages: 7})),
		at(10, node("a", fleet.Channel{Messages: 1100, Depth: 400}), node("c", fleet.Channel{Messages: 900}, restarted), node("d", fleet.Channel{Messages: 9000})),
	)
	for _, got := range []Trend{s.Total, s.Topics[0].Trend, s.Topics[0].Channels[0].Trend} {
		if got.In != 10 || got.Out != 20 || got.Drain != 40 || got.Backlog != 400 || !slices.Equal(got.Lacks, []string{"b:1"}) {
			t.Errorf("trend = %+v, want 10 in, 20 out, 400 left for 40 s, without b", got)
		}
	}
}

func TestProblems(t *testing.T) {
	var (
		fine    = fleet.Channel{ClientCount: 1}
		backlog = fleet.Channel{ClientCount: 1, Depth: 5}
		stock   = func(s *fleet.Stats) { s.MillraceVersion, s.FreeBytes = "", -1 }
		failed  = answer{Node: fleet.At("a:1")[0], Err: errors.New("refused")}
	)
	for _, tc := range []struct {
		name     string
		readings []fleet.Survey
		want     string
	}{
		{"nothing wrong", []fleet.Survey{at(0, node("a", backlog))}, ""},
		{"old message", []fleet.Survey{at(0, node("a", fleet.Channel{ClientCount: 1, InFlight: 1, OldestAge: time.Hour}))}, "stuck"},
		{"old by its delay", []fleet.Survey{at(0, node("a", fleet.Channel{ClientCount: 1, Deferred: 1, OldestAge: time.Hour}))}, ""},
		{"stock node makes no progress", []fleet.Survey{at(0, node("a", backlog, stock)), at(60, node("a", backlog, stock))}, "stuckstock"},
		{"no consumer", []fleet.Survey{at(0, node("a", fleet.Channel{Depth: 5}))}, "no_consumer"},
		{"consumed over HTTP", []fleet.Survey{at(0, node("a", fleet.Channel{Depth: 5})), at(5, node("a", fleet.Channel{Depth: 4}))}, ""},
		{"consumers have gone", []fleet.Survey{at(0, node("a", backlog)), at(5, node("a", fleet.Channel{Depth: 4})), at(40, node("a", fleet.Channel{Depth: 4}))}, "no_consumer"},
		{"dead letters", []fleet.Survey{at(0, node("a", fleet.Channel{Depth: 1}, func(s *fleet.Stats) {
			s.Topics[0].Dead, s.Topics[0].Channels[0].Name = true, fleet.HeldChannel
		}))}, "dead_letters"},
		{"little space", []fleet.Survey{at(0, node("a", fine, func(s *fleet.Stats) { s.FreeBytes = 99 }))}, "low_disk"},
		{"disk fills fast", []fleet.Survey{at(0, node("a", fine)), at(60, node("a", fine, func(s *fleet.Stats) { s.Topics[0].DiskBytes = 1 << 18 }))}, "low_disk"},
		{"no answer", []fleet.Survey{at(0, failed)}, "unreachable"},
		{"no longer listed", []fleet.Survey{at(0, node("a", fine)), at(5)}, "unreachable"},
		{"long gone", []fleet.Survey{at(0, node("a", fine)), at(1000)}, "no_nodes"},
		{"lost before the first reading", []fleet.Survey{gossiped(at(0), "a", "lost")}, "lost"},
		{"lost, and then forgotten", []fleet.Survey{gossiped(at(0), "a", "lost"), gossiped(at(5, node("b", fine)), "b", "alive")}, ""},
		{"left empty", []fleet.Survey{at(0, node("a", fine)), gossiped(at(5), "a", "left")}, "no_nodes"},
		{"left with messages", []fleet.Survey{at(0, node("a", backlog)), gossiped(at(5), "a", "left")}, "stopped"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := ""
			for _, p := range last(tc.readings...).Problems {
				got += p.Kind
			}
			if got != tc.want {
				t.Errorf("problems = %q, want %q", got, tc.want)
			}
		})
	}
}

func TestWatcherReadsOnDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reads atomic.Int64
		w := New(func(context.Context) fleet.Survey { return at(reads.Add(1)) }, time.Second, testLimits)
		go w.Run(t.Context())
		expect := func(when string, want int64) {
			t.Helper()
			synctest.Wait()
			if s, err := w.Current(t.Context()); err != nil || s.At.Unix() != want {
				t.Fatalf("%s: got %+v, %v; want reading %d", when, s, err, want)
			}
		}
		time.Sleep(idleInterval + time.Second)
		expect("after an idle spell", 3)
		expect("at once", 3)
		w.Invalidate()
		expect("after a change", 4)
		time.Sleep(3 * time.Second)
		expect("while watched", 7)
	})
}
