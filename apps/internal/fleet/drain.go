package fleet

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

// DrainOptions say how a drain ends.
type DrainOptions struct {
	Handover bool `json:"handover"` // move the volumes to live peers
	Exit     bool `json:"exit"`     // stop the daemon once it is empty
}

// Drain is the state of a node's drain.
type Drain struct {
	Draining bool `json:"draining"`
	DrainOptions
	Moved    int64     `json:"moved"`
	Blockers []Blocker `json:"blockers"`
	// Notes say what remains on the node, and holds nothing up.
	Notes []string `json:"notes,omitempty"`
}

// A Blocker is one thing that keeps a drain from ending.
type Blocker struct {
	Topic    string `json:"topic,omitempty"`
	Channel  string `json:"channel,omitempty"`
	Messages int64  `json:"messages"`
	Reason   string `json:"reason"`
}

// DrainStatus returns the state of a node's drain.
func (c *Client) DrainStatus(ctx context.Context, addr string) (Drain, error) {
	return get[Drain](ctx, c, addr, "/drain", nil)
}

// StartDrain starts a drain, or changes the options of the one under way.
func (c *Client) StartDrain(ctx context.Context, addr string, o DrainOptions) (Drain, error) {
	query := url.Values{"handover": {strconv.FormatBool(o.Handover)}, "exit": {strconv.FormatBool(o.Exit)}}
	return fetch[Drain](ctx, c, addr, post("/drain", query))
}

// CancelDrain makes a node take publishes again.
func (c *Client) CancelDrain(ctx context.Context, addr string) (Drain, error) {
	return fetch[Drain](ctx, c, addr, request{method: http.MethodDelete, path: "/drain"})
}
