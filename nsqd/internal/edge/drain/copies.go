package drain

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/replication"
)

// judgeCopy says why a node that hands over must wait for its copy of a
// replicated volume. It returns "" if the copy is to stay, as no node can take it.
func judgeCopy(v replica.Status, self cluster.MemberID, hosts []cluster.Host) (reason string) {
	var staying, present int // of the other members
	for _, m := range v.Members {
		if m.Node == string(self) || m.State == replica.Lost {
			continue
		}
		if m.State != replica.Leaving && m.State != replica.Away {
			staying++
		}
		if m.Voter && m.State != replica.Away {
			present++
		}
	}
	hasTaker := slices.ContainsFunc(hosts, func(h cluster.Host) bool {
		return h.Holds && h.ID != self && !slices.ContainsFunc(v.Members, func(m replica.MemberStatus) bool {
			return m.Node == string(h.ID) && m.State != replica.Lost
		})
	})
	switch {
	case v.State == replica.Lost:
	case v.Leader == string(self) && staying > 0:
		return "its lead is being handed over"
	case v.Problem != "":
		return v.Problem
	case hasTaker || staying >= replication.Copies || slices.ContainsFunc(v.Members, func(m replica.MemberStatus) bool { return !m.Voter }):
		return "its copy is being moved to another node"
	case len(v.Members) >= replication.Copies && present <= len(v.Members)/2:
		return fmt.Sprintf("it needs this copy for a majority, as only %d of the others are in touch", present)
	}
	return ""
}
