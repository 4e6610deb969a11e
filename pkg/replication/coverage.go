package replication

import (
	"fmt"
	"slices"
	"strings"
)

// Coverage is what one node says of the replicated volumes, after a request that
// all nodes are sent.
type Coverage struct {
	// Covered has those that it led while it served the request.
	Covered []string `json:"covered,omitempty"`
	// Elsewhere has the others of which it has a copy that the request may concern.
	Elsewhere []string `json:"elsewhere,omitempty"`
}

// Check returns an error if c leaves a volume to others, and none of all has covered it.
func (c Coverage) Check(all []Coverage) error {
	missed := slices.DeleteFunc(slices.Clone(c.Elsewhere), func(volume string) bool {
		return slices.ContainsFunc(all, func(other Coverage) bool { return slices.Contains(other.Covered, volume) })
	})
	if len(missed) == 0 {
		return nil
	}
	return fmt.Errorf("it has a copy of volume %s, which no node led when it was asked: try again", strings.Join(missed, " and "))
}
