package fleet

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/millrace/millrace/pkg/drainstate"
)

// DrainStatus returns the state of a node's drain.
func (c *Client) DrainStatus(ctx context.Context, addr string) (drainstate.Status, error) {
	return get[drainstate.Status](ctx, c, addr, "/drain", nil)
}

// StartDrain starts a drain, or changes the options of the one under way.
func (c *Client) StartDrain(ctx context.Context, addr string, o drainstate.Options) (drainstate.Status, error) {
	query := url.Values{"handover": {strconv.FormatBool(o.Handover)}, "exit": {strconv.FormatBool(o.Exit)}}
	if o.ExitAfter > 0 {
		query.Set("exit", "false") // for a node that does not know exit_after
		query.Set("exit_after", o.ExitAfter.String())
	}
	return fetch[drainstate.Status](ctx, c, addr, post("/drain", query))
}

// CancelDrain makes a node take publishes again.
func (c *Client) CancelDrain(ctx context.Context, addr string) (drainstate.Status, error) {
	return fetch[drainstate.Status](ctx, c, addr, request{method: http.MethodDelete, path: "/drain"})
}
