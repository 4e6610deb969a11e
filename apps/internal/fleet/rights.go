package fleet

import (
	"context"
	"net/http"

	"github.com/millrace/millrace/pkg/httpapi"
)

// Rights returns what a node lets this client do, with a topic if one is named.
func (c *Client) Rights(ctx context.Context, addr, topic string) (httpapi.Rights, error) {
	return fetch[httpapi.Rights](ctx, c, addr, request{method: http.MethodGet, path: "/access", query: Target{Topic: topic}.query()})
}
