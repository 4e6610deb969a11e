package admin

import (
	"context"
	"net/http"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// nothing is the result of an action that only succeeds or fails.
type nothing struct{}

// apply makes one of NSQ's changes on some daemons. A caller that leaves does
// not stop it halfway.
func (s *Server) apply(r *httpapi.Request, daemons []fleet.Node, a fleet.Action, targets ...fleet.Target) fleet.Results[nothing] {
	client := s.clientFor(r)
	return fleet.Each(context.WithoutCancel(r.Context()), daemons, func(ctx context.Context, n fleet.Node) (nothing, error) {
		for _, t := range targets {
			if err := client.Act(ctx, n.Address, a, t); err != nil {
				return nothing{}, err
			}
		}
		return nothing{}, nil
	})
}

// create makes names on the lookupds, and a channel also where its topic is. In
// direct mode it makes both on every node.
func (s *Server) create(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := readJSON[fleet.Target](r)
	if err == nil {
		err = checkTarget(t)
	}
	if err != nil {
		return err
	}
	cluster, err := s.discover(r)
	if err != nil {
		return err
	}
	targets := []fleet.Target{{Topic: t.Topic}}
	events := []event{newEvent("create", targets[0])}
	if t.Channel != "" {
		targets, events = append(targets, t), append(events, newEvent("create", t))
	}
	lookupds := s.lookupds()
	if len(lookupds) == 0 {
		return conclude(s, w, r, cluster, s.apply(r, cluster.Nodes, fleet.Create, targets...), events...)
	}
	results := s.apply(r, lookupds, fleet.Create, targets...)
	if t.Channel != "" {
		results = append(results, s.apply(r, cluster.Holding(t.Topic), fleet.Create, t)...)
	}
	return conclude(s, w, r, fleet.Cluster{}, results, events...)
}

// act pauses, unpauses or empties.
func (s *Server) act(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := pathTarget(r)
	if err != nil {
		return err
	}
	body, err := readJSON[struct{ Action fleet.Action }](r)
	if err != nil {
		return err
	}
	if a := body.Action; a != fleet.Pause && a != fleet.Unpause && a != fleet.Empty {
		return badRequest("INVALID_ACTION", "%.40q is not pause, unpause or empty", a)
	}
	cluster, err := s.holders(r, t.Topic, "")
	if err != nil {
		return err
	}
	return conclude(s, w, r, cluster, s.apply(r, cluster.Nodes, body.Action, t), newEvent(string(body.Action), t))
}

// delete goes to the lookupds first, so that no consumer finds the nodes again.
func (s *Server) delete(w http.ResponseWriter, r *httpapi.Request) error {
	t, err := pathTarget(r)
	if err != nil {
		return err
	}
	cluster, err := s.discover(r)
	if err != nil {
		return err
	}
	lookupds, nodes := s.lookupds(), cluster.Holding(t.Topic)
	if len(lookupds) > 0 {
		cluster.Failures = nil // they will be among the results
	} else if len(nodes) == 0 {
		return upstreamError("no node has the topic " + t.Topic)
	}
	results := s.apply(r, lookupds, fleet.Delete, t)
	results = append(results, s.apply(r, nodes, fleet.Delete, t)...)
	return conclude(s, w, r, cluster, results, newEvent("delete", t))
}

// tombstone hides a topic on one node from consumers, and deletes it there.
func (s *Server) tombstone(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct{ Topic string }](r)
	t := fleet.Target{Topic: body.Topic}
	if err == nil {
		err = checkTarget(t)
	}
	if err != nil {
		return err
	}
	cluster, err := s.only(r, r.Param("node"))
	if err != nil {
		return err
	}
	client, e := s.clientFor(r), event{Action: "tombstone_topic_producer", Topic: t.Topic, Node: cluster.Nodes[0].Name}
	results := fleet.Each(r.Context(), s.lookupds(), func(ctx context.Context, n fleet.Node) (nothing, error) {
		return nothing{}, client.Tombstone(ctx, n.Address, t.Topic, e.Node)
	})
	results = append(results, s.apply(r, cluster.Nodes, fleet.Delete, t)...)
	return conclude(s, w, r, fleet.Cluster{}, results, e)
}
