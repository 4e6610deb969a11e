package fleet

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/millrace/millrace/pkg/policy"
)

// A Preview counts what one node holds of a topic or channel before a position.
type Preview struct {
	// Bound keeps a later request to that node to the messages that were counted.
	Bound      string `json:"bound"`
	Unfinished int64  `json:"unfinished"` // once for each channel
	Stored     int64  `json:"stored"`     // in a topic's log, finished or not
	Backlog    int64  `json:"backlog"`    // in a topic, and not yet in its channels
	Staged     int64  `json:"staged"`
	Replayed   int64  `json:"replayed"` // the most that a seek would deliver again
	Dead       int64  `json:"dead"`
}

// within is [Target.stored] with a bound, unless that is empty.
func (t Target) within(bound string) url.Values {
	query := t.stored()
	if bound != "" {
		query.Set("bound", bound)
	}
	return query
}

// Preview counts the messages before a position, or all for an unset one.
func (c *Client) Preview(ctx context.Context, addr string, t Target, at policy.Position, bound string) (Preview, error) {
	query, name := t.within(bound), "to"
	if t.Channel == "" {
		name = "before"
	}
	if at.Kind != policy.Unset {
		query.Set(name, at.String())
	}
	return fetch[Preview](ctx, c, addr, request{method: http.MethodGet, path: "/" + t.Kind() + "/preview", query: query})
}

// PreviewRedrive counts the dead letters that a redrive would take.
func (c *Client) PreviewRedrive(ctx context.Context, addr string, t Target, o RedriveOptions) (Preview, error) {
	query := o.query(t)
	query.Set("dead", "true")
	return fetch[Preview](ctx, c, addr, request{method: http.MethodGet, path: "/channel/preview", query: query})
}

// Dropped is the outcome of a trim, or of an empty that has a bound.
type Dropped struct {
	Messages   int64  `json:"dropped"` // unfinished ones
	FirstSeq   uint64 `json:"first_seq,omitempty"`
	FreedBytes int64  `json:"freed_bytes,omitempty"`
}

// EmptyWithin drops the messages that a preview counted, and no later ones.
func (c *Client) EmptyWithin(ctx context.Context, addr string, t Target, bound string) (Dropped, error) {
	return fetch[Dropped](ctx, c, addr, post("/"+t.Kind()+"/empty", t.within(bound)))
}

// DeleteWithin deletes a topic or channel, unless it has messages that a preview did not count.
func (c *Client) DeleteWithin(ctx context.Context, addr string, t Target, bound string) error {
	_, err := c.do(ctx, addr, post("/"+t.Kind()+"/delete", t.within(bound)))
	return err
}

// Trim deletes a topic's finished messages before a position, and with force the unfinished ones too.
func (c *Client) Trim(ctx context.Context, addr, topic, before string, force bool, bound string) (Dropped, error) {
	query := Target{Topic: topic}.within(bound)
	query.Set("before", before)
	query.Set("force", strconv.FormatBool(force))
	return fetch[Dropped](ctx, c, addr, post("/topic/trim", query))
}
