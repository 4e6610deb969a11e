package view

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/replication"
)

// failoverLimit is how long a volume that has lost its leader is expected to
// get another. It covers an election after a silent loss, and a handover.
const failoverLimit = 5 * time.Second

// A lead is what a view remembers of who serves a volume.
type lead struct {
	member string // who last did
	term   uint64
	doubts int       // the members that have said otherwise since
	lostAt time.Time // zero while it does
}

// Hosts returns the live nsqds that gossip, by member name. It leaves out those
// that a later start has replaced, with the same identity or at the same address.
func (v *View) Hosts() map[string]Profile {
	hosts, newest := map[string]Profile{}, map[string]Stamp{}
	for member, r := range v.records {
		if p := r.self(); p.Role == NSQD {
			hosts[member] = p
			for _, key := range []string{IdentityOf(member), p.Node.Place()} {
				newest[key] = max(newest[key], p.Since)
			}
		}
	}
	maps.DeleteFunc(hosts, func(member string, p Profile) bool {
		return member != v.name && p.Since < max(newest[IdentityOf(member)], newest[p.Node.Place()])
	})
	return hosts
}

// Accounts groups by volume what the hosts say of their copies, in a fixed order.
func Accounts(hosts map[string]Profile) map[string]replication.Accounts {
	volumes := map[string]replication.Accounts{}
	for _, member := range slices.Sorted(maps.Keys(hosts)) {
		p := hosts[member]
		for _, c := range p.Copies {
			volumes[c.Volume] = append(volumes[c.Volume], replication.Account{Node: IdentityOf(member), Address: p.Node.Place(), Copy: c})
		}
	}
	return volumes
}

// trackLeads notes which volumes have lost their leaders, or have new ones.
func (v *View) trackLeads(now time.Time) {
	hosts := v.Hosts()
	members := make(map[string]string, len(hosts)) // by identity
	for member := range hosts {
		members[IdentityOf(member)] = member
	}
	leads := map[string]lead{}
	for volume, accounts := range Accounts(hosts) {
		l, known := v.leads[volume]
		server, doubts, claimed := accounts.Server()
		if claimed && (server.Term >= l.term && doubts == 0 || server.Term > l.term) {
			l, known = lead{member: members[server.Node], term: server.Term}, true
		}
		if !known {
			continue
		}
		if doubts > l.doubts || l.lostAt.IsZero() && (!claimed || server.Term < l.term) {
			l.doubts, l.lostAt = doubts, now
		}
		leads[volume] = l
	}
	v.leads = leads
}

// FailingOver reports whether a topic may be in a volume that has just lost its
// leader. Gossip does not say which volume holds a topic, so that goes for all
// that the last leader holds or has lately withdrawn.
func (v *View) FailingOver(topic string, now time.Time) bool {
	for _, l := range v.leads {
		if l.lostAt.IsZero() || now.Sub(l.lostAt) >= failoverLimit {
			continue
		}
		if r := v.records[l.member]; r == nil || r.holds(topic, "") || now.Sub(v.withdrawn[topic]) < failoverLimit {
			return true
		}
	}
	return false
}

// Withdraw notes that the member no longer has a channel, or a topic with all its
// channels, which nobody has deleted. The names stay.
func (v *View) Withdraw(topic, channel string, now time.Time) {
	if _, ok := v.own.slots[SelfSlot].find(topic, channel); ok {
		v.commit(Change{Op: opRelease, Topic: topic, Channel: channel, Quiet: true}, now)
	}
}
