package node

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// Inbox is the return address of [Node.Request]. It is no topic: what is
// published to it goes to the caller that waits for its correlation id.
const Inbox = "millrace.inbox#ephemeral"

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

// deliver hands over replies. One that comes late, or second, is dropped.
func (in *inbox) deliver(batch []broker.Publish) error {
	fail(batch, nil)
	for i := range batch {
		p := &batch[i]
		if p.Count != 1 || p.Options == nil || p.Options.Corr == "" {
			return fmt.Errorf("%w: %s takes single replies that have a corr", broker.ErrInvalid, Inbox)
		}
	}
	for i := range batch {
		p := &batch[i]
		if reply := in.take(p.Options.Corr); reply != nil {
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

// submitReply sends p to the return address of the request that it names.
func (n *Node) submitReply(name string, p *broker.Publish, pending *Pending) error {
	parts, err := n.parts(name)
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
	return n.answer(t, seq, p, pending)
}

// answer sends p to the return address of a topic's message.
func (n *Node) answer(t *topic.Topic, seq uint64, p *broker.Publish, pending *Pending) error {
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
	err = n.submit(replyTo, batch, topic.Mode{Atomic: true}, pending)
	p.ID, p.Stored, p.Duplicate = batch[0].ID, batch[0].Stored, batch[0].Duplicate
	return err
}
