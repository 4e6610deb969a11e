package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/nsqio/go-nsq"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/replication"
)

// maxCancels bounds the requests that one [Pool.Cancel] has outstanding.
const maxCancels = 64

// ErrIncomplete is wrapped by the error of a [Pool.Cancel] that did not hear from
// every node. The others have done their part.
var ErrIncomplete = errors.New("client: some of the messages may be left")

// A Cancellation picks a topic's messages, by either Key or ID.
type Cancellation struct {
	Key string
	// ID is 16 hex digits, as in string(m.ID[:]).
	ID string
	// Erase takes the finished ones too, and removes the bytes from disk. It needs
	// admin access.
	Erase bool
}

type cancelReply struct {
	Cancelled int
	NoTopic   bool `json:"no_topic"`
	replication.Coverage
}

func (c Cancellation) query(topic string) url.Values {
	query := url.Values{"topic": {topic}}
	if c.Key != "" {
		query.Set("key", c.Key)
	}
	if c.ID != "" {
		query.Set("id", c.ID)
	}
	if c.Erase {
		query.Set("erase", "true")
	}
	return query
}

// Cancel finishes messages on every channel of this node, for good, and returns
// how many there were. It drops their dead letters too, without counting them.
// Later messages with the key are not affected. On a topic with the scope
// "cluster", any node will do. It is safe to repeat.
func (n Node) Cancel(ctx context.Context, topic string, c Cancellation) (int, error) {
	reply, err := n.cancel(ctx, c.query(topic))
	return reply.Cancelled, err
}

func (n Node) cancel(ctx context.Context, query url.Values) (reply cancelReply, err error) {
	body, err := n.call(ctx, http.MethodPost, "/topic/cancel", query, nil, maxListing)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("client: /topic/cancel of %s: %w", n.URL, err)
	}
	return reply, nil
}

// Cancel is [Node.Cancel] on all nodes, and returns the sum. While any node that
// may hold a message is down or gives no answer, the error wraps [ErrIncomplete]:
// call it again later. Each node has the pool's Timeout, but not for an erase.
//
// That goes for a topic with the scope "cluster" too, since only the node itself
// knows whether it has leftovers. If none can have any, use [Node.Cancel].
func (p *Pool) Cancel(ctx context.Context, topic string, c Cancellation) (cancelled int, err error) {
	if (c.Key == "") == (c.ID == "") {
		return 0, errors.New("client: a Cancellation needs either Key or ID")
	}
	listingErr := p.refresh(ctx) // a node may have joined, or begun to drain
	draining, others, errs := p.holders(c)
	if errors.Is(errs, nsq.ErrStopped) {
		return 0, errs
	}
	// Draining nodes go first, or a volume could pass from one that is asked late to one that was asked early.
	answers := p.cancelOn(ctx, draining, topic, c)
	answers = append(answers, p.cancelOn(ctx, others, topic, c)...)
	var all []replication.Coverage
	for _, a := range answers {
		all, cancelled = append(all, a.Coverage), cancelled+a.Cancelled
	}
	for _, a := range answers {
		if err := cmp.Or(a.err, a.Check(all)); err != nil {
			errs = errors.Join(errs, fmt.Errorf("node %s: %w", a.node.URL, err))
		}
	}
	if errs = errors.Join(errs, listingErr); errs != nil {
		return cancelled, fmt.Errorf("%w: %w", ErrIncomplete, errs)
	}
	if !slices.ContainsFunc(answers, func(a cancelAnswer) bool { return !a.NoTopic }) {
		return 0, &Error{Status: http.StatusNotFound, Code: codeNoTopic, Detail: "no node has the topic"}
	}
	return cancelled, nil
}

// holders returns the nodes to ask, and an error for those that can't be.
func (p *Pool) holders(c Cancellation) (draining, others []Node, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, nil, nsq.ErrStopped
	} else if !p.knowsAll {
		err = errors.New("no lookupd has heard from all nodes yet")
	}
	down := slices.Clone(p.absent)
	for _, m := range p.members {
		switch {
		case m.Stock && c.Key != "": // it takes no message with a key
		case m.away():
			down = append(down, hostPort(m.Host, m.HTTPPort))
		case m.Draining:
			draining = append(draining, p.nodeOf(m))
		default:
			others = append(others, p.nodeOf(m))
		}
	}
	slices.Sort(down)
	for _, address := range slices.Compact(down) {
		err = errors.Join(err, fmt.Errorf("node %s is down", address))
	}
	return draining, others, err
}

const codeNoTopic = "TOPIC_NOT_FOUND"

type cancelAnswer struct {
	cancelReply
	node Node
	err  error
}

// cancelOn asks each node only for what it stores, so that no message is met twice.
func (p *Pool) cancelOn(ctx context.Context, nodes []Node, topic string, c Cancellation) []cancelAnswer {
	query := c.query(topic)
	query.Set("only", "node")
	answers := make([]cancelAnswer, len(nodes))
	var calls errgroup.Group
	calls.SetLimit(maxCancels)
	for i, n := range nodes {
		calls.Go(func() error {
			ctx, stop := ctx, func() {}
			if !c.Erase {
				ctx, stop = context.WithTimeout(ctx, p.config.Timeout)
			}
			defer stop()
			reply, err := n.cancel(ctx, query)
			if refused, ok := errors.AsType[*Error](err); ok && refused.Code == codeNoTopic {
				reply.NoTopic, err = true, nil
			}
			answers[i] = cancelAnswer{reply, n, err}
			return nil
		})
	}
	_ = calls.Wait() // the errors are in answers
	return answers
}
