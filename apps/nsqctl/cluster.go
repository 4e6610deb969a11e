package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// A cluster is what the daemon at --address knows.
type cluster struct {
	nodes   []fleet.Node
	lost    fleet.Failures
	members fleet.Membership // zero if that daemon is stock NSQ
}

// discover finds the nodes: all of them, or only the one that is named.
func (s *session) discover(ctx context.Context, only string) (cluster, error) {
	self, err := s.client.Info(ctx, s.address)
	if err != nil {
		return cluster{}, fmt.Errorf("%s: %w", s.address, err)
	}
	seeds, err := s.client.Probe(ctx, s.address)
	if err != nil {
		return cluster{}, fmt.Errorf("%s: %w", s.address, err)
	}
	found, err := s.client.Discover(ctx, seeds)
	if err != nil {
		return cluster{}, err
	}
	c := cluster{nodes: found.Nodes}
	for i, n := range c.nodes {
		if n.Name == self.HTTPAddress() {
			c.nodes[i].Address = s.address // known to work, and perhaps local or encrypted
		}
	}
	if !self.Stock() {
		if c.members, err = s.client.Members(ctx, s.address); err != nil {
			return cluster{}, fmt.Errorf("%s: %w", s.address, err)
		}
	}
	c.lost = fleet.Missing(c.nodes, c.members)
	if only == "" {
		return c, nil
	}
	return c.only(only)
}

// only narrows c to the node with a name, an address, or a host of its own.
func (c cluster) only(name string) (cluster, error) {
	var names []string
	var matches []fleet.Node
	for _, n := range c.nodes {
		names = append(names, n.Name)
		if slices.Contains([]string{n.Name, n.Address, n.Hostname, n.BroadcastAddress}, name) {
			matches = append(matches, n)
		}
	}
	if len(matches) != 1 {
		return c, fmt.Errorf("%q does not name one node; the nodes are [%s]", name, strings.Join(names, " "))
	}
	return cluster{nodes: matches, members: c.members}, nil
}

// gather returns every node's figures. The lost nodes are among its failures.
func (s *session) gather(ctx context.Context, c cluster, f fleet.Filter) fleet.Results[fleet.Stats] {
	return with(s.client.Gather(ctx, c.nodes, f), c.lost)
}

// with returns results, and then failures as results.
func with[T any](results fleet.Results[T], failures fleet.Failures) fleet.Results[T] {
	for _, f := range failures {
		results = append(results, fleet.Result[T]{Node: f.Node, Err: f.Err})
	}
	return results
}

// holders are the nodes that have a topic or channel.
type holders struct {
	nodes   []fleet.Node
	unknown fleet.Failures // the nodes that might have it too
}

// locate finds a target on every node, or on the one named. It asks the nodes
// themselves, since gossip lags.
func (s *session) locate(ctx context.Context, t fleet.Target, only string) (holders, error) {
	c, err := s.discover(ctx, only)
	if err != nil {
		return holders{}, err
	}
	stats := s.gather(ctx, c, fleet.Filter{Topic: t.Topic, Channel: t.Channel})
	h := holders{unknown: stats.Failures()}
	for _, r := range stats.OK() {
		_, has := r.Value.Topic(t.Topic)
		if t.Channel != "" {
			_, has = r.Value.Channel(t.Topic, t.Channel)
		}
		if has {
			h.nodes = append(h.nodes, r.Node)
		}
	}
	if len(h.nodes) > 0 {
		return h, nil
	}
	if doubts := slices.Concat(h.unknown, s.client.Leaderless(ctx, c.nodes)); len(doubts) > 0 {
		return h, fmt.Errorf("no node that answered has the %s %s; %w", t.Kind(), t, doubts[0])
	}
	return h, fmt.Errorf("no node has the %s %s", t.Kind(), t)
}

// onEach makes a call on every holder. Nodes that might be holders count as failed.
func onEach[T any](ctx context.Context, h holders, call func(context.Context, fleet.Node) (T, error)) fleet.Results[T] {
	return with(fleet.Each(ctx, h.nodes, call), h.unknown)
}
