package broker

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/queue"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxHops stops a loop that policies set in different places have made
	// between them: a message forwarded this often stays where it is.
	maxHops = 32
	// forwardTimeout outlasts any write that will end at all.
	forwardTimeout = time.Hour
)

var errForwardLoop = errors.New("a message has been forwarded too often: forward_to policies form a loop")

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
		batch []Publish
		ids   []protocol.ID
		runs  []queue.Run
		bytes int
	)
	again, err := k.Deliver(func(m *Message) error {
		tags := carried(m)
		if tags.Hops++; tags.Hops > maxHops {
			return errForwardLoop
		} else if bytes >= maxBatchBytes {
			return errBatchFull
		}
		bytes += m.size()
		batch = append(batch, Publish{Count: 1, Body: m.clone().Body, moved: tags})
		ids = append(ids, m.ID)
		runs = append(runs, queue.Run{First: m.Seq, Count: 1, Attempts: m.Attempts})
		return nil
	})
	if again {
		c.choreJob.within(0)
	}
	if errors.Is(err, errBatchFull) {
		err = nil
	}
	if len(batch) > 0 {
		n, storeErr := c.topic.broker.storeSome(destination{topic: target}, batch)
		k.giveBack(runs[n:], nil)
		k.Finish(ids[:n], nil)
		err = cmp.Or(storeErr, err)
	}
	if err != nil {
		return fmt.Errorf("forward channel %s of topic %s to %s: %w", c.name, c.topic.name, target, err)
	}
	return nil
}
