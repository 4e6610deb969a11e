package diagnosis

import (
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
)

func (e *exam) checkGossip() {
	for _, r := range e.Views {
		e.checkView(Place{Node: r.Node.Name}, r.Value)
	}
	e.checkDisks()
	// An older daemon knows nothing of tokens, or of what has been forgotten.
	views := e.Gossip()
	if i := slices.IndexFunc(views, func(v fleet.Membership) bool { return v.Absent != nil }); len(views) > 0 {
		e.checkLookupds(views[max(i, 0)])
		e.checkTokens(views[max(i, 0)])
	}
}

// concerns reports whether the survey is about the daemon with a name.
func (e *exam) concerns(name string) bool {
	return !e.Direct || slices.ContainsFunc(e.Stats, func(r fleet.Result[fleet.Stats]) bool { return r.Node.Name == name })
}

// checkView compares one node's view with the list of nodes.
func (e *exam) checkView(at Place, view fleet.Membership) {
	if view.WaitingFor != "" {
		e.add(Critical, waiting, at, "Its policies may be stale, so it expires, dead-letters and forwards nothing, "+
			"and holds back channels with bind or at_most_once. It waits for %s.", view.WaitingFor)
	}
	if len(view.UDPBlocked) > 0 {
		e.add(Warning, udpBlocked, at, "It reaches %s over TCP only, so news is slow.", someOf(view.UDPBlocked))
	}
	switch {
	case !view.Gossip && e.isAlone():
		e.add(Notice, standalone, at, "This node is the whole cluster.")
	case !view.Gossip:
		e.add(Warning, notJoined, at, "It does not gossip, so policies and handovers miss it.")
	case !view.Settled:
		e.add(Warning, notSettled, at, "It has not reached its cluster.")
	default:
		if unseen := e.unseenBy(view); len(unseen) > 0 {
			e.add(Critical, split, at, "It does not gossip with %s.", someOf(unseen))
		}
	}
}

// isAlone reports whether there is one node, which no lookupd was asked about.
func (e *exam) isAlone() bool {
	isNode := func(r fleet.Result[fleet.Membership]) bool {
		return slices.ContainsFunc(r.Value.Members, func(m fleet.Member) bool { return m.Self && m.Role == "nsqd" })
	}
	return len(e.Stats) == 1 && (e.Direct || slices.ContainsFunc(e.SeedViews, isNode))
}

// unseenBy returns the nodes that gossip, and that a view lacks.
func (e *exam) unseenBy(view fleet.Membership) (names []string) {
	seen := make(map[string]bool)
	for _, m := range view.Members {
		seen[m.HTTPAddress()] = seen[m.HTTPAddress()] || m.State != "lost"
	}
	for _, other := range e.Views {
		if other.Value.Gossip && other.Value.Settled && !seen[other.Node.Name] {
			names = append(names, other.Node.Name)
		}
	}
	return names
}

// checkDisks finds the nodes that have come back without their data.
func (e *exam) checkDisks() {
	reported := make(map[string]bool)
	for _, view := range e.Gossip() {
		for _, a := range view.Absent {
			if !a.Replaced || reported[a.Address] || !e.concerns(a.Address) {
				continue
			}
			reported[a.Address] = true
			gone := "whatever it alone had stored is gone"
			if a.Unfinished > 0 {
				gone = "it had " + count(a.Unfinished, "unfinished message")
			}
			e.add(Critical, diskLost, Place{Node: a.Address}, "It has come back without the data directory that it had: %s.", gone)
		}
	}
}

func (e *exam) checkLookupds(view fleet.Membership) {
	for _, m := range view.Members {
		name := m.HTTPAddress()
		reported := slices.ContainsFunc(e.Lookupds, func(f fleet.Failure) bool { return f.Node.Name == name })
		if m.Role == "nsqlookupd" && m.State == "lost" && !reported && e.concerns(name) {
			e.add(Warning, lookupdLost, Place{Lookupd: name}, "It stopped answering gossip %s ago.", roughly(e.At.Sub(m.Since)))
		}
	}
}

// checkTokens passes over a lookupd that has none, which consumers need no token for.
func (e *exam) checkTokens(view fleet.Membership) {
	var sets []setting
	for _, m := range view.Members {
		switch name := m.HTTPAddress(); {
		case m.Tokens == "" || !e.concerns(name):
		case m.Role == "nsqd":
			sets = append(sets, setting{Place{Node: name}, m.Tokens})
		case m.Tokens != fleet.NoTokens:
			sets = append(sets, setting{Place{Lookupd: name}, m.Tokens})
		}
	}
	usual, others := outliers(sets)
	for _, s := range others {
		switch fleet.NoTokens {
		case s.value:
			e.add(Warning, tokensDiffer, s.at, "It has no tokens, and %s has.", usual.at.Subject())
		case usual.value:
			e.add(Warning, tokensDiffer, s.at, "It has tokens, and %s has none.", usual.at.Subject())
		default:
			e.add(Warning, tokensDiffer, s.at, "Its tokens are not those of %s.", usual.at.Subject())
		}
	}
}
