package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/protocol"
)

// ErrNoHomes means that a policy needs a list of volumes, and that no other has one to give it.
var ErrNoHomes = errors.New("the policy has no homes yet")

var errHomesChosen = &FieldError{homesField, errors.New("the cluster chooses this list when the scope is first set, and keeps it: leave it out")}

// CheckHomesKept refuses the fields of a write to p if they would change its list of
// volumes. They may repeat it, as a policy that was read and is written back does.
func (p Policy) CheckHomesKept(fields []byte) error {
	var written map[string]json.RawMessage
	_ = json.Unmarshal(fields, &written) // Merge reports what is no object
	raw, named := written[homesField]
	h, _ := parseHomes(raw) // null removes the list, and Merge reports other bad values
	if !named || slices.Equal(h, p.Homes()) || h == nil && string(written["scope"]) == "null" {
		return nil
	}
	return errHomesChosen
}

// SettleHomes returns next, which is to join the cluster's policies or replace one
// of them, with the list that keeps its topics where they are. If they have no homes
// yet it takes fresh, and without that returns [ErrNoHomes]. A policy with no fields
// stands for a deletion.
//
// It refuses a change that gives a topic another home, or a home and too few replicas.
func SettleHomes(cluster []Policy, next Policy, fresh Homes) (Policy, error) {
	next = next.WithHomes(nil)
	if next.Channel != "" || !next.ClusterScoped() && !slices.ContainsFunc(cluster, Policy.ClusterScoped) {
		return next, nil
	}
	var others []Policy
	var kept Homes
	samples := []string{next.Topic}
	for _, p := range cluster {
		switch {
		case p.Channel != "":
		case p.Topic == next.Topic:
			kept = p.Homes()
		default:
			others = append(others, p)
			if both, ok := overlap(p.Topic, next.Topic); ok && (p.Fields["scope"] != nil || p.Fields["replicas"] != nil) {
				samples = append(samples, both)
			}
		}
	}
	samples = slices.DeleteFunc(samples, protocol.IsEphemeral)
	with := func(h Homes) *Set { return NewSet(append(slices.Clip(others), next.WithHomes(h)), nil) }
	before, draft := NewSet(cluster, nil), with(Homes{"any"})
	for _, topic := range samples {
		if draft.lacksReplicas(topic) && !before.lacksReplicas(topic) {
			return next, draft.replicasError(topic)
		}
		if kept == nil && draft.scopeSetBy(topic) == next.Topic {
			kept = before.homesOf(topic)
		}
	}
	if next.ClusterScoped() {
		if kept == nil {
			kept = fresh
		}
		if next = next.WithHomes(kept); kept == nil {
			return next, ErrNoHomes
		}
	}
	after := with(kept)
	for _, topic := range samples {
		if moves(topic, before.homesOf(topic), after.homesOf(topic)) {
			return next, &FieldError{"scope", fmt.Errorf("%s has its home from the policy %s, and would get another from %s, which ends its order and dedup: "+
				`if that is meant, first give it the scope "node"`, topic, before.scopeSetBy(topic), after.scopeSetBy(topic))}
		}
	}
	return next, next.checkSize()
}

// moves reports whether a change of lists may give some topic that matches pattern another home.
func moves(pattern string, from, to Homes) bool {
	if from == nil || to == nil {
		return false
	}
	return from.of(pattern).Volume != to.of(pattern).Volume || IsGlob(pattern) && !slices.Equal(from, to)
}

func (s *Set) lacksReplicas(topic string) bool {
	written, _ := s.topic(topic, false)
	return written.Scope == ScopeCluster && !written.Replicated()
}

func (s *Set) replicasError(topic string) error {
	_, winners := s.topic(topic, false)
	cause := "no policy of the cluster's would give it replicas = 3"
	if by := winners[replicasField].Topic; by != "" {
		cause = "the policy " + by + " would give it replicas = 1"
	}
	return &FieldError{"scope", fmt.Errorf(`%s needs three replicas for the scope "cluster" of the policy %s, but %s`, topic, s.scopeSetBy(topic), cause)}
}

// overlap returns a pattern that matches only names which both a and b do, if there
// are any. Taken as a name, it stands for those that no narrower pattern singles out.
func overlap(a, b string) (both string, ok bool) {
	switch {
	case Match(a, b):
		return b, true
	case Match(b, a):
		return a, true
	case !IsGlob(a) || !IsGlob(b):
		return "", false
	}
	as, bs := strings.Split(a, "*"), strings.Split(b, "*")
	longer := func(x, y string) string {
		if len(x) < len(y) {
			return y
		}
		return x
	}
	first, last := longer(as[0], bs[0]), longer(as[len(as)-1], bs[len(bs)-1])
	both = strings.Join(slices.Concat([]string{first}, as[1:len(as)-1], bs[1:len(bs)-1], []string{last}), "*")
	return both, Match(a, both) && Match(b, both)
}
