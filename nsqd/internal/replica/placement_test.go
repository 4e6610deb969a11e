package replica

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func threeVoters() membership {
	return membership{Index: 1, NextID: 4, Founder: "a", Members: []member{
		{ID: 1, Node: "a", Voter: true}, {ID: 2, Node: "b", Voter: true}, {ID: 3, Node: "c", Voter: true},
	}}
}

func TestNextChange(t *testing.T) {
	// Each member is described by words. The first, on node a, leads.
	for _, tc := range []struct{ members, candidates, want string }{
		{",,", "d", ""},
		{",,away", "d", ""},
		{",,away overdue", "d", "ConfChangeAddLearnerNode d"},
		{",,away overdue", "c", ""},
		{",,away gone", "c", "ConfChangeAddLearnerNode c"},
		{",,away gone", "", ""},
		{",,leaving", "d", "ConfChangeAddLearnerNode d"},
		{",,away gone,learner behind", "e", ""},
		{",,away gone,learner", "e", "ConfChangeAddNode d"},
		{",,away gone,learner away overdue", "e", "ConfChangeRemoveNode d"},
		{",,,learner", "", "ConfChangeRemoveNode d"},
		{",,away gone,", "", "ConfChangeRemoveNode c"},
		{",behind,away gone,behind", "", ""},
		{"leaving,,,", "", ""},
		{",,,", "", "ConfChangeRemoveNode d"},
		{"", "d", "ConfChangeAddLearnerNode d"},
	} {
		m := membership{Founder: "a", NextID: 1}
		var verdicts []verdict
		for i, words := range strings.Split(tc.members, ",") {
			is := func(word string) bool { return strings.Contains(words, word) }
			x := member{ID: m.NextID, Node: string(rune('a' + i)), Voter: !is("learner")}
			m.Members, m.NextID = append(m.Members, x), m.NextID+1
			verdicts = append(verdicts, verdict{
				member: x, gone: is("gone"), overdue: is("overdue"), leaving: is("leaving"),
				inTouch: !is("away"), inStep: !is("away") && !is("behind"),
			})
		}
		var candidates []Node
		for _, name := range tc.candidates {
			candidates = append(candidates, Node{ID: string(name)})
		}
		got := ""
		if ch, ok := nextChange(m, 1, verdicts, candidates, nil); ok {
			x, found := ch.next.find(ch.id)
			if !found {
				x, _ = m.find(ch.id)
			}
			got = fmt.Sprint(ch.kind, " ", x.Node)
		}
		if got != tc.want {
			t.Errorf("%q with candidates %q: got %q, want %q", tc.members, tc.candidates, got, tc.want)
		}
	}
}

func TestCopyGoesToAnotherZoneThenHostThenTheEmptiestNode(t *testing.T) {
	beside := []Node{{Zone: "x", Host: "h"}}
	candidates := []Node{
		{ID: "founder", Zone: "x", Host: "h", Volumes: make([]ID, 9)},
		{ID: "other zone", Zone: "y", Host: "h", Volumes: make([]ID, 3)},
		{ID: "other host, empty", Zone: "x", Host: "i", Volumes: make([]ID, 1)},
		{ID: "other host", Zone: "x", Host: "j", Volumes: make([]ID, 2)},
		{ID: "same host", Zone: "x", Host: "h"},
	}
	for i, want := range candidates {
		rest := slices.Clone(candidates[i:])
		slices.Reverse(rest)
		if got, _ := chooseNode(rest, beside, "founder"); got.ID != want.ID {
			t.Errorf("got %s, want %s", got.ID, want.ID)
		}
	}
}
