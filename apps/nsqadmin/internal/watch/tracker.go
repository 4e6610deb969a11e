package watch

import (
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
)

// A tracker turns readings into snapshots. It does no I/O and reads no clock.
type tracker struct {
	limits diagnosis.Limits
	roster roster
	series map[fleet.Target]*series
}

func newTracker(limits diagnosis.Limits) *tracker {
	return &tracker{limits: limits, roster: make(roster)}
}

func (tr *tracker) add(r fleet.Survey) *Snapshot {
	flows := make(map[fleet.Target]flow)
	for _, answer := range r.Stats.OK() {
		if known := tr.roster[answer.Node.Address]; known != nil {
			addFlows(flows, known.node.Stats, answer.Value)
		}
	}
	s := &Snapshot{At: r.At, Topics: []Topic{}, Volumes: r.Volumes(), history: make(map[fleet.Target][]Point)}
	members := latestMembers(r)
	r.Stats = slices.Concat(r.Stats, tr.roster.unlisted(r, members))
	s.Nodes, s.Known = tr.roster.update(r, members)
	s.Departed = departures(members, s.Nodes)
	seen := diagnosis.History{FullIn: make(map[string]time.Duration), Channels: make(map[fleet.Target]diagnosis.Activity)}
	for _, n := range s.Nodes {
		seen.FullIn[n.Name] = time.Duration(min(n.FullIn, math.MaxInt32)) * time.Second
	}

	kept := make(map[fleet.Target]*series)
	record := func(t fleet.Target, backlog int64, f flow) Trend {
		line := tr.series[t]
		if line == nil {
			line = &series{moved: r.At}
		}
		span := historySpan
		if len(kept) >= maxSeries && t.Topic != "" {
			span = briefSpan
		}
		line.add(r.At, backlog, f, span)
		kept[t], s.history[t] = line, line.points
		trend := line.trend()
		for _, n := range s.Nodes {
			if n.Missing() && n.mayHold(t.Topic) {
				trend.Lacks = append(trend.Lacks, n.Name)
			}
		}
		return trend
	}

	sum := fleet.Sum(r.Stats)
	held, origins := deadLetters(sum), sum.DeadOrigins()
	var total flow
	var totalBacklog int64
	for _, t := range sum.Topics {
		topic := Topic{Topic: t, Channels: []Channel{}}
		backlog, moved := t.Depth, flows[fleet.Target{Topic: t.Name}]
		for _, c := range t.Channels {
			key := fleet.Target{Topic: t.Name, Channel: c.Name}
			channel := Channel{Channel: c, Trend: record(key, c.Unfinished(), flows[key]), DeadLetters: held[c.DeadTopic]}
			if len(origins[c.DeadTopic]) > 1 {
				channel.DeadLetters, channel.SharedDeadLetters = 0, channel.DeadLetters
			}
			seen.Channels[key] = kept[key].activity(r.At, c.Depth+c.InFlight > 0, flows[key])
			topic.Channels = append(topic.Channels, channel)
			backlog, moved.out = backlog+c.Unfinished(), moved.out+flows[key].out
		}
		topic.Trend = record(fleet.Target{Topic: t.Name}, backlog, moved)
		s.Topics = append(s.Topics, topic)
		if !t.Dead {
			totalBacklog, total = totalBacklog+backlog, total.plus(moved)
		}
	}
	s.Total = record(fleet.Target{}, totalBacklog, total)
	s.Total.Drain = slowestDrain(s.Topics)
	for i, t := range s.Topics {
		s.Topics[i].Drain = slowestDrain([]Topic{t})
	}
	tr.series = kept
	s.Problems = diagnosis.Diagnose(r, seen, tr.limits)
	return s
}

// addFlows adds what one node's counters show between two of its answers.
func addFlows(flows map[fleet.Target]flow, before, after fleet.Stats) {
	if before.StartTime != after.StartTime {
		return
	}
	type counts struct{ messages, unfinished int64 }
	visit := func(s fleet.Stats, f func(fleet.Target, counts)) {
		for _, t := range s.Topics {
			f(fleet.Target{Topic: t.Name}, counts{messages: t.Messages})
			for _, c := range t.Channels {
				f(fleet.Target{Topic: t.Name, Channel: c.Name}, counts{c.Messages, c.Unfinished()})
			}
		}
	}
	old := make(map[fleet.Target]counts)
	visit(before, func(t fleet.Target, c counts) { old[t] = c })
	visit(after, func(t fleet.Target, c counts) {
		f := flow{in: c.messages - old[t].messages}
		if f.in < 0 {
			return // it was deleted and made again
		}
		if t.Channel != "" {
			f.out = max(0, f.in-(c.unfinished-old[t].unfinished))
		}
		flows[t] = flows[t].plus(f)
	})
}

// deadLetters counts the messages that each dead topic holds.
func deadLetters(sum fleet.Stats) map[string]int64 {
	held := make(map[string]int64)
	for _, t := range sum.Topics {
		for _, c := range t.Channels {
			if t.Dead && c.Name == fleet.HeldChannel {
				held[t.Name] = c.Unfinished()
			}
		}
	}
	return held
}

// slowestDrain returns the seconds until every channel has nothing waiting, or
// zero if one is not on its way there.
func slowestDrain(topics []Topic) (seconds float64) {
	for _, t := range topics {
		for _, c := range t.Channels {
			if t.Dead || c.Depth == 0 {
				continue
			}
			if c.Drain == 0 {
				return 0
			}
			seconds = max(seconds, c.Drain)
		}
	}
	return seconds
}
