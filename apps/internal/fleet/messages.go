package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/millrace/millrace/pkg/policy"
)

const (
	// HeldChannel is the channel that keeps a dead topic's messages.
	HeldChannel = "held"
	// MaxPeek is the most messages that a node gives in one answer.
	MaxPeek = 10_000
)

// A Message is one that was looked at, not consumed.
type Message struct {
	ID         string              `json:"id"`
	Seq        uint64              `json:"seq"`
	Timestamp  int64               `json:"timestamp"` // Unix nanoseconds, as are Deadline and Due
	Attempts   int                 `json:"attempts"`
	Keys       []string            `json:"keys"`
	Priority   string              `json:"priority,omitempty"`
	Headers    map[string][]string `json:"headers"`
	Body       string              `json:"body,omitempty"`
	BodyBase64 []byte              `json:"body_base64,omitempty"` // instead of Body, if it is not UTF-8
	Holder     string              `json:"holder,omitempty"`      // in flight: the consumer's remote address
	Deadline   int64               `json:"deadline,omitempty"`    // in flight
	Due        int64               `json:"due,omitempty"`         // deferred
}

// Origin returns the channel that a dead letter died in, or the zero Target.
func (m Message) Origin() Target {
	headers := url.Values(m.Headers)
	return Target{headers.Get(headerOriginTopic), headers.Get(headerOriginChannel)}
}

// OriginID returns the id that a dead letter had before it died, or "".
func (m Message) OriginID() string { return url.Values(m.Headers).Get(headerOriginID) }

// A Page is some of one node's messages.
type Page struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next,omitempty"` // from Read: the position to go on from
}

// A State is where an unfinished message is.
type State string

// The states.
const (
	Waiting  State = "ready"
	InFlight State = "in_flight"
	Deferred State = "deferred"
)

// Peek returns a channel's first messages in a state. A zero limit means 100.
func (c *Client) Peek(ctx context.Context, addr string, t Target, state State, limit int) (Page, error) {
	query := withLimit(t.stored(), limit)
	query.Set("state", string(state))
	return fetch[Page](ctx, c, addr, request{method: http.MethodGet, path: "/channel/peek", query: query})
}

// Read returns messages from a topic's log. A zero limit means 100.
func (c *Client) Read(ctx context.Context, addr, topic string, from policy.Position, limit int) (Page, error) {
	query := withLimit(Target{Topic: topic}.stored(), limit)
	if from.Kind != policy.Unset {
		query.Set("from", from.String())
	}
	return fetch[Page](ctx, c, addr, request{method: http.MethodGet, path: "/topic/messages", query: query})
}

// Held returns the channel that keeps a channel's dead letters on a node.
func (c *Client) Held(ctx context.Context, addr string, t Target) (Target, error) {
	known, err := c.Policies(ctx, addr, t)
	var named string
	_ = json.Unmarshal(known.Effective["dead_topic"].Value, &named) // without a name, the default applies
	return Target{cmp.Or(named, policy.DefaultDeadTopic(t.Topic, t.Channel)), HeldChannel}, err
}

// DeadLetters returns a channel's first dead letters. Channels may share a dead
// topic, of which only the first [MaxPeek] messages can be searched.
func (c *Client) DeadLetters(ctx context.Context, addr string, t Target, limit int) (Page, error) {
	held, err := c.Held(ctx, addr, t)
	if err != nil {
		return Page{}, err
	}
	var own []Message
	for _, ask := range []int{limit, MaxPeek} {
		page, err := c.Peek(ctx, addr, held, Waiting, ask)
		if err != nil && !errors.Is(err, ErrNotFound) { // which means that nothing has died here
			return Page{}, err
		}
		own = slices.DeleteFunc(append([]Message{}, page.Messages...), func(m Message) bool { return m.Origin() != t })
		if len(own) == len(page.Messages) {
			break
		}
	}
	for i := range own { // those in the channel that it died in, not in the dead topic
		own[i].Attempts, _ = strconv.Atoi(url.Values(own[i].Headers).Get("millrace-attempts")) // a node has written it
	}
	return Page{Messages: own[:min(limit, len(own))]}, nil
}
