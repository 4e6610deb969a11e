package fleet

import (
	"context"
	"net/http"
	"net/url"

	"github.com/millrace/millrace/pkg/replication"
)

// A Cancellation picks a topic's messages by either ID or Key.
type Cancellation struct {
	Topic, ID, Key string
	// Erase takes the finished ones too, and removes their bytes. It needs the admin scope.
	Erase bool
	// Bound, from a preview, spares what has come since.
	Bound string
}

func (o Cancellation) query() url.Values {
	query := Target{Topic: o.Topic}.within(o.Bound)
	for name, value := range map[string]string{"id": o.ID, "key": o.Key} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if o.Erase {
		query.Set("erase", "true")
	}
	return query
}

// A Tally counts what one node has cancelled.
type Tally struct {
	Cancelled   int64 `json:"cancelled"`
	DeadLetters int64 `json:"dead_letters"`
}

// A CancelPreview is what one node would cancel.
type CancelPreview struct {
	Tally
	replication.Coverage
	Bound string `json:"bound"`
	// NoTopic says that it serves neither the topic nor such dead letters.
	NoTopic bool `json:"no_topic"`
}

// PreviewCancel counts what [Client.Cancel] would take.
func (c *Client) PreviewCancel(ctx context.Context, addr string, o Cancellation) (CancelPreview, error) {
	return fetch[CancelPreview](ctx, c, addr, request{method: http.MethodGet, path: "/topic/cancel", query: o.query()})
}

// Cancel cancels what one node stores or leads. It is safe to repeat. An erase takes
// as long as its segments take to rewrite: see [Client.WithTimeout].
func (c *Client) Cancel(ctx context.Context, addr string, o Cancellation) (Tally, error) {
	return fetch[Tally](ctx, c, addr, post("/topic/cancel", o.query()))
}
