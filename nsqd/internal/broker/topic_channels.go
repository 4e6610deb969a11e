package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/pkg/policy"
)

// Channel returns a channel that exists.
func (t *Topic) Channel(name string) (*Channel, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i, ok := findChannel(t.channels, name); ok {
		return t.channels[i], nil
	}
	return nil, ErrChannelNotFound
}

func (t *Topic) list() []*Channel {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.channels)
}

// CreateChannel returns a channel, made if need be, whose existence is durable.
func (t *Topic) CreateChannel(name string) (c *Channel, err error) {
	if c, err = t.Channel(name); err == nil && !c.isClosed() {
		return c, nil
	}
	err = t.administer(func() error {
		if _, ok := findChannel(t.channels, name); !ok && t.channelsFull() {
			return fmt.Errorf("%w: topic %s has %d channels (--max-channels)", ErrLimit, t.name, len(t.channels))
		}
		if err := t.addChannels([]string{name}, false); err != nil {
			return err
		}
		c, err = t.Channel(name)
		return err
	})
	return c, err
}

func (t *Topic) channelsFull() bool {
	limit := t.broker.opts.MaxChannels
	return limit > 0 && len(t.channels) >= limit
}

// channelPolicy returns what holds for a channel. The caller holds a lock.
func (t *Topic) channelPolicy(name string) policy.Channel {
	p := t.broker.policies.Load().Channel(t.name, name, t.state.Dead)
	if t.state.Dead && name == HeldChannel {
		p.Bind = nil // it must take every dead letter, whatever its keys
	}
	return p
}

// addChannels adds those of the channels that are missing, in one step, so
// that a backlog reaches them all. Each is on disk before it moves the release
// mark. The caller holds admin.
func (t *Topic) addChannels(names []string, fromBeginning bool) error {
	var added []*Channel
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if _, ok := findChannel(t.channels, name); ok {
			continue
		}
		c, err := t.makeChannel(name, fromBeginning)
		if err != nil {
			for _, c := range added {
				err = errors.Join(err, c.destroy())
			}
			return fmt.Errorf("create channel %s of topic %s: %w", name, t.name, err)
		}
		added = append(added, c)
	}
	if len(added) == 0 {
		return nil
	}
	t.mu.Lock()
	for _, c := range added {
		t.channels = withChannel(t.channels, c)
		t.broker.opts.Directory.Added(t.name, c.name)
	}
	t.mu.Unlock()
	for _, c := range added {
		t.logger.Info("channel created", "channel", c.name)
	}
	if err := t.releaseTo(added, arrivals); err != nil {
		t.broker.failed(err) // the channels are there, and the sweep catches them up
	}
	return nil
}

func (t *Topic) makeChannel(name string, fromBeginning bool) (*Channel, error) {
	p := t.channelPolicy(name)
	t.mu.Lock()
	mark := t.state.Mark
	start, limit := mark, mark
	if !t.paused() {
		limit = t.log.Next()
	}
	t.mu.Unlock()
	if fromBeginning {
		start = t.log.First()
	} else if p.Start.Kind != policy.Unset {
		at, err := t.locate(p.Start)
		if err != nil {
			return nil, err
		}
		start = max(at, t.log.First())
	}
	if start < mark {
		var err error
		if start, err = t.unexpired(start); err != nil {
			return nil, err
		}
	}
	c := t.newChannel(name)
	c.adopt(queue.New(min(start, limit)), p.Bind)
	if c.journal != nil {
		// The journal names the log, whose identity must be durable first.
		if err := t.syncIdentity(); err != nil {
			return nil, err
		}
		if err := t.withRoom(c.persist); err != nil {
			return nil, errors.Join(err, c.destroy())
		}
	}
	return c, t.applyChannelPolicy(c, p)
}

// DeleteChannel deletes a channel and closes its consumers' connections. An
// ephemeral topic goes with its last channel.
func (t *Topic) DeleteChannel(name string) error {
	return t.deleteChannelIf(name, func(*Channel) bool { return true })
}

func (t *Topic) deleteChannelIf(name string, doomed func(*Channel) bool) error {
	deleted := false
	err := t.administer(func() error {
		i, ok := findChannel(t.channels, name)
		if !ok {
			return ErrChannelNotFound
		}
		c := t.channels[i]
		if deleted = doomed(c); !deleted {
			return nil
		}
		t.mu.Lock()
		t.channels = slices.Delete(t.channels, i, i+1)
		t.mu.Unlock()
		t.sweepJob.within(sweepDelay)
		if c.ephemeral && len(t.channels) == 0 {
			t.saveStateLater()
		}
		// The mark may stop here, so it is saved before the journal goes.
		// If there is no room for that, the journal's going makes some.
		saved, err := true, error(nil)
		if !c.ephemeral {
			saved, err = t.unlistChannels()
		}
		if err == nil {
			err = c.removeJournal()
		}
		if err != nil {
			return errors.Join(err, t.reinstate(c))
		}
		c.shut()
		t.broker.opts.Directory.Removed(t.name, name)
		t.logger.Info("channel deleted", "channel", name)
		if saved || t.releasing() {
			return nil
		}
		return t.saveState()
	})
	if err != nil || !deleted || !t.ephemeral {
		return err
	}
	return t.deleteIfUnused(0)
}

// reinstate lists again a channel whose journal could not be removed, and which
// a start would therefore bring back. The caller holds admin.
func (t *Topic) reinstate(c *Channel) error {
	t.mu.Lock()
	t.channels = withChannel(t.channels, c)
	err := c.change(func(int64) error {
		c.behind, c.rewrite = true, true
		return nil
	})
	t.mu.Unlock()
	return errors.Join(err, t.release(arrivals))
}

// deleteIfUnused deletes an ephemeral topic that has no channel and has not
// been published to since the given time, if that is not 0.
func (t *Topic) deleteIfUnused(since int64) error {
	err := t.broker.deleteTopicIf(t.name, func(found *Topic) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return found == t && len(t.channels) == 0 && (since == 0 || t.lastUsed <= since)
	})
	if errors.Is(err, ErrTopicNotFound) {
		return nil
	}
	return err
}
