// Package move takes a channel's messages elsewhere: dead letters, redrives,
// forwards and exports. Each borrows messages, copies them, and finishes them.
//
// Invariants:
//   - A copy is durable before its original is finished, so a crash between the
//     two repeats a message and never loses one.
//   - No move drops a message to make room.
//   - A mover holds no lock of a topic or a channel while it stores, but it is
//     within its own topic's [Gate].
package move

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/policy"
)

// ErrTooLarge means that a message is more than its target's cap.
var ErrTooLarge = errors.New("more than the topic can ever hold")

// A Target is where moved messages go. With a channel, that is made first.
type Target struct {
	Topic, Channel string
	// Dead marks the topic as one of dead letters.
	Dead bool
	// Oversize lets in a message larger than max_bytes, unless the topic is past that.
	Oversize bool
}

// Topics are those that messages can be moved to.
type Topics interface {
	// StoreMoved stores all of a batch or none, and returns once it is durable.
	StoreMoved(to Target, batch []broker.Publish) error
	// Movers returns the movers of a channel, one for each volume that has it.
	Movers(topic, channel string) []*Mover
	// ChannelGone says that a channel has stored dead letters after its end.
	ChannelGone(topic, channel string)
}

// A Source is what the movers of one topic share.
type Source struct {
	Topic  string
	Topics Topics
	Gate   Gate
	Jobs   *job.Scheduler
	Logger *slog.Logger
}

// A Mover makes the moves out of one channel.
type Mover struct {
	source  *Source
	channel *delivery.Channel
	job     job.Job

	// passing lets one pass over the channel's waiting messages, or one Reject, run at a time.
	passing job.Mutex

	mu        sync.Mutex
	deadTopic string
	forwardTo string
	forwarder *delivery.Consumer
	held      bool
}

// Init readies a mover, which does nothing before SetPolicy.
func (m *Mover) Init(source *Source, c *delivery.Channel) {
	m.source, m.channel, m.held = source, c, true
	m.job.Init(source.Jobs, func() error {
		defer source.Gate.pass()()
		deadErr, forwardErr := m.moveDying(), m.forward()
		c.Lender().NoteMoves(deadErr, forwardErr)
		return errors.Join(deadErr, forwardErr)
	})
}

// Close lets no further move start by itself.
func (m *Mover) Close() { m.job.End() }

// SetPolicy puts a channel's dead_topic and forward_to in force. With held, it
// neither dead-letters nor forwards.
func (m *Mover) SetPolicy(p policy.Channel, held bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.deadTopic, m.forwardTo, m.held = p.DeadTopic, p.ForwardTo, held
	watcher := &m.job
	if held {
		watcher = nil
	}
	return errors.Join(m.channel.Lender().WatchDying(watcher), m.setForwardingLocked(p.ForwardTo != "" && !held))
}

// carried returns the tags that a message takes to another topic.
func carried(m *broker.Message) *meta.Meta {
	tags := m.Meta()
	return &meta.Meta{Timestamp: m.Timestamp, Keys: tags.Keys, Headers: tags.Headers, Priority: tags.Priority, Hops: tags.Hops}
}

// storeSome stores as much of a batch, from its start, as the topic's cap lets
// in: the whole may be more than it ever would. A single message that is so
// gives ErrTooLarge. But one for a named channel has nowhere else to go, so it
// may take the topic past its cap.
func (m *Mover) storeSome(to Target, batch []broker.Publish) (stored int, err error) {
	for n := len(batch); n > 0; n /= 2 {
		err = m.source.Topics.StoreMoved(to, batch[:n])
		if n == 1 && to.Channel != "" && errors.Is(err, ErrTooLarge) {
			to.Oversize = true
			err = m.source.Topics.StoreMoved(to, batch[:n])
		}
		if err == nil {
			return n, nil
		} else if !errors.Is(err, broker.ErrTopicFull) {
			break
		}
	}
	return 0, err
}

// A pass goes once over the messages that wait in a channel.
type pass struct {
	within broker.Bound
	choose func(*broker.Message) bool
	done   func() bool
	// store takes messages from the start of a batch, and returns how many. It
	// gives an error unless that is all of them.
	store func([]delivery.Lent) (stored int, err error)
}

// moveOut makes a pass, finishes what that has stored, and returns how many
// messages it was.
func (m *Mover) moveOut(p pass) (moved int, err error) {
	m.passing.Lock()
	defer m.passing.Unlock()
	from, to := m.channel.Span()
	for to = min(to, m.channel.Log().EndOf(p.within)); from < to && err == nil && !p.done(); {
		var n int
		n, from, err = m.moveBatch(p, from, to)
		moved += n
	}
	if moved > 0 {
		err = errors.Join(err, m.channel.Journal.Sync())
	}
	return moved, err
}

func (m *Mover) moveBatch(p pass, from, to uint64) (moved int, next uint64, err error) {
	defer m.source.Gate.pass()()
	loan, err := m.channel.Lender().Waiting(from, to)
	var chosen []delivery.Lent
	for _, lent := range loan.Messages {
		if p.choose(&lent.Message) {
			chosen = append(chosen, lent)
		}
	}
	if len(chosen) > 0 {
		moved, err = p.store(chosen)
	}
	return moved, loan.Next, errors.Join(err, loan.End(chosen[:moved]))
}
