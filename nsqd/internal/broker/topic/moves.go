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
// drops nothing to make room. Ephemeral topics are only in the local volume.
func (s *Set) StoreMoved(to move.Target, batch []broker.Publish) error {
	if protocol.IsEphemeral(to.Topic) {
		s = s.cfg.Index.local
	}
	return s.With(to.Topic, func(t *Topic) error {
		if to.Dead {
			if err := t.markDead(); err != nil {
				return err
			}
		}
		if to.Channel != "" {
			if _, err := t.createChannel(to.Channel); err != nil {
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

// Movers returns the movers of a channel, one for each volume that has it.
func (s *Set) Movers(topic, channel string) (movers []*move.Mover) {
	if w := s.cfg.Index.get(topic); w != nil {
		for _, t := range w.Parts() {
			if c := t.channels.get(channel); c != nil {
				movers = append(movers, &c.Mover)
			}
		}
	}
	return movers
}

// ChannelGone has the dead topic of a channel deleted, if both live only in
// memory. Any lock may be held.
func (s *Set) ChannelGone(topic, channel string) {
	if protocol.IsEphemeral(topic) || protocol.IsEphemeral(channel) {
		s.cfg.Index.deadTopics.add(topic, channel)
	}
}

// A deadTopicRemover deletes the dead topics of ephemeral channels that are gone.
type deadTopicRemover struct {
	index *Index
	job   job.Job

	mu   sync.Mutex
	gone []channelName
}

type channelName struct{ topic, channel string }

func (r *deadTopicRemover) init(x *Index) {
	r.index = x
	r.job.Init(x.jobs, r.run)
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
	if w := r.index.get(name.topic); w != nil {
		if successor, err := w.Channel(name.channel); err == nil && !successor.Ended() {
			return nil
		}
	}
	err := r.index.local.deleteIf(policy.DefaultDeadTopic(name.topic, name.channel), func(t *Topic) bool { return t.flags().Dead })
	if errors.Is(err, broker.ErrTopicNotFound) || errors.Is(err, broker.ErrClosed) {
		return nil
	}
	return err
}
