package admin

import (
	"context"
	"net/http"
	"reflect"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// policyKeepers returns the nodes or, while there are none, the lookupds.
func (s *Server) policyKeepers(r *httpapi.Request) (fleet.Cluster, error) {
	cluster, err := s.discover(r)
	if len(cluster.Nodes) == 0 {
		cluster.Nodes = s.lookupds()
	}
	return cluster, err
}

// getPolicy gives one node's answer, and names the nodes whose answer is another.
func (s *Server) getPolicy(w http.ResponseWriter, r *httpapi.Request) error {
	cluster, err := s.policyKeepers(r)
	if err != nil {
		return err
	}
	answers := fleet.Each(r.Context(), cluster.Nodes, func(ctx context.Context, n fleet.Node) (fleet.Policies, error) {
		return s.client.Policies(ctx, n.Address, queryTarget(r))
	})
	rep, err := newReport(cluster, answers)
	if err != nil {
		return err
	}
	good := answers.OK()
	if len(good) == 0 {
		return upstreamError(oneLine(answers.Failures().Err()))
	}
	differing := []string{}
	for _, other := range good[1:] {
		if !reflect.DeepEqual(other.Value, good[0].Value) {
			differing = append(differing, other.Node.Name)
		}
	}
	return httpapi.JSON(w, struct {
		warning
		fleet.Policies
		Node      string   `json:"node"`
		Differing []string `json:"differing"`
	}{rep.warning, good[0].Value, good[0].Node.Name, differing})
}

// writePolicy writes through one node, which tells all that gossip with it, and
// then through each node that is left.
func (s *Server) writePolicy(w http.ResponseWriter, r *httpapi.Request) error {
	fields, err := r.ReadBody(policy.MaxSize, "BODY_TOO_BIG")
	if err != nil {
		return err
	}
	cluster, err := s.policyKeepers(r)
	if err != nil {
		return err
	}
	ctx, client, patterns := context.WithoutCancel(r.Context()), s.clientFor(r), queryTarget(r)
	var saved, warnings []string
	errs := make(map[string]error)
	for _, n := range cluster.Nodes {
		if slices.Contains(saved, n.Name) {
			continue
		}
		receipt, err := client.WritePolicy(ctx, n.Address, fleet.PolicyWrite(r.Method), patterns, fields)
		if refusal := callersFault(n, err); refusal != nil && len(saved) == 0 {
			return refusal
		}
		if errs[n.Name] = err; err == nil {
			saved, warnings = append(append(saved, n.Name), receipt.Saved...), append(warnings, receipt.Warnings...)
		}
	}
	var results fleet.Results[nothing]
	for _, n := range cluster.Nodes {
		if slices.Contains(saved, n.Name) {
			delete(errs, n.Name)
		}
		results = append(results, fleet.Result[nothing]{Node: n, Err: errs[n.Name]})
	}
	if len(saved) == 0 {
		return upstreamError(oneLine(results.Failures().Err()))
	}
	action := "set_policy"
	if r.Method == http.MethodDelete {
		action = "delete_policy"
	}
	s.changed(r, event{Action: action, Topic: patterns.Topic, Channel: patterns.Channel})
	rep, err := newReport(cluster, results)
	if err != nil {
		return err
	}
	slices.Sort(warnings)
	return httpapi.JSON(w, struct {
		report[nothing]
		Warnings []string `json:"warnings"`
	}{rep, slices.Compact(warnings)})
}
