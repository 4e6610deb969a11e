package broker

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/policy"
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
}

// The causes of messages that could not be forwarded.
const (
	causeHops     = "too_many_hops"
	causeTooLarge = "too_large"
)

// bury moves one batch of the messages that have no attempt left to the dead
// topic. Dropping them asks for the next run, if more are left.
func (c *Channel) bury() error {
	c.mu.Lock()
	items, generation := c.queue.Dying(moveBatch), c.queue.Generation()
	held := c.hold.deadLetters
	c.mu.Unlock()
	if len(items) == 0 || held {
		return nil
	}
	parcels, err := c.pack(items)
	if err != nil || len(parcels) == 0 {
		return err
	}
	batch := make([]Publish, len(parcels))
	for i, p := range parcels {
		batch[i] = c.deadLetter(&p.message, causes[p.item.Cause])
	}
	n, err := c.storeDead(batch)
	if err != nil {
		return err
	}
	return c.change(func(int64) error {
		c.letGo(parcels[:n], generation)
		return nil
	})
}

// deadLetter returns the dead topic's copy of a message. It shares the body.
func (c *Channel) deadLetter(message *Message, cause string) Publish {
	m := carried(message)
	m.Headers = withHeader(m.Headers, headerOriginTopic, c.topic.name)
	m.Headers[headerOriginChannel] = []string{c.name}
	m.Headers[headerOriginID] = []string{message.ID.String()}
	m.Headers[headerAttempts] = []string{strconv.Itoa(int(message.Attempts))}
	m.Headers[headerCause] = []string{cause}
	m.Headers[headerDeadAt] = []string{c.topic.broker.opts.Now().UTC().Format(time.RFC3339)}
	return Publish{Count: 1, Body: message.Body, moved: m}
}

// storeDead is storeSome for dead letters, and counts them.
func (c *Channel) storeDead(batch []Publish) (stored int, err error) {
	deadTopic := c.deadTopic()
	stored, err = c.topic.broker.storeSome(destination{topic: deadTopic, channel: HeldChannel, dead: true}, batch)
	if err != nil {
		return 0, fmt.Errorf("dead-letter from channel %s of topic %s to %s: %w", c.name, c.topic.name, deadTopic, err)
	}
	c.topic.logger.Warn("messages were dead-lettered", "channel", c.name, "count", stored, "dead_topic", deadTopic)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dead += uint64(stored)
	if c.closed {
		c.scheduleDeadTopicRemoval() // it may just have been made again
	}
	return stored, nil
}

// scheduleDeadTopicRemoval has the dead topic of a channel that is gone deleted,
// if both live only in memory. It takes no topic's lock, so any may be held.
func (c *Channel) scheduleDeadTopicRemoval() {
	if c.ephemeral || c.topic.ephemeral {
		c.cleanupJob.within(0)
	}
}

// removeDeadTopic deletes the channel's own dead topic, unless a new channel of
// the same name has taken that over.
func (c *Channel) removeDeadTopic() error {
	b := c.topic.broker
	if t, err := b.Topic(c.topic.name); err == nil {
		if successor, err := t.Channel(c.name); err == nil && !successor.isClosed() {
			return nil
		}
	}
	err := b.deleteTopicIf(policy.DefaultDeadTopic(c.topic.name, c.name), func(t *Topic) bool { return t.state.Dead })
	if errors.Is(err, ErrTopicNotFound) || errors.Is(err, ErrClosed) {
		return nil
	}
	return err
}

func (c *Channel) deadTopic() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.policy.DeadTopic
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
// So do those that the topic has no room for, and then the error is ErrTopicFull.
func (c *Channel) Redrive(o RedriveOptions) (int, error) {
	deadTopic := c.deadTopic()
	t, err := c.topic.broker.Topic(deadTopic)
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
	n, err := held.moveOut(choose, done, func(parcels []parcel) (int, error) {
		if o.Discard {
			return len(parcels), nil
		}
		batch := make([]Publish, len(parcels))
		for i, p := range parcels {
			m := carried(&p.message)
			maps.DeleteFunc(m.Headers, func(name string, _ []string) bool { return slices.Contains(deadHeaders, name) })
			m.To = []string{c.name}
			batch[i] = Publish{Count: 1, Body: p.message.Body, moved: m}
		}
		return c.takeBack(batch)
	})
	if errors.Is(err, ErrTopicFull) {
		err = fmt.Errorf("%d redriven, and the rest stay in %s: %w", n, deadTopic, err)
	}
	return n, err
}

// takeBack stores as much of a batch of dead letters as the topic's cap lets in.
func (c *Channel) takeBack(batch []Publish) (stored int, err error) {
	t := c.topic
	for stored < len(batch) && err == nil {
		var n int
		n, err = t.broker.storeSome(destination{topic: t.name, channel: c.name}, batch[stored:])
		stored += n
	}
	return stored, err
}
