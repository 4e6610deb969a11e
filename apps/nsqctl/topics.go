package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

var topicsCommand = command{
	name: "topics", arguments: "[GLOB]", maxArgs: 1,
	summary: "list the topics and channels, summed over the nodes",
	help: `Lists the topics that match GLOB, or all, and their channels. A topic's DEPTH is
what has not reached its channels. OLDEST is how long a channel's oldest
unfinished message has been due.

  nsqctl topics 'orders*' --by-node`,
	define: func(f *flag.FlagSet) body {
		byNode := f.Bool("by-node", false, "show each node's figures, not their sum")
		return func(ctx context.Context, s *session, args []string) error {
			return topics(ctx, s, cmp.Or(cmp.Or(args...), "*"), *byNode)
		}
	},
}

func topics(ctx context.Context, s *session, glob string, byNode bool) error {
	c, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	stats := s.gather(ctx, c, fleet.Filter{})
	matching := func(_ fleet.Node, stats fleet.Stats) []fleet.Topic {
		return slices.DeleteFunc(list(stats.Topics), func(t fleet.Topic) bool { return !policy.Match(glob, t.Name) })
	}
	nodes := mapResults(stats, matching)
	result := struct {
		Topics []fleet.Topic `json:"topics"`
		outcome[[]fleet.Topic]
	}{matching(fleet.Node{}, fleet.Sum(stats)), outcomeOf(nodes)}
	var unreached error
	if leaderless := s.client.Leaderless(ctx, c.nodes); len(leaderless) > 0 {
		result.Complete, unreached = false, partialError{fmt.Errorf("the result is partial: %w", leaderless[0])}
	}

	err = show(s, result, func(p *page) {
		if !byNode {
			drawTopics(p, "TOPIC/CHANNEL", result.Topics)
			return
		}
		for _, r := range nodes.OK() {
			drawTopics(p, r.Node.Name, r.Value)
		}
	})
	return cmp.Or(err, s.judge(len(nodes), nodes.Failures()), unreached)
}

func drawTopics(p *page, title string, topics []fleet.Topic) {
	p.table(title, "DEPTH", "IN FLIGHT", "DEFERRED", "OLDEST", "CONSUMERS", "MESSAGES", "DISK", "STATE")
	for _, t := range topics {
		p.row(t.Name, number(t.Depth), "", "", "", "", number(t.Messages), when(t.DiskBytes > 0, size(t.DiskBytes)),
			cmp.Or(pauseText(t.Paused, t.Spread), when(t.Dead, "dead letters")))
		for _, c := range t.Channels {
			p.row(t.Name+"/"+c.Name, number(c.Depth), number(c.InFlight), number(c.Deferred),
				when(c.OldestAge > 0, span(c.OldestAge)), number(c.ClientCount), number(c.Messages), "",
				cmp.Or(pauseText(c.Paused, c.Spread), when(t.Paused, "topic paused")))
		}
	}
}

func pauseText(paused bool, s fleet.Spread) string {
	if s.PartlyPaused() {
		return fmt.Sprintf("paused on %d of %d nodes", s.PausedNodes, s.NodeCount)
	}
	return when(paused, "paused")
}
