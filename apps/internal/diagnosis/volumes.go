package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/replication"
)

// VolumeTrouble says why a volume is not whole.
func VolumeTrouble(v replication.Volume) string {
	causes := []string{fmt.Sprintf("%d of %d copies are in step", v.InStep(), replication.Copies)}
	if v.Leader == "" {
		causes[0] = "it has no leader"
	}
	for _, m := range v.Members {
		if m.InStep() {
			continue
		}
		text := m.Address + " is " + strings.ReplaceAll(m.State, "_", " ")
		if m.Lag > 0 {
			text += fmt.Sprintf(", %d behind", m.Lag)
		}
		causes = append(causes, text)
	}
	if v.Problem != "" {
		causes = append(causes, v.Problem)
	}
	return strings.Join(causes, "; ")
}

func (e *exam) checkVolumes() {
	volumes := e.Volumes()
	for _, v := range volumes {
		switch at := (Place{Volume: v.ID}); {
		case v.Leader == "":
			e.add(Critical, noLeader, at, "It takes and delivers nothing: %s.", VolumeTrouble(v))
		case !v.Whole:
			e.add(Warning, fewCopies, at, "%s.", VolumeTrouble(v))
		case v.Problem != "":
			e.add(Notice, volumeFault, at, "%s.", v.Problem)
		}
	}
	i := slices.IndexFunc(e.Reports, func(r fleet.Result[replication.Report]) bool { return r.Value.Replicating })
	if i >= 0 {
		e.checkCapacity(e.Reports[i].Value, volumes)
	}
	if views := e.Gossip(); len(views) > 0 && (i >= 0 || len(volumes) > 0) {
		e.checkFailover(views[0])
	}
}

// checkCapacity asks whether the cluster can keep the copies that a policy asks for.
func (e *exam) checkCapacity(r replication.Report, volumes []replication.Volume) {
	for _, name := range r.Incapable {
		e.add(Critical, noReplicas, Place{Node: name}, "It ignores the policy field replicas, and answers OK with one copy.")
	}
	for _, id := range r.Homes {
		if !slices.ContainsFunc(volumes, func(v replication.Volume) bool { return v.ID == id }) {
			e.add(Critical, noHome, Place{Volume: id}, "A policy keeps topics in this volume, and no live node has a copy.")
		}
	}
	if r.Holders < replication.Copies {
		e.add(Warning, fewHolders, Place{}, "A policy asks for %d copies, and only %s can hold one.", replication.Copies, count(r.Holders, "live node"))
	}
}

func (e *exam) checkFailover(view fleet.Membership) {
	for _, m := range view.Members {
		if m.Role == "nsqlookupd" && m.State == "alive" && !slices.Contains(m.Capabilities, replication.Capability) {
			e.add(Notice, slowFailover, Place{Lookupd: m.HTTPAddress()}, "It answers lookups during a failover, so consumers may wait for their next poll.")
		}
	}
	if !view.Encrypted {
		e.add(Notice, noGossipKey, Place{}, "Replicated messages cross the network in the clear, and whoever reaches a gossip port is a member.")
	}
}
