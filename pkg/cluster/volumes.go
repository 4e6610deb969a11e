package cluster

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/replication"
)

const (
	// lookupHold is the longest that a lookup waits for a volume's new leader.
	lookupHold = 3 * time.Second
	// maxHeldLookups bounds those that wait. More are answered at once.
	maxHeldLookups = 4096
)

// A Host is a live nsqd that gossips, as a place for copies of volumes.
type Host struct {
	ID MemberID
	Node
	Capable bool // it obeys the policy fields replicas and scope
	Holds   bool // it takes copies of others' volumes now
	Volumes []string
}

// Hosts returns the live nsqds that gossip, this one included, sorted by
// identity. It never waits. Do not change the result.
func (m *Member) Hosts() []Host {
	m.publish.mu.Lock()
	defer m.publish.mu.Unlock()
	return m.publish.hosts
}

func (m *Member) listHostsLocked() (hosts []Host) {
	profiles := m.view.Hosts()
	for _, member := range slices.Sorted(maps.Keys(profiles)) {
		p := profiles[member]
		h := Host{
			ID: MemberID(view.IdentityOf(member)), Node: p.Node,
			Capable: slices.Contains(p.Capabilities, replication.Capability),
			Holds:   holdsCopies(p),
		}
		for _, c := range p.Copies {
			h.Volumes = append(h.Volumes, c.Volume)
		}
		hosts = append(hosts, h)
	}
	return hosts
}

func holdsCopies(p view.Profile) bool {
	return slices.Contains(p.Capabilities, replication.HoldsCapability) && !p.Node.Draining
}

// AnnounceCopies tells the cluster what [Options.Copies] returns now, if that
// has changed in more than its figures. Peers learn of it no sooner than of the
// names that were added before. Calls must not overlap.
func (m *Member) AnnounceCopies() {
	var copies []replication.Copy
	for _, c := range m.ownCopies() {
		copies = append(copies, c.ForGossip(string(m.ID())))
	}
	m.editProfile(view.SelfSlot, func(p *view.Profile) {
		if (len(p.Copies) == 0) != (len(copies) == 0) {
			m.requestSaveLocked() // see [view.View.Held]
		}
		p.Copies = copies
	})
}

func (m *Member) ownCopies() []replication.Copy {
	if m.opts.Copies == nil {
		return nil
	}
	return m.opts.Copies()
}

func (m *Member) getVolumes(w http.ResponseWriter, _ *httpapi.Request) error {
	report := replication.Report{Volumes: []replication.Volume{}, Copies: append([]replication.Copy{}, m.ownCopies()...)}
	m.lock()
	hosts, self := m.view.Hosts(), m.view.Member()
	report.Replicating = m.policySetLocked().Replicates()
	report.Homes = append([]string{}, m.policySetLocked().HomeVolumes()...)
	report.Holders, report.Incapable = m.capacityLocked()
	m.unlock()
	if p, ok := hosts[self]; ok {
		p.Copies = report.Copies
		hosts[self] = p
	}
	volumes := view.Accounts(hosts)
	for _, id := range slices.Sorted(maps.Keys(volumes)) {
		for i, a := range volumes[id] {
			volumes[id][i].Exact = a.Node == string(m.ID())
		}
		report.Volumes = append(report.Volumes, volumes[id].Volume())
	}
	return httpapi.JSON(w, report)
}

// holdLookup waits while a topic's volume is between two leaders. go-nsq looks
// a topic up once when a connection closes, and then not for a minute.
func (m *Member) holdLookup(ctx context.Context, topic string) {
	failingOver := func() (bool, <-chan struct{}) {
		m.lock()
		defer m.unlock()
		return m.view.FailingOver(topic, time.Now()), m.profilesChanged
	}
	hold, changed := failingOver()
	if !hold {
		return
	}
	select {
	case m.heldLookups <- struct{}{}:
		defer func() { <-m.heldLookups }()
	default:
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupHold)
	defer cancel()
	for ; hold; hold, changed = failingOver() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// capacityLocked counts the nodes that take copies, and lists the nsqds that
// would answer OK with one copy whatever the cluster's policies say.
func (m *Member) capacityLocked() (holders int, incapable []string) {
	incapable = []string{}
	for _, h := range m.Hosts() {
		if !h.Capable {
			incapable = append(incapable, h.Place())
		} else if h.Holds {
			holders++
		}
	}
	for _, n := range m.view.V1Nodes() {
		incapable = append(incapable, n.HTTPAddress())
	}
	slices.Sort(incapable)
	return holders, incapable
}

// checkReplicasLocked refuses a policy that newly asks for copies or for homes, if the
// cluster can't keep them. One that already does may be changed during an outage.
func (m *Member) checkReplicasLocked(old, next policy.Policy) error {
	if asksMore := next.Replicates() && !old.Replicates() || next.ClusterScoped() && !old.ClusterScoped(); !asksMore {
		return nil
	}
	switch holders, incapable := m.capacityLocked(); {
	case len(incapable) > 0:
		return httpapi.Errorf(http.StatusConflict, "CANNOT_REPLICATE",
			"these nodes would ignore replicas and scope, and keep one copy: %s; upgrade them, and give each --join", someOf(incapable))
	case holders < replication.Copies:
		return httpapi.Errorf(http.StatusConflict, "CANNOT_REPLICATE",
			"%d copies need as many live nodes that hold them, and the cluster has %d; a node that drains or has --hold-replicas=false holds none",
			replication.Copies, holders)
	}
	return nil
}

// reportIncapableLocked logs the nodes that have joined since such a policy was set.
func (m *Member) reportIncapableLocked() {
	if _, incapable := m.capacityLocked(); len(incapable) > 0 && m.policySetLocked().Replicates() {
		m.log.warnThrottled("incapable", "GOSSIP: a policy sets replicas, but these nodes ignore it and keep one copy of what they are sent; "+
			"upgrade them, and give each --join", "nodes", someOf(incapable))
	}
}

// someOf lists the first few names.
func someOf(names []string) string {
	const most = 8
	if len(names) > most {
		return strings.Join(names[:most], ", ") + " and others"
	}
	return strings.Join(names, ", ")
}
