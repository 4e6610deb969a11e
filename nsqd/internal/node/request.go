package node

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/relay"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// Inbox is the return address of [Node.Request]. It is no topic: what is
// published to it goes to the caller that waits for its correlation id.
const Inbox = "millrace.inbox#ephemeral"

const (
	// A request's corr is random text, and in a cluster corrSeparator and its node.
	corrSeparator = "."
	// headerReturnNode names the node on which a request to a home was published.
	headerReturnNode = "millrace-reply-node"
)

// inbox holds the callers of Request, by correlation id.
type inbox struct {
	mu      sync.Mutex
	waiting map[string]chan []byte
}

func (in *inbox) open(corr string) <-chan []byte {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.waiting == nil {
		in.waiting = make(map[string]chan []byte)
	}
	in.waiting[corr] = make(chan []byte, 1)
	return in.waiting[corr]
}

func (in *inbox) take(corr string) chan<- []byte {
	in.mu.Lock()
	defer in.mu.Unlock()
	reply := in.waiting[corr]
	delete(in.waiting, corr)
	return reply
}

// deliverReplies hands over replies, on the node that each corr names. One that
// comes late, or second, is dropped. So is one whose caller's node has gone.
func (n *Node) deliverReplies(batch []broker.Publish) error {
	fail(batch, nil)
	for i := range batch {
		p := &batch[i]
		if p.Count != 1 || p.Options == nil || p.Options.Corr == "" {
			return fmt.Errorf("%w: %s takes single replies that have a corr", broker.ErrInvalid, Inbox)
		}
	}
	for i := range batch {
		p := &batch[i]
		if _, node, _ := strings.Cut(p.Options.Corr, corrSeparator); n.doors.isOther(node) {
			_ = n.doors.nodes.Publish(node, &relay.Batch{Target: relay.Target{Topic: Inbox}, Publishes: batch[i : i+1]})
		} else if reply := n.inbox.take(p.Options.Corr); reply != nil {
			if len(p.Bodies) > 0 {
				reply <- bytes.Clone(p.Bodies[4:])
			} else {
				reply <- bytes.Clone(p.Body)
			}
		}
	}
	return nil
}

// Request publishes body and returns the first reply to it.
// It calls stored once it has no more use for body.
func (n *Node) Request(ctx context.Context, topic string, body []byte, o *broker.PublishOptions, stored func()) ([]byte, error) {
	var options broker.PublishOptions
	if o != nil {
		options = *o
	}
	batch := []broker.Publish{{Count: 1, Body: body, Options: &options}}
	if !batch[0].Plain() || options.ReplyTo != "" || options.Corr != "" || options.Dedup != "" {
		return nil, fmt.Errorf("%w: a request takes no reply_to, corr, reply, dedup, prepare, commit or abort", broker.ErrInvalid)
	}
	options.ReplyTo, options.Corr = Inbox, rand.Text()
	if self := n.doors.self(); self != "" {
		options.Corr += corrSeparator + self
	}
	reply := n.inbox.open(options.Corr)
	defer n.inbox.take(options.Corr)
	if err := n.PublishAtomic(topic, batch); err != nil {
		return nil, err
	}
	stored()
	select {
	case body := <-reply:
		return body, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// markReturnNode has the requests in a batch for a home name this node, so that
// their replies are stored where they are waited for. Unmark undoes that.
func (s *submission) markReturnNode(name string, batch []broker.Publish) (unmark func()) {
	asks := func(p broker.Publish) bool {
		return p.Options != nil && p.Options.ReplyTo != "" && p.Options.ReplyTo != Inbox
	}
	if s.arrival != nil || !slices.ContainsFunc(batch, asks) || s.node.placement(name).Home.Volume == "" {
		return func() {}
	}
	given := slices.Clone(batch)
	for i, p := range batch {
		if asks(p) {
			marked := *p.Options
			marked.Headers = broker.WithHeader(marked.Headers, headerReturnNode, s.node.doors.self())
			batch[i].Options = &marked
		}
	}
	return func() {
		for i := range batch {
			batch[i].Options = given[i].Options
		}
	}
}

// submitReply sends p to the return address of the request that it names.
func (s *submission) submitReply(name string, p *broker.Publish) error {
	parts, _ := s.node.parts(name)
	has := func(t *topic.Topic) bool { return t.Log().Has(*p.Options.Reply) }
	if s.node.placement(name).Home.Volume == "" || slices.ContainsFunc(parts, has) {
		return s.replyHere(name, p)
	}
	return s.withHomeOf(name, p, func(_ *topic.Set, p *broker.Publish) error { return s.replyHere(name, p) })
}

func (s *submission) replyHere(name string, p *broker.Publish) error {
	parts, err := s.node.parts(name)
	if err != nil {
		return err
	} else if len(parts) == 0 {
		return fmt.Errorf("%w: this node has no topic %s", broker.ErrNoRequest, name)
	}
	t := parts[owner(parts, *p.Options.Reply)]
	seq := t.Log().Seq(*p.Options.Reply)
	if !t.Unfinished(seq) {
		return fmt.Errorf("%w: no channel of %s has message %s unfinished", broker.ErrNoRequest, name, *p.Options.Reply)
	}
	return s.answer(t, seq, p)
}

// answer sends p to the return address of a topic's message.
func (s *submission) answer(t *topic.Topic, seq uint64, p *broker.Publish) error {
	request, _, err := t.Log().Meta(seq)
	if errors.Is(err, diskqueue.ErrMissing) {
		return fmt.Errorf("%w: message %s is gone", broker.ErrNoRequest, t.Log().ID(seq))
	} else if err != nil {
		return err
	}
	replyTo := broker.Header(request.Headers, broker.HeaderReplyTo)
	if replyTo == "" {
		return fmt.Errorf("%w: message %s has no reply_to", broker.ErrNoRequest, t.Log().ID(seq))
	}
	var options broker.PublishOptions
	if p.Options != nil {
		options = *p.Options
	}
	options.Reply, options.Corr = nil, broker.Header(request.Headers, broker.HeaderCorr)
	batch := []broker.Publish{{Count: p.Count, Bodies: p.Bodies, Body: p.Body, Options: &options}}
	if !batch[0].Plain() {
		return fmt.Errorf("%w: reply does not combine with prepare, commit or abort", broker.ErrInvalid)
	}
	err = s.submitOn(broker.Header(request.Headers, headerReturnNode), replyTo, batch)
	p.ID, p.Stored, p.Duplicate = batch[0].ID, batch[0].Stored, batch[0].Duplicate
	return err
}

// submitOn stores a reply on the node that has asked for it, or else as any publish.
func (s *submission) submitOn(node, name string, batch []broker.Publish) error {
	if n := s.node; n.doors.isOther(node) && n.placement(name).Home.Volume == "" {
		err := n.doors.nodes.Publish(node, &relay.Batch{Target: relay.Target{Topic: name}, Publishes: batch, Atomic: true})
		if !isAway(err) || errors.Is(err, broker.ErrUnknownOutcome) {
			return err
		}
	}
	return s.submit(name, batch, topic.Mode{Atomic: true})
}
