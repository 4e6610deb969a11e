package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

// A policyAnswer is what some nodes all say.
type policyAnswer struct {
	fleet.Policies
	Nodes []string `json:"nodes"`
}

// showPolicy asks the nodes, since only they know their config files. While none
// answers, it shows what the daemon at --address has.
func showPolicy(ctx context.Context, s *session, t fleet.Target) error {
	c, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	results := fleet.Each(ctx, c.nodes, func(ctx context.Context, n fleet.Node) (fleet.Policies, error) {
		return s.client.Policies(ctx, n.Address, t)
	})
	var answers []policyAnswer
	for _, r := range results.OK() {
		i := slices.IndexFunc(answers, func(a policyAnswer) bool { return reflect.DeepEqual(a.Policies, r.Value) })
		if i < 0 {
			i, answers = len(answers), append(answers, policyAnswer{Policies: r.Value})
		}
		answers[i].Nodes = append(answers[i].Nodes, r.Node.Name)
	}
	slices.SortStableFunc(answers, func(a, b policyAnswer) int { return cmp.Compare(len(b.Nodes), len(a.Nodes)) })
	if len(answers) == 0 {
		known, _, err := s.policies(ctx, t)
		if err != nil {
			return err
		}
		answers = []policyAnswer{{known, []string{}}}
	}
	for _, f := range with(results, c.lost).Failures() {
		if !errors.Is(f, fleet.ErrUnsupported) {
			s.notef("warning: its config file may set more: %v", f)
		}
	}
	return show(s, struct {
		policyAnswer
		Differing []policyAnswer `json:"differing"`
	}{answers[0], answers[1:]}, func(p *page) {
		for _, a := range answers {
			if len(answers) > 1 {
				p.gap()
				p.sayf("On %s:", strings.Join(a.Nodes, ", "))
			}
			drawPolicies(p, a.Policies)
		}
	})
}

func drawPolicies(p *page, known fleet.Policies) {
	if len(known.Effective) == 0 {
		p.table("POLICY", "SOURCE", "FIELDS")
		for _, rule := range known.Policies {
			p.row(rule.String(), string(policy.FromCluster), describeFields(rule.Fields))
		}
		for _, rule := range known.Local {
			p.row(rule.String(), string(policy.FromLocal), describeFields(rule.Fields))
		}
		return
	}
	p.table("FIELD", "VALUE", "SOURCE", "POLICY")
	for _, name := range slices.Sorted(maps.Keys(known.Effective)) {
		v := known.Effective[name]
		p.row(name, action.FieldText(v.Value), string(v.Source), fleet.Target{Topic: v.Topic, Channel: v.Channel}.String())
	}
}
