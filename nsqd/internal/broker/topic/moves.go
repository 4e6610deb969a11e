package topic

import (
	"errors"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// A Set is the [move.Topics] of its own channels.

// StoreMoved stores all of a batch or none, and returns once it is durable. It
// drops nothing to make room.
func (s *Set) StoreMoved(to move.Target, batch []broker.Publish) error {
	return s.With(to.Topic, func(t *Topic) error {
		if to.Dead {
			if err := t.markDead(); err != nil {
				return err
			}
		}
		if to.Channel != "" {
			if _, err := t.CreateChannel(to.Channel); err != nil {
				return err
			}
		}
		pending, err := t.Submit(batch, Mode{Atomic: true, moved: true, oversize: to.Oversize})
		if err != nil {
			return err
		}
		return pending.Wait()
	})
}

// markDead makes the topic one whose messages no glob may drop.
func (t *Topic) markDead() error {
	return t.exclusively(func() error {
		if t.markedDead {
			return nil
		}
		err := t.changeFlags(func(f *op.Flags) { f.Dead = true })
		t.markedDead, t.policies.inForce = err == nil, false
		return errors.Join(err, t.policies.apply())
	})
}

// Mover returns the mover of a channel that exists.
func (s *Set) Mover(topic, channel string) (*move.Mover, error) {
	t, err := s.Topic(topic)
	if err != nil {
		return nil, err
	}
	c, err := t.Channel(channel)
	if err != nil {
		return nil, err
	}
	return &c.Mover, nil
}

// ChannelGone has the dead topic of a channel deleted, if both live only in
// memory. Any lock may be held.
func (s *Set) ChannelGone(topic, channel string) {
	if protocol.IsEphemeral(topic) || protocol.IsEphemeral(channel) {
		s.deadTopics.add(topic, channel)
	}
}

// A deadTopicRemover deletes the dead topics of ephemeral channels that are gone.
type deadTopicRemover struct {
	set *Set
	job job.Job

	mu   sync.Mutex
	gone []channelName
}

type channelName struct{ topic, channel string }

func (r *deadTopicRemover) init(s *Set) {
	r.set = s
	r.job.Init(s.cfg.Jobs, r.run)
}

func (r *deadTopicRemover) add(topic, channel string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gone = append(r.gone, channelName{topic, channel})
	r.job.Within(0)
}

func (r *deadTopicRemover) run() (err error) {
	r.mu.Lock()
	gone := r.gone
	r.gone = nil
	r.mu.Unlock()
	for _, name := range gone {
		err = errors.Join(err, r.remove(name))
	}
	return err
}

// remove leaves the dead topic to a new channel of the same name, if there is one.
func (r *deadTopicRemover) remove(name channelName) error {
	if t, err := r.set.Topic(name.topic); err == nil {
		if successor := t.channels.get(name.channel); successor != nil && !successor.Closed() {
			return nil
		}
	}
	err := r.set.deleteIf(policy.DefaultDeadTopic(name.topic, name.channel), func(t *Topic) bool { return t.flags().Dead })
	if errors.Is(err, broker.ErrTopicNotFound) || errors.Is(err, broker.ErrClosed) {
		return nil
	}
	return err
}
