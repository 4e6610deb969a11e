package cluster

import (
	"fmt"
	"slices"
)

const (
	// maxCandidates bounds the ids of a cluster that is still forming.
	maxCandidates = 4
	// maxIDs bounds the ids of a cluster, and idLength each of them, so that
	// all fit in memberlist's 512 bytes of metadata.
	maxIDs   = 32
	idLength = 8
)

var errOtherCluster = fmt.Errorf("%w. Correct --join; "+
	"or, to move this daemon on purpose, stop it, delete cluster.state from its data directory if it has one, and start it again", ErrOtherCluster)

// A lineage tells one cluster from another, whatever their names.
//
// A member starts out with an id of its own, and pools it with those of the
// members that it meets. Once it has the policies of all of them, the cluster
// is founded. Members of founded clusters talk only if they share an id, and a
// member of none takes the ids of the first that it meets.
type lineage struct {
	IDs     []string `json:"ids,omitempty"` // sorted, and never changed in place
	Founded bool     `json:"founded,omitempty"`
}

// foreign reports whether l and other are two clusters.
func (l lineage) foreign(other lineage) bool {
	return l.Founded && other.Founded && !overlap(l.IDs, other.IDs)
}

// joined returns the lineage of a member that has met another.
func (l lineage) joined(other lineage) lineage {
	other.IDs = slices.DeleteFunc(slices.Clone(other.IDs), func(id string) bool { return len(id) != idLength })
	switch {
	case len(other.IDs) == 0 || l.Founded && !other.Founded:
		return l
	case other.Founded && !l.Founded:
		l = lineage{Founded: true}
	}
	limit := maxCandidates
	if l.Founded {
		limit = maxIDs
	}
	ids := slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.IDs, other.IDs))))
	l.IDs = ids[:min(len(ids), limit)]
	return l
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(id string) bool { return slices.Contains(b, id) })
}

// meetLocked takes note of the lineage on a message. If it fails, the rest of
// the message must be ignored.
func (m *Member) meetLocked(other lineage) error {
	if m.lineage.foreign(other) {
		return errOtherCluster
	}
	m.setLineageLocked(m.lineage.joined(other))
	return nil
}

func (m *Member) setLineageLocked(l lineage) {
	if l.Founded && (!m.lineage.Founded || !slices.Equal(l.IDs, m.lineage.IDs)) {
		m.unadvertised = true
		m.touchLocked()
	}
	m.lineage = l
}

// seedsKey identifies a seed list, in any order.
func seedsKey(seeds []string) string {
	return fmt.Sprintf("%016x", hashOf(nil, slices.Compact(slices.Sorted(slices.Values(seeds)))...))
}

// reachedSeed notes that the seed list leads to this member's own cluster.
//
// If that is the list with which the node first looked for a cluster, its
// profile says so from now on. A split can make such nodes found two clusters,
// and the list that they share is the permission to merge them. A lookupd
// cannot know that its list is its first.
func (m *Member) reachedSeed() {
	m.mu.Lock()
	m.wait.placed = true
	first := m.opts.Save != nil && len(m.wait.savedIDs) == 0
	if first && m.firstSeeds == "" {
		m.firstSeeds = seedsKey(m.opts.Gossip.Join)
		m.touchLocked()
	}
	m.judgeLocked()
	m.mu.Unlock()
	if first {
		m.describe(selfSlot, func(p *profile) { p.Seeds = seedsKey(m.opts.Gossip.Join) })
	}
}

// startedFromLocked reports whether a live member started from a seed list.
func (m *Member) startedFromLocked(seeds string) bool {
	for _, r := range m.view.records {
		if seeds != "" && r.self().Seeds == seeds {
			return true
		}
	}
	return false
}
