package broker

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// Inbox is the return address of [Broker.Request]. It is no topic: what is
// published to it goes to the caller that waits for its correlation id.
const Inbox = "millrace.inbox#ephemeral"

const (
	headerReplyTo = "millrace-reply-to"
	headerCorr    = "millrace-corr"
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

// deliver hands over replies. One that comes late, or second, is dropped.
func (in *inbox) deliver(batch []Publish) error {
	fail(batch, nil)
	for i := range batch {
		p := &batch[i]
		if p.Count != 1 || p.Options == nil || p.Options.Corr == "" {
			return fmt.Errorf("%w: %s takes single replies that have a corr", ErrInvalid, Inbox)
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
func (b *Broker) Request(ctx context.Context, topic string, body []byte, o *PublishOptions, stored func()) ([]byte, error) {
	var options PublishOptions
	if o != nil {
		options = *o
	}
	batch := []Publish{{Count: 1, Body: body, Options: &options}}
	if !batch[0].plain() || options.ReplyTo != "" || options.Corr != "" || options.Dedup != "" {
		return nil, fmt.Errorf("%w: a request takes no reply_to, corr, reply, dedup, prepare, commit or abort", ErrInvalid)
	}
	options.ReplyTo, options.Corr = Inbox, rand.Text()
	reply := b.inbox.open(options.Corr)
	defer b.inbox.take(options.Corr)
	if err := b.PublishAtomic(topic, batch); err != nil {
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

// publishReply sends p to the return address of the request that it names.
func (b *Broker) publishReply(topic string, p *Publish) error {
	t, err := b.Topic(topic)
	if errors.Is(err, ErrTopicNotFound) {
		return fmt.Errorf("%w: this node has no topic %s", ErrNoRequest, topic)
	} else if err != nil {
		return err
	}
	seq := t.seq(*p.Options.Reply)
	if !slices.ContainsFunc(t.list(), func(c *Channel) bool { return c.unfinished(seq) }) {
		return fmt.Errorf("%w: no channel of %s has message %s unfinished", ErrNoRequest, topic, *p.Options.Reply)
	}
	return t.answer(seq, p)
}

func (t *Topic) answer(seq uint64, p *Publish) error {
	request, err := t.tags(seq)
	if errors.Is(err, diskqueue.ErrMissing) {
		return fmt.Errorf("%w: message %s is gone", ErrNoRequest, t.id(seq))
	} else if err != nil {
		return err
	}
	replyTo := header(&request, headerReplyTo)
	if replyTo == "" {
		return fmt.Errorf("%w: message %s has no reply_to", ErrNoRequest, t.id(seq))
	}
	var options PublishOptions
	if p.Options != nil {
		options = *p.Options
	}
	options.Reply, options.Corr = nil, header(&request, headerCorr)
	batch := []Publish{{Count: p.Count, Bodies: p.Bodies, Body: p.Body, Options: &options}}
	if !batch[0].plain() {
		return fmt.Errorf("%w: reply does not combine with prepare, commit or abort", ErrInvalid)
	}
	err = t.broker.publish(replyTo, batch, appendMode{atomic: true})
	p.ID, p.Stored, p.Duplicate = batch[0].ID, batch[0].Stored, batch[0].Duplicate
	return err
}

// tags reads one message's tags.
func (t *Topic) tags(seq uint64) (meta.Meta, error) {
	reader := t.log.NewReader()
	defer reader.Release()
	m, err := reader.Get(seq)
	if err != nil {
		return meta.Meta{}, err
	}
	return meta.Decode(m.Tags)
}
