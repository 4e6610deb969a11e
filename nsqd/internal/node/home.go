package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/relay"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// This file finds the volume that is to take a publish. None ever goes to fewer
// copies, or to a second place, instead.

const (
	// homeWait is how long a publish or a subscription waits for its volume, and
	// homeRetry how often it looks where nothing would tell it.
	homeWait  = 5 * time.Second
	homeRetry = 10 * time.Millisecond
	// A door waits reachWait for another node to lead, before it looks whether it does itself.
	reachWait = 50 * time.Millisecond
)

var (
	errPoliciesUnknown = errors.New("the node has yet to hear the cluster's policies, which say where and in how many copies to keep it")
	errOneCopy         = fmt.Errorf("%w: its home has been recovered, and has only one copy", replica.ErrTooFewNodes)
	errNoCluster       = errors.New("its policy asks for 3 copies, and this node is in no cluster")
)

// A homeError refuses a publish that has no volume to go to. It is
// [broker.ErrNoLeader], whatever the cause.
type homeError struct {
	topic string
	cause error
}

func (e homeError) Error() string   { return fmt.Sprintf("topic %s: %v", e.topic, e.cause) }
func (e homeError) Unwrap() []error { return []error{broker.ErrNoLeader, e.cause} }

func (n *Node) placement(name string) topic.Placement {
	return n.index.Placement(name, n.policies.set.Load())
}

// Home returns a topic's, which is zero without scope = "cluster", and whether
// this node serves that volume now.
func (n *Node) Home(name string) (home policy.Home, here bool) {
	home = n.policies.set.Load().Home(name)
	return home, home.Volume != "" && n.replicas.leadOf(home.Volume) != nil
}

// HasLeftovers reports whether the node serves a part of a topic outside its home.
func (n *Node) HasLeftovers(name string) bool {
	home := n.placement(name).Home
	parts, _ := n.parts(name)
	return home.Volume != "" && slices.ContainsFunc(parts, func(t *topic.Topic) bool { return t.Volume() != home.Volume })
}

// surePlacement is placement, or why the node can't tell where a topic's publishes go.
func (n *Node) surePlacement(name string) (topic.Placement, error) {
	// Each check comes before the placement that it vouches for, as policies may arrive between.
	known := n.opts.PoliciesKnown == nil || n.opts.PoliciesKnown()
	switch p := n.placement(name); {
	case p.Replicated && n.replicas.host == nil:
		return p, errNoCluster
	case !known && !protocol.IsEphemeral(name):
		return p, errPoliciesUnknown
	case !p.Replicated:
		return p, nil
	case n.opts.Synced != nil && !n.opts.Synced():
		return p, errPoliciesUnknown
	}
	return n.placement(name), nil
}

// keepsOneCopy reports whether a topic's publishes are known to go to the local volume.
func (n *Node) keepsOneCopy(name string) bool {
	p, err := n.surePlacement(name)
	return err == nil && !p.Replicated
}

// A trip is one batch's way to its volume.
type trip struct {
	*submission
	batch *relay.Batch
	// store stores the batch, if the volume is served here.
	store    func(*topic.Set) error
	deadline time.Time
	// doubt is the failure of an earlier try, which may have stored the batch.
	doubt error
}

// withHome calls store on the set that takes a batch, or else relays the batch.
// It waits up to homeWait for a leader, and tries again for as long as nothing can
// be stored twice.
func (s *submission) withHome(b *relay.Batch, store func(*topic.Set) error) error {
	if s.arrival != nil && s.arrival.Topic == b.Topic {
		return s.arrival.publish(store)
	}
	t := trip{submission: s, batch: b, store: store}
	for {
		again, err := t.try()
		if !again {
			return t.outcome(err)
		}
		if t.startWaiting(); s.node.closed.Load() {
			return t.outcome(broker.ErrClosed)
		} else if !time.Now().Before(t.deadline) {
			return t.outcome(homeError{b.Topic, err})
		}
		s.node.pause()
	}
}

// pause waits before the next look for a volume.
func (n *Node) pause() {
	select {
	case <-time.After(homeRetry):
	case <-n.closing:
	}
}

func (t *trip) startWaiting() {
	if t.deadline.IsZero() {
		t.deadline = time.Now().Add(homeWait)
	}
}

// outcome keeps a refusal from passing for proof that an earlier try stored nothing.
func (t *trip) outcome(err error) error {
	if t.doubt != nil && (err != nil || slices.ContainsFunc(t.batch.Publishes, func(p broker.Publish) bool { return p.Err != nil })) {
		return t.doubt
	}
	return err
}

func (t *trip) try() (again bool, err error) {
	n, name := t.node, t.batch.Topic
	p, err := n.surePlacement(name)
	if errors.Is(err, errNoCluster) {
		return false, homeError{name, err}
	} else if err != nil {
		return true, err
	}
	if !p.Replicated {
		return false, t.store(n.local)
	}
	l := n.replicas.leadFor(p)
	if err := t.producer.turnTo(l); err != nil {
		return false, err
	}
	switch {
	case l != nil && l.Alone():
		return true, errOneCopy
	case l != nil:
		err = t.store(l.topics)
		t.producer.note(l, t.pending)
		if errors.Is(err, broker.ErrClosed) && !errors.Is(err, broker.ErrUnknownOutcome) {
			return true, broker.ErrNoLeader
		}
		return false, err
	case p.Home.Volume != "":
		return t.relay(p.Home)
	case n.draining.Load(): // it must found no volume
		return false, broker.ErrDraining
	}
	t.startWaiting()
	ctx, cancel := context.WithDeadline(context.Background(), t.deadline)
	defer cancel()
	if err := n.replicas.host.AwaitOwn(ctx); err != nil {
		return false, homeError{name, err}
	}
	return true, broker.ErrNoLeader
}

func (t *trip) relay(home policy.Home) (again bool, err error) {
	t.startWaiting()
	t.batch.List = home.List
	switch err = t.node.doors.leaders.Publish(home.Volume, t.batch); {
	case errors.Is(err, broker.ErrUnknownOutcome):
		t.doubt = err
		return t.batch.Repeatable(), err
	case isAway(err):
		return true, err
	}
	return false, err
}

// isAway reports whether an error did nothing, and may pass once a home's leader is found.
func isAway(err error) bool {
	return errors.Is(err, broker.ErrNoLeader) || errors.Is(err, relay.ErrOtherList) || errors.Is(err, broker.ErrClosed)
}

// A Producer is a client whose publishes keep their order: none is stored behind
// one that a change of leader has lost. It is for one goroutine.
type Producer struct {
	node    *Node
	current submission
	// last is the newest publishes to a replicated volume, and lead where they went.
	last Pending
	lead *lead
}

// Producer returns a new one.
func (n *Node) Producer() Producer { return Producer{node: n} }

// turnTo waits for the publishes that went elsewhere than to l, which is nil for
// another node. A nil Producer has none.
func (p *Producer) turnTo(l *lead) error {
	if p == nil || p.lead == l {
		return nil
	}
	if err := p.last.Wait(); err != nil {
		return err
	}
	p.last, p.lead = Pending{}, nil
	return nil
}

func (p *Producer) note(l *lead, pending Pending) {
	if p != nil && !pending.Done() {
		p.last, p.lead = pending, l
	}
}

// reach opens a stream to the other node that leads a volume, if one soon does.
func (n *Node) reach(volume string) (net.Conn, error) {
	if n.replicas.host == nil {
		return nil, errNoCluster
	}
	ctx, cancel := context.WithTimeout(context.Background(), reachWait)
	defer cancel()
	return n.replicas.host.Reach(ctx, replica.ID(volume))
}
