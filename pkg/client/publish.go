package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// rest is how long a node that failed is tried only after the others.
	rest = 2 * time.Second
	// The pause between the rounds of a publish doubles from firstPause to lastPause.
	firstPause = 25 * time.Millisecond
	lastPause  = 500 * time.Millisecond
)

var (
	errTimeout   = errors.New("no answer in time")
	errStopped   = fmt.Errorf("the pool is %w", nsq.ErrStopped)
	errNodeLeft  = errors.New("its node is draining, or has left the cluster")
	errUnplaced  = errors.New("no lookupd has heard from all the nodes yet, so the key's node is unknown; see waiting_for in /members")
	errAllFailed = errors.New("no node took the message")
)

// A publish is the state of one call. It goes in rounds, in each of which a node
// is tried at most once.
type publish struct {
	cmd   *nsq.Command
	plain bool   // it has no options
	key   string // chooses the node; if it is empty, weights do, and there is one round

	stays    bool      // only the key's node may take it
	tried    []*member // in this round
	failures []error   // of this round, or else of the one before
	doubted  *member   // the last node that was sent it and did not answer
}

func (pub *publish) mayGoTo(m *member) bool {
	switch {
	case m.Stock && !pub.plain:
		return false
	case pub.stays:
		return pub.doubted == nil || m == pub.doubted && !m.Draining
	}
	return !m.away() && !slices.Contains(pub.tried, m)
}

// failed returns the caller's error, which says whether anything may be stored.
func (pub *publish) failed(cause error) error {
	if code(cause) == "" && len(pub.failures) > 0 {
		cause = fmt.Errorf("%w: %w", cause, errors.Join(pub.failures...))
	} else if code(cause) != "" && pub.doubted == nil {
		return cause // as an [nsq.Producer] gives it
	}
	if pub.doubted != nil {
		return fmt.Errorf("%w by %s: %w", ErrMaybeStored, pub.doubted.address, cause)
	}
	return fmt.Errorf("client: nothing was stored: %w", cause)
}

func (p *Pool) publish(ctx context.Context, topic string, o Options, key string, bodies [][]byte) error {
	cmd, plain, err := command(topic, o, bodies)
	if err != nil {
		return err
	}
	token := cmp.Or(o.Prepare, o.Commit, o.Abort)
	if (token != "" || o.Reply != nsq.MessageID{}) && !p.hasHome(topic) {
		if err := p.refresh(ctx); !p.hasHome(topic) { // the policy may be new
			return errors.Join(fmt.Errorf(`client: Prepare, Commit, Abort and Reply concern one node, `+
				`so a pool takes them only where a lookupd shows scope = "cluster", and none does for %q`, topic), err)
		}
	}
	pub := &publish{cmd: cmd, plain: plain, key: cmp.Or(token, key)}
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		pub.stays = pub.key != "" && !p.config.MoveKeys && !p.hasHome(topic)
		err := p.round(ctx, pub)
		if err == nil {
			return nil
		}
		if pub.key == "" || !errors.Is(err, errAllFailed) {
			return pub.failed(err)
		}
		p.stuck.Store(true)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return pub.failed(ctx.Err())
		case <-p.stopped:
			return pub.failed(errStopped)
		}
	}
}

// round tries the nodes that may take pub. Only errAllFailed is worth another round.
func (p *Pool) round(ctx context.Context, pub *publish) error {
	pub.tried = pub.tried[:0]
	for ctx.Err() == nil {
		m, l, err := p.choose(pub)
		if err != nil {
			return err
		}
		if err = p.attempt(ctx, pub, m, l); err == nil || final(err) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		p.setAside(m, l, err)
		pub.failures = append(pub.failures[:len(pub.tried)], fmt.Errorf("%s: %w", m.address, err))
		pub.tried = append(pub.tried, m)
	}
	return ctx.Err()
}

func (p *Pool) attempt(ctx context.Context, pub *publish, m *member, l *link) error {
	if !pub.stays {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, p.config.Timeout, errTimeout)
		defer cancel()
	}
	inDoubt, err := l.send(ctx, pub.cmd)
	if inDoubt {
		pub.doubted = m
	}
	return err
}

// choose returns the next node to try in this round, and the link to use.
func (p *Pool) choose(pub *publish) (*member, *link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scratch = fittest(p.scratch[:0], p.members, time.Now(), pub)
	var m *member
	switch none := len(p.scratch) == 0; {
	case p.closed:
		return nil, nil, errStopped
	case pub.stays && !p.knowsAll:
		pub.failures = []error{errUnplaced}
		return nil, nil, errAllFailed
	case len(pub.tried) > 0 && (none || pub.stays):
		return nil, nil, errAllFailed
	case none && pub.stays && pub.doubted != nil:
		return nil, nil, errNodeLeft
	case none:
		return nil, nil, ErrNoNodes
	case pub.key == "":
		m = byWeight(p.scratch)
	default:
		m = byKey(p.scratch, pub.key)
	}
	l := &m.link
	if pub.stays {
		l = &m.patient
	}
	if *l == nil || (*l).failure() != nil {
		*l = dial(m.address, p.config.NSQ)
	}
	return m, *l, nil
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

// command builds a publish, and reports whether it is free of options. It
// refuses what would make nsqd close a connection that others are using.
func command(topic string, o Options, bodies [][]byte) (cmd *nsq.Command, plain bool, err error) {
	target := o.Topic(topic)
	switch {
	case !protocol.ValidName(topic):
		return nil, false, fmt.Errorf("client: topic %.80q: want %s", topic, protocol.NameRule)
	case len(target) > len(topic)+1+protocol.MaxOptionsLength:
		return nil, false, fmt.Errorf("client: the options take more than %d bytes", protocol.MaxOptionsLength)
	case len(bodies) == 0 || slices.ContainsFunc(bodies, func(b []byte) bool { return len(b) == 0 }):
		return nil, false, errors.New("client: a publish needs one or more bodies, none of them empty")
	case len(bodies) == 1:
		return nsq.Publish(target, bodies[0]), target == topic, nil
	}
	cmd, err = nsq.MultiPublish(target, bodies)
	return cmd, target == topic, err
}

// final reports whether err is a refusal that trying elsewhere should not get around.
func final(err error) bool {
	switch code(err) {
	case "", protocol.CodePubFailed, protocol.CodeMPubFailed, protocol.CodeAuthFailed:
		return false
	}
	return true
}
