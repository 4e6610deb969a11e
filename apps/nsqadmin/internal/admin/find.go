package admin

import (
	"net/http"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

// A match is a message that a search has picked.
type match struct {
	message
	Topic    string                    `json:"topic"`
	Channels map[string]fleet.Standing `json:"channels"`
}

func matches(found []fleet.Match) []match {
	list := []match{}
	for _, m := range found {
		list = append(list, match{shown(m.Node, m.Message), m.Topic, m.Channels})
	}
	return list
}

// find searches a topic, and its channels' dead letters, on every node.
func (s *Server) find(w http.ResponseWriter, r *httpapi.Request) error {
	search, err := readSearch(r)
	if err != nil {
		return err
	}
	// All are asked, as a dead letter may be on a node that no longer has its topic.
	roster, err := s.actions(r).Roster(r.Context(), r.Query.Get("node"))
	if err != nil {
		return err
	}
	found := s.clientFor(r).Find(r.Context(), roster.Nodes, search)
	if len(found.Matches)+len(found.DeadLetters) == 0 {
		for _, f := range found.Failures {
			if refusal := callersFault(f.Node, f.Err); refusal != nil {
				return refusal
			}
		}
	}
	unsearched := slices.Concat(found.Failures, roster.Missing) // several lookupds may each name one
	slices.SortStableFunc(unsearched, func(a, b fleet.Failure) int { return strings.Compare(a.Node.Name, b.Node.Name) })
	sameNode := func(a, b fleet.Failure) bool { return a.Node.Name == b.Node.Name }
	return httpapi.JSON(w, struct {
		warning
		Matches     []match      `json:"matches"`
		DeadLetters []match      `json:"dead_letters"`
		Rests       []fleet.Rest `json:"rests,omitempty"`
	}{warn(slices.CompactFunc(unsearched, sameNode)), matches(found.Matches), matches(found.DeadLetters), found.Rests})
}

func readSearch(r *httpapi.Request) (search fleet.Search, err error) {
	q := r.Query
	search = fleet.Search{
		Topic: q.Get("topic"), ID: strings.ToLower(q.Get("id")), Key: q.Get("key"), Dedup: q.Get("dedup"), Contains: q.Get("contains"),
		Headers: make(map[string][]string),
	}
	for parameter, values := range q {
		if name, ok := strings.CutPrefix(parameter, "h."); ok {
			search.Headers[name] = values
		}
	}
	if err := checkTarget(fleet.Target{Topic: search.Topic}); err != nil {
		return search, err
	}
	if search.ID+search.Key+search.Dedup+search.Contains == "" && len(search.Headers) == 0 {
		return search, badRequest("INVALID_REQUEST", "give at least one of id, key, dedup, contains and h.NAME")
	}
	if _, ok := protocol.ParseID([]byte(search.ID)); search.ID != "" && !ok {
		return search, r.Invalid("id", "want 16 hex digits")
	}
	if from := q.Get("from"); from != "" {
		if search.From, err = position(from, q.Get("node")); err != nil {
			return search, err
		}
	}
	search.Limit, err = r.Int("limit", defaultPage, 1, maxPage)
	return search, err
}
