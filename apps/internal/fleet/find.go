package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/replication"
)

const (
	// MaxFindPages is how many answers [Client.Find] takes from a node for one
	// topic. Each covers up to 64 MiB of a scan.
	MaxFindPages = 256
	// DefaultFindLimit is a [Search]'s limit, unless it has one.
	DefaultFindLimit = 100
	// idsPerSearch is how many ids one request names in its headers.
	idsPerSearch = 100

	headerOriginTopic   = "millrace-origin-topic"
	headerOriginChannel = "millrace-origin-channel"
	headerOriginID      = "millrace-origin-id"
)

// The states that only a search shows.
const (
	Finished  State = "finished"
	Cancelled State = "cancelled"
	NotRouted State = "not_routed"
)

// A Search picks the messages of a topic that match all of its filters. It needs at least one.
type Search struct {
	Topic                    string
	ID, Key, Dedup, Contains string
	Headers                  map[string][]string // for each name, the values of which a message must have one

	From  policy.Position // where each node starts in the topic
	Limit int             // messages from each node, for the topic and for each dead topic; at most MaxPeek
}

func (s Search) query() url.Values {
	query := Target{Topic: s.Topic}.stored()
	for name, value := range map[string]string{"id": s.ID, "key": s.Key, "dedup": s.Dedup, "contains": s.Contains} {
		if value != "" {
			query.Set(name, value)
		}
	}
	for name, values := range s.Headers {
		query["h."+name] = values
	}
	return query
}

// A Standing is where a message stands in one channel.
type Standing struct {
	State    State  `json:"state"`
	Attempts int    `json:"attempts,omitempty"`
	Holder   string `json:"holder,omitempty"`   // in flight: the consumer's remote address
	Deadline int64  `json:"deadline,omitempty"` // in flight; Unix nanoseconds, as is Due
	Due      int64  `json:"due,omitempty"`      // deferred
}

// A Match is a message that a search has picked.
type Match struct {
	Node  string `json:"node"`
	Topic string `json:"topic"` // of a dead letter, the dead topic
	Message
	Channels map[string]Standing `json:"channels"`
}

// A Rest is the part of a topic on one node that a search did not come to.
type Rest struct {
	Node  string `json:"node"`
	Topic string `json:"topic"`
	Next  string `json:"next"` // the position to go on from
}

// Found is the outcome of a search. It is whole only if Rests and Failures are empty.
type Found struct {
	// Exists says that a node which answered has the topic.
	Exists bool `json:"exists"`
	// Matches and DeadLetters are oldest first, and never nil. A dead letter
	// is there even if the message that it came from has been freed.
	Matches     []Match `json:"matches"`
	DeadLetters []Match `json:"dead_letters"`
	// Rests says where the limit or [MaxFindPages] ended the search.
	Rests []Rest `json:"rests,omitempty"`
	// Failures names, once each, the nodes that gave no answer or only part of one.
	Failures Failures `json:"-"`
}

// Find searches a topic on all nodes, and then its channels' dead topics. Each node
// is asked only for what it stores, so a cluster topic's home is met once. If ctx
// ends, the result has what was found until then.
func (c *Client) Find(ctx context.Context, nodes []Node, s Search) Found {
	s.Limit = cmp.Or(s.Limit, DefaultFindLimit)
	stats := c.Gather(ctx, nodes, Filter{Topic: s.Topic})
	found := Found{Failures: stats.Failures()}
	deadTopics := map[string]bool{}
	for _, r := range stats.OK() {
		t, has := r.Value.Topic(s.Topic)
		found.Exists = found.Exists || has
		for _, channel := range t.Channels {
			deadTopics[cmp.Or(channel.DeadTopic, policy.DefaultDeadTopic(s.Topic, channel.Name))] = true
		}
	}
	// Stock NSQ can't search, which is a failure only where it has the topic.
	var asked []Node
	for _, r := range stats.OK() {
		if _, has := r.Value.Topic(s.Topic); has || r.Value.MillraceVersion != "" {
			asked = append(asked, r.Node)
		}
	}
	found.Matches = c.searchAll(ctx, asked, []Search{s}, &found)
	var letters []Search
	for _, deadTopic := range slices.Sorted(maps.Keys(deadTopics)) {
		letters = append(letters, s.forDeadLetters(deadTopic, found.Matches)...)
	}
	found.DeadLetters = c.searchAll(ctx, asked, letters, &found)
	c.addLeaderless(ctx, asked, &found)
	return found
}

