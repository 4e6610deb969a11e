package node

import (
	"cmp"
	"errors"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
)

// A Topic is what the node holds under one name. Its methods cover every part.
type Topic struct {
	node  *Node
	whole *topic.Whole
	bound broker.Bound
}

// Topic returns a topic that exists.
func (n *Node) Topic(name string) (*Topic, error) {
	w, err := n.index.Topic(name)
	if err != nil {
		return nil, err
	}
	return &Topic{node: n, whole: w}, nil
}

// CreateTopic returns a topic, made if need be, whose existence is durable.
func (n *Node) CreateTopic(name string) (t *Topic, err error) {
	err = n.withTopic(name, func(w *topic.Whole) error {
		t = &Topic{node: n, whole: w}
		return w.Hold(each((*topic.Topic).Sync))
	})
	return t, err
}

// DeleteTopic deletes a topic, its channels and its files, within a bound that may be nil.
func (n *Node) DeleteTopic(name string, within broker.Bound) error {
	err := n.index.Delete(name, within)
	if errors.Is(err, broker.ErrTopicNotFound) { // a caller who tries again takes that for success
		return cmp.Or(n.volume.Store().SyncDeletions(), err)
	}
	return err
}

// SetPaused stops or resumes the flow of messages to the channels.
func (t *Topic) SetPaused(paused bool) error {
	return t.whole.Hold(each(func(part *topic.Topic) error { return part.SetPaused(paused) }))
}

// Empty drops the messages that no channel has been given yet, and returns how many.
func (t *Topic) Empty() (dropped int64, err error) {
	err = t.hold(each(func(part *topic.Topic) error {
		n, err := part.Empty(t.bound)
		dropped += n
		return err
	}))
	return dropped, err
}

// Trim deletes the finished messages before a position, and with force the
// unfinished ones too. A sequence or an id trims its own part alone.
func (t *Topic) Trim(before policy.Position, force bool) (total broker.Trimmed, err error) {
	err = t.hold(func(parts []*topic.Topic) error {
		first, end, err := span(parts, before)
		if err != nil {
			return err
		}
		return each(func(part *topic.Topic) error {
			trimmed, err := part.Trim(before, force, t.bound)
			total = broker.Trimmed{First: trimmed.First, FreedBytes: total.FreedBytes + trimmed.FreedBytes, Dropped: total.Dropped + trimmed.Dropped}
			return err
		})(parts[first:end])
	})
	return total, err
}

// Channel returns a channel that exists.
func (t *Topic) Channel(name string) (*Channel, error) {
	whole, err := t.whole.Channel(name)
	if err != nil {
		return nil, err
	}
	return &Channel{t.node, whole, t.bound}, nil
}

// CreateChannel returns a channel, made if need be, whose existence is durable.
func (t *Topic) CreateChannel(name string) (*Channel, error) {
	return t.node.channel(t.whole.CreateChannel(name))
}

// DeleteChannel deletes a channel and closes its consumers' connections. An
// ephemeral topic goes with its last channel.
func (t *Topic) DeleteChannel(name string) error { return t.whole.DeleteChannel(name, t.bound) }
