package simulation

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/protocol"
)

// A connection is a subscription that lasts while volumes come and go.
type connection struct {
	peer
	*node.Consumer
	route
	process *process
	evicted atomic.Bool
}

func (k *connection) Evict() { k.evicted.Store(true) }

// A subscriber has a connection for each route of one machine.
type subscriber struct {
	*cluster
	ready       int
	connections map[route]*connection
}

func (c *cluster) newSubscriber(ready int) *subscriber {
	return &subscriber{c, ready, map[route]*connection{}}
}

// connect returns nil if the node refuses.
func (s *subscriber) connect(p *process, r route) *connection {
	if k := s.connections[r]; k != nil && k.process == p {
		if !k.evicted.Load() {
			return k
		}
		delete(s.connections, r)
		s.unlocked(k.Close)
	}
	k := &connection{route: r, process: p}
	if s.call(p, func() (err error) {
		if k.Consumer, err = p.Subscribe(r.topic, r.channel, broker.ConsumerOptions{Peer: k}); err == nil {
			k.SetReady(s.ready)
		}
		return err
	}) != nil {
		return nil
	}
	s.connections[r] = k
	s.sleep(time.Microsecond) // for a lead that has just ended to be closed
	return k
}

// receive takes and checks what a connection has been sent.
func (s *subscriber) receive(k *connection) (deliveries []delivery) {
	led, _ := k.process.tenure()
	var got []broker.Message
	if s.call(k.process, func() error {
		for again := true; again; {
			again, _ = k.Deliver(func(m *broker.Message) error { got = append(got, m.Clone()); return nil })
		}
		return nil
	}) != nil {
		return nil
	}
	for _, m := range got {
		d, ok := s.check(k.route, m, time.Now())
		if !ok {
			continue
		}
		// A deposed leader goes on for a moment, until it finds out.
		if err := d.admit(m.Attempts); err != nil && k.route != deadLetters && !s.origins[d.batch].twice && !led.behind(s.answeredIn[d.claim]) {
			s.violatef("%s on %s delivered %s %v", k.route, k.process.id, d.name, err)
		}
		if k.route == inTurn {
			s.checkOrder(d.message)
		}
		deliveries = append(deliveries, d)
	}
	return deliveries
}

// check holds a message to how it was published. It is to be delivered at due.
func (c *cluster) check(r route, got broker.Message, due time.Time) (_ delivery, ok bool) {
	mark := stamp{got.ID, got.Timestamp}
	if r == deadLetters {
		c.seen["dead letters"]++
		r, mark.id = mail, 0
	}
	m, err := c.identify(r, got.Body, due)
	if err != nil {
		c.violatef("%v", err)
		return delivery{}, false
	}
	m.batch.stored = onDisk() // even if its producer was left in doubt
	if name, meta := m.batch.messages[0].name, got.Meta(); !slices.Equal(meta.Keys, []string{name}) || broker.Header(meta.Headers, "batch") != name {
		c.violatef("%s came with the keys %q and the headers %q", m.name, meta.Keys, meta.Headers)
	}
	c.checkStamp(m, mark)
	return delivery{m, m.claims[r], got.ID, got.Attempts}, true
}

// checkStamp expects a message to keep its id and its time. Zero stands for unknown.
func (c *cluster) checkStamp(m *message, got stamp) {
	known, from := c.stamps[m], c.origins[m.batch]
	if other := c.ids[got.id]; got.id != 0 && other != nil && other != m {
		c.violatef("%s has the id of %s", m.name, other.name)
	}
	if c.ids[got.id] = m; from.twice {
		return
	}
	merged := stamp{max(known.id, got.id), max(known.time, got.time)}
	for _, s := range []stamp{known, got} {
		if s.id != 0 && s.id != merged.id || s.time != 0 && (s.time != merged.time || s.time < from.sent.UnixNano()) {
			c.violatef("%s, sent at %d, had the id and time %v, and now has %v", m.name, from.sent.UnixNano(), known, got)
		}
	}
	c.stamps[m] = merged
}

// checkOrder expects all that came before m in its volume to have been finished.
func (c *cluster) checkOrder(m *message) {
	from := c.origins[m.batch]
	for _, b := range c.batches {
		other := c.origins[b]
		if b != m.batch && (b.topic != inTurn.topic || !b.stored.made() || from.volume == "" ||
			other.volume != from.volume || !other.answered.Before(from.sent)) {
			continue
		}
		for _, earlier := range b.messages {
			if earlier == m {
				return
			} else if !earlier.claims[inTurn].waived {
				c.violatef("%s delivered %s before %s", inTurn, m.name, earlier.name)
			}
		}
	}
}

// consume answers what one route has, each message in any way.
func (s *subscriber) consume(rng *rand.Rand, p *process) {
	if led, _ := p.tenure(); len(led) == 0 {
		return
	}
	k := s.connect(p, oneOf(rng, mail, mail, mail, deadLetters, payments, inTurn, inTurn, capped, lossy))
	if k == nil {
		return
	}
	for _, d := range s.receive(k) {
		switch choice := rng.IntN(10); {
		case choice < 3 && k.route == mail, choice == 0:
			s.requeue(k, d, oneOf(rng, 0, 0, time.Second))
		case choice == 3: // it times out
		case choice < 7 && k.route != deadLetters:
			s.confirm(k, d)
		default:
			s.finish(k, d)
		}
	}
}

func (c *cluster) finish(k *connection, d delivery) {
	d.waived = true
	c.unlocked(func() { k.Finish([]protocol.ID{d.id}, nil) })
}

// confirm finishes as POST /channel/fin does.
func (c *cluster) confirm(k *connection, d delivery) {
	d.waived = true
	led, _ := k.process.tenure()
	if c.onChannel(k, func(ch *node.Channel) error {
		_, err := ch.Finish(broker.FinishOptions{IDs: []protocol.ID{d.id}})
		return err
	}) == nil {
		c.seen["confirmed"]++
		d.gone, c.answeredIn[d.claim] = onDisk(), led
	}
}

// requeue has no answer, so it is followed by a call that commits the channel's state.
func (c *cluster) requeue(k *connection, d delivery, delay time.Duration) {
	led, _ := k.process.tenure()
	due, held := time.Now().Add(delay), false
	err := c.onChannel(k, func(ch *node.Channel) error {
		held = k.Requeue(d.id, delay)
		return ch.SetPaused(false)
	})
	if k.route == deadLetters || k.route == mail && d.attempt == maxAttempts {
		return // the last attempt is repeated if the lead ends before the message has moved
	}
	if still, _ := k.process.tenure(); err == nil && held && maps.Equal(led, still) && !d.gone.made() {
		c.seen["requeued"]++
		d.due, d.attempts, d.requeued, c.answeredIn[d.claim] = due, d.attempt, onDisk(), led
	}
}

func (c *cluster) onChannel(k *connection, f func(*node.Channel) error) error {
	return c.call(k.process, func() error {
		t, err := k.process.Topic(k.topic)
		if err != nil {
			return err
		}
		ch, err := t.Channel(k.channel)
		if err != nil {
			return err
		}
		return f(ch)
	})
}
