package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	defaultRefresh = 5 * time.Second
	defaultTimeout = 5 * time.Second
	// maxForgetAfter is how long a lookupd remembers a node that has gone.
	maxForgetAfter = time.Hour
)

// ErrNoNodes means that no node is listed that could take the message.
var ErrNoNodes = errors.New("client: no suitable node is listed")

// ErrMaybeStored is wrapped by the error of a publish that a node was sent and
// did not answer. After any other error, nothing was stored.
var ErrMaybeStored = errors.New("client: the message may have been stored")

// PoolConfig configures a [Pool]. Only Lookupds is required.
type PoolConfig struct {
	// Lookupds are the HTTP addresses or URLs of nsqlookupds, or of nsqds that
	// gossip. Their answers are merged.
	Lookupds []string
	// NSQ configures the connections. Nil means [nsq.NewConfig]. The pool adds
	// go-nsq's name to a UserAgent that lacks it.
	NSQ *nsq.Config
	// Refresh is how often the lookupds are asked. Zero means 5 seconds.
	Refresh time.Duration
	// Timeout is how long a lookupd has to answer, and a node if another could
	// take the message. Zero means 5 seconds.
	Timeout time.Duration

	// MoveKeys lets a key or a Dedup id go to another node while its own fails.
	// Publishes then wait less, but may be stored twice or out of order.
	MoveKeys bool
	// ForgetAfter is how long a node that is no longer listed keeps its keys.
	// Zero means an hour, which is also the most.
	ForgetAfter time.Duration

	// HTTPClient asks the lookupds, and is passed on by [Pool.Source]. Nil
	// means [http.DefaultClient].
	HTTPClient *http.Client
	// Token is passed on by [Pool.Source]. The lookupds never get it.
	Token string
	// HTTPSPort, if set, makes [Pool.Source] use HTTPS on this port.
	HTTPSPort int

	// Logger hears of failures that callers do not. Nil discards them.
	Logger *slog.Logger
}

// A Pool publishes to the nodes of a cluster. It is safe for concurrent use.
//
// Unless a topic has the scope "cluster", order and deduplication hold on one
// node. So there a message that is published by key, or with Dedup, waits for
// its own node. Any other goes to the next node if one fails.
type Pool struct {
	config   PoolConfig
	stop     context.CancelFunc
	stopped  <-chan struct{}
	watching sync.WaitGroup
	stuck    atomic.Bool // a publish has had to wait, so news of the nodes is urgent

	mu       sync.Mutex
	members  []*member // sorted by address
	scratch  []*member
	knowsAll bool          // some lookupd has given a whole survey, so keys can be placed
	policies []*policy.Set // one from each lookupd
	absent   []string      // see survey
	closed   bool
}

// NewPool returns a pool once a lookupd has listed a node, or else an error that
// wraps [ErrNoNodes]. The context limits only that first lookup.
func NewPool(ctx context.Context, c PoolConfig) (*Pool, error) {
	if len(c.Lookupds) == 0 {
		return nil, errors.New("client: a pool needs at least one of Lookupds")
	}
	if c.Refresh < 0 || c.Timeout < 0 {
		return nil, errors.New("client: a pool's Refresh and Timeout may not be negative")
	}
	if c.ForgetAfter < 0 || c.ForgetAfter > maxForgetAfter {
		return nil, fmt.Errorf("client: a pool's ForgetAfter is %v: want 0 to %v", c.ForgetAfter, maxForgetAfter)
	}
	if c.NSQ == nil {
		c.NSQ = nsq.NewConfig()
	}
	if err := c.NSQ.Validate(); err != nil {
		return nil, fmt.Errorf("client: %w", err)
	}
	c.NSQ, c.Lookupds = new(*c.NSQ), slices.Clone(c.Lookupds)
	if !strings.Contains(c.NSQ.UserAgent, protocol.GoNSQAgent) {
		// Without it, one caller's refusal would close a connection that others are using.
		c.NSQ.UserAgent = strings.TrimSpace(c.NSQ.UserAgent + " " + protocol.GoNSQAgent + nsq.VERSION)
	}
	c.Refresh, c.Timeout = cmp.Or(c.Refresh, defaultRefresh), cmp.Or(c.Timeout, defaultTimeout)
	c.ForgetAfter = cmp.Or(c.ForgetAfter, maxForgetAfter)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))

	p := &Pool{config: c}
	if err := p.refresh(ctx); err != nil {
		return nil, err
	}
	ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
	p.stopped = ctx.Done()
	p.watching.Go(func() { p.watch(ctx) })
	return p, nil
}

// Close ends the pool. Publishes under way, and later ones, return an error
// that wraps [nsq.ErrStopped].
func (p *Pool) Close() {
	p.stop()
	p.watching.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, m := range p.members {
		m.hangUp(nsq.ErrStopped)
	}
}

// Publish stores the bodies on one node, all or none. Nodes take turns by their
// weight, and each is tried once. But with a Dedup id it is like
// [Pool.PublishByKey], with the id for a key if there is none, so that a repeat
// meets its original.
//
// A refusal that is no fault of the node's, such as E_NO_ROUTE or E_TOPIC_FULL,
// ends the call at once, with an [nsq.ErrProtocol]. Prepare, Commit, Abort and
// Reply need a topic with the scope "cluster".
//
// After an error nothing was stored, unless it wraps [ErrMaybeStored].
func (p *Pool) Publish(ctx context.Context, topic string, o Options, bodies ...[]byte) error {
	key := o.Dedup
	if key != "" && len(o.Keys) > 0 {
		key = o.Keys[0]
	}
	return p.publish(ctx, topic, o, key, bodies)
}

// PublishByKey is like [Pool.Publish], but the first of o.Keys chooses the node,
// and the call keeps trying until ctx ends. Every pool makes the same choice. A
// node keeps its keys while it is down or restarts. Adding or draining a node
// moves a share of the keys, and their order across the move is lost.
//
// On a topic with the scope "cluster", any node stands in for one that fails,
// and no move loses order.
func (p *Pool) PublishByKey(ctx context.Context, topic string, o Options, bodies ...[]byte) error {
	if len(o.Keys) == 0 || o.Keys[0] == "" {
		return errors.New("client: PublishByKey needs a key in Options.Keys")
	}
	return p.publish(ctx, topic, o, o.Keys[0], bodies)
}
