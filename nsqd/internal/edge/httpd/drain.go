package httpd

import (
	"net/http"

	"github.com/millrace/millrace/pkg/httpapi"
)

// A Drainer empties the node. Its methods are called concurrently. An error is
// answered as one of the broker's would be.
type Drainer interface {
	// Start begins a drain, or changes the options of the one under way. The
	// drain survives a restart once Start has returned.
	Start(DrainOptions) error
	// Cancel ends the drain, if there is one.
	Cancel() error
	Status() DrainStatus
}

// DrainOptions says how a drain ends.
type DrainOptions struct {
	Handover bool `json:"handover"` // move what is left to live peers
	Exit     bool `json:"exit"`     // stop the daemon once it is empty
}

// DrainStatus is the reply of every /drain route.
type DrainStatus struct {
	Draining bool `json:"draining"`
	DrainOptions
	Moved    int            `json:"moved"` // messages handed over
	Blockers []DrainBlocker `json:"blockers"`
}

// A DrainBlocker is one thing that keeps a drain from ending.
type DrainBlocker struct {
	Topic    string `json:"topic,omitempty"`
	Channel  string `json:"channel,omitempty"`
	Messages int64  `json:"messages"`
	Reason   string `json:"reason"`
}

func (s *server) drainStatus(w http.ResponseWriter, _ *httpapi.Request) error {
	status := s.Drainer.Status()
	if status.Blockers == nil {
		status.Blockers = []DrainBlocker{}
	}
	return httpapi.JSON(w, status)
}

func (s *server) startDrain(w http.ResponseWriter, r *httpapi.Request) (err error) {
	var o DrainOptions
	if o.Handover, err = r.Bool("handover", false); err != nil {
		return err
	}
	if o.Exit, err = r.Bool("exit", true); err != nil {
		return err
	}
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
