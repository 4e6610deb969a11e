package admin

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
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

// A page is the answer to a request for messages.
type page struct {
	warning
	Messages []message `json:"messages"`
	Next     string    `json:"next,omitempty"` // in a log: where each node goes on
	More     bool      `json:"more,omitempty"` // in a channel: there are later ones
}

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
	list := s.channelPage
	if t.Channel == "" {
		list = s.logPage
	}
	p, err := list(r, t, limit)
	if err != nil {
		return err
	}
	return httpapi.JSON(w, p)
}

// logPage reads a topic's log: where "after" says, and on other nodes at "from".
func (s *Server) logPage(r *httpapi.Request, t fleet.Target, limit int) (page, error) {
	from, err := position(cmp.Or(r.Query.Get("from"), "oldest"), r.Query.Get("node"))
	if err != nil {
		return page{}, err
	}
	next, err := url.ParseQuery(r.Query.Get("after"))
	starts := make(map[string]policy.Position)
	for node := range next {
		if err == nil {
			starts[node], err = policy.ParsePosition(next.Get(node))
		}
	}
	if err != nil {
		return page{}, r.Invalid("after", "is not the next of an earlier page")
	}
	cluster, err := s.holders(r, t.Topic, r.Query.Get("node"))
	if err != nil {
		return page{}, err
	}
	start := func(n fleet.Node) policy.Position { return cmp.Or(starts[n.Name], from) }
	pages := readOldest(r.Context(), cluster.Nodes, limit, func(ctx context.Context, n fleet.Node, limit int) (fleet.Page, error) {
		return s.clientFor(r).Read(ctx, n.Address, t.Topic, start(n), limit)
	})
	for _, p := range pages { // a node that gave nothing goes on from where it was
		next.Set(p.Node.Name, cmp.Or(p.Value.Next, start(p.Node).String()))
	}
	partial, err := judgePages(cluster, pages)
	return page{warning: partial, Messages: interleave(pages, 0, limit), Next: next.Encode()}, err
}

// readOldest returns each node's share of the oldest messages. Only a node knows
// which part of a topic a message is in, and so where a read goes on. One that
// gave more than its share is therefore read again, for just that.
func readOldest(ctx context.Context, nodes []fleet.Node, limit int, read func(context.Context, fleet.Node, int) (fleet.Page, error)) fleet.Results[fleet.Page] {
	pages := fleet.Each(ctx, nodes, func(ctx context.Context, n fleet.Node) (fleet.Page, error) { return read(ctx, n, limit) })
	shares := make(map[string]int)
	for _, m := range interleave(pages, 0, limit) {
		shares[m.Node]++
	}
	return fleet.Each(ctx, nodes, func(ctx context.Context, n fleet.Node) (fleet.Page, error) {
		first := pages[slices.IndexFunc(pages, func(p fleet.Result[fleet.Page]) bool { return p.Node.Name == n.Name })]
		switch shares[n.Name] {
		case len(first.Value.Messages):
			return first.Value, first.Err
		case 0:
			return fleet.Page{}, nil
		}
		return read(ctx, n, shares[n.Name])
	})
}

// channelPage looks at a channel's unfinished messages, or at its dead letters.
func (s *Server) channelPage(r *httpapi.Request, t fleet.Target, limit int) (page, error) {
	const dead fleet.State = "dead"
	state := cmp.Or(fleet.State(r.Query.Get("state")), fleet.Waiting)
	if !slices.Contains([]fleet.State{fleet.Waiting, fleet.InFlight, fleet.Deferred, dead}, state) {
		return page{}, r.Invalid("state", "want ready, in_flight, deferred or dead")
	}
	skip, err := r.Int("skip", 0, 0, fleet.MaxPeek-limit)
	if err != nil {
		return page{}, err
	}
	cluster, err := s.holders(r, t.Topic, r.Query.Get("node"))
	if err != nil {
		return page{}, err
	}
	client, ask := s.clientFor(r), min(skip+limit+1, fleet.MaxPeek)
	pages := fleet.Each(r.Context(), cluster.Nodes, func(ctx context.Context, n fleet.Node) (fleet.Page, error) {
		if state == dead {
			return client.DeadLetters(ctx, n.Address, t, ask)
		}
		return client.Peek(ctx, n.Address, t, state, ask)
	})
	messages := interleave(pages, skip, ask-skip)
	partial, err := judgePages(cluster, pages)
	return page{warning: partial, Messages: messages[:min(limit, len(messages))], More: len(messages) > limit}, err
}

// judgePages names the nodes that failed, and is an error if none gave a page.
func judgePages[T any](cluster fleet.Cluster, pages fleet.Results[T]) (warning, error) {
	rep, err := newReport(cluster, pages)
	if err == nil && len(pages.OK()) == 0 {
		err = upstreamError(oneLine(pages.Failures().Err()))
	}
	return rep.warning, err
}

// interleave puts the oldest messages first, but each node's in their order. It
// returns up to limit of them, after the first skip.
func interleave(pages fleet.Results[fleet.Page], skip, limit int) []message {
	pages = slices.Clone(pages)
	messages := []message{}
	for ; len(messages) < limit; skip-- {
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
		if skip <= 0 {
			messages = append(messages, shown(oldest.Node.Name, oldest.Value.Messages[0]))
		}
		oldest.Value.Messages = oldest.Value.Messages[1:]
	}
	return messages
}

// shown cuts a message's body to maxShown.
func shown(node string, m fleet.Message) message {
	size := len(m.Body) + len(m.BodyBase64)
	m.Body = strings.ToValidUTF8(m.Body[:min(len(m.Body), maxShown)], "")
	m.BodyBase64 = m.BodyBase64[:min(len(m.BodyBase64), maxShown)]
	return message{Message: m, Node: node, Size: size, Truncated: size > maxShown}
}
