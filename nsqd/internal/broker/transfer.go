package broker

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// A Transfer is a message that enters or leaves the node with its history.
type Transfer struct {
	Body      []byte
	Timestamp int64
	Attempts  uint16
	// Due is zero for a message that may be delivered at once.
	Due     time.Time
	Keys    []string
	Headers map[string][]string
	// To names the only channels to get a message of a topic's own backlog.
	To []string
}

// A Shipment is messages of one channel, or if Channel is empty of a topic's
// own backlog.
type Shipment struct {
	Topic, Channel string
	// Dead says that the topic holds dead letters.
	Dead     bool
	Messages []Transfer
}

// wallTime converts from the steady clock; zero stays zero.
func (b *Broker) wallTime(steady int64) time.Time {
	if steady == 0 {
		return time.Time{}
	}
	return b.opts.Now().Add(time.Duration(steady - b.sched.now()))
}

// Accept stores all of a shipment or none, and returns once it is durable.
// Topic and channel are made if need be.
func (b *Broker) Accept(s Shipment) error {
	if b.draining.Load() {
		return ErrDraining
	}
	now, wall := b.sched.now(), b.opts.Now()
	batch := make([]Publish, len(s.Messages))
	for i, m := range s.Messages {
		tags := &meta.Meta{Timestamp: m.Timestamp, Attempts: m.Attempts, Keys: m.Keys, Headers: m.Headers, To: m.To}
		if s.Channel != "" {
			tags.To = []string{s.Channel}
		}
		if m.Due.After(wall) {
			tags.Due = later(now, m.Due.Sub(wall))
		}
		batch[i] = Publish{Count: 1, Body: m.Body, moved: tags}
	}
	return b.storeMoved(destination{s.Topic, s.Channel, s.Dead}, batch, false)
}

func (t *Topic) shipment(channel string) Shipment {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Shipment{Topic: t.name, Channel: channel, Dead: t.state.Dead}
}

func (c *Channel) shipment(parcels []parcel) Shipment {
	s := c.topic.shipment(c.name)
	for _, p := range parcels {
		tags := p.message.decoded()
		m := Transfer{Body: p.message.Body, Timestamp: p.message.Timestamp, Attempts: p.item.Attempts, Keys: tags.Keys, Headers: tags.Headers}
		if p.item.State == queue.Deferred {
			m.Due = c.topic.broker.wallTime(p.item.Until)
		}
		s.Messages = append(s.Messages, m)
	}
	return s
}

// caughtUp returns nil once the channels' queues hold all that is released. A
// failed read may have left one behind, looking emptier than it is.
func (t *Topic) caughtUp() error {
	return t.administer(func() error { return t.release(arrivals) })
}

// eachBacklog calls visit for each batch of the topic's own backlog, with the
// sequence that follows it.
func (t *Topic) eachBacklog(visit func(s Shipment, next uint64) error) error {
	to := t.log.Next()
	for from := uint64(0); ; {
		t.mu.Lock()
		from = max(from, t.state.Mark)
		t.mu.Unlock()
		messages, next, err := t.read(from, to, moveBatch, nil)
		if err != nil || len(messages) == 0 {
			return err
		}
		s := t.shipment("")
		for _, m := range messages {
			tags := m.decoded()
			s.Messages = append(s.Messages, Transfer{
				Body: m.Body, Timestamp: m.Timestamp, Attempts: tags.Attempts, Due: t.broker.wallTime(tags.Due),
				Keys: tags.Keys, Headers: tags.Headers, To: tags.To,
			})
		}
		if err := visit(s, next); err != nil {
			return err
		}
		from = next
	}
}

// Handover makes one pass over all that waits on the node and is not
// ephemeral, and lets go of each shipment for which send succeeds. It returns
// how many messages that was. A failure ends the pass of one topic's backlog
// or one channel, and the first is returned.
func (b *Broker) Handover(ctx context.Context, send func(Shipment) error) (moved int, err error) {
	note := func(failure error) {
		if err == nil && !errors.Is(failure, ErrClosed) {
			err = failure
		}
	}
	for _, t := range b.all() {
		if t.ephemeral {
			continue
		}
		note(t.caughtUp())
		for _, c := range t.list() {
			if !c.ephemeral {
				n, failure := c.moveOut(
					func(*Message) bool { return true },
					func() bool { return ctx.Err() != nil },
					func(parcels []parcel) (int, error) {
						if err := send(c.shipment(parcels)); err != nil {
							return 0, err
						}
						return len(parcels), nil
					})
				moved += n
				note(failure)
			}
		}
		note(t.eachBacklog(func(s Shipment, next uint64) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := send(s); err != nil {
				return err
			}
			moved += len(s.Messages)
			return t.administer(func() error {
				t.voidBefore(next)
				t.sweepJob.within(sweepDelay)
				return t.saveState()
			})
		}))
	}
	note(ctx.Err())
	return moved, err
}

// Export shows visit every unfinished message that is not ephemeral: for each
// topic, its channels' and then its own.
func (b *Broker) Export(visit func(Shipment) error) error {
	for _, t := range b.all() {
		if t.ephemeral {
			continue
		}
		if err := t.caughtUp(); err != nil {
			return err
		}
		for _, c := range t.list() {
			if err := c.export(visit); err != nil {
				return err
			}
		}
		if err := t.eachBacklog(func(s Shipment, _ uint64) error { return visit(s) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *Channel) export(visit func(Shipment) error) error {
	for from := uint64(0); from < math.MaxUint64 && !c.ephemeral; {
		parcels, next, err := c.scan(from, math.MaxUint64, func(queue.Item) bool { return true })
		if err == nil && len(parcels) > 0 {
			err = visit(c.shipment(parcels))
		}
		if err != nil {
			return err
		}
		from = next
	}
	return nil
}
