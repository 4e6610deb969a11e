package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func scoped(t *testing.T, topic string, homes ...string) Policy {
	t.Helper()
	return must(t, topic, `{"replicas":3,"scope":"cluster"}`).WithHomes(homes)
}

// Nodes of different versions must agree, so these values may never change.
func TestTheChoiceOfHomeIsFixed(t *testing.T) {
	s := NewSet([]Policy{scoped(t, "*", "a", "b", "c")}, nil)
	var got string
	for i := range 12 {
		got += s.Home(fmt.Sprint("t", i)).Volume
	}
	if want := "cababcababaa"; got != want || s.Home("t").List != 0x3738952c73a591f6 {
		t.Errorf("got %s and the list %#x, want %s", got, s.Home("t").List, want)
	}
}

func TestAReplacedHomeMovesNoOtherTopic(t *testing.T) {
	homes := Homes{"a", "b", "c"}
	next := homes.Replace("b", "x").Replace("x", "y")
	counts := map[string]int{}
	for i := range 900 {
		topic := fmt.Sprint("t", i)
		from, to := homes.of(topic), next.of(topic)
		if to.Volume != strings.ReplaceAll(from.Volume, "b", "y") || to.List == from.List {
			t.Fatalf("%s went from %v to %v", topic, from, to)
		}
		counts[to.Volume]++
	}
	if min(counts["a"], counts["y"], counts["c"]) < 250 {
		t.Errorf("the topics are spread %v", counts)
	}
	if s := NewSet([]Policy{scoped(t, "*", next...)}, nil); s.NamesHome("b") || !s.NamesHome("y") {
		t.Errorf("the homes are %q", s.HomeVolumes())
	}
}

func TestScopeMeetsOtherRules(t *testing.T) {
	s := NewSet([]Policy{
		scoped(t, "t*", "a"), scoped(t, "t.own", "b"), scoped(t, "t.listless"),
		must(t, "t.node", `{"scope":"node"}`), must(t, "t.single", `{"replicas":1}`),
	}, []Policy{scoped(t, "local", "c")})
	for topic, want := range map[string]string{
		"t": "a", "t.own": "b", "t.listless": "a", "t.single": "a", "t.node": "", "t#ephemeral": "", "local": "",
	} {
		settings, explained := s.Topic(topic, false), s.Explain(topic, "", false)
		if got := s.Home(topic).Volume; got != want || scalar(explained["home"].Value) != want {
			t.Errorf("%s: the home is %q, explained as %s; want %q", topic, got, explained["home"].Value, want)
		}
		if homed := want != ""; homed != (settings.Scope == ScopeCluster) || homed && !settings.Replicated() {
			t.Errorf("%s: %+v", topic, settings)
		}
	}
}

func TestScopeIsRefusedWithTheCause(t *testing.T) {
	if _, err := Parse("t#ephemeral", "", []byte(`{"scope":"cluster"}`)); err == nil || !strings.Contains(err.Error(), `"scope": an ephemeral`) {
		t.Errorf("on an ephemeral topic: %v", err)
	}
	if err := scoped(t, "t", "a").Validate(); err == nil || !strings.Contains(err.Error(), "config file") {
		t.Errorf("in a config file: %v", err)
	}
}

func TestSettleHomes(t *testing.T) {
	const scope = `{"scope":"cluster"}`
	three := must(t, "*", `{"replicas":3}`)
	for _, tc := range []struct {
		name    string
		cluster []Policy
		next    Policy
		want    string // the list, or part of the error
	}{
		{"a first write", nil, scoped(t, "t"), "[fresh]"},
		{"a later write", []Policy{scoped(t, "t", "a")}, scoped(t, "t"), "[a]"},
		{"the scope is unset", []Policy{scoped(t, "t", "a")}, must(t, "t", `{"homes":["a"]}`), "[]"},
		{"a narrower policy", []Policy{scoped(t, "t*", "a")}, must(t, "t1", scope), "[a]"},
		{"a narrower one that overlaps in part", []Policy{scoped(t, "t*", "a")}, scoped(t, "*.eu"), "[a]"},
		{"a broader policy", []Policy{scoped(t, "t1", "a")}, scoped(t, "t*"), "[fresh]"},
		{"one over two lists", []Policy{scoped(t, "t*", "a"), scoped(t, "u*", "b")}, scoped(t, "*.eu"), "u*.eu has its home from the policy u*"},
		{"a deletion that uncovers another list", []Policy{scoped(t, "t*", "a"), scoped(t, "t1", "b")}, must(t, "t1", `{}`), "would get another from t*"},
		{"a deletion that uncovers the same", []Policy{scoped(t, "t*", "a"), scoped(t, "t1", "a")}, must(t, "t1", `{}`), "[]"},
		{"an exception", []Policy{scoped(t, "t*", "a")}, must(t, "t1", `{"scope":"node","replicas":1}`), "[]"},
		{"no replicas", nil, must(t, "t", scope), "no policy of the cluster's would give it replicas = 3"},
		{"replicas from another policy", []Policy{three}, must(t, "t", scope), "[fresh]"},
		{"that policy is deleted", []Policy{three, must(t, "t", scope).WithHomes(Homes{"a"})}, must(t, "*", `{}`), "t needs three replicas"},
		{"another takes them away", []Policy{scoped(t, "t*", "a")}, must(t, "*.eu", `{"replicas":1}`), "the policy *.eu would give it replicas = 1"},
		{"another has taken them", []Policy{must(t, "t1", `{"replicas":1}`)}, scoped(t, "t*"), "the policy t1 would give it replicas = 1"},
		{"from ephemeral topics only", []Policy{scoped(t, "*", "a")}, must(t, "*#ephemeral", `{"replicas":1}`), "[]"},
		{"concurrent writes have taken them", []Policy{scoped(t, "t*", "a"), must(t, "t1", `{"replicas":1}`)}, scoped(t, "t*"), "[a]"},
	} {
		p, err := SettleHomes(slices.Clone(tc.cluster), tc.next, Homes{"fresh"})
		got := fmt.Sprint(p.Homes())
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, tc.want) || err == nil && !p.ClusterScoped() && p.Fields[homesField] != nil {
			t.Errorf("%s: got %s with %s, want %s", tc.name, got, p.Fields, tc.want)
		}
	}
}