// addLeaderless fails one holder of each volume that has no leader, since no node
// has searched that.
func (c *Client) addLeaderless(ctx context.Context, nodes []Node, found *Found) {
	reports := Each(ctx, found.answering(nodes), func(ctx context.Context, n Node) (replication.Report, error) {
		return c.Volumes(ctx, n.Address) // an older node has no such route, and no volume
	})
	leaderless := slices.DeleteFunc(SumVolumes(reports), func(v replication.Volume) bool { return v.Leader != "" })
	for _, r := range reports.OK() {
		var ids []string
		leaderless = slices.DeleteFunc(leaderless, func(v replication.Volume) bool {
			holds := slices.ContainsFunc(r.Value.Copies, func(c replication.Copy) bool { return c.Volume == v.ID })
			if holds {
				ids = append(ids, v.ID)
			}
			return holds
		})
		if len(ids) > 0 {
			found.Failures = append(found.Failures, Failure{r.Node, fmt.Errorf("no node leads volume %s, so it was not searched", strings.Join(ids, " or "))})
		}
	}
}

// answering returns the nodes that have not failed.
func (f *Found) answering(nodes []Node) []Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool {
		return slices.ContainsFunc(f.Failures, func(f Failure) bool { return f.Node.Name == n.Name })
	})
}

// forDeadLetters returns the searches for what has come to a dead topic from
// the messages that s picks. A letter has their keys, headers and body.
func (s Search) forDeadLetters(deadTopic string, matches []Match) (searches []Search) {
	from := func(ids ...string) Search {
		headers := url.Values{}
		maps.Copy(headers, s.Headers)
		if headers.Set(headerOriginTopic, s.Topic); len(ids) > 0 {
			headers[headerOriginID] = ids
		}
		return Search{Topic: deadTopic, Key: s.Key, Contains: s.Contains, Headers: headers, Limit: s.Limit}
	}
	switch {
	case s.Dedup != "": // which a letter lacks
		for some := range slices.Chunk(matches, idsPerSearch) {
			var ids []string
			for _, m := range some {
				ids = append(ids, m.ID)
			}
			searches = append(searches, from(ids...))
		}
		return searches
	case s.ID != "":
		return []Search{from(s.ID)}
	}
	return []Search{from()}
}

// searchAll makes the searches on each node that has not failed, and adds what
// they leave out to found.
func (c *Client) searchAll(ctx context.Context, nodes []Node, searches []Search, found *Found) []Match {
	results := Each(ctx, found.answering(nodes), func(ctx context.Context, n Node) (own Found, err error) {
		for i := 0; i < len(searches) && err == nil; i++ {
			err = c.search(ctx, n, searches[i], &own)
		}
		return own, err
	})
	found.Failures = append(found.Failures, results.Failures()...)
	// Two nodes have the same message if its volume changes leader between their answers.
	type identity struct{ topic, id string }
	matches, seen := []Match{}, map[identity]bool{}
	for _, r := range results {
		found.Rests = append(found.Rests, r.Value.Rests...)
		for _, m := range r.Value.Matches {
			if id := (identity{m.Topic, m.ID}); !seen[id] {
				matches, seen[id] = append(matches, m), true
			}
		}
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	return matches
}

// search follows one node's answers, and adds them to found.
func (c *Client) search(ctx context.Context, n Node, s Search, found *Found) error {
	next := s.From.String()
	for pages, left := 0, s.Limit; pages < MaxFindPages && left > 0; pages++ {
		query := withLimit(s.query(), left)
		if next != "" {
			query.Set("from", next)
		}
		page, err := fetch[struct {
			Messages []Match
			Next     string
		}](ctx, c, n.Address, request{method: http.MethodGet, path: "/topic/find", query: query})
		if errors.Is(err, ErrNotFound) && pages == 0 {
			return nil
		} else if err != nil {
			return err
		}
		for _, m := range page.Messages {
			m.Node, m.Topic = n.Name, s.Topic
			found.Matches = append(found.Matches, m)
		}
		if left, next = left-len(page.Messages), page.Next; next == "" {
			return nil
		}
	}
	found.Rests = append(found.Rests, Rest{n.Name, s.Topic, next})
	return nil
}
