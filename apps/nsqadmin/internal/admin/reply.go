package admin

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// A warning is in every reply. It is empty unless some daemons failed.
type warning struct {
	Message string `json:"message"`
}

func warn(failures ...fleet.Failures) warning {
	if err := slices.Concat(failures...).Err(); err != nil {
		return warning{"WARNING: " + oneLine(err)}
	}
	return warning{}
}

// upstreamError is NSQ's answer when no daemon gave one.
func upstreamError(why string) error {
	return &httpapi.Error{Status: http.StatusBadGateway, Code: "UPSTREAM_ERROR: " + why}
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// An outcome is what an action did on one daemon.
type outcome[T any] struct {
	Node   string `json:"node"`
	Status string `json:"status"` // done, absent (it has no such topic or channel) or failed
	Error  string `json:"error,omitempty"`
	Result T      `json:"result,omitzero"`
}

// A report is the reply to an action.
type report[T any] struct {
	warning
	Results []outcome[T] `json:"results"`
}

// newReport describes results. It is an error only if the fault is the
// caller's: no daemon did anything, and one refused the request itself or none
// has what it names.
func newReport[T any](cluster fleet.Cluster, results fleet.Results[T]) (report[T], error) {
	rep := report[T]{Results: []outcome[T]{}}
	var failures fleet.Failures
	for _, r := range results {
		o := outcome[T]{Node: r.Node.Name, Status: "done", Result: r.Value}
		if errors.Is(r.Err, fleet.ErrNotFound) {
			o.Status = "absent"
		} else if r.Err != nil {
			o.Status, o.Error = "failed", r.Err.Error()
			failures = append(failures, fleet.Failure{Node: r.Node, Err: r.Err})
		}
		rep.Results = append(rep.Results, o)
	}
	rep.warning = warn(cluster.Failures, failures)
	if len(results.OK()) > 0 {
		return rep, nil
	}
	for _, r := range results {
		if refusal := callersFault(r.Node, r.Err); refusal != nil && (len(failures) == 0 || !errors.Is(r.Err, fleet.ErrNotFound)) {
			return rep, refusal
		}
	}
	return rep, nil
}

// callersFault returns a daemon's refusal of the request itself as nsqadmin's
// own, and nil for any other error.
func callersFault(node fleet.Node, err error) error {
	refusal, ok := errors.AsType[*fleet.Error](err)
	if !ok || refusal.Status/100 != 4 || refusal.Is(fleet.ErrUnsupported) {
		return nil
	}
	return httpapi.Errorf(refusal.Status, refusal.Code, "%s answered %v", node.Name, refusal)
}

// conclude answers an action and, if it did anything, tells of it.
func conclude[T any](s *Server, w http.ResponseWriter, r *httpapi.Request, cluster fleet.Cluster, results fleet.Results[T], events ...event) error {
	if len(results.OK()) > 0 {
		s.changed(r, events...)
	}
	rep, err := newReport(cluster, results)
	if err != nil {
		return err
	}
	return httpapi.JSON(w, rep)
}

// changed follows every action that did something.
func (s *Server) changed(r *httpapi.Request, events ...event) {
	s.watcher.Invalidate()
	for _, e := range events {
		s.o.Logger.Info("action", "action", e.Action, "topic", e.Topic, "channel", e.Channel, "node", e.Node, "changes", e.Changes.String(),
			"user", r.Header.Get(s.o.ACLHeader), "token", r.Caller, "remote", r.RemoteAddr)
		s.notifier.send(r.Request, e)
	}
}
