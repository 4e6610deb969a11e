package diagnosis

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/progress"
)

// surveyOf has a node for each part of the channel t/c.
func surveyOf(parts ...fleet.Channel) (s fleet.Survey) {
	for i, c := range parts {
		c.Name = "c"
		s.Stats = append(s.Stats, fleet.Result[fleet.Stats]{Node: fleet.Node{Name: fmt.Sprint("n", i)}, Value: fleet.Stats{
			Health: "OK", MillraceVersion: "1", FreeBytes: -1, Topics: []fleet.Topic{{Name: "t", Channels: []fleet.Channel{c}}},
		}})
	}
	return s
}

func TestChannels(t *testing.T) {
	const young, old = time.Second, time.Hour
	backlog := func(wait progress.Wait, age, sinceFinish time.Duration) fleet.Channel {
		return fleet.Channel{Depth: 5, OldestAge: age, Progress: &progress.Report{WaitsFor: wait, WaitingAge: age, FinishAge: sinceFinish}}
	}
	for _, tc := range []struct {
		name string
		part fleet.Channel
		want string
	}{
		{"a fresh message in a quiet channel", backlog(progress.Answers, young, old), ""},
		{"a rate that keeps up", backlog(progress.Rate, young, young), ""},
		{"keys that are being read", backlog(progress.Keys, old, old), "notice held"},
		{"a rate that does not", backlog(progress.Rate, old, old), "warning rate"},
		{"a consumer may be on its way", backlog(progress.NoConsumer, young, old), "notice no_consumer"},
		{"it should have come", backlog(progress.NoConsumer, 2*time.Minute, old), "warning no_consumer"},
		{"an old backlog with no consumer", backlog(progress.NoConsumer, old, old), "critical no_consumer"},
		{"is better once it drains", backlog(progress.Answers, old, young), "warning behind"},
		{"unless nothing is finished", backlog(progress.Answers, old, old), "critical stuck"},
		{"RDY goes round the nodes", backlog(progress.RDYZero, young, young), ""},
		{"order", backlog(progress.Order, old, young), "warning order"},
		{"a dead topic with no room", backlog(progress.DeadTopic, young, young), "warning dead_topic_blocked"},
		{"stale policies", backlog(progress.Policies, old, old), "critical held"},
		{"a wait from a later version", backlog("moon", old, young), "warning behind"},
		{"the tail of an old backlog", fleet.Channel{InFlight: 1, OldestAge: old, Progress: &progress.Report{OldestAttempts: 1, OldestHeld: young}}, ""},
		{"a long REQ", fleet.Channel{Depth: 1, Deferred: 1, OldestAge: old, Progress: &progress.Report{OldestAttempts: 1, FinishAge: old, WaitingAge: young}}, ""},
		{"one that keeps failing", fleet.Channel{Deferred: 1, OldestAge: old, Progress: &progress.Report{OldestAttempts: 9}}, "warning stuck"},
		{"an older node's reminder", fleet.Channel{Depth: 1, Deferred: 1, ClientCount: 1, OldestAge: old}, ""},
		{"an older node's old message", fleet.Channel{InFlight: 1, ClientCount: 1, OldestAge: old}, "warning stuck"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var got []string
			// A second node with the same trouble makes no second finding.
			for _, f := range Diagnose(surveyOf(tc.part, tc.part), History{}, DefaultLimits()) {
				got = append(got, fmt.Sprint(f.Severity, " ", f.Kind))
			}
			if got := strings.Join(got, ", "); got != tc.want {
				t.Errorf("findings = %q, want %q", got, tc.want)
			}
		})
	}
}

func TestSplit(t *testing.T) {
	view := func(self string, peers ...string) (r fleet.Result[fleet.Membership]) {
		r.Node.Name, r.Value.Gossip, r.Value.Settled = self+":1", true, true
		for _, host := range peers {
			r.Value.Members = append(r.Value.Members, fleet.Member{State: "alive", Profile: fleet.Profile{BroadcastAddress: host, HTTPPort: 1}})
		}
		return r
	}
	s := surveyOf(fleet.Channel{}, fleet.Channel{})
	s.Views = fleet.Results[fleet.Membership]{view("a", "a", "b"), view("b", "b")}
	if got := Diagnose(s, History{}, DefaultLimits()); len(got) != 1 || got[0].Kind != "split" || got[0].Node != "b:1" {
		t.Errorf("got %v", got)
	}
}
