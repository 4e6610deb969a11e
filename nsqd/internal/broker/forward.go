package broker

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxHops stops the loops that policies can't show, such as one through a
	// dead topic: a message forwarded this often becomes a dead letter.
	maxHops = 32
	// forwardTimeout outlasts any write that will end at all.
	forwardTimeout = time.Hour
	// loopDelay is how long a message that can go nowhere stands aside.
	loopDelay = time.Minute
)

var errForwardLoop = errors.New("a message has been forwarded too often for the second time: forward_to and dead_topic form a loop")

// A forwarding is the Peer through which the broker consumes a channel itself.
type forwarding struct{ channel *Channel }

func (f forwarding) Wake()          { f.channel.choreJob.within(0) }
func (forwarding) Evict()           {}
func (forwarding) Info() ClientInfo { return ClientInfo{} }

// setForwarding adds or removes the forwarder. The caller holds mu.
func (c *Channel) setForwarding(on bool) {
	switch {
	case on && c.forwarder == nil:
		c.forwarder = c.join(ConsumerOptions{Peer: forwarding{c}, RemoteAddress: "forward_to", MsgTimeout: forwardTimeout}, false)
		c.forwarder.ready = moveBatch
		c.enlist(c.forwarder)
	case !on && c.forwarder != nil:
		c.leave(c.forwarder)
		c.forwarder = nil
	}
}

// forward moves one grant of messages to the topic that the policy names.
func (c *Channel) forward() error {
	c.mu.Lock()
	k, target := c.forwarder, c.policy.ForwardTo
	c.mu.Unlock()
	if k == nil {
		return nil
	}
	var (
		onward, looped relay
		bytes          int
		loopErr        error
	)
	again, _ := k.Deliver(func(delivered *Message) error { // the only error is errBatchFull
		if bytes >= maxBatchBytes {
			return errBatchFull
		}
		m := delivered.clone()
		bytes += m.size()
		switch tags := carried(&m); {
		case tags.Hops < maxHops:
			tags.Hops++
			onward.add(&m, Publish{Count: 1, Body: m.Body, moved: tags})
		case header(tags, headerCause) == causeHops:
			loopErr = errForwardLoop // burying it again would never end
			k.postpone(m.Seq, loopDelay)
		default:
			p := c.deadLetter(&m, causeHops)
			p.moved.Hops = 0 // so that it can be redriven
			looped.add(&m, p)
		}
		return nil
	})
	if again {
		c.choreJob.within(0)
	}
	storeErr := onward.pass(k, func(batch []Publish) (int, error) {
		n, err := c.topic.broker.storeSome(destination{topic: target}, batch)
		if errors.Is(err, errTooLarge) {
			return c.storeDead([]Publish{c.deadLetter(onward.first, causeTooLarge)})
		}
		return n, err
	})
	if err := errors.Join(storeErr, looped.pass(k, c.storeDead), loopErr); err != nil {
		return fmt.Errorf("forward channel %s of topic %s to %s: %w", c.name, c.topic.name, target, err)
	}
	return nil
}

// A relay is deliveries to the forwarder, and their copies for one topic.
type relay struct {
	first *Message
	batch []Publish
	ids   []protocol.ID
	runs  []queue.Run
}

func (r *relay) add(m *Message, p Publish) {
	r.first = cmp.Or(r.first, m)
	r.batch = append(r.batch, p)
	r.ids = append(r.ids, m.ID)
	r.runs = append(r.runs, queue.Run{First: m.Seq, Count: 1, Attempts: m.Attempts})
}

// pass finishes the deliveries whose copies store takes, and gives back the rest.
func (r *relay) pass(k *Consumer, store func([]Publish) (int, error)) error {
	if len(r.batch) == 0 {
		return nil
	}
	n, err := store(r.batch)
	k.giveBack(r.runs[n:], nil)
	k.Finish(r.ids[:n], nil)
	return err
}
