package view

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/millrace/millrace/pkg/policy"
)

// Policy returns the rule that a live policy entry holds.
func (e Entry) Policy() (policy.Policy, bool) {
	p := policy.Policy{Topic: e.Topic, Channel: e.Sub}
	ok := e.Kind == kindPolicy && !e.Deleted && json.Unmarshal([]byte(e.Value), &p.Fields) == nil
	return p, ok
}

// PolicyEntry returns the unstamped entry that deletes the policy for a pair of
// patterns. With a Value, and Deleted cleared, it sets the policy.
func PolicyEntry(topic, channel string) Entry {
	return Entry{Kind: kindPolicy, Topic: topic, Sub: channel, Deleted: true}
}

// IsPolicy reports whether e sets or deletes a policy.
func (e Entry) IsPolicy() bool { return e.Kind == kindPolicy }

// Policy returns the policy in force for exactly these patterns.
func (v *View) Policy(topic, channel string) (policy.Policy, bool) {
	e, _ := v.table.get(kindPolicy, topic, channel)
	return e.Policy()
}

// PolicySum is a digest of the policies, and of their deletions.
func (v *View) PolicySum() uint64 { return v.table.sums[policyBucket] }

// Policies returns those in force, sorted and never nil.
func (v *View) Policies() []policy.Policy {
	rules := []policy.Policy{}
	for e := range v.table.all() {
		if p, ok := e.Policy(); ok {
			rules = append(rules, p)
		}
	}
	slices.SortFunc(rules, func(a, b policy.Policy) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Channel, b.Channel))
	})
	return rules
}
