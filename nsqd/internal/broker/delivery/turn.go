package delivery

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/pkg/policy"
)

// This file has how the parts of an ordered channel take turns: one delivers at
// a time, and none while a part before it has anything that it could deliver.

// A Rank says which of a topic's parts has the older messages. The lowest does.
type Rank int32

// The ranks.
const (
	Foreign Rank = iota // in a volume that another node has filled
	Former              // in a volume of this node's that takes no more of the topic's publishes
	Home                // where new publishes go
)

// A need is what a part of an ordered channel asks of the others.
type need int32

const (
	idle       need = iota
	waiting         // those after it must wait
	delivering      // all must wait
)

// Rank returns what SetRank has set.
func (s *Source) Rank() Rank { return Rank(s.rank.Load()) }

// SetRank takes effect with each channel's next SetPolicy.
func (s *Source) SetRank(r Rank) { s.rank.Store(int32(r)) }

// ranked returns the parts by rank, and within one as they joined.
func (m members) ranked() []*Channel {
	return slices.SortedStableFunc(slices.Values(m.parts), func(a, b *Channel) int {
		return cmp.Compare(a.source.Rank(), b.source.Rank())
	})
}

// hasTurnLocked reports whether the other parts let c deliver.
func (c *Channel) hasTurnLocked() bool {
	g := c.group.Load()
	if !c.siblings || c.policy.Order == policy.OrderNone || g == nil {
		return true
	}
	rank, joinedBefore := c.source.Rank(), true
	for _, other := range g.load().parts {
		if other == c {
			joinedBefore = false
			continue
		}
		before := other.source.Rank() < rank || other.source.Rank() == rank && joinedBefore
		if n := need(other.need.Load()); n == delivering || n == waiting && before {
			return false
		}
	}
	return true
}

// tellNeedLocked lets the other parts know how c stands. A message that was
// published with a delay holds up nothing, as within one part.
func (c *Channel) tellNeedLocked() {
	n := idle
	if c.policy.Order != policy.OrderNone {
		if counts := c.queue.Counts(); counts.InFlight > 0 {
			n = delivering
		} else if counts.Ready+counts.Dying+c.queue.DeferredRetries() > 0 {
			n = waiting
		}
	}
	if old := need(c.need.Load()); old != n {
		if c.need.Store(int32(n)); n < old {
			c.wakeSiblingsLocked()
		}
	}
}

func (c *Channel) wakeSiblingsLocked() {
	if g := c.group.Load(); c.siblings && g != nil {
		for _, other := range g.load().parts {
			if other != c {
				other.wakeJob.Within(0)
			}
		}
	}
}
