package replication

import (
	"fmt"
	"reflect"
	"testing"
	"time"
)

func members(states ...string) (list []Member) {
	for i, state := range states {
		list = append(list, Member{Node: string(rune('a' + i)), Voter: true, State: state})
	}
	return list
}

func TestAccountsAddUpToAVolume(t *testing.T) {
	whole := members(inStep, inStep, inStep)
	serves := func(node string, term uint64, list []Member) Account {
		return Account{Address: node, Copy: Copy{Leader: node, Term: term, Serving: true, Members: list}}
	}
	follows := func(leader string, term uint64) Account { return Account{Copy: Copy{Leader: leader, Term: term}} }
	lost := Account{Copy: Copy{Term: 2, Lost: true, Members: whole}}
	for _, tc := range []struct {
		name     string
		accounts Accounts
		want     string // the leader, whether it is whole, and the number of members
	}{
		{"all agree", Accounts{serves("a", 2, whole), follows("a", 2), follows("a", 2)}, "a true 3"},
		{"a copy is away", Accounts{serves("a", 2, members(inStep, inStep, "away"))}, "a false 3"},
		{"a replacement is under way", Accounts{serves("a", 2, members(inStep, inStep, inStep, "leaving"))}, "a false 4"},
		{"one follower is cut off", Accounts{serves("a", 2, whole), follows("a", 2), lost}, "a true 3"},
		{"the leader was killed", Accounts{serves("a", 2, whole), lost, lost}, " false 3"},
		{"the next has yet to serve", Accounts{serves("a", 2, whole), follows("b", 3)}, " false 3"},
		{"the next serves", Accounts{serves("a", 2, whole), serves("b", 3, members("away", inStep, inStep))}, "b false 3"},
		{"one copy is left", Accounts{lost}, " false 3"},
	} {
		v := tc.accounts.Volume()
		if got := fmt.Sprint(v.Leader, " ", v.Whole, len(v.Members)); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestFiguresStayOutOfGossip(t *testing.T) {
	busy := Copy{Leader: "a", Applied: 9, Members: []Member{{Node: "b", Lag: 3, Away: time.Second}}}
	if got, want := busy.ForGossip("a"), (Copy{Leader: "a", Members: []Member{{Node: "b"}}}); !reflect.DeepEqual(got, want) {
		t.Errorf("the leader announces %+v, want %+v", got, want)
	}
	if got, want := busy.ForGossip("b"), (Copy{Leader: "a"}); !reflect.DeepEqual(got, want) {
		t.Errorf("a follower announces %+v, want %+v", got, want)
	}
}
