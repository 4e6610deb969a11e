package fleet

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

func post(path string, query url.Values) request {
	return request{method: http.MethodPost, path: path, query: query}
}

// An Action is one of NSQ's changes to a topic or channel.
type Action string

// The actions. A lookupd takes only Create and Delete.
const (
	Create  Action = "create"
	Delete  Action = "delete"
	Empty   Action = "empty"
	Pause   Action = "pause"
	Unpause Action = "unpause"
)

// Act applies an action to a topic or channel on one daemon.
func (c *Client) Act(ctx context.Context, addr string, a Action, t Target) error {
	query := t.stored()
	if a == Create {
		query = t.query() // a node that stores none of a cluster topic makes it in its home
	}
	_, err := c.do(ctx, addr, post("/"+t.Kind()+"/"+string(a), query))
	return err
}

// Tombstone makes a lookupd hide one node's topic for a while.
func (c *Client) Tombstone(ctx context.Context, addr, topic, node string) error {
	_, err := c.do(ctx, addr, post("/topic/tombstone", url.Values{"topic": {topic}, "node": {node}}))
	return err
}

// Sought is the outcome of a seek. Seeking to Previous goes back.
type Sought struct {
	Previous string `json:"previous"`
	Position string `json:"position"`
}

// Seek moves a channel, to replay or to skip. It skips nothing past a [Preview.Bound].
func (c *Client) Seek(ctx context.Context, addr string, t Target, to, bound string) (Sought, error) {
	query := t.within(bound)
	query.Set("to", to)
	return fetch[Sought](ctx, c, addr, post("/channel/seek", query))
}

// RedriveOptions choose dead letters. The zero value redrives all of them.
type RedriveOptions struct {
	Limit   int
	IDs     []string // in the dead topic, or from before they died
	Discard bool     // drop them instead
	Bound   string   // from a preview: leave those that died later
}

func (o RedriveOptions) query(t Target) url.Values {
	query := withLimit(t.within(o.Bound), o.Limit)
	query["id"] = o.IDs
	query.Set("discard", strconv.FormatBool(o.Discard))
	return query
}

// Redriven is the outcome of a redrive.
type Redriven struct {
	Redriven  int64 `json:"redriven"`
	Discarded int64 `json:"discarded"`
}

// Redrive gives a channel its dead letters back. The target is the channel that
// they died in, not the dead topic.
func (c *Client) Redrive(ctx context.Context, addr string, t Target, o RedriveOptions) (Redriven, error) {
	return fetch[Redriven](ctx, c, addr, post("/channel/redrive", o.query(t)))
}

// Kicked is the outcome of a kick.
type Kicked struct {
	Requeued int64 `json:"requeued"`
}

// Kick closes a consumer's connection, named by its remote address, and
// requeues what it holds.
func (c *Client) Kick(ctx context.Context, addr string, t Target, client string) (Kicked, error) {
	query := t.stored()
	query.Set("client", client)
	return fetch[Kicked](ctx, c, addr, post("/channel/kick", query))
}

// withLimit sets the limit parameter, unless zero asks for the route's default.
func withLimit(query url.Values, limit int) url.Values {
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	return query
}
