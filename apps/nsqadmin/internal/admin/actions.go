package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// workTimeout is the time that a node gets for a seek, a trim or a redrive, which
// may go through a large backlog.
const workTimeout = 5 * time.Minute

// verbs gives the class of access that each action needs.
var verbs = map[action.Verb]httpapi.Access{
	action.Create: httpapi.NSQAdmin, action.Delete: httpapi.NSQAdmin, action.Tombstone: httpapi.NSQAdmin,
	action.Pause: httpapi.NSQAdmin, action.Unpause: httpapi.NSQAdmin, action.Empty: httpapi.NSQAdmin,
	action.Trim: httpapi.Admin, action.Seek: httpapi.Admin, action.Redrive: httpapi.Admin, action.Discard: httpapi.Admin,
	action.Cancel: httpapi.Consume, action.Erase: httpapi.Admin,
	action.SetPolicy: httpapi.Admin, action.DeletePolicy: httpapi.Admin,
}

// actions returns the cluster, with the access of a request's caller.
func (s *Server) actions(r *httpapi.Request) action.Cluster {
	return action.Cluster{Client: s.clientFor(r), WorkTimeout: workTimeout, Roster: func(ctx context.Context, only string) (action.Roster, error) {
		if only != "" {
			cluster, err := s.only(r, only)
			return action.Roster{Nodes: cluster.Nodes, Lookupds: s.lookupds()}, err
		}
		cluster, err := s.discover(r)
		roster := action.Roster{Nodes: cluster.Nodes, Lookupds: s.lookupds(), Missing: s.missing(ctx, cluster)}
		if len(roster.Nodes) == 0 {
			roster.Entries = roster.Lookupds
		}
		return roster, err
	}}
}

// missing returns the nodes that discovery has not found, but gossip or an earlier reading has.
func (s *Server) missing(ctx context.Context, cluster fleet.Cluster) (missing fleet.Failures) {
	if len(s.lookupds()) == 0 {
		return cluster.Failures
	}
	answering := slices.DeleteFunc(s.lookupds(), func(n fleet.Node) bool {
		return slices.ContainsFunc(cluster.Failures, func(f fleet.Failure) bool { return f.Node.Name == n.Name })
	})
	for _, view := range fleet.Each(ctx, answering, func(ctx context.Context, n fleet.Node) (fleet.Membership, error) {
		return s.client.Members(ctx, n.Address)
	}) {
		missing = append(missing, action.Departed(view.Value, cluster.Nodes)...)
	}
	if snapshot := s.watcher.Last(); snapshot != nil {
		for _, n := range snapshot.Nodes {
			if _, listed := cluster.Find(n.Name); !listed && (n.Missing() || !n.Draining) {
				why := errors.New(cmp.Or(n.Error, "it is no longer listed"))
				missing = append(missing, fleet.Failure{Node: fleet.Node{Name: n.Name, Profile: n.Profile}, Err: why})
			}
		}
	}
	return missing
}

// confine keeps a limited token to its topics. It may change no policy, whose
// fields can send messages to other topics.
func confine(r *httpapi.Request, request action.Request) error {
	if request.Verb.OnPolicy() {
		return r.Token.Confine("")
	}
	return r.Token.Confine(request.Topic)
}

// plan says what an action would do.
func (s *Server) plan(verb action.Verb) httpapi.Handler {
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		body, err := readJSON[struct {
			action.Request
			Typed map[string]string // a policy's fields as a form has them; empty removes one
		}](r)
		if err != nil {
			return err
		}
		if body.Verb = verb; body.Typed != nil {
			body.Fields = action.Fields{}
		}
		for name, text := range body.Typed {
			if body.Fields[name] = nil; text != "" {
				body.Fields[name] = action.FieldValue(name, text)
			}
		}
		if err := confine(r, body.Request); err != nil {
			return err
		}
		plan, err := s.actions(r).Plan(r.Context(), body.Request)
		if err != nil {
			return planError(err)
		}
		return httpapi.JSON(w, newPlanned(plan, nil))
	}
}

// A planned is the reply that holds a plan.
type planned struct {
	warning
	Plan     action.Plan `json:"plan"`
	Obstacle string      `json:"obstacle,omitempty"`
	Outdated []string    `json:"outdated,omitempty"`
}

func newPlanned(plan action.Plan, outdated []string) planned {
	reply := planned{Plan: plan, Outdated: outdated}
	if err := plan.Obstacle(); err != nil {
		reply.Obstacle = err.Error()
	}
	if outdated != nil {
		reply.Message = "WARNING: nothing was done, as the plan no longer holds"
	}
	return reply
}

// apply carries out a plan, or answers with a new one.
func (s *Server) apply(verb action.Verb) httpapi.Handler {
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		shown, err := readJSON[action.Plan](r)
		if err != nil {
			return err
		} else if shown.Verb != verb {
			return badRequest("INVALID_ACTION", "the body is not a plan for %s", verb)
		}
		if err := confine(r, shown.Request); err != nil {
			return err
		}
		result, err := s.actions(r).Apply(r.Context(), shown)
		if outdated, ok := errors.AsType[*action.Outdated](err); ok {
			return httpapi.JSON(w, newPlanned(outdated.Plan, outdated.Reasons))
		} else if err != nil {
			return planError(err)
		}
		s.audit(r, shown.Request, result)
		return httpapi.JSON(w, struct {
			warning
			action.Result
		}{warn(result.Failures()), result})
	}
}

// planError returns the reply for a request that could not be planned.
func planError(err error) error {
	if refusal, ok := errors.AsType[*fleet.Error](err); ok {
		return httpapi.Errorf(refusal.Status, refusal.Code, "%s", refusal.Detail)
	} else if errors.Is(err, action.ErrNeedsNode) {
		return badRequest("INVALID_POSITION", "%v; name the node", err)
	}
	return err
}

// audit tells of an action, if it did anything.
func (s *Server) audit(r *httpapi.Request, request action.Request, result action.Result) {
	if !result.Changed() {
		return
	}
	t := request.Target()
	var events []event
	switch verb := request.Verb; {
	case verb == action.Tombstone:
		events = append(events, event{Action: "tombstone_topic_producer", Topic: t.Topic, Node: request.Node})
	case verb == action.Create && t.Channel != "":
		events = append(events, newEvent("create", fleet.Target{Topic: t.Topic}), newEvent("create", t))
	case verb == action.Cancel || verb == action.Erase:
		events = append(events, event{Action: string(verb) + "_messages", Topic: t.Topic})
	case !verb.OnPolicy():
		events = append(events, newEvent(string(verb), t).on(request.Node))
	}
	for _, edit := range result.Edits {
		e := event{Action: string(action.SetPolicy), Topic: edit.Topic, Channel: edit.Channel, Changes: edit.Changes}
		if edit.Deletes {
			e.Action = string(action.DeletePolicy)
		}
		events = append(events, e)
	}
	s.changed(r, events...)
}
