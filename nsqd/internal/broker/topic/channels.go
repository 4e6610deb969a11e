package topic

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// channels is a topic's channels. It changes under the topic's admin.
type channels struct {
	topic      *Topic
	source     *delivery.Source
	moveSource move.Source
	unrouted   unroutedCount
	deletions  atomic.Uint64

	mu     sync.RWMutex
	list   []*Channel // in no order; each knows its place
	byName map[string]*Channel
}

func (cs *channels) init(t *Topic, source *delivery.Source, moveSource move.Source) {
	cs.topic, cs.source, cs.moveSource = t, source, moveSource
}

// all returns a copy of the list.
func (cs *channels) all() []*Channel {
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	return slices.Clone(cs.list)
}

// each is all without the copy, for a loop that is quick and does not use cs.
func (cs *channels) each(yield func(*Channel) bool) {
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	slices.Values(cs.list)(yield)
}

func (cs *channels) count() int {
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	return len(cs.list)
}

func (cs *channels) get(name string) *Channel {
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	return cs.byName[name]
}

func (cs *channels) insert(c *Channel) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byName == nil {
		cs.byName = make(map[string]*Channel)
	}
	c.place, cs.list, cs.byName[c.Name()] = len(cs.list), append(cs.list, c), c
}

func (cs *channels) remove(c *Channel) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	end := len(cs.list) - 1
	last := cs.list[end]
	cs.list[c.place], last.place = last, c.place
	cs.list = slices.Delete(cs.list, end, end+1)
	delete(cs.byName, c.Name())
}

// load opens the channels that the store has, and returns their highest cursor.
func (cs *channels) load() (highest uint64, err error) {
	t := cs.topic
	for _, name := range t.store.Channels() {
		loaded, err := delivery.Load(cs.source, name, func() delivery.Filter {
			return t.policies.filter(t.policies.channel(name), delivery.Filter{})
		})
		if err != nil {
			return 0, fmt.Errorf("channel %s: %w", name, err)
		}
		cs.insert(newChannel(t, loaded))
		_, cursor := loaded.Span()
		highest = max(highest, cursor)
	}
	return highest, nil
}

// catchUp brings every channel up to the release mark.
func (cs *channels) catchUp(why delivery.Reason) (err error) {
	for _, c := range cs.all() {
		err = errors.Join(err, c.Intake.CatchUp(why))
	}
	return err
}

// add adds those of the named channels that are missing, in one step, so that a
// backlog reaches them all. Each is on disk before it moves the release mark.
func (cs *channels) add(names []string, fromBeginning bool) error {
	t := cs.topic
	var added []*Channel
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if cs.get(name) != nil {
			continue
		}
		c, err := cs.build(name, fromBeginning)
		if c != nil {
			added = append(added, c)
		}
		if err != nil {
			for _, c := range added {
				_, deleteErr := c.Journal.Delete()
				c.shut()
				c.Journal.End()
				err = errors.Join(err, deleteErr)
			}
			return fmt.Errorf("create channel %s of topic %s: %w", name, t.name, err)
		}
	}
	for _, c := range added {
		if t.whole == nil {
			cs.insert(c)
		} else {
			t.whole.addChannel(c)
		}
		t.logger.Info("channel created", "channel", c.Name())
	}
	// The channels are there, and catch up by themselves if this fails.
	t.jobs.Report(t.updateFlow(delivery.Arrivals))
	for _, c := range added {
		t.jobs.Report(c.Intake.CatchUp(delivery.Arrivals))
	}
	return nil
}

// build may return a channel with an error, for the caller to undo.
func (cs *channels) build(name string, fromBeginning bool) (*Channel, error) {
	t := cs.topic
	p := t.policies.channel(name)
	// Whoever makes a channel of a provisional topic, the cluster may have had it all along.
	if fromBeginning || t.flags().ProvisionalUntil != 0 && !protocol.IsEphemeral(name) {
		p.Start = policy.Position{Kind: policy.Oldest}
	}
	start, err := cs.startOf(p.Start)
	if err != nil {
		return nil, err
	}
	c := newChannel(t, delivery.New(cs.source, name, start, t.policies.filter(p, delivery.Filter{})))
	if t.pausedElsewhere(name) {
		if err := c.Channel.SetPaused(true); err != nil {
			return c, err
		}
	}
	if err := t.withRoom(c.Journal.Sync); err != nil {
		return c, err
	}
	return c, t.policies.applyTo(c)
}

// startOf returns the sequence at which a new channel begins.
func (cs *channels) startOf(position policy.Position) (uint64, error) {
	t := cs.topic
	mark := t.store.Mark()
	if position.Kind == policy.Unset {
		return mark, nil
	}
	start, err := t.log.Locate(position)
	if start = max(start, t.log.First()); err == nil && start < mark {
		start, err = t.sweeper.firstUnexpired(start)
	}
	if t.paused() {
		start = min(start, mark)
	}
	return start, err
}

// delete deletes a channel, if the part has it. It takes admin itself.
func (cs *channels) delete(name string) error {
	t := cs.topic
	defer t.sweeper.job.Within(sweepDelay)
	run := t.exclusively
	if protocol.IsEphemeral(name) {
		run = t.whileOpen
	}
	return run(func() error {
		c := cs.get(name)
		if c == nil {
			return nil
		}
		if cs.count() == 1 {
			t.publisher.setFlowing(false) // so that the mark which is saved is the last
		}
		deleted, err := c.Journal.Delete()
		if deleted {
			cs.deletions.Add(1)
			t.whole.removeChannel(c)
			c.shut()
			t.logger.Info("channel deleted", "channel", name)
		}
		return errors.Join(err, t.updateFlow(delivery.Arrivals))
	})
}

// createChannel returns a channel, made if need be, whose existence is durable.
func (t *Topic) createChannel(name string) (c *Channel, err error) {
	if c = t.channels.get(name); c != nil && !c.Closed() {
		return c, nil
	}
	err = t.administer(func() error {
		limit, count := t.set.cfg.Limits.MaxChannels, t.channels.count()
		if t.channels.get(name) == nil && limit > 0 && count >= limit {
			return fmt.Errorf("%w: topic %s has %d channels (--max-channels)", broker.ErrLimit, t.name, count)
		}
		err := t.channels.add([]string{name}, false)
		c = t.channels.get(name)
		return err
	})
	return c, err
}

// Unfinished reports whether any channel has yet to finish a message.
func (t *Topic) Unfinished(seq uint64) bool {
	return slices.ContainsFunc(t.channels.all(), func(c *Channel) bool { return c.Unfinished(seq) })
}

// deleteIfUnused deletes an ephemeral topic that has no channel and has not
// been published to since the given time, if that is not 0.
func (t *Topic) deleteIfUnused(since int64) error {
	err := t.set.deleteIf(t.name, func(found *Topic) bool {
		return found == t && t.channels.count() == 0 && (since == 0 || t.publisher.lastUsed.Load() <= since)
	})
	if errors.Is(err, broker.ErrTopicNotFound) {
		return nil
	}
	return err
}
