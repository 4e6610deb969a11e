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

var errUnlisted = errors.New("the cluster no longer lists it")

// Departed returns the nodes that an action would miss: those that the cluster does,
// and those that were stopped empty, other than by a drain.
func Departed(view fleet.Membership, listed []fleet.Node) fleet.Failures {
	gone := fleet.Missing(listed, view)
	for _, m := range view.Members {
		n := fleet.Node{Name: m.HTTPAddress(), Profile: m.Profile}
		known := slices.ContainsFunc(listed, func(other fleet.Node) bool { return other.Name == n.Name }) ||
			slices.ContainsFunc(gone, func(f fleet.Failure) bool { return f.Node.Name == n.Name })
		if m.Role == "nsqd" && m.State == "left" && !m.Draining && !known {
			gone = append(gone, fleet.Failure{Node: n, Err: fleet.ErrStopped})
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
