package cluster

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

var errOtherCluster = fmt.Errorf("%w. Correct --join; "+
	"or, to move this daemon on purpose, stop it, delete cluster.state from its data directory if it has one, and start it again", ErrOtherCluster)

// mergeLineageLocked takes note of the lineage on a message. If it fails, the rest of
// the message must be ignored.
func (m *Member) mergeLineageLocked(other view.Lineage) error {
	if m.lineage.Foreign(other) {
		return errOtherCluster
	}
	m.setLineageLocked(m.lineage.Joined(other))
	return nil
}

func (m *Member) setLineageLocked(l view.Lineage) {
	if l.Founded && (!m.lineage.Founded || !slices.Equal(l.IDs, m.lineage.IDs)) {
		m.unadvertised = true
		m.requestSaveLocked()
	}
	m.lineage = l
}

// seedsKey identifies a seed list, in any order.
func seedsKey(seeds []string) string {
	return fmt.Sprintf("%016x", view.Hash(slices.Compact(slices.Sorted(slices.Values(seeds)))...))
}

// reachedSeed notes that the seed list leads to this member's own cluster.
//
// If that is the list with which the node first looked for a cluster, its
// profile says so from now on. A split can make such nodes found two clusters,
// and the list that they share is the permission to merge them. A lookupd
// cannot know that its list is its first.
func (m *Member) reachedSeed() {
	m.lock()
	m.wait.placed = true
	first := m.opts.Save != nil && len(m.wait.savedIDs) == 0
	if first && m.firstSeeds == "" {
		m.firstSeeds = seedsKey(m.opts.Gossip.Join)
		m.requestSaveLocked()
	}
	m.maybeEndWaitLocked()
	m.unlock()
	if first {
		m.editProfile(view.SelfSlot, func(p *view.Profile) { p.Seeds = seedsKey(m.opts.Gossip.Join) })
	}
}

// startedFromLocked reports whether a live member started from a seed list.
func (m *Member) startedFromLocked(seeds string) bool {
	for member := range m.peers {
		if seeds != "" && m.view.Profile(member).Seeds == seeds {
			return true
		}
	}
	return seeds != "" && m.view.Profile(m.view.Member()).Seeds == seeds
}
