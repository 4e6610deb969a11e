package view

import (
	"crypto/rand"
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

// A Lineage tells one cluster from another, whatever their names.
//
// A member starts out with an id of its own, and pools it with those of the
// members that it meets. Once it has the policies of all of them, the cluster
// is founded. Members of founded clusters talk only if they share an id, and a
// member of none takes the ids of the first that it meets.
type Lineage struct {
	IDs     []string `json:"ids,omitempty"` // sorted, and never changed in place
	Founded bool     `json:"founded,omitempty"`
}

// NewLineage returns the lineage of a member that has met no other.
func NewLineage() Lineage { return Lineage{IDs: []string{rand.Text()[:idLength]}} }

// Foreign reports whether l and other are two clusters.
func (l Lineage) Foreign(other Lineage) bool {
	return l.Founded && other.Founded && !Overlap(l.IDs, other.IDs)
}

// Joined returns the lineage of a member that has met another.
func (l Lineage) Joined(other Lineage) Lineage {
	other.IDs = slices.DeleteFunc(slices.Clone(other.IDs), func(id string) bool { return len(id) != idLength })
	switch {
	case len(other.IDs) == 0 || l.Founded && !other.Founded:
		return l
	case other.Founded && !l.Founded:
		l = Lineage{Founded: true}
	}
	limit := maxCandidates
	if l.Founded {
		limit = maxIDs
	}
	ids := slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.IDs, other.IDs))))
	l.IDs = ids[:min(len(ids), limit)]
	return l
}

// Overlap reports whether two lists of cluster ids have one in common.
func Overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(id string) bool { return slices.Contains(b, id) })
}
