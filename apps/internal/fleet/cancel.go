package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/pkg/replication"
)

// A Cancellation picks a topic's messages by either ID or Key.
type Cancellation struct {
	Topic, ID, Key string
	// Erase takes the finished ones too, and removes their bytes. It needs the admin scope.
	Erase bool
}

// A Tally counts what one node has cancelled.
type Tally struct {
	Cancelled   int64 `json:"cancelled"`
	DeadLetters int64 `json:"dead_letters"`
	// NoTopic says that it serves neither the topic nor such dead letters.
	NoTopic bool `json:"no_topic,omitempty"`
}

// Cancel cancels on all nodes. The messages are gone only if no result has an
// error. Each node is asked only for what it stores, so none is counted twice.
// It is safe to repeat. An erase takes as long as its segments take to rewrite:
// see [Client.WithTimeout].
func (c *Client) Cancel(ctx context.Context, nodes []Node, o Cancellation) Results[Tally] {
	type reply struct {
		Tally
		replication.Coverage
	}
	query := Target{Topic: o.Topic}.stored()
	for name, value := range map[string]string{"id": o.ID, "key": o.Key} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if o.Erase {
		query.Set("erase", "true")
	}
	ask := func(ctx context.Context, n Node) (reply, error) {
		r, err := fetch[reply](ctx, c, n.Address, post("/topic/cancel", query))
		if errors.Is(err, ErrNotFound) || errors.Is(err, ErrUnsupported) && c.lacks(ctx, n, o.Topic) {
			return reply{Tally: Tally{NoTopic: true}}, nil
		}
		return r, err
	}
	// Draining nodes go first, or a volume could pass from one that is asked late to one that was asked early.
	replies := Each(ctx, slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return !n.Draining }), ask)
	replies = append(replies, Each(ctx, slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return n.Draining }), ask)...)

	var all []replication.Coverage
	for _, r := range replies {
		all = append(all, r.Value.Coverage)
	}
	results := make(Results[Tally], len(replies))
	for i, r := range replies {
		results[i] = Result[Tally]{r.Node, r.Value.Tally, cmp.Or(r.Err, r.Value.Check(all))}
	}
	return results
}

// lacks reports whether a node is known not to have a topic.
func (c *Client) lacks(ctx context.Context, n Node, topic string) bool {
	stats, err := c.Stats(ctx, n.Address, Filter{Topic: topic})
	_, has := stats.Topic(topic)
	return err == nil && !has
}
