package admin

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/millrace/millrace/apps/internal/action"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// maxBody bounds a request's body.
const maxBody = 1 << 20

func badRequest(code, format string, args ...any) error {
	return httpapi.Errorf(http.StatusBadRequest, code, format, args...)
}

// readJSON decodes the request's body.
func readJSON[T any](r *httpapi.Request) (v T, err error) {
	body, err := r.ReadBody(maxBody, "BODY_TOO_BIG")
	if err != nil {
		return v, err
	}
	if err := json.Unmarshal(body, &v); err != nil {
		return v, badRequest("INVALID_BODY", "the body is not the JSON that this route takes: %v", err)
	}
	return v, nil
}

// pathTarget returns the topic and channel in the path. Each may follow a ~,
// without which a browser could not send the names . and ..
func pathTarget(r *httpapi.Request) (fleet.Target, error) {
	t := fleet.Target{Topic: strings.TrimPrefix(r.Param("topic"), "~"), Channel: strings.TrimPrefix(r.Param("channel"), "~")}
	if r.Param("channel") != "" {
		return t, checkChannel(t)
	}
	return t, checkTarget(t)
}

func queryTarget(r *httpapi.Request) fleet.Target {
	return fleet.Target{Topic: r.Query.Get("topic"), Channel: r.Query.Get("channel")}
}

// checkTarget checks the names of a topic or channel. Stock lookupds take the
// topic * for all topics, so no unchecked name may reach one.
func checkTarget(t fleet.Target) error {
	if !protocol.ValidName(t.Topic) {
		return badRequest("INVALID_TOPIC", "%.80q is not a topic name: %s", t.Topic, protocol.NameRule)
	}
	if t.Channel != "" && !protocol.ValidName(t.Channel) {
		return badRequest("INVALID_CHANNEL", "%.80q is not a channel name: %s", t.Channel, protocol.NameRule)
	}
	return nil
}

// checkChannel is checkTarget where a topic alone will not do.
func checkChannel(t fleet.Target) error {
	if err := checkTarget(t); err != nil || t.Channel != "" {
		return err
	}
	return badRequest("INVALID_CHANNEL", "this route needs a channel")
}

// discover lists the nodes afresh.
func (s *Server) discover(r *httpapi.Request) (fleet.Cluster, error) {
	cluster, err := s.client.Discover(r.Context(), s.currentSeeds())
	if err != nil {
		return cluster, upstreamError(oneLine(err))
	}
	return cluster, nil
}

// holders returns a cluster of just the nodes that have a topic or, if one is
// named, of just that node.
func (s *Server) holders(r *httpapi.Request, topic, node string) (fleet.Cluster, error) {
	if node != "" {
		return s.only(r, node)
	}
	cluster, err := s.discover(r)
	if cluster.Nodes = cluster.Holding(topic); err == nil && len(cluster.Nodes) == 0 {
		err = upstreamError("no node has the topic " + topic)
	}
	return cluster, err
}

// only returns a cluster of one node. A name that discovery does not list is
// refused, so that callers cannot point nsqadmin at other machines.
func (s *Server) only(r *httpapi.Request, name string) (fleet.Cluster, error) {
	cluster, err := s.discover(r)
	node, found := cluster.Find(name)
	if cluster.Nodes = []fleet.Node{node}; err == nil && !found {
		err = nodeNotFound(name)
	}
	return cluster, err
}

func nodeNotFound(name string) error {
	return httpapi.Errorf(http.StatusNotFound, "NODE_NOT_FOUND", "the cluster lists no node %.100q", name)
}

// lookupds returns the lookupds, of which direct mode has none.
func (s *Server) lookupds() []fleet.Node { return fleet.At(s.seeds.Load().Lookupds...) }

// position reads a position for one node or, if none is named, for all of them.
func position(text, node string) (policy.Position, error) {
	p, err := action.ParsePosition(text)
	if err != nil {
		return p, badRequest("INVALID_POSITION", "%.80q is not a position: %v", text, err)
	}
	if node == "" && (p.Kind == policy.AtSeq || p.Kind == policy.AtID) {
		return p, badRequest("INVALID_POSITION", "%v; name the node", action.ErrNeedsNode)
	}
	return p, nil
}
