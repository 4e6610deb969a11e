package main

import (
	"cmp"
	"context"
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
)

var statusCommand = command{
	name:    "status",
	summary: "list the nodes, with their health, backlog and disk",
	help: `Lists every nsqd with its version, state, unfinished messages and disk, and then
the nsqlookupds that gossip. A node's state is ok, draining, or the worst problem
that 'nsqctl doctor' finds with it.`,
	define: flagless(status),
}

type nodeStatus struct {
	State           string `json:"state"`
	Version         string `json:"version"`
	MillraceVersion string `json:"millrace_version"`
	Health          string `json:"health"`
	Draining        bool   `json:"draining"`
	Gossip          bool   `json:"gossip"`
	Topics          int    `json:"topics"`
	Unfinished      int64  `json:"unfinished"`
	DiskBytes       int64  `json:"disk_bytes"`
	FreeBytes       int64  `json:"free_bytes"`
	StartTime       int64  `json:"start_time"`
}

type lookupdStatus struct {
	Node            string `json:"node"`
	MillraceVersion string `json:"millrace_version"`
	State           string `json:"state"`
}

func status(ctx context.Context, s *session, _ []string) error {
	c, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	survey := s.surveyCluster(ctx, c)
	problems := diagnosis.Diagnose(survey, diagnosis.History{}, diagnosis.DefaultLimits()).Problems()
	problemOf := func(n fleet.Node) string { return problems.ProblemAt(diagnosis.Place{Node: n.Name}).Kind }
	nodes := mapResults(survey.Stats, func(n fleet.Node, stats fleet.Stats) nodeStatus { return c.summarize(n, stats, problemOf(n)) })
	result := struct {
		outcome[nodeStatus]
		Lookupds []lookupdStatus `json:"lookupds"`
		Problems int             `json:"problems"`
	}{outcomeOf(nodes), []lookupdStatus{}, len(problems)}
	for _, m := range c.members.Members {
		if m.Role == "nsqlookupd" && m.State != "left" {
			result.Lookupds = append(result.Lookupds, lookupdStatus{m.HTTPAddress(), m.MillraceVersion, m.State})
		}
	}
	err = show(s, result, func(p *page) {
		p.table("NODE", "STATE", "VERSION", "GOSSIP", "TOPICS", "UNFINISHED", "DISK", "FREE", "UPTIME")
		for _, r := range nodes {
			if r.Err != nil {
				p.row(r.Node.Name, problemOf(r.Node), "", "", "", "", "", "", "")
				continue
			}
			n := r.Value
			p.row(r.Node.Name, n.State, cmp.Or(n.MillraceVersion, "NSQ "+n.Version), cmp.Or(when(n.Gossip, "yes"), "no"),
				number(n.Topics), number(n.Unfinished), when(n.MillraceVersion != "", size(n.DiskBytes)), size(n.FreeBytes),
				span(time.Since(time.Unix(n.StartTime, 0))))
		}
		if len(result.Lookupds) > 0 {
			p.table("LOOKUPD", "STATE", "VERSION")
		}
		for _, l := range result.Lookupds {
			p.row(l.Node, l.State, l.MillraceVersion)
		}
		if len(problems) > 0 {
			p.gap()
			p.sayf("The cluster has %s; see 'nsqctl doctor'.", count(len(problems), "problem"))
		}
	})
	return cmp.Or(err, s.judge(len(nodes), nodes.Failures()))
}

// gossips reports whether a node gossips with the daemon at --address.
func (c cluster) gossips(n fleet.Node) bool { return c.members.Gossip && n.Member != "" }

func (c cluster) summarize(n fleet.Node, stats fleet.Stats, problem string) nodeStatus {
	sum := nodeStatus{
		State: cmp.Or(problem, when(stats.Draining, "draining"), "ok"), Unfinished: stats.Unfinished(),
		Version: stats.Version, MillraceVersion: stats.MillraceVersion, Health: stats.Health, Draining: stats.Draining,
		Gossip: c.gossips(n), Topics: len(stats.Topics), FreeBytes: stats.FreeBytes, StartTime: stats.StartTime,
	}
	for _, t := range stats.Topics {
		sum.DiskBytes += t.DiskBytes
	}
	return sum
}
