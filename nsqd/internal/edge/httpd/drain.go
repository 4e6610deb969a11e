package httpd

import (
	"net/http"

	"github.com/millrace/millrace/pkg/drainstate"
	"github.com/millrace/millrace/pkg/httpapi"
)

// A Drainer empties the node. Its methods are called concurrently. An error is
// answered as one of the broker's would be.
type Drainer interface {
	// Start begins a drain, or changes the options of the one under way. The
	// drain survives a restart once Start has returned.
	Start(drainstate.Options) error
	// Cancel ends the drain, if there is one.
	Cancel() error
	Status() drainstate.Status
}

func (s *server) drainStatus(w http.ResponseWriter, _ *httpapi.Request) error {
	status := s.Drainer.Status()
	if status.Blockers == nil {
		status.Blockers = []drainstate.Blocker{}
	}
	return httpapi.JSON(w, status)
}

func (s *server) startDrain(w http.ResponseWriter, r *httpapi.Request) (err error) {
	var o drainstate.Options
	if o.Handover, err = r.Bool("handover", false); err != nil {
		return err
	}
	if o.Exit, err = r.Bool("exit", true); err != nil {
		return err
	}
	if o.ExitAfter, err = r.Duration("exit_after", 0, maxWait); err != nil {
		return err
	}
	o.Exit = o.Exit || o.ExitAfter > 0
	if err := s.Drainer.Start(o); err != nil {
		return refusal(err)
	}
	return s.drainStatus(w, r)
}

func (s *server) cancelDrain(w http.ResponseWriter, r *httpapi.Request) error {
	if err := s.Drainer.Cancel(); err != nil {
		return refusal(err)
	}
	return s.drainStatus(w, r)
}
