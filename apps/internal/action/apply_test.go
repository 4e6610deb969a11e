package action

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

func TestApplyPassesThroughNoThirdValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	somePolicies := func() (policies []policy.Policy) {
		for _, pattern := range []string{"*", "a*", "*b", "ab*", "ab", "abc"} {
			p := policy.Policy{Topic: pattern, Fields: Fields{}}
			for _, field := range []string{"max_age", "retention"} {
				if hours := random.IntN(6); hours > 2 {
					p.Fields[field] = json.RawMessage(fmt.Sprintf(`"%dh"`, hours))
				}
			}
			if random.IntN(3) > 0 {
				policies = append(policies, p)
			}
		}
		return policies
	}
	values := func(policies []policy.Policy) (all []time.Duration) {
		set := policy.NewSet(policies, nil)
		for _, topic := range []string{"x", "a", "b", "ab", "abb", "abc"} {
			all = append(all, set.Topic(topic, false).MaxAge, set.Topic(topic, false).Retention)
		}
		return all
	}
	for range 200 {
		known, r := fleet.Policies{Policies: somePolicies()}, Request{Policies: somePolicies(), Prune: true}
		old, want := values(known.Policies), values(r.Policies)
		edits, err := r.edits(known)
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range edits {
			known.Policies = e.applyTo(known)
			for i, got := range values(known.Policies) {
				if got != old[i] && got != want[i] {
					t.Fatalf("%v goes to %v by way of %v, after it %s; all edits: %v", old[i], want[i], got, e, edits)
				}
			}
		}
		if left := r.writes(known); len(left) > 0 || !slices.Equal(values(known.Policies), want) {
			t.Fatalf("after %v, there is still %v", edits, left)
		}
	}
}

func TestAnExceptionComesFirstThoughItsScopeMustWait(t *testing.T) {
	r := Request{Policies: []policy.Policy{
		{Topic: "*", Fields: Fields{"max_age": json.RawMessage(`"1h"`), "replicas": json.RawMessage(`3`)}},
		{Topic: "a", Fields: Fields{"max_age": json.RawMessage(`"none"`), "scope": json.RawMessage(`"cluster"`)}},
	}}
	edits, err := r.edits(fleet.Policies{})
	want := `[makes the policy a (max_age: unset -> "none") makes the policy * (max_age: unset -> "1h"; replicas: unset -> 3) ` +
		`changes the policy a (scope: unset -> "cluster")]`
	if got := fmt.Sprint(edits); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}
