package node

import (
	"context"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
)

// A Consumer is a connection's subscription.
type Consumer struct {
	*delivery.Subscription
	node    *Node
	channel *topic.WholeChannel
}

// withChannel calls f on a channel. Topic and channel are made if need be.
func (n *Node) withChannel(topicName, name string, f func(*topic.WholeChannel) error) error {
	return n.index.With(topicName, func(t *topic.Whole) error {
		c, err := t.CreateChannel(name)
		if err != nil {
			return err
		}
		return f(c)
	})
}

// Subscribe adds a consumer to a channel. Topic and channel are made if need be.
func (n *Node) Subscribe(topicName, channel string, o broker.ConsumerOptions) (*Consumer, error) {
	k := &Consumer{node: n}
	if err := n.withChannel(topicName, channel, func(c *topic.WholeChannel) (err error) {
		k.channel = c
		k.Subscription, err = c.Subscribe(o)
		return err
	}); err != nil {
		return nil, err
	}
	return k, nil
}

// Close ends the subscription. The messages that the consumer holds wait out
// their timeouts, unless the channel's policy says otherwise. An ephemeral
// channel goes with its last consumer.
func (k *Consumer) Close() {
	k.Subscription.Close(k.node.stopping.Load())
	k.node.jobs.Report(k.channel.DeleteIfAbandoned())
}

// Pull takes up to o.Max messages from a channel, waiting up to o.Wait for the
// first, and returns none if that does not fit. Topic and channel are made if need be.
func (n *Node) Pull(ctx context.Context, topicName, channel string, o broker.PullOptions) ([]broker.Pulled, error) {
	var (
		from *topic.WholeChannel
		pull *delivery.Pull
	)
	if err := n.withChannel(topicName, channel, func(c *topic.WholeChannel) (err error) {
		from = c
		pull, err = c.StartPull(o)
		return err
	}); err != nil {
		return nil, err
	}
	defer func() { n.jobs.Report(from.DeleteIfAbandoned()) }()
	return pull.Take(ctx)
}
