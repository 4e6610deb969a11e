package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/drainstate"
	"github.com/millrace/millrace/pkg/httpapi"
)

func (s *Server) getDrain(w http.ResponseWriter, r *httpapi.Request) error {
	cluster, err := s.only(r, r.Param("node"))
	if err != nil {
		return err
	}
	drain, err := s.client.DrainStatus(r.Context(), cluster.Nodes[0].Address)
	if err != nil {
		return upstreamError(oneLine(err))
	}
	return httpapi.JSON(w, struct {
		warning
		drainstate.Status
	}{warn(cluster.Failures), drain})
}

// startDrain starts a node's drain, or changes how it ends.
func (s *Server) startDrain(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct{ Handover, Exit bool }](r)
	if err != nil {
		return err
	}
	wanted := drainstate.Options{Handover: body.Handover, Exit: body.Exit}
	// An empty node stays for a few readings. One that went at once would seem to
	// have stopped with the messages that it was last seen with.
	watched := wanted
	if wanted.Exit {
		watched.ExitAfter = min(3*s.o.PollInterval, time.Minute)
	}
	return s.changeDrain(w, r, "drain_node", func(ctx context.Context, n fleet.Node) (drainstate.Status, error) {
		status, err := s.clientFor(r).StartDrain(ctx, n.Address, watched)
		if err == nil && status.Exit != wanted.Exit { // an older node can't delay its exit
			return s.clientFor(r).StartDrain(ctx, n.Address, wanted)
		}
		return status, err
	})
}

func (s *Server) cancelDrain(w http.ResponseWriter, r *httpapi.Request) error {
	return s.changeDrain(w, r, "undrain_node", func(ctx context.Context, n fleet.Node) (drainstate.Status, error) {
		return s.clientFor(r).CancelDrain(ctx, n.Address)
	})
}

func (s *Server) changeDrain(w http.ResponseWriter, r *httpapi.Request, action string, call func(context.Context, fleet.Node) (drainstate.Status, error)) error {
	cluster, err := s.only(r, r.Param("node"))
	if err != nil {
		return err
	}
	return conclude(s, w, r, cluster, fleet.Each(context.WithoutCancel(r.Context()), cluster.Nodes, call), event{Action: action, Node: cluster.Nodes[0].Name})
}
