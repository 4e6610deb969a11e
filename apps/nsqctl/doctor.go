package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
)

// lowDisk is the free space below which doctor takes note of a node. A node that
// refuses publishes for lack of space says so in its health.
const lowDisk = 512 << 20

var doctorCommand = command{
	name:    "doctor",
	summary: "look for nodes and channels that need attention",
	help: `Looks for nodes that are unreachable, unhealthy, stock NSQ or outside the gossip,
for stuck channels, for volumes that lack a leader or a copy, and for damage. A
problem makes the exit status 1; a note, such as waiting dead letters, does not.`,
	define: func(f *flag.FlagSet) body {
		d := new(diagnosis)
		tool.DurationVar(f, &d.stuckAfter, "stuck-after", 5*time.Minute, "age of its oldest unfinished message at which a channel is stuck")
		return d.run
	},
}

type severity string

const (
	problem severity = "problem"
	note    severity = "note"
)

type finding struct {
	Severity severity `json:"severity"`
	Check    string   `json:"check"`   // a stable word, for scripts
	Subject  string   `json:"subject"` // a node, a volume, TOPIC or TOPIC/CHANNEL
	Detail   string   `json:"detail"`
}

type diagnosis struct {
	stuckAfter time.Duration
	found      map[severity][]finding
}

func (d *diagnosis) add(level severity, check, subject, format string, args ...any) {
	d.found[level] = append(d.found[level], finding{level, check, subject, fmt.Sprintf(format, args...)})
}

func (d *diagnosis) run(ctx context.Context, s *session, _ []string) error {
	c, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	d.found = make(map[severity][]finding)
	stats := s.gather(ctx, c, fleet.Filter{})
	d.checkGossip(s.address, c, fleet.Each(ctx, c.nodes, func(ctx context.Context, n fleet.Node) (fleet.Membership, error) {
		return s.client.Members(ctx, n.Address)
	}))
	for _, r := range stats {
		d.checkNode(r)
	}
	d.checkVolumes(s.address, c, s.censusOf(ctx, c))
	topics := fleet.Sum(stats).Topics
	for _, t := range topics {
		d.checkTopic(t, stats)
	}

	problems := len(d.found[problem])
	findings := list(slices.Concat(d.found[problem], d.found[note]))
	err = show(s, struct {
		Healthy  bool      `json:"healthy"`
		Findings []finding `json:"findings"`
	}{problems == 0, findings}, func(p *page) {
		if len(findings) > 0 {
			p.table("SEVERITY", "CHECK", "SUBJECT", "DETAIL")
			for _, f := range findings {
				p.row(string(f.Severity), f.Check, f.Subject, f.Detail)
			}
			p.gap()
		}
		p.sayf("Checked %s and %s: %s.", count(len(stats), "node"), count(len(topics), "topic"), count(problems, "problem"))
	})
	if err == nil && problems > 0 {
		return fmt.Errorf("found %s", count(problems, "problem"))
	}
	return err
}

// checkGossip compares each Millrace node's view with the list of nodes.
func (d *diagnosis) checkGossip(seed string, c cluster, views fleet.Results[fleet.Membership]) {
	if len(c.nodes) == 0 {
		d.add(problem, "no_nodes", seed, "it lists no nsqd; check the nodes' --join")
	}
	for _, m := range c.members.Members {
		if m.Role == "nsqlookupd" && m.State == "lost" {
			d.add(problem, "lost", m.HTTPAddress(), "this nsqlookupd stopped answering %s ago", span(time.Since(m.Since)))
		}
	}
	gossiping := slices.DeleteFunc(views.OK(), func(r fleet.Result[fleet.Membership]) bool { return !r.Value.Gossip })
	for _, r := range views.OK() {
		if what := r.Value.WaitingFor; what != "" {
			d.add(problem, "waiting", r.Node.Name, "its policies may be stale, so it expires, dead-letters and forwards nothing, "+
				"and holds back channels with bind or at_most_once; it waits for %s. "+
				"To end the wait without that, check its policies and POST /policy/confirm to it", what)
		}
		if blocked := r.Value.UDPBlocked; len(blocked) > 0 {
			d.add(problem, "udp_blocked", r.Node.Name, "UDP is blocked between it and %s, such as %s; open the gossip ports for UDP too",
				count(len(blocked), "member"), blocked[0])
		}
		switch name := r.Node.Name; {
		case !r.Value.Gossip && r.Node.Address == seed && len(c.nodes) == 1:
			d.add(note, "standalone", name, "gossip is off, so this node is the whole cluster")
		case !r.Value.Gossip:
			d.add(problem, "unjoined", name, "it does not gossip, so policies and handovers miss it; give it --join")
		case !r.Value.Settled:
			d.add(problem, "unjoined", name, "it has not reached its cluster; check its --join, --cluster-name and gossip keys, and its log")
		default:
			for _, peer := range gossiping {
				isPeer := func(m fleet.Member) bool { return m.HTTPAddress() == peer.Node.Name && m.State != "lost" }
				if peer.Value.Settled && peer.Node.Name != name && !slices.ContainsFunc(r.Value.Members, isPeer) {
					d.add(problem, "split", name, "it does not gossip with %s; check --join and the gossip ports, TCP and UDP", peer.Node.Name)
					break
				}
			}
		}
	}
}

