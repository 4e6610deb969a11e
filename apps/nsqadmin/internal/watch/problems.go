package watch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
)

const (
	// fullSoon is how near a full disk must be, at its present growth, to be a problem.
	fullSoon = time.Hour
	// absence is how long a channel without clients may leave messages waiting.
	absence = 30 * time.Second
)

// A Severity says how soon somebody should look.
type Severity string

// The severities, worst first.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
	Notice   Severity = "notice"
)

// Severities lists them, worst first.
var Severities = []Severity{Critical, Warning, Notice}

// A Problem is something that an operator should know, and where it is.
type Problem struct {
	Kind     string   `json:"kind"`
	Severity Severity `json:"severity"`
	Title    string   `json:"title"`
	Detail   string   `json:"detail"`
	Topic    string   `json:"topic,omitempty"`
	Channel  string   `json:"channel,omitempty"`
	Node     string   `json:"node,omitempty"`
}

// A finding collects the problems of one place.
type finding struct {
	list  *[]Problem
	place Problem
}

func (f finding) add(severity Severity, kind, title, format string, args ...any) {
	p := f.place
	p.Severity, p.Kind, p.Title, p.Detail = severity, kind, title, fmt.Sprintf(format, args...)
	*f.list = append(*f.list, p)
}

func diagnose(s *Snapshot, lookupds fleet.Failures, limits Limits) []Problem {
	problems := []Problem{}
	for _, f := range lookupds {
		finding{list: &problems}.add(Critical, "lookupd_missing", "Lookup daemon missing", "%v", f)
	}
	for _, n := range s.Nodes {
		finding{&problems, Problem{Node: n.Name}}.node(n, limits)
	}
	origins := make(map[string][]fleet.Target) // by dead topic
	for _, t := range s.Topics {
		for _, c := range t.Channels {
			origins[c.DeadTopic] = append(origins[c.DeadTopic], fleet.Target{Topic: t.Name, Channel: c.Name})
		}
	}
	for _, t := range s.Topics {
		finding{&problems, Problem{Topic: t.Name}}.topic(t)
		for _, c := range t.Channels {
			here := fleet.Target{Topic: t.Name, Channel: c.Name}
			f := finding{&problems, Problem{Topic: t.Name, Channel: c.Name}}
			if !t.Dead || c.Name != fleet.HeldChannel {
				f.channel(c, s.History(here), limits)
				continue
			}
			if from := origins[t.Name]; len(from) == 1 {
				f.place = Problem{Topic: from[0].Topic, Channel: from[0].Channel}
			}
			f.deadLetters(t.Name, c, s.History(here))
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Compare(slices.Index(Severities, a.Severity), slices.Index(Severities, b.Severity))
	})
	return problems
}

func (f finding) node(n Node, limits Limits) {
	if n.Missing() {
		f.add(Critical, "node_missing", "Node missing", "Totals leave it out: %s.", n.Error)
		return
	}
	switch {
	case n.FreeBytes >= 0 && n.FreeBytes < limits.LowDisk:
		f.add(Critical, "disk", "Disk almost full", "%d MiB are free.", n.FreeBytes>>20)
	case n.FullIn > 0 && n.FullIn < fullSoon.Seconds():
		f.add(Warning, "disk", "Disk filling", "At this rate it is full in %s.", roughly(time.Duration(n.FullIn)*time.Second))
	}
	if n.Draining {
		f.add(Notice, "draining", "Node draining", "It refuses publishes, and has %s left.", messages(n.Backlog))
	} else if n.Health != "OK" {
		f.add(Critical, "unhealthy", "Node unhealthy", "%s", n.Health)
	}
}

func (f finding) topic(t Topic) {
	switch {
	case t.Paused:
		f.add(Notice, "paused", "Topic paused", "It holds back %s.", messages(t.Depth))
	case len(t.Channels) == 0 && t.Depth > 0:
		f.add(Warning, "no_channel", "No channel", "It keeps %s for its first channel.", messages(t.Depth))
	}
	if t.Damaged > 0 {
		f.add(Critical, "damaged", "Damaged data", "Records failed their checksum and were set aside. The node's log has the details.")
	}
}

func (f finding) channel(c Channel, history []Point, limits Limits) {
	// HTTP consumers and forward_to are not clients, but they finish messages.
	consumedWithin := func(span time.Duration) bool {
		now := history[len(history)-1]
		return c.ClientCount > 0 || c.InFlight > 0 ||
			slices.ContainsFunc(history, func(p Point) bool { return now.At-p.At <= span.Milliseconds() && p.Out < now.Out })
	}
	switch {
	case c.Paused:
		f.add(Notice, "paused", "Channel paused", "It holds back %s.", messages(c.Depth))
	case c.Depth > 0 && !consumedWithin(absence):
		f.add(Warning, "no_consumer", "No consumer", "Nobody is taking its %s.", messages(c.Depth))
	case c.waited >= limits.StuckAfter:
		f.add(Critical, "stuck", "Stuck messages", "The oldest has been unfinished for %s; %s waiting, %s in flight.",
			roughly(c.waited), grouped(c.Depth), grouped(c.InFlight))
	case !consumedWithin(historySpan):
		f.add(Notice, "no_consumer", "No consumer", "Nothing is waiting yet.")
	}
}

func (f finding) deadLetters(deadTopic string, held Channel, history []Point) {
	switch grew := history[len(history)-1].In > history[0].In; {
	case held.Backlog == 0:
	case grew || held.OldestAge < historySpan:
		f.add(Warning, "dead_letters", "New dead letters", "%s holds %s.", deadTopic, messages(held.Backlog))
	default:
		f.add(Notice, "dead_letters", "Dead letters", "%s holds %s.", deadTopic, messages(held.Backlog))
	}
}

func messages(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return grouped(n) + " messages"
}

// grouped writes a count with commas.
func grouped(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}

// roughly writes a duration in its one fitting unit.
func roughly(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}
