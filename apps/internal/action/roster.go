package action

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
)

// A Roster is the daemons that an action concerns.
type Roster struct {
	Nodes   []fleet.Node
	Missing fleet.Failures // nodes that are known, and can't be asked
	// Lookupds keep names. An nsqd that stands in for one is passed over.
	Lookupds []fleet.Node
	// Entries are the daemons through which to write a policy, before any node is tried.
	Entries []fleet.Node
}

// ErrStopped is the failure of a node that has said goodbye to the cluster.
var ErrStopped = errors.New("it is stopped")

var errUnlisted = errors.New("the cluster no longer lists it")

// Departed returns the nodes that gossip knows of and that are not listed: those that
// are lost, or were stopped other than by a drain that emptied them.
func Departed(view fleet.Membership, listed []fleet.Node) (gone fleet.Failures) {
	add := func(n fleet.Node, why error) {
		if !slices.ContainsFunc(listed, func(other fleet.Node) bool { return other.Name == n.Name }) &&
			!slices.ContainsFunc(gone, func(f fleet.Failure) bool { return f.Node.Name == n.Name }) {
			gone = append(gone, fleet.Failure{Node: n, Err: why})
		}
	}
	for _, m := range view.Members {
		switch n := (fleet.Node{Name: m.HTTPAddress(), Profile: m.Profile}); {
		case m.Role != "nsqd":
		case m.State == "lost":
			add(n, fleet.ErrLost)
		case m.State == "left" && !m.Draining:
			add(n, ErrStopped)
		}
	}
	for _, a := range view.Absent {
		if !a.Replaced {
			add(fleet.Node{Name: a.Address, Member: a.ID}, fleet.ErrLost)
		}
	}
	return gone
}

// withoutNSQDs returns the lookupds that are not nsqds. Those have the same routes
// for names, but there they delete messages too.
func (c Cluster) withoutNSQDs(ctx context.Context, lookupds []fleet.Node) fleet.Results[fleet.Info] {
	infos := fleet.Each(ctx, lookupds, func(ctx context.Context, n fleet.Node) (fleet.Info, error) { return c.Client.Info(ctx, n.Address) })
	return slices.DeleteFunc(infos, func(r fleet.Result[fleet.Info]) bool { return r.Value.StartTime != 0 })
}
