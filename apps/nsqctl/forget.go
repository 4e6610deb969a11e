package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/replication"
)

var forgetCommand = command{
	name: "forget", arguments: "NODE", minArgs: 1, maxArgs: 1,
	summary: "give up on a node, or a node's disk, that is gone for good",
	help: `Tells the cluster that a node will not come back, or that the data which it came
back without will not. It is then no longer reported, no command waits for it, and
its copies are replaced now rather than after --replace-after. It asks first. NODE
is an address or an identity, as 'nsqctl doctor' and 'nsqctl volume list' show
them. To remove a live node, drain it.`,
	define: flagless(forget),
}

func forget(ctx context.Context, s *session, args []string) error {
	c, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	name, survey := args[0], s.surveyCluster(ctx, c)
	// Identities are sent, since the address may now be another node's.
	var gone []string
	var copies, leaderless int
	for _, view := range survey.Gossip() {
		for _, a := range view.Absent {
			if a.Address == name || a.ID == name {
				gone = append(gone, a.ID)
			}
		}
		for _, m := range view.Members {
			if (m.State == "lost" || m.State == "left") && (m.HTTPAddress() == name || identity(m.Name) == name) {
				gone = append(gone, identity(m.Name))
			}
		}
	}
	running := slices.ContainsFunc(survey.Stats.OK(), func(r fleet.Result[fleet.Stats]) bool { return r.Node.Name == name || identity(r.Node.Member) == name })
	for _, v := range survey.Volumes() {
		if i := slices.IndexFunc(v.Members, func(m replication.Member) bool {
			return slices.Contains(gone, m.Node) || !running && (m.Node == name || m.Address == name)
		}); i >= 0 {
			if gone = append(gone, v.Members[i].Node); v.Leader != "" {
				copies++
			} else {
				leaderless++
			}
		}
	}
	slices.Sort(gone)
	switch gone = slices.Compact(gone); {
	case len(gone) == 0 && running:
		return fmt.Errorf("%s is running; stop it first, or see 'nsqctl help drain'", name)
	case len(gone) == 0:
		return fmt.Errorf("the cluster misses no node %q, and no volume has a member of that name; see 'nsqctl doctor'", name)
	}

	if leaderless > 0 {
		s.notef("warning: its copies can't be replaced in %s with no leader; bring a node back, or see 'nsqctl help volume'", count(leaderless, "volume"))
	}
	what := "This gives up on %s, and on the messages that it alone has stored.%s"
	if running {
		what = "This gives up on the data that %s has come back without. The node itself goes on.%s"
	}
	if err := s.confirm(ctx, what, name, when(copies > 0,
		" Other nodes are filled in its place in "+count(copies, "volume")+". If it comes back, it deletes its copies.")); err != nil {
		return err
	}
	nodes := slices.DeleteFunc(slices.Clone(c.nodes), func(n fleet.Node) bool {
		answered := func(r fleet.Result[fleet.Stats]) bool { return r.Node.Name == n.Name && r.Err == nil }
		replicates := func(r fleet.Result[replication.Report]) bool { return r.Node.Name == n.Name }
		return slices.Contains(gone, identity(n.Member)) || slices.ContainsFunc(survey.Stats, answered) && !slices.ContainsFunc(survey.Reports, replicates)
	})
	tell := func(ctx context.Context, n fleet.Node) (_ struct{}, err error) {
		for i := 0; i < len(gone) && err == nil; i++ {
			err = s.client.Forget(ctx, n.Address, gone[i])
		}
		return struct{}{}, err
	}
	var lookupds []fleet.Node
	for _, m := range c.members.Members {
		if m.Role == "nsqlookupd" && m.State == "alive" {
			lookupds = append(lookupds, fleet.Node{Name: m.HTTPAddress(), Address: cmp.Or(when(m.Self, s.address), m.HTTPAddress())})
		}
	}
	results := fleet.Each(ctx, lookupds, tell)
	if len(nodes) > 0 { // a lookupd that refuses hears it from them
		results = fleet.Each(ctx, nodes, tell)
	}
	return conclude(s, results, func(p *page) {
		p.sayf("Told %s.%s", count(len(results.OK()), "node"), when(copies > 0, " 'nsqctl volume wait' returns when the copies are replaced."))
	})
}

// identity returns the part of a member's name that outlasts a restart.
func identity(member string) string {
	id, _, _ := strings.Cut(member, "-")
	return id
}
