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
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	defaultRefresh = 5 * time.Second
	defaultTimeout = 5 * time.Second
	// rest is how long a node that failed is tried only after the others.
	rest = 2 * time.Second
	// maxQuery is the most bytes of options that nsqd takes.
	maxQuery = 4096
)

// ErrNoNodes means that no node is listed that could take the message.
var ErrNoNodes = errors.New("client: no suitable node is listed")

var errTimeout = errors.New("no answer in time")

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
	// Timeout is how long one node or lookupd has to answer. Zero means 5 seconds.
	Timeout time.Duration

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

// A Pool publishes to the nodes of a cluster, over one connection to each. It
// is safe for concurrent use.
//
// If a node is unreachable, slow, draining or failing, the message goes to the
// next, until each has been tried once. A node that failed may have stored the
// message first, so failover can publish it twice, whatever its Dedup.
type Pool struct {
	config   PoolConfig
	stop     context.CancelFunc
	watching sync.WaitGroup

	mu      sync.Mutex
	members []*member // sorted by address
	scratch []*member
	closed  bool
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
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))

	p := &Pool{config: c}
	if err := p.refresh(ctx); err != nil {
		return nil, err
	}
	ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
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
		if m.link != nil {
			m.link.fail(nsq.ErrStopped)
		}
	}
}

// Publish stores the bodies on one node, all or none. Nodes take turns by their
// weight, except that a Dedup id chooses its node as a key does, so that a
// repeat meets its original.
//
// A refusal that is no fault of the node's, such as E_NO_ROUTE or E_TOPIC_FULL,
// is returned at once as an [nsq.ErrProtocol]. Prepare, Commit, Abort and Reply
// are refused: they need a producer for one node.
func (p *Pool) Publish(ctx context.Context, topic string, o Options, bodies ...[]byte) error {
	return p.publish(ctx, topic, o, o.Dedup, bodies)
}

// PublishByKey is like [Pool.Publish], but the first of o.Keys chooses the node.
// Every pool that sees the same nodes makes the same choice. When a node comes
// or goes, only its own keys move, and their order across the move is lost.
func (p *Pool) PublishByKey(ctx context.Context, topic string, o Options, bodies ...[]byte) error {
	if len(o.Keys) == 0 || o.Keys[0] == "" {
		return errors.New("client: PublishByKey needs a key in Options.Keys")
	}
	return p.publish(ctx, topic, o, o.Keys[0], bodies)
}

func (p *Pool) publish(ctx context.Context, topic string, o Options, key string, bodies [][]byte) error {
	cmd, plain, err := command(topic, o, bodies)
	if err != nil {
		return err
	}
	var (
		tried    []*member
		failures []error
	)
	eligible := func(m *member) bool { return (plain || !m.Stock) && !slices.Contains(tried, m) }
	for ctx.Err() == nil {
		m, l, err := p.choose(key, eligible)
		if errors.Is(err, ErrNoNodes) && len(failures) > 0 {
			return fmt.Errorf("client: no node took the message: %w", errors.Join(failures...))
		} else if err != nil {
			return err
		}
		attempt, cancel := context.WithTimeoutCause(ctx, p.config.Timeout, errTimeout)
		err = l.send(attempt, cmd)
		cancel()
		if err == nil || final(err) {
			return err
		}
		if ctx.Err() == nil {
			p.setAside(m, l, err)
			tried, failures = append(tried, m), append(failures, fmt.Errorf("%s: %w", m.address, err))
		}
	}
	return ctx.Err()
}

// command builds a publish, and reports whether it is free of options. It
// refuses what would make nsqd close a connection that others are using.
func command(topic string, o Options, bodies [][]byte) (cmd *nsq.Command, plain bool, err error) {
	target := o.Topic(topic)
	switch {
	case !protocol.ValidName(topic):
		return nil, false, fmt.Errorf("client: topic %.80q: want %s", topic, protocol.NameRule)
	case o.Prepare != "" || o.Commit != "" || o.Abort != "" || o.Reply != (nsq.MessageID{}):
		return nil, false, errors.New("client: Prepare, Commit, Abort and Reply concern one node, so a pool does not take them")
	case len(target) > len(topic)+1+maxQuery:
		return nil, false, fmt.Errorf("client: the options take more than %d bytes", maxQuery)
	case len(bodies) == 0 || slices.ContainsFunc(bodies, func(b []byte) bool { return len(b) == 0 }):
		return nil, false, errors.New("client: a publish needs one or more bodies, none of them empty")
	case len(bodies) == 1:
		return nsq.Publish(target, bodies[0]), target == topic, nil
	}
	cmd, err = nsq.MultiPublish(target, bodies)
	return cmd, target == topic, err
}

// choose returns the next node to try, by weight if key is empty.
func (p *Pool) choose(key string, eligible func(*member) bool) (*member, *link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, nil, fmt.Errorf("client: the pool is %w", nsq.ErrStopped)
	}
	p.scratch = fittest(p.scratch[:0], p.members, time.Now(), eligible)
	var m *member
	switch {
	case len(p.scratch) == 0:
		return nil, nil, ErrNoNodes
	case key == "":
		m = byWeight(p.scratch)
	default:
		m = byKey(p.scratch, key)
	}
	if m.link == nil || m.link.failure() != nil {
		m.link = dial(m.address, p.config.NSQ)
	}
	return m, m.link, nil
}

func (p *Pool) setAside(m *member, l *link, cause error) {
	l.fail(cause)
	now := time.Now()
	p.mu.Lock()
	news := !now.Before(m.restUntil) && !p.closed
	m.restUntil = now.Add(rest)
	p.mu.Unlock()
	if news {
		p.config.Logger.Warn("a node failed to take a message", "node", m.address, "error", cause)
	}
}

// final reports whether err is a refusal that trying elsewhere should not get around.
func final(err error) bool {
	switch code(err) {
	case "", protocol.CodePubFailed, protocol.CodeMPubFailed, protocol.CodeAuthFailed:
		return false
	}
	return true
}
