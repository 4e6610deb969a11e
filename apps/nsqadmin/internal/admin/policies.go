package admin

import (
	"context"
	"net/http"
	"reflect"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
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
