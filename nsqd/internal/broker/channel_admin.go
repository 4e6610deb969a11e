package broker

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/pkg/policy"
)

// SetPaused stops or resumes deliveries.
func (c *Channel) SetPaused(paused bool) error {
	return c.administer(func(int64) { c.queue.SetPaused(paused) })
}

// Empty drops every unfinished message, those in flight and deferred too.
func (c *Channel) Empty() error {
	return c.administer(func(int64) {
		c.queue.Drop(0, c.queue.Cursor())
		c.queue.Skip(c.topic.state.Mark)
		c.stale = true
	})
}

// administer runs f under the topic's locks and the channel's, and makes the
// result durable.
func (c *Channel) administer(f func(now int64)) error {
	t := c.topic
	return t.administer(func() error {
		t.mu.Lock()
		err := c.change(func(now int64) error {
			f(now)
			return nil
		})
		t.mu.Unlock()
		if err != nil {
			return err
		}
		t.sweepJob.within(0)
		return t.withRoom(c.persist)
	})
}

// Seek makes the channel go on from a position, as if it had finished all
// before that and nothing after. It returns the oldest unfinished sequence as
// it was, and the one that it goes on from, which is past any that have expired.
func (c *Channel) Seek(to policy.Position) (previous, now uint64, err error) {
	t := c.topic
	err = t.administer(func() error {
		if now, err = t.locateWithin(to, t.log.First()); err != nil {
			return err
		}
		if now, err = t.unexpired(now); err != nil {
			return err
		}
		t.mu.Lock()
		mark := t.state.Mark
		c.fallBehind() // or what is published meanwhile would go to the old queue
		t.mu.Unlock()
		now = min(now, mark)
		previous, err = c.replay(now, mark)
		caughtUp := c.catchUp(arrivals)
		if err != nil {
			return err
		}
		t.sweepJob.within(sweepDelay)
		return errors.Join(caughtUp, t.withRoom(c.persist))
	})
	return previous, now, err
}

// replay starts the channel afresh with [first, end), and returns its floor as
// it was. A stand-in reads the log first, so a failed read changes nothing. The
// caller holds the topic's admin.
func (c *Channel) replay(first, end uint64) (previous uint64, err error) {
	standIn := &Channel{topic: c.topic, name: c.name, ephemeral: c.ephemeral}
	standIn.adopt(queue.New(first), c.bind)
	if err := standIn.walkTo(end, replay); err != nil {
		return 0, err
	}
	err = c.change(func(int64) error {
		previous = c.queue.Floor()
		c.queue.Reset(standIn.queue)
		c.dropped += standIn.dropped
		c.rewrite = true
		return nil
	})
	return previous, err
}

// Kick closes the connections with this remote address and requeues what they
// hold, spending no attempt. It returns how many messages that was.
func (c *Channel) Kick(remoteAddress string) (requeued int, err error) {
	err = c.change(func(now int64) error {
		found := false
		for _, k := range c.holders {
			if k.address != remoteAddress || k == c.forwarder {
				continue
			}
			found = true
			requeued += k.holder.Held()
			if !k.left {
				c.leave(k)
				k.peer.Evict()
			}
			c.queue.Release(&k.holder, now, true)
		}
		if !found {
			return fmt.Errorf("%w: %.80q", ErrClientNotFound, remoteAddress)
		}
		return nil
	})
	return requeued, err
}

// State is where an unfinished message stands.
type State = queue.State

// The states that Peek can list.
const (
	Ready    = queue.Ready
	InFlight = queue.InFlight
	Deferred = queue.Deferred
)

// Peeked is an unfinished message.
type Peeked struct {
	Message
	// Holder is the remote address of whoever has it in flight.
	Holder string
	// Until is its deadline or due time, if it has one.
	Until time.Time
}

// Peek returns up to limit messages in a state, and changes nothing.
func (c *Channel) Peek(state State, limit int, fits Fits) ([]Peeked, error) {
	var (
		items   []queue.Item
		holders []string
	)
	c.mu.Lock()
	for item := range c.queue.Items(state) {
		if len(items) >= limit {
			break
		}
		address := ""
		if item.Holder != nil && c.holders[item.Holder.ID] != nil {
			address = c.holders[item.Holder.ID].address
		}
		items, holders = append(items, item), append(holders, address)
	}
	c.mu.Unlock()

	f := c.topic.newFetcher()
	f.fits = fits
	defer f.close()
	var peeked []Peeked
	for i := 0; i < len(items) && !f.full(); i++ {
		m, ok, err := f.fetch(items[i].Seq, items[i].Attempts)
		if err != nil {
			return nil, err
		} else if ok {
			peeked = append(peeked, Peeked{m, holders[i], c.topic.broker.wallTime(items[i].Until)})
		}
	}
	return peeked, nil
}
