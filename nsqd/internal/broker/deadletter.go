package broker

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/nsqd/internal/meta"
	"github.com/millrace/millrace/nsqd/internal/queue"
	"github.com/millrace/millrace/pkg/protocol"
)

// HeldChannel is the channel that keeps a dead topic's messages.
const HeldChannel = "held"

// The headers that say where a dead letter came from, and why.
const (
	headerOriginTopic   = "millrace-origin-topic"
	headerOriginChannel = "millrace-origin-channel"
	headerOriginID      = "millrace-origin-id"
	headerAttempts      = "millrace-attempts"
	headerCause         = "millrace-cause"
	headerDeadAt        = "millrace-dead-at"
)

var deadHeaders = []string{
	headerOriginTopic, headerOriginChannel, headerOriginID, headerAttempts, headerCause, headerDeadAt,
}

var causes = map[queue.Cause]string{
	queue.Requeued:     "requeued",
	queue.TimedOut:     "timed_out",
	queue.Disconnected: "disconnected",
	queue.Restarted:    "no_attempts_left",
}

// bury moves one batch of the messages that have no attempt left to the dead
// topic. Dropping them asks for the next run, if more are left.
func (c *Channel) bury() error {
	c.mu.Lock()
	items, generation, deadTopic := c.queue.Dying(moveBatch), c.queue.Generation(), c.policy.DeadTopic
	c.mu.Unlock()
	if len(items) == 0 {
		return nil
	}
	parcels, err := c.pack(items)
	if err != nil || len(parcels) == 0 {
		return err
	}
	b := c.topic.broker
	batch := make([]Publish, len(parcels))
	for i, p := range parcels {
		m := carried(&p.message)
		m.Headers = withHeader(m.Headers, headerOriginTopic, c.topic.name)
		m.Headers[headerOriginChannel] = []string{c.name}
		m.Headers[headerOriginID] = []string{p.message.ID.String()}
		m.Headers[headerAttempts] = []string{strconv.Itoa(int(p.item.Attempts))}
		m.Headers[headerCause] = []string{causes[p.item.Cause]}
		m.Headers[headerDeadAt] = []string{b.opts.Now().UTC().Format(time.RFC3339)}
		batch[i] = Publish{Count: 1, Body: p.message.Body, moved: m}
	}
	n, err := b.storeSome(destination{topic: deadTopic, channel: HeldChannel, dead: true}, batch)
	if err != nil {
		return fmt.Errorf("dead-letter from channel %s of topic %s to %s: %w", c.name, c.topic.name, deadTopic, err)
	}
	c.topic.logger.Warn("messages were dead-lettered", "channel", c.name, "count", n, "dead_topic", deadTopic)
	return c.change(func(int64) error {
		c.dead += uint64(n)
		c.letGo(parcels[:n], generation)
		return nil
	})
}

// carried returns the tags that a message takes to another topic.
func carried(m *Message) *meta.Meta {
	tags := m.decoded()
	return &meta.Meta{Timestamp: m.Timestamp, Keys: tags.Keys, Headers: tags.Headers, Hops: tags.Hops}
}

// RedriveOptions chooses dead letters.
type RedriveOptions struct {
	// Limit caps how many; zero means all.
	Limit int
	// IDs, unless empty, names them: by their ids in the dead topic, or by
	// those that they had before.
	IDs []protocol.ID
	// Discard drops them instead.
	Discard bool
}

// Redrive gives the channel's dead letters back to it alone, and returns how
// many there were. Those that a consumer of the dead topic holds stay there.
func (c *Channel) Redrive(o RedriveOptions) (int, error) {
	b := c.topic.broker
	c.mu.Lock()
	deadTopic := c.policy.DeadTopic
	c.mu.Unlock()
	t, err := b.Topic(deadTopic)
	var held *Channel
	if err == nil {
		held, err = t.Channel(HeldChannel)
	}
	if errors.Is(err, ErrTopicNotFound) || errors.Is(err, ErrChannelNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}

	named := make(map[string]bool, len(o.IDs))
	for _, id := range o.IDs {
		named[id.String()] = true
	}
	chosen := 0
	choose := func(m *Message) bool {
		tags := m.decoded()
		ok := header(&tags, headerOriginTopic) == c.topic.name && header(&tags, headerOriginChannel) == c.name &&
			(len(named) == 0 || named[m.ID.String()] || named[header(&tags, headerOriginID)]) &&
			(o.Limit == 0 || chosen < o.Limit)
		if ok {
			chosen++
		}
		return ok
	}
	done := func() bool { return o.Limit > 0 && chosen >= o.Limit }
	return held.moveOut(choose, done, func(parcels []parcel) error {
		if o.Discard {
			return nil
		}
		batch := make([]Publish, len(parcels))
		for i, p := range parcels {
			m := carried(&p.message)
			maps.DeleteFunc(m.Headers, func(name string, _ []string) bool { return slices.Contains(deadHeaders, name) })
			m.To = []string{c.name}
			batch[i] = Publish{Count: 1, Body: p.message.Body, moved: m}
		}
		return b.storeMoved(destination{topic: c.topic.name, channel: c.name}, batch)
	})
}
