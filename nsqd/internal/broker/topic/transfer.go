package topic

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// Accept stores all of a shipment or none, and returns once it is durable.
// Topic and channel are made if need be.
func (s *Set) Accept(shipment broker.Shipment) error {
	clock := s.cfg.Jobs.Clock
	batch := make([]broker.Publish, len(shipment.Messages))
	for i, m := range shipment.Messages {
		tags := &meta.Meta{Timestamp: m.Timestamp, Attempts: m.Attempts, Keys: m.Keys, Headers: m.Headers, Priority: m.Priority, To: m.To}
		if shipment.Channel != "" {
			tags.To = []string{shipment.Channel}
		}
		if wait := clock.Until(m.Due); wait > 0 {
			tags.Due = job.Later(clock.Now(), wait)
		}
		batch[i] = broker.Publish{Count: 1, Body: m.Body, Moved: tags}
	}
	return s.StoreMoved(move.Target{Topic: shipment.Topic, Channel: shipment.Channel, Dead: shipment.Dead}, batch)
}

// shipper turns a function for shipments into one for the messages of a channel,
// or of the topic's own backlog.
func (t *Topic) shipper(channel string, send func(broker.Shipment) error) func([]broker.Transfer) error {
	return func(messages []broker.Transfer) error {
		return send(broker.Shipment{Topic: t.name, Channel: channel, Dead: t.flags().Dead, Messages: messages})
	}
}

// sorted returns the channels by name.
func (cs *channels) sorted() []*Channel {
	return slices.SortedFunc(slices.Values(cs.all()), func(a, b *Channel) int { return strings.Compare(a.Name(), b.Name()) })
}

// kept returns the channels that are not ephemeral, by name.
func (cs *channels) kept() []*Channel { return slices.DeleteFunc(cs.sorted(), (*Channel).Ephemeral) }

// eachBacklog calls visit for each batch of the topic's own backlog.
func (t *Topic) eachBacklog(visit func([]broker.Transfer) error) error {
	for from, to := uint64(0), t.store.End(); ; {
		messages, next, err := t.log.Copy(max(from, t.store.Mark()), to, delivery.MaxLoan, nil)
		if err != nil || len(messages) == 0 {
			return err
		}
		batch := make([]broker.Transfer, len(messages))
		for i, m := range messages {
			tags := m.Meta()
			batch[i] = broker.Transfer{
				Body: m.Body, Timestamp: m.Timestamp, Attempts: tags.Attempts, Due: t.jobs.ToWall(tags.Due),
				Keys: tags.Keys, Headers: tags.Headers, Priority: tags.Priority, To: tags.To,
			}
		}
		if err := visit(batch); err != nil {
			return err
		}
		from = next
	}
}

// Export shows visit every unfinished message: those of the channels that are
// not ephemeral, and then the topic's own.
func (t *Topic) Export(visit func(broker.Shipment) error) error {
	// A failed read may have left a channel looking emptier than it is.
	if err := t.channels.catchUp(delivery.Arrivals); err != nil {
		return err
	}
	for _, c := range t.channels.kept() {
		if err := c.Mover.Export(t.shipper(c.Name(), visit)); err != nil {
			return err
		}
	}
	return t.eachBacklog(t.shipper("", visit))
}
