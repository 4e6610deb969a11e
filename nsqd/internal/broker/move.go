package broker

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
)

// moveBatch caps the messages that share one fsync in a move.
const moveBatch = 4096

// segmentOverhead is at least what an empty segment takes.
const segmentOverhead = 128

var (
	errTooLarge = errors.New("more than the topic can ever hold")
	errTooDeep  = fmt.Errorf("%w for a move", ErrTopicFull)
)

// A parcel is an unfinished message on its way elsewhere.
type parcel struct {
	item    queue.Item
	message Message
}

// pack reads as many of the items as fit in a batch.
func (c *Channel) pack(items []queue.Item) ([]parcel, error) {
	f := c.topic.newFetcher()
	defer f.close()
	var parcels []parcel
	for i := 0; i < len(items) && !f.full(); i++ {
		m, ok, err := f.fetch(items[i].Seq, items[i].Attempts)
		if err != nil {
			return nil, err
		} else if ok {
			parcels = append(parcels, parcel{items[i], m})
		} else {
			c.lose(items[i].Seq)
		}
	}
	return parcels, nil
}

// letGo finishes messages whose copies are safe, unless a seek has made them
// new since they were packed. The caller holds mu.
func (c *Channel) letGo(parcels []parcel, generation uint64) {
	if c.queue.Generation() != generation {
		return
	}
	for _, p := range parcels {
		c.queue.Drop(p.item.Seq, p.item.Seq+1)
	}
}

// A destination is where moved messages go. With a channel, that is made
// first; dead marks the topic as one of dead letters.
type destination struct {
	topic, channel string
	dead           bool
}

// storeMoved stores all of a batch or none, and returns once it is durable. It
// drops nothing to make room.
func (b *Broker) storeMoved(to destination, batch []Publish, oversize bool) error {
	return b.withTopic(to.topic, func(t *Topic) error {
		if to.dead {
			if err := t.markDead(); err != nil {
				return err
			}
		}
		if to.channel != "" {
			if _, err := t.CreateChannel(to.channel); err != nil {
				return err
			}
		}
		return t.publish(batch, appendMode{atomic: true, durable: true, moved: true, oversize: oversize})
	})
}

// storeSome is storeMoved for as much of the batch, from its start, as the
// topic's cap lets in: the whole may be more than it ever would. A single
// message that is so gives errTooLarge. But one for a named channel has nowhere
// else to go, so it may take the topic past its cap.
func (b *Broker) storeSome(to destination, batch []Publish) (stored int, err error) {
	for n := len(batch); n > 0; n /= 2 {
		err = b.storeMoved(to, batch[:n], false)
		if n == 1 && to.channel != "" && errors.Is(err, errTooLarge) {
			err = b.storeMoved(to, batch[:n], true)
		}
		if err == nil {
			return n, nil
		} else if !errors.Is(err, ErrTopicFull) {
			break
		}
	}
	return 0, err
}

// neverFits reports whether n bytes would pass the cap even of an empty topic.
func (t *Topic) neverFits(n int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	limit := t.maxBytes()
	return limit > 0 && n+segmentOverhead > limit
}

// checkDepths returns errTooDeep if storing d would drop messages from a
// durable channel, or overfill an ephemeral topic. The caller holds mu.
func (t *Topic) checkDepths(d *draft) error {
	if limit := t.broker.opts.MemQueueSize; t.ephemeral && !t.releasing() && int(t.depth())+d.messages > limit {
		return fmt.Errorf("%w: %s holds at most %d messages (--mem-queue-size)", errTooDeep, t.name, limit)
	}
	for _, c := range t.channels {
		c.mu.Lock()
		limit, depth := c.policy.MaxDepth, int64(c.queue.Counts().Ready)
		c.mu.Unlock()
		if limit == 0 || c.ephemeral {
			continue
		}
		depth += int64(t.depth())
		for _, r := range d.records {
			if !c.wants(r.meta) || r.meta != nil && r.meta.Due != 0 {
				continue
			}
			if depth += int64(r.publish.Count); depth > limit {
				return fmt.Errorf("%w: channel %s of %s would pass its max_depth of %d", errTooDeep, c.name, t.name, limit)
			}
		}
	}
	return nil
}

// itemsFrom lists up to moveBatch unfinished messages in [from, to) that pass
// keep, and returns where to go on from. The caller holds mu.
func (c *Channel) itemsFrom(from, to uint64, keep func(queue.Item) bool) (items []queue.Item, next uint64) {
	for first, end := range c.queue.Unfinished(from, to) {
		for seq := first; seq < end; seq++ {
			if len(items) == moveBatch {
				return items, seq
			}
			if item, ok := c.queue.Lookup(seq); ok && keep(item) {
				items = append(items, item)
			}
		}
	}
	return items, to
}

// scan packs the unfinished messages that pass keep, from a sequence on, and
// returns where to go on from.
func (c *Channel) scan(from, to uint64, keep func(queue.Item) bool) (parcels []parcel, next uint64, err error) {
	c.mu.Lock()
	items, next := c.itemsFrom(from, to, keep)
	c.mu.Unlock()
	parcels, err = c.pack(items)
	if n := len(parcels); n > 0 && parcels[n-1].item.Seq < items[len(items)-1].Seq {
		next = parcels[n-1].item.Seq + 1
	}
	return parcels, next, err
}

func waiting(item queue.Item) bool { return item.State == queue.Ready || item.State == queue.Deferred }

// A storeFunc takes parcels from the start of a batch, and returns how many.
// It gives an error unless that is all of them.
type storeFunc func([]parcel) (stored int, err error)

// moveOut makes one pass, until done, over the messages that wait in the
// channel now. It hands those that it chooses to store, a batch at a time, and
// finishes those that store has taken. It returns how many that was.
func (c *Channel) moveOut(choose func(*Message) bool, done func() bool, store storeFunc) (moved int, err error) {
	c.moving.Lock()
	defer c.moving.Unlock()
	c.mu.Lock()
	from, to := c.queue.Floor(), c.queue.Cursor()
	c.mu.Unlock()
	for from < to && err == nil && !done() {
		var n int
		n, from, err = c.moveSome(from, to, choose, store)
		moved += n
	}
	if moved > 0 {
		err = errors.Join(err, c.persist())
	}
	return moved, err
}

func (c *Channel) moveSome(from, to uint64, choose func(*Message) bool, store storeFunc) (moved int, next uint64, err error) {
	var generation uint64
	if err := c.change(func(int64) error {
		c.suspended++ // or a consumer could be sent what is being moved
		generation = c.queue.Generation()
		return nil
	}); err != nil {
		return 0, 0, err
	}
	defer c.resume()

	parcels, next, err := c.scan(from, to, waiting)
	chosen := parcels[:0]
	for _, p := range parcels {
		if choose(&p.message) {
			chosen = append(chosen, p)
		}
	}
	if err != nil || len(chosen) == 0 {
		return 0, next, err
	}
	if moved, err = store(chosen); moved == 0 {
		return 0, 0, err
	}
	return moved, next, errors.Join(err, c.change(func(int64) error {
		c.letGo(chosen[:moved], generation)
		return nil
	}))
}

// resume undoes one increment of suspended.
func (c *Channel) resume() {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.suspended--
	c.dispatch(now)
}
