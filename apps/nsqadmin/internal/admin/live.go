package admin

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/nsqadmin/internal/watch"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/version"
)

// getLive returns the watcher's snapshot. A topic narrows it, and adds that
// topic's figures on each node; a channel chooses whose history it has.
func (s *Server) getLive(w http.ResponseWriter, r *httpapi.Request) error {
	snapshot, err := s.watcher.Current(r.Context())
	if err != nil {
		return err
	}
	t := queryTarget(r)
	reply := struct {
		warning
		watch.Snapshot
		History []watch.Point  `json:"history"`
		Parts   []topicFigures `json:"parts,omitempty"`
	}{Snapshot: *snapshot, History: append([]watch.Point{}, snapshot.History(t)...)}

	var missing fleet.Failures
	for _, n := range snapshot.Nodes {
		node := fleet.Node{Name: n.Name, Profile: n.Profile}
		if n.Missing() {
			missing = append(missing, fleet.Failure{Node: node, Err: errors.New(n.Error)})
		} else if part, found := n.Stats.Topic(t.Topic); found {
			reply.Parts = append(reply.Parts, topicOn(node, part, snapshot.At))
		}
	}
	reply.warning = warn(missing)
	if t.Topic != "" {
		reply.Topics = []watch.Topic{}
		if i := slices.IndexFunc(snapshot.Topics, func(topic watch.Topic) bool { return topic.Name == t.Topic }); i >= 0 {
			reply.Topics = snapshot.Topics[i : i+1]
		}
	}
	return httpapi.JSON(w, reply)
}

// getSession tells the UI how nsqadmin is set up, and what its caller may do.
func (s *Server) getSession(w http.ResponseWriter, r *httpapi.Request) error {
	return httpapi.JSON(w, struct {
		warning
		Version  string          `json:"millrace_version"`
		User     string          `json:"user"`
		Admin    bool            `json:"admin"`
		Lookupds []string        `json:"lookupds"`
		PollMS   int64           `json:"poll_ms"`
		Graphite *graphiteConfig `json:"graphite,omitempty"`
	}{
		Version:  version.Millrace,
		User:     cmp.Or(r.Header.Get(s.o.ACLHeader), basicUser(r.Request)),
		Admin:    s.checkUser(r.Request) == nil,
		Lookupds: append([]string{}, s.seeds.Load().Lookupds...),
		PollMS:   s.o.PollInterval.Milliseconds(),
		Graphite: s.graphite.config(),
	})
}

func basicUser(r *http.Request) string {
	user, _ := r.Context().Value(basicUserKey{}).(string)
	return user
}
