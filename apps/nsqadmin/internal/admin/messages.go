package admin

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

const (
	// A page has defaultPage messages unless told, and at most maxPage.
	defaultPage = 50
	maxPage     = 500
	// maxShown is how much of one body a page holds.
	maxShown = 64 << 10
)

// A message is one from any node.
type message struct {
	fleet.Message
	Node      string `json:"node"`
	Size      int    `json:"size"`
	Truncated bool   `json:"truncated,omitempty"`
}

// A source fetches one node's share of a page.
type source func(context.Context, fleet.Node) (fleet.Page, error)

// getMessages shows the oldest messages, over all nodes, of a topic's log or of
// a channel in one state.
func (s *Server) getMessages(w http.ResponseWriter, r *httpapi.Request) error {
	t := queryTarget(r)
	if err := checkTarget(t); err != nil {
		return err
	}
	limit, err := r.Int("limit", defaultPage, 1, maxPage)
	if err != nil {
		return err
	}
	open := channelSource
	if t.Channel == "" {
		open = logSource
	}
	fetch, err := open(r, s.clientFor(r), t, limit)
	if err != nil {
		return err
	}
	cluster, err := s.holders(r, t.Topic, r.Query.Get("node"))
	if err != nil {
		return err
	}
	pages := fleet.Each(r.Context(), cluster.Nodes, fetch)
	rep, err := newReport(cluster, pages)
	if err != nil {
		return err
	}
	if len(pages.OK()) == 0 {
		return upstreamError(oneLine(pages.Failures().Err()))
	}
	messages, next := interleave(pages, limit)
	if t.Channel == "" {
		// A node that failed this time goes on from where it was.
		previous, _ := url.ParseQuery(r.Query.Get("after")) // logSource has checked it
		for node, at := range previous {
			if !next.Has(node) {
				next[node] = at
			}
		}
	}
	return httpapi.JSON(w, struct {
		warning
		Messages []message `json:"messages"`
		Next     string    `json:"next,omitempty"`
	}{rep.warning, messages, next.Encode()})
}

// logSource reads a topic's log: where "after" says, and on other nodes at "from".
func logSource(r *httpapi.Request, client *fleet.Client, t fleet.Target, limit int) (source, error) {
	from, err := position(cmp.Or(r.Query.Get("from"), "oldest"), r.Query.Get("node"))
	if err != nil {
		return nil, err
	}
	after, err := url.ParseQuery(r.Query.Get("after"))
	starts := make(map[string]policy.Position)
	for node := range after {
		if err == nil {
			starts[node], err = policy.ParsePosition(after.Get(node))
		}
	}
	if err != nil {
		return nil, r.Invalid("after", "is not the next of an earlier page")
	}
	return func(ctx context.Context, n fleet.Node) (fleet.Page, error) {
		return client.Read(ctx, n.Address, t.Topic, cmp.Or(starts[n.Name], from), limit)
	}, nil
}

// channelSource looks at a channel's unfinished messages, or at its dead letters.
func channelSource(r *httpapi.Request, client *fleet.Client, t fleet.Target, limit int) (source, error) {
	switch state := cmp.Or(fleet.State(r.Query.Get("state")), fleet.Waiting); state {
	case fleet.Waiting, fleet.InFlight, fleet.Deferred:
		return func(ctx context.Context, n fleet.Node) (fleet.Page, error) {
			return client.Peek(ctx, n.Address, t, state, limit)
		}, nil
	case "dead":
		return func(ctx context.Context, n fleet.Node) (fleet.Page, error) {
			return client.DeadLetters(ctx, n.Address, t, limit)
		}, nil
	}
	return nil, r.Invalid("state", "want ready, in_flight, deferred or dead")
}

// interleave takes up to limit messages, the oldest first but each node's in
// their order. For pages of a log, it also says where each node goes on.
func interleave(pages fleet.Results[fleet.Page], limit int) ([]message, url.Values) {
	messages := []message{}
	for len(messages) < limit {
		var oldest *fleet.Result[fleet.Page]
		for i := range pages {
			p := &pages[i]
			if len(p.Value.Messages) > 0 && (oldest == nil || p.Value.Messages[0].Timestamp < oldest.Value.Messages[0].Timestamp) {
				oldest = p
			}
		}
		if oldest == nil {
			break
		}
		messages = append(messages, shown(oldest.Node.Name, oldest.Value.Messages[0]))
		oldest.Value.Messages = oldest.Value.Messages[1:]
	}
	next := url.Values{}
	for _, p := range pages {
		switch left := p.Value.Messages; {
		case p.Value.Next == "":
		case len(left) > 0:
			next.Set(p.Node.Name, policy.Position{Kind: policy.AtSeq, Seq: left[0].Seq}.String())
		default:
			next.Set(p.Node.Name, p.Value.Next)
		}
	}
	return messages, next
}

// shown cuts a message's body to maxShown.
func shown(node string, m fleet.Message) message {
	size := len(m.Body) + len(m.BodyBase64)
	m.Body = strings.ToValidUTF8(m.Body[:min(len(m.Body), maxShown)], "")
	m.BodyBase64 = m.BodyBase64[:min(len(m.BodyBase64), maxShown)]
	return message{Message: m, Node: node, Size: size, Truncated: size > maxShown}
}
