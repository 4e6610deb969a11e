package policy

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestIndexAgreesWithMatch(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	word := func(letters string) string {
		b := make([]byte, rng.IntN(6))
		for i := range b {
			b[i] = letters[rng.IntN(len(letters))]
		}
		return string(b)
	}
	for range 200 {
		patterns := map[string]string{}
		for range 30 {
			p := word("ab*")
			patterns[p] = p
		}
		x := newIndex(patterns)
		for range 30 {
			name := word("aaabbb*")
			var want []string
			for p := range patterns {
				if Match(p, name) {
					want = append(want, p)
				}
			}
			if slices.Sort(want); !slices.Equal(slices.Sorted(x.matching(name)), want) {
				t.Fatalf("%q matches %q, want %q", name, slices.Sorted(x.matching(name)), want)
			}
		}
	}
}

func TestIndexSpreadsSimilarGlobs(t *testing.T) {
	patterns := map[string]bool{}
	for i := range 1000 {
		patterns[fmt.Sprintf("a.long.shared.prefix.*.%d", i)] = true
	}
	for part, globs := range newIndex(patterns).globs {
		if len(globs) > 1 {
			t.Fatalf("a name with %q in it is tried on %d globs", part, len(globs))
		}
	}
}

func TestLongChainOfForwardsIsNotWalked(t *testing.T) {
	const length = 2000
	var chain []Policy
	for i := range length {
		target := json.RawMessage(fmt.Sprintf(`"t%d"`, i+1))
		chain = append(chain, Policy{Topic: fmt.Sprint("t", i), Channel: "c", Fields: map[string]json.RawMessage{"forward_to": target}})
	}
	s := NewSet(chain, nil)
	if n := testing.AllocsPerRun(1, func() { _, _ = s.CheckLoops(), s.Channel("t1", "c", false) }); n > 100 {
		t.Errorf("%v allocations", n)
	}
	chain[length-1].Fields["forward_to"] = json.RawMessage(`"t1"`)
	s = NewSet(chain, nil)
	if s.CheckLoops() == nil || s.Channel("t0", "c", false).ForwardTo != "t1" || s.Channel("t9", "c", false).ForwardTo != "" {
		t.Error("the loop was missed, or the way into it was taken for part of it")
	}
}
