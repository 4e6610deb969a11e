package node

import (
	"math"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
)

// A Topic is what the node holds under one name.
type Topic struct {
	node *Node
	part *topic.Topic
}

// Topic returns a topic that exists.
func (n *Node) Topic(name string) (*Topic, error) {
	part, err := n.topics.Topic(name)
	if err != nil {
		return nil, err
	}
	return &Topic{n, part}, nil
}

// CreateTopic returns a topic, made if need be, whose existence is durable.
func (n *Node) CreateTopic(name string) (t *Topic, err error) {
	err = n.topics.With(name, func(part *topic.Topic) error {
		t = &Topic{n, part}
		return part.Sync()
	})
	return t, err
}

// DeleteTopic deletes a topic, its channels and its files.
func (n *Node) DeleteTopic(name string) error { return n.topics.Delete(name) }

// SetPaused stops or resumes the flow of messages to the channels.
func (t *Topic) SetPaused(paused bool) error { return t.part.SetPaused(paused) }

// Empty drops the messages that no channel has been given yet.
func (t *Topic) Empty() error { return t.part.Empty() }

// Trim deletes the finished messages before a position, and with force the
// unfinished ones too.
func (t *Topic) Trim(before policy.Position, force bool) (broker.Trimmed, error) {
	return t.part.Trim(before, force)
}

// Read returns up to limit messages of the log from a position on, and the
// sequence to go on from.
func (t *Topic) Read(from policy.Position, limit int, fits broker.Fits) (messages []broker.Message, next uint64, err error) {
	log := t.part.Log()
	if next, err = log.LocateWithin(from, 0); err != nil {
		return nil, 0, err
	}
	return log.Copy(next, math.MaxUint64, limit, fits)
}

// Channel returns a channel that exists.
func (t *Topic) Channel(name string) (*Channel, error) { return t.node.channel(t.part.Channel(name)) }

// CreateChannel returns a channel, made if need be, whose existence is durable.
func (t *Topic) CreateChannel(name string) (*Channel, error) {
	return t.node.channel(t.part.CreateChannel(name))
}

// DeleteChannel deletes a channel and closes its consumers' connections. An
// ephemeral topic goes with its last channel.
func (t *Topic) DeleteChannel(name string) error { return t.part.DeleteChannel(name) }
