package broker

import (
	"errors"

	"github.com/millrace/millrace/nsqd/internal/queue"
)

// moveBatch caps the messages that share one fsync in a move.
const moveBatch = 4096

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

// storeMoved stores all of a batch or none, and returns once it is durable.
func (b *Broker) storeMoved(to destination, batch []Publish) error {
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
		return t.publish(batch, appendMode{atomic: true, durable: true})
	})
}

// storeSome is storeMoved for as much of the batch, from its start, as the
// topic's cap lets in: the whole may be more than it ever would.
func (b *Broker) storeSome(to destination, batch []Publish) (stored int, err error) {
	for n := len(batch); n > 0; n /= 2 {
		if err = b.storeMoved(to, batch[:n]); err == nil {
			return n, nil
		} else if !errors.Is(err, ErrTopicFull) {
			break
		}
	}
	return 0, err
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
