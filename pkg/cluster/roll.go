package cluster

import (
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

// An Absence is an nsqd whose data directory the cluster has had, and lacks.
// It ends when that is back, or with [Member.Forget].
type Absence struct {
	ID      MemberID `json:"id"`
	Address string   `json:"address"` // see [Node.Place]
	// Unfinished counts the messages that it had, if it was stopped and could say so.
	Unfinished int64 `json:"unfinished,omitempty"`
	// Replaced says that a node with another data directory has its address.
	Replaced bool `json:"replaced,omitempty"`
}

// enrolLocked keeps an nsqd that gossips on the roll.
func (m *Member) enrolLocked(now time.Time) {
	if m.opts.Role != NSQD || m.port == nil || m.opts.Save == nil || m.left {
		return
	}
	m.view.Enrol(view.Enrolment{Identity: string(m.ID()), Place: m.opts.Node.Place()}, now)
	if !m.opts.Lost {
		return
	}
	// It has kept its messages, and lost only the file with its identity.
	for _, a := range m.absencesLocked(now) {
		if a.Address == m.opts.Node.Place() {
			m.view.Strike(string(a.ID), now)
		}
	}
}

// noteGoodbye records what an nsqd that has stopped still had. One that had
// nothing is not missed.
func (m *Member) noteGoodbye(member string, unfinished int64) {
	m.edit(func(v *view.View, now time.Time) {
		for _, n := range v.Roll(now) {
			switch {
			case n.Identity != view.IdentityOf(member) || m.left:
			case unfinished == 0:
				v.Strike(n.Identity, now)
			default:
				n.Unfinished = unfinished
				v.Enrol(n, now)
			}
		}
	})
}

// absencesLocked returns the nodes on the roll that are not running. It is never nil.
func (m *Member) absencesLocked(now time.Time) []Absence {
	running, places := map[string]bool{}, map[string]bool{}
	for _, member := range m.runningLocked() {
		running[view.IdentityOf(member)] = true
		if about := m.view.Profile(member); about.Role == NSQD {
			places[about.Node.Place()] = true
		}
	}
	absences := []Absence{}
	for _, n := range m.view.Roll(now) {
		if !running[n.Identity] {
			absences = append(absences, Absence{MemberID(n.Identity), n.Place, n.Unfinished, places[n.Place]})
		}
	}
	return absences
}

// runningLocked returns the live members, this one included. Of those with one
// gossip address only the last to start can be running, whatever probes have yet to find.
func (m *Member) runningLocked() (members []string) {
	latest := map[string]string{}
	for _, p := range m.peers {
		if other, ok := latest[p.address]; !ok || m.view.Profile(p.name).Since > m.view.Profile(other).Since {
			latest[p.address] = p.name
		}
	}
	latest[m.opts.Node.RemoteAddress] = m.view.Member()
	for _, member := range latest {
		members = append(members, member)
	}
	return members
}

// Forget takes an operator's word that a node, named by its identity or its HTTP
// address, is gone for good. No member lists it as lost or absent any more, and
// this one does not wait for its policies. One that is running is left alone.
func (m *Member) Forget(node string) {
	m.edit(func(v *view.View, now time.Time) {
		identities := []string{}
		for _, d := range m.departed {
			if d.Place() == node || string(d.ID()) == node {
				identities = append(identities, string(d.ID()))
			}
		}
		for _, a := range m.absencesLocked(now) {
			if a.Address == node || string(a.ID) == node {
				identities = append(identities, string(a.ID))
			}
		}
		for _, identity := range identities {
			v.Strike(identity, now)
		}
		running := m.runningLocked()
		for _, identity := range append(identities, node) {
			if !slices.ContainsFunc(running, func(member string) bool { return view.IdentityOf(member) == identity }) {
				m.departed = slices.DeleteFunc(m.departed, func(d Peer) bool { return string(d.ID()) == identity })
				delete(m.book.contacts, identity)
				delete(m.wait.unheard, identity)
			}
		}
		m.requestSaveLocked()
		m.maybeEndWaitLocked()
	})
}
