package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/BurntSushi/toml"

	"github.com/millrace/millrace/pkg/policy"
)

const policyKey = "policy"

// maxPolicyFileSize leaves room for the export of as many policies as a cluster holds.
const maxPolicyFileSize = 8 << 20

// ReadPolicies returns the cluster's policies as a file has them. It holds nothing
// but the [[policy]] tables of a config file, which here may also set a scope.
func ReadPolicies(path string) ([]policy.Policy, error) {
	f := file{"policy file", path}
	text, err := f.read(maxPolicyFileSize)
	if err != nil {
		return nil, err
	}
	doc, lines, err := f.decode(text)
	if err != nil {
		return nil, err
	}
	for _, key := range lines.inOrder(doc) {
		if key != policyKey {
			return nil, fmt.Errorf("%s: %.64q: want only tables that each start with [[policy]]", f.place(lines.top[key]), key)
		}
	}
	policies, line, err := decodePolicies(doc[policyKey], lines, policy.Policy.ValidateShared)
	if err != nil {
		return nil, fmt.Errorf("%s: policy: %w", f.place(line), err)
	}
	return policies, nil
}

// FormatPolicies returns the text that [ReadPolicies] reads as these policies, without their homes.
func FormatPolicies(policies []policy.Policy) (string, error) {
	policies = slices.SortedFunc(slices.Values(policies), func(a, b policy.Policy) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Channel, b.Channel))
	})
	var text bytes.Buffer
	for i, p := range policies {
		if i > 0 {
			text.WriteByte('\n')
		}
		fmt.Fprintf(&text, "[[policy]]\ntopic = %q\n", p.Topic) // patterns are plain ASCII
		if p.Channel != "" {
			fmt.Fprintf(&text, "channel = %q\n", p.Channel)
		}
		fields := p.WithHomes(nil).Fields
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			var value any
			decoder := json.NewDecoder(bytes.NewReader(fields[name]))
			decoder.UseNumber()
			if err := cmp.Or(decoder.Decode(&value), toml.NewEncoder(&text).Encode(map[string]any{name: value})); err != nil {
				return "", fmt.Errorf("the policy %s: %s: %w", p, name, err)
			}
		}
	}
	return text.String(), nil
}

func (s *Set) applyPolicies(value any, lines outline) error {
	policies, line, err := decodePolicies(value, lines, policy.Policy.Validate)
	if bad, ok := errors.AsType[*policy.FieldError](err); ok && s.byKey(bad.Field) != nil && bad.Field != "msg_timeout" {
		return fmt.Errorf("%s: %s is not a policy field: move it above the first [[policy]]", s.place(line), bad.Field)
	} else if err != nil {
		return fmt.Errorf("%s: policy: %w", s.place(line), err)
	}
	*s.policies = policies
	return nil
}

// decodePolicies checks a file's [[policy]] tables. With an error, it returns the line at fault.
func decodePolicies(value any, lines outline, validate func(policy.Policy) error) (policies []policy.Policy, line int, err error) {
	// Policies are JSON everywhere else, so these take the same road.
	var tables []map[string]json.RawMessage
	encoded, err := json.Marshal(value)
	if err != nil || json.Unmarshal(encoded, &tables) != nil {
		return nil, lines.top[policyKey], errors.New("want tables that each start with [[policy]], with finite numbers")
	}
	seen := make(map[string]bool)
	for i, table := range tables {
		p, err := policyOf(table)
		if err = cmp.Or(err, validate(p)); err == nil && seen[p.String()] {
			err = fmt.Errorf("an earlier table is also for %s", p)
		}
		if bad, ok := errors.AsType[*policy.FieldError](err); ok {
			return nil, lines.inPolicy(i, bad.Field), err
		} else if err != nil {
			return nil, lines.inPolicy(i, ""), err
		}
		seen[p.String()] = true
		policies = append(policies, p)
	}
	if policy.NewSet(nil, policies).CheckLoops() == nil {
		return policies, 0, nil
	}
	for i := 0; ; i++ { // to the table that closes a loop
		if err := policy.NewSet(nil, policies[:i+1]).CheckLoops(); err != nil {
			return nil, lines.inPolicy(i, "forward_to"), err
		}
	}
}

func policyOf(table map[string]json.RawMessage) (policy.Policy, error) {
	p := policy.Policy{Fields: table}
	for key, pattern := range map[string]*string{"topic": &p.Topic, "channel": &p.Channel} {
		if raw, ok := table[key]; ok && json.Unmarshal(raw, pattern) != nil {
			return p, &policy.FieldError{Field: key, Err: errors.New("want a name or glob in quotes")}
		}
		delete(table, key)
	}
	return p, nil
}
