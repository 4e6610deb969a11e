package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// This file has the routes that plan an action and carry it out in one request.

// run answers such a request.
func (s *Server) run(w http.ResponseWriter, r *httpapi.Request, request action.Request) error {
	request.AsNSQ, request.Arrivals = true, true
	cluster := s.actions(r)
	plan, err := cluster.Plan(r.Context(), request)
	if err != nil {
		return planError(err)
	}
	result := cluster.Run(r.Context(), plan)
	s.audit(r, request, result)

	var results fleet.Results[*action.Effect]
	for _, o := range result.Outcomes {
		if o.Status == action.Absent && o.Err == nil {
			o.Err = fleet.ErrNotFound
		}
		results = append(results, fleet.Result[*action.Effect]{Node: fleet.Node{Name: o.Node}, Value: o.Effect, Err: o.Err})
	}
	rep, err := newReport(fleet.Cluster{}, results)
	switch nowhere := !plan.Found && len(results.OK())+len(result.Failures()) == 0; {
	case nowhere && request.Verb == action.Delete && len(s.lookupds()) > 0: // as in NSQ, it is done
	case nowhere && !request.Verb.OnPolicy() && request.Verb != action.Create:
		return upstreamError("no node has the topic " + request.Topic)
	case err != nil:
		return err
	case request.Verb.OnPolicy() && len(results.OK()) == 0 && !result.Changed():
		return upstreamError(oneLine(errors.Join(errors.New("no daemon took the policy"), result.Failures().Err())))
	}
	return httpapi.JSON(w, struct {
		report[*action.Effect]
		Warnings []string `json:"warnings"`
	}{rep, append([]string{}, result.Warnings...)})
}

func requestFor(verb action.Verb, t fleet.Target) action.Request {
	return action.Request{Verb: verb, Topic: t.Topic, Channel: t.Channel}
}

func (s *Server) create(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := readJSON[fleet.Target](r)
	if err != nil {
		return err
	}
	return s.run(w, r, requestFor(action.Create, t))
}

// act pauses, unpauses or empties.
func (s *Server) act(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := pathTarget(r)
	if err != nil {
		return err
	}
	body, err := readJSON[struct{ Action action.Verb }](r)
	if err != nil {
		return err
	}
	if !slices.Contains([]action.Verb{action.Pause, action.Unpause, action.Empty}, body.Action) {
		return badRequest("INVALID_ACTION", "%.40q is not pause, unpause or empty", body.Action)
	}
	return s.run(w, r, requestFor(body.Action, t))
}

func (s *Server) delete(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := pathTarget(r)
	if err != nil {
		return err
	}
	return s.run(w, r, requestFor(action.Delete, t))
}

func (s *Server) tombstone(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct{ Topic string }](r)
	if err != nil {
		return err
	}
	return s.run(w, r, action.Request{Verb: action.Tombstone, Topic: body.Topic, Node: r.Param("node")})
}

func (s *Server) seek(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct {
		fleet.Target
		To, Node string
		Preview  bool
	}](r)
	if err != nil {
		return err
	}
	to, err := position(body.To, body.Node)
	if err != nil {
		return err
	}
	request := requestFor(action.Seek, body.Target)
	if request.Position, request.Node = to.String(), body.Node; !body.Preview {
		return s.run(w, r, request)
	}
	plan, err := s.actions(r).Plan(r.Context(), request)
	if err != nil {
		return planError(err)
	}
	return httpapi.JSON(w, struct {
		planned
		To string `json:"to"`
	}{newPlanned(plan, nil), plan.Position})
}

func (s *Server) redrive(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct {
		fleet.Target
		Messages     []struct{ ID string } // an id says which node has it
		All, Discard bool
	}](r)
	if err != nil {
		return err
	}
	if body.All == (len(body.Messages) > 0) {
		return badRequest("INVALID_BODY", `name 1 to %d messages, or else say "all":true`, action.MaxIDs)
	}
	request := requestFor(action.Redrive, body.Target)
	if body.Discard {
		request.Verb = action.Discard
	}
	for _, m := range body.Messages {
		request.IDs = append(request.IDs, m.ID)
	}
	return s.run(w, r, request)
}

func (s *Server) writePolicy(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := r.ReadBody(policy.MaxSize, "BODY_TOO_BIG")
	if err != nil {
		return err
	}
	request := requestFor(action.SetPolicy, queryTarget(r))
	if request.Replace = r.Method == http.MethodPut; r.Method == http.MethodDelete {
		request.Verb = action.DeletePolicy
	} else if json.Unmarshal(body, &request.Fields) != nil || request.Fields == nil {
		return badRequest("INVALID_POLICY", `want a JSON object of fields, such as {"paused":true}`)
	}
	return s.run(w, r, request)
}

func (s *Server) kick(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct {
		fleet.Target
		Node, Client string
	}](r)
	if err == nil {
		err = cmp.Or(checkChannel(body.Target), r.Token.Confine(body.Topic))
	}
	if err != nil {
		return err
	}
	cluster, err := s.only(r, body.Node)
	if err != nil {
		return err
	}
	results := fleet.Each(r.Context(), cluster.Nodes, func(ctx context.Context, n fleet.Node) (fleet.Kicked, error) {
		return s.clientFor(r).Kick(ctx, n.Address, body.Target, body.Client)
	})
	return conclude(s, w, r, cluster, results, newEvent("kick", body.Target).on(body.Node))
}