func (d *diagnosis) checkNode(r fleet.Result[fleet.Stats]) {
	name, stats := r.Node.Name, r.Value
	switch {
	case errors.Is(r.Err, fleet.ErrLost):
		d.add(problem, "lost", name, "%v; what it alone has stored waits until it is back", r.Err)
		return
	case r.Err != nil:
		d.add(problem, "unreachable", name, "%v", r.Err)
		return
	}
	if stats.MillraceVersion == "" {
		d.add(problem, "stock", name, "it is NSQ %s: policies, seek and redrive miss it, and a crash loses messages", stats.Version)
	}
	if stats.Health != "OK" {
		d.add(problem, "unhealthy", name, "%s", stats.Health)
	}
	if stats.FreeBytes >= 0 && stats.FreeBytes < lowDisk {
		d.add(note, "low_disk", name, "only %s is free", size(stats.FreeBytes))
	}
	if stats.Draining {
		d.add(note, "draining", name, "it refuses publishes; see 'nsqctl drain'")
	}
}

func (d *diagnosis) checkTopic(t fleet.Topic, nodes fleet.Results[fleet.Stats]) {
	if t.Damaged > 0 {
		d.add(problem, "damaged", t.Name, "damaged records were set aside; see the nodes' logs and 'nsqctl help verify'")
	}
	switch {
	case t.Depth > 0 && t.Paused:
		d.add(note, "paused", t.Name, "it holds back %s", count(t.Depth, "message"))
	case t.Depth > 0:
		d.add(note, "no_channel", t.Name, "it holds %s for a first channel", count(t.Depth, "message"))
	}
	for _, c := range t.Channels {
		name, active := t.Name+"/"+c.Name, c.Depth+c.InFlight // a deferred message is meant to wait
		switch {
		case active == 0:
		case t.Dead && c.Name == fleet.HeldChannel:
			d.add(note, "dead_letters", t.Name, "it holds %s; see 'nsqctl help redrive'", count(active, "dead letter"))
		case c.Paused:
			d.add(note, "paused", name, "it holds back %s", count(c.Depth, "message"))
		default:
			d.checkChannel(t.Name, c, nodes)
		}
	}
}

// checkChannel judges node by node, since consumers may reach only some.
func (d *diagnosis) checkChannel(topic string, sum fleet.Channel, nodes fleet.Results[fleet.Stats]) {
	var worst fleet.Channel
	var where string
	for _, r := range nodes {
		if c, _ := r.Value.Channel(topic, sum.Name); c.Depth+c.InFlight > 0 && c.OldestAge > worst.OldestAge {
			worst, where = c, r.Node.Name
		}
	}
	switch name := topic + "/" + sum.Name; {
	case where != "" && worst.OldestAge >= d.stuckAfter:
		d.add(problem, "stuck", name, "a message on %s is unfinished after %s: %s", where, span(worst.OldestAge), cmp.Or(
			when(worst.InFlight > 0, "see 'nsqctl peek --state=in_flight'"),
			when(worst.ClientCount == 0, "no consumer is connected there"),
			"its consumers take nothing"))
	case sum.ClientCount == 0 && sum.InFlight == 0:
		d.add(note, "no_consumer", name, "it holds %s, and no consumer is connected", count(sum.Depth, "message"))
	}
}
