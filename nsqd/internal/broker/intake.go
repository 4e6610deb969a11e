package broker

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// offer takes in records that have just been appended at first. The caller
// holds the topic's mu.
func (c *Channel) offer(records []record, first uint64, now int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.behind {
		return // it will find them in the log
	}
	for _, r := range records {
		end := first + uint64(r.publish.Count)
		c.messages += c.takeIn(first, end, r.meta)
		first = end
	}
	c.dispatch(now)
}

// takeIn moves the intake cursor over messages that share the tags m, which
// may be nil, and returns how many were for this channel. The caller holds mu.
func (c *Channel) takeIn(first, end uint64, m *meta.Meta) uint64 {
	first = max(first, c.queue.Cursor())
	if first >= end {
		return 0
	}
	wanted := c.wants(m)
	c.stale = c.stale || m != nil || !wanted
	if !wanted {
		c.queue.Skip(end)
		return 0
	}
	kept := end
	if c.ephemeral && (m == nil || m.Due == 0) {
		kept = min(end, first+uint64(c.ephemeralRoom()))
		c.dropped += end - kept
	}
	if m == nil {
		c.queue.Add(first, kept)
	} else {
		c.queue.AddWith(first, kept, m.Due, m.Attempts)
	}
	if kept < end {
		c.queue.Skip(end)
		c.stale = true
	}
	return end - first
}

// ephemeralRoom returns how many more messages an ephemeral channel takes:
// those that may wait, and those that its consumers have slots for.
func (c *Channel) ephemeralRoom() int {
	room := c.topic.broker.opts.MemQueueSize - c.queue.Counts().Ready
	if !c.paused() {
		for _, k := range c.holders {
			room += k.free()
		}
	}
	return max(room, 0)
}

// release moves the release mark to the log's end, if it may, and brings every
// channel up to the mark. The caller holds admin.
func (t *Topic) release(why intake) error { return t.releaseTo(t.channels, why) }

// releaseTo is release when only the given channels may be behind.
func (t *Topic) releaseTo(channels []*Channel, why intake) error {
	t.mu.Lock()
	from := t.state.Mark
	if next := t.log.Next(); t.releasing() && from < next {
		t.state.Mark, channels = next, t.channels
		for _, c := range channels {
			c.fallBehind()
		}
	}
	to := t.state.Mark
	t.mu.Unlock()

	var errs []error
	for _, c := range channels {
		errs = append(errs, c.catchUp(why))
	}
	if why == arrivals {
		errs = append(errs, t.countUnroutedBacklog(from, to))
	}
	return errors.Join(errs...)
}

// fallBehind has the channel take no offers until it has caught up from the
// log. The caller holds the topic's mu.
func (c *Channel) fallBehind() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.behind = true
}

// An intake says why a channel reads the log.
type intake int

const (
	arrivals intake = iota // the messages are new to it
	reload                 // a start takes them in again
	replay                 // a seek does, and their attempts restart
)

// catchUp takes in the log from the cursor to the release mark, if the channel
// is behind. Publishes wait only for what they added during the first pass.
// The caller holds the topic's admin.
func (c *Channel) catchUp(why intake) error {
	t := c.topic
	t.mu.Lock()
	mark := t.state.Mark
	c.mu.Lock()
	behind := c.behind && !c.hold.intake
	c.mu.Unlock()
	t.mu.Unlock()
	if !behind {
		return nil
	}
	err := c.walkTo(mark, why)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		err = c.walkTo(t.state.Mark, arrivals)
	}
	if err != nil {
		t.sweepJob.within(retryDelay)
		return fmt.Errorf("channel %s of topic %s: %w", c.name, t.name, err)
	}
	return c.change(func(int64) error {
		c.behind = false
		return nil
	})
}

func (c *Channel) walkTo(mark uint64, why intake) error {
	c.mu.Lock()
	cursor := c.queue.Cursor()
	c.mu.Unlock()
	if err := c.topic.walk(cursor, mark, func(first, end uint64, m *meta.Meta) {
		if m != nil && why == replay {
			m.Attempts = 0
		}
		if m != nil && m.Due != 0 && m.Due <= c.now() {
			m.Due = 0
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if n := c.takeIn(first, end, m); why == arrivals {
			c.messages += n
		}
	}); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue.Skip(mark)
	return nil
}

// walk visits the messages in [from, to) that are not void, in ranges that
// share the tags m, which may be nil. The caller holds admin.
func (t *Topic) walk(from, to uint64, visit func(first, end uint64, m *meta.Meta)) error {
	for first, end := range t.state.Void.around(from, to) {
		if err := t.log.Walk(first, end, func(s diskqueue.Span) error {
			var m *meta.Meta
			if len(s.Tags) > 0 {
				decoded, err := meta.Decode(s.Tags)
				if err != nil {
					return fmt.Errorf("sequence %d: %w", s.First, err)
				}
				m = &decoded
			}
			visit(max(s.First, first), min(s.End, end), m)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}
