package replica

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/pkg/replication"
)

// This file decides who should have a volume. It does no I/O and reads no clock.

// A verdict is what a leader makes of a member.
type verdict struct {
	member
	// Gone members will not be back. They, and those that are overdue or
	// leaving, are to be replaced.
	gone, overdue, leaving bool
	// inTouch ones answer, and those that are inStep have all but the last moment's entries.
	inTouch, inStep bool
}

func (v verdict) unwanted() bool { return v.gone || v.overdue || v.leaving }

// nextChange returns the next step toward three good voters, if there is one.
// Members are added before others are removed, and the leader is never removed:
// it must hand over the lead first. Candidates are the nodes that could get a
// copy, and nodes has all that are alive.
func nextChange(m membership, leader uint64, verdicts []verdict, candidates, nodes []Node) (change, bool) {
	var voters, wanted []verdict
	for _, v := range verdicts {
		if v.Voter {
			voters = append(voters, v)
		}
		if v.Voter && !v.unwanted() {
			wanted = append(wanted, v)
		}
	}
	if i := slices.IndexFunc(verdicts, func(v verdict) bool { return !v.Voter }); i >= 0 {
		switch learner := verdicts[i]; {
		case learner.unwanted() || len(wanted) >= replication.Copies:
			return m.remove(learner.ID), true
		case learner.inStep:
			return m.promote(learner.ID), true
		}
		return change{}, false
	}
	if len(voters) > replication.Copies {
		return removeSurplus(m, leader, voters)
	}
	if len(wanted) >= replication.Copies {
		return change{}, false
	}
	// A node can get a new copy in place of one that is gone, but not a second.
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(n Node) bool {
		return slices.ContainsFunc(voters, func(v verdict) bool { return v.Node == n.ID && !v.gone })
	})
	beside := slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool {
		return !slices.ContainsFunc(wanted, func(v verdict) bool { return v.Node == n.ID })
	})
	if n, ok := chooseNode(candidates, beside, m.Founder); ok {
		return m.add(n), true
	}
	return change{}, false
}

// removeSurplus removes the least useful voter, if the others can do without it.
func removeSurplus(m membership, leader uint64, voters []verdict) (change, bool) {
	worst := slices.MaxFunc(voters, func(a, b verdict) int {
		return cmp.Or(
			compareBools(a.gone, b.gone), compareBools(a.overdue, b.overdue), compareBools(a.leaving, b.leaving),
			compareBools(!a.inStep, !b.inStep), compareBools(a.ID != leader, b.ID != leader),
			compareBools(a.Node != m.Founder, b.Node != m.Founder), cmp.Compare(a.ID, b.ID))
	})
	inStep := 0
	for _, v := range voters {
		if v.inStep && v.ID != worst.ID {
			inStep++
		}
	}
	return m.remove(worst.ID), worst.ID != leader && inStep > (len(voters)-1)/2
}

// chooseNode returns the best place for a copy beside some others: the founder,
// or else another zone, another host, and the fewest copies.
func chooseNode(candidates, beside []Node, founder string) (Node, bool) {
	if len(candidates) == 0 {
		return Node{}, false
	}
	sharing := func(n Node, place func(Node) string) (count int) {
		for _, other := range beside {
			if place(n) == place(other) {
				count++
			}
		}
		return count
	}
	zone, host := func(n Node) string { return n.Zone }, func(n Node) string { return n.Host }
	return slices.MinFunc(candidates, func(a, b Node) int {
		return cmp.Or(
			compareBools(a.ID != founder, b.ID != founder),
			cmp.Compare(sharing(a, zone), sharing(b, zone)), cmp.Compare(sharing(a, host), sharing(b, host)),
			cmp.Compare(len(a.Volumes), len(b.Volumes)))
	}), true
}

// compareBools puts false first.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return +1
	}
	return -1
}
