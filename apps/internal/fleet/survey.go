package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/replication"
)

// The failures of nodes that gossip no longer lists. Their messages are still on
// their disks, so a result without them is not whole.
var (
	ErrLost    = errors.New("it stopped answering the cluster's gossip")
	ErrStopped = errors.New("it is stopped")
)

// Missing returns the nsqds that some view misses, but for those that are listed.
func Missing(listed []Node, views ...Membership) (missing Failures) {
	seen := make(map[string]bool)
	for _, n := range listed {
		seen[n.Name] = true
	}
	add := func(n Node, why error) {
		if !seen[n.Name] {
			seen[n.Name], missing = true, append(missing, Failure{n, why})
		}
	}
	// An older daemon is not told when a node is forgotten.
	if newer := slices.DeleteFunc(slices.Clone(views), func(v Membership) bool { return v.Absent == nil || !v.Gossip }); len(newer) > 0 {
		views = newer
	}
	for _, view := range views {
		for _, a := range view.Absent {
			n, why := Node{Name: a.Address, Member: a.ID}, ErrLost
			if i := slices.IndexFunc(view.Members, func(m Member) bool { return m.HTTPAddress() == a.Address }); i >= 0 {
				n.Profile = view.Members[i].Profile
			}
			if a.Unfinished > 0 {
				why = fmt.Errorf("%w, and its messages wait (%d unfinished)", ErrStopped, a.Unfinished)
			}
			if !a.Replaced {
				add(n, why)
			}
		}
		for _, m := range view.Members {
			if m.Role == "nsqd" && m.State == "lost" {
				add(Node{Name: m.HTTPAddress(), Profile: m.Profile, Member: m.Name}, ErrLost)
			}
		}
	}
	return missing
}

// A Survey is what the daemons of a cluster said at one time.
type Survey struct {
	At time.Time
	// Direct says that the nodes were named one by one, so the cluster may have others.
	Direct bool
	// Lookupds has those that were asked for the nodes, and gave no answer.
	Lookupds Failures
	// Stats has every node, those that are missing among its failures.
	Stats Results[Stats]
	// Views has the nodes' views of the gossip, and SeedViews the lookupds'.
	// They and Reports leave out the daemons that gave none.
	Views, SeedViews Results[Membership]
	Reports          Results[replication.Report]
}

// Survey asks all of a cluster at once. It uses only routes that are open to all.
func (c *Client) Survey(ctx context.Context, seeds Seeds, found Cluster) Survey {
	s := Survey{At: time.Now(), Direct: len(seeds.Lookupds) == 0}
	viewOf := func(ctx context.Context, n Node) (Membership, error) { return c.Members(ctx, n.Address) }
	answering := slices.DeleteFunc(At(seeds.Lookupds...), func(n Node) bool {
		return slices.ContainsFunc(found.Failures, func(f Failure) bool { return f.Node.Address == n.Address })
	})
	var wg sync.WaitGroup
	wg.Go(func() { s.SeedViews = Each(ctx, answering, viewOf).OK() })
	wg.Go(func() { s.Views = Each(ctx, found.Nodes, viewOf).OK() })
	wg.Go(func() {
		s.Reports = Each(ctx, found.Nodes, func(ctx context.Context, n Node) (replication.Report, error) { return c.Volumes(ctx, n.Address) }).OK()
	})
	s.Stats = c.Gather(ctx, found.Nodes, Filter{})
	wg.Wait()

	missing := found.Failures
	if !s.Direct {
		s.Lookupds, missing = found.Failures, Missing(found.Nodes, s.Gossip()...)
	}
	for _, f := range missing {
		s.Stats = append(s.Stats, Result[Stats]{Node: f.Node, Err: f.Err})
	}
	return s
}

// Gossip returns the views of the daemons that gossip, the lookupds' first.
func (s Survey) Gossip() (views []Membership) {
	for _, r := range slices.Concat(s.SeedViews, s.Views) {
		if r.Value.Gossip {
			views = append(views, r.Value)
		}
	}
	return views
}

// Volumes returns the replicated volumes, sorted by id. It is never nil.
func (s Survey) Volumes() []replication.Volume {
	volumes := SumVolumes(s.Reports)
	if !s.Direct {
		return volumes
	}
	// Of one that a node which was not asked leads, only gossip can tell.
	for _, r := range s.Reports {
		for _, heard := range r.Value.Volumes {
			asked := slices.ContainsFunc(s.Stats, func(r Result[Stats]) bool { return r.Node.Name == heard.Leader })
			if i := slices.IndexFunc(volumes, func(v replication.Volume) bool { return v.ID == heard.ID }); heard.Leader != "" && !asked {
				volumes[i] = heard
			}
		}
	}
	return volumes
}
