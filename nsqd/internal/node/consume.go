package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
)

// withTopic calls f on a topic, made if need be where its publishes go. If that
// volume is not served here, the local one will do, except for a topic with a home.
func (n *Node) withTopic(name string, f func(*topic.Whole) error) error {
	p := n.placement(name)
	_, missing := n.index.Topic(name)
	if l := n.replicas.leadFor(p); l != nil && (missing != nil || p.Home.Volume != "") {
		err := l.topics.With(name, func(*topic.Topic) error { return nil })
		if err != nil && (p.Home.Volume != "" || !errors.Is(err, broker.ErrClosed)) {
			return err
		}
	}
	if p.Home.Volume == "" {
		return n.index.With(name, f)
	}
	w, err := n.index.Topic(name)
	if errors.Is(err, broker.ErrTopicNotFound) {
		return homeError{name, fmt.Errorf("its home, volume %s, is not led here", p.Home.Volume)}
	} else if err != nil {
		return err
	}
	return f(w)
}

// withChannel calls f on a channel. Topic and channel are made if need be.
func (n *Node) withChannel(topicName, name string, f func(*topic.WholeChannel) error) error {
	return n.withTopic(topicName, func(t *topic.Whole) error {
		c, err := t.CreateChannel(name)
		if err != nil {
			return err
		}
		return f(c)
	})
}

// A subscription draws from the parts of a channel that this node serves.
type subscription struct {
	*delivery.Subscription
	node    *Node
	channel *topic.WholeChannel
	// moved, unless nil, is closed when the lead ends that it was made for.
	moved <-chan struct{}
}

func (n *Node) subscribe(topicName, channel string, o broker.ConsumerOptions) (*subscription, error) {
	s := &subscription{node: n}
	if err := n.withChannel(topicName, channel, func(c *topic.WholeChannel) (err error) {
		s.channel = c
		s.Subscription, err = c.Subscribe(o)
		return err
	}); err != nil {
		return nil, err
	}
	return s, nil
}

// Close is [Consumer.Close].
func (s *subscription) Close() {
	s.Subscription.Close(s.node.stopping.Load() || isClosed(s.moved))
	s.node.jobs.Report(s.channel.DeleteIfAbandoned())
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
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
