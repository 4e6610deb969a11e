package move

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/pkg/protocol"
)

// The headers that say where a dead letter came from, and why.
const (
	headerOriginTopic   = "millrace-origin-topic"
	headerOriginChannel = "millrace-origin-channel"
	headerOriginID      = "millrace-origin-id"
	headerAttempts      = "millrace-attempts"
	headerCause         = "millrace-cause"
	headerReason        = "millrace-reason"
	headerDeadAt        = "millrace-dead-at"
)

var (
	// originHeaders have a second value in the letter of a letter: that of its first
	// death, by which a cancel in its first topic still finds it.
	originHeaders = []string{headerOriginTopic, headerOriginChannel, headerOriginID}
	deathHeaders  = []string{headerAttempts, headerCause, headerReason, headerDeadAt}
)

var causes = map[queue.Cause]string{
	queue.Requeued:     "requeued",
	queue.TimedOut:     "timed_out",
	queue.Disconnected: "disconnected",
}

// The causes of messages that were rejected, or could not be forwarded.
const (
	causeRejected = "rejected"
	causeHops     = "too_many_hops"
	causeTooLarge = "too_large"
)

// moveDying moves one batch of the messages that have no attempt left to the
// dead topic. Finishing them asks for the next run, if more are left.
func (m *Mover) moveDying() error {
	m.mu.Lock()
	held := m.held
	m.mu.Unlock()
	if held {
		return nil
	}
	loan, err := m.channel.Lender().Dying()
	if len(loan.Messages) == 0 {
		return err
	}
	batch := make([]broker.Publish, len(loan.Messages))
	for i, lent := range loan.Messages {
		batch[i] = m.deadLetter(&lent.Message, causes[lent.Item.Cause])
	}
	n, err := m.storeDead(batch)
	return errors.Join(err, loan.End(loan.Messages[:n]))
}

// deadLetter returns the dead topic's copy of a message. It shares the body.
func (m *Mover) deadLetter(message *broker.Message, cause string) broker.Publish {
	tags := carried(message)
	tags.Headers = broker.WithHeader(tags.Headers, headerAttempts, strconv.Itoa(int(message.Attempts)))
	for i, value := range []string{m.source.Topic, m.channel.Name(), message.ID.String()} {
		earlier := tags.Headers[originHeaders[i]]
		tags.Headers[originHeaders[i]] = append([]string{value}, earlier[max(len(earlier)-1, 0):]...)
	}
	tags.Headers[headerCause] = []string{cause}
	delete(tags.Headers, headerReason) // that of an earlier death
	tags.Headers[headerDeadAt] = []string{time.Unix(0, m.source.Jobs.Wall()).UTC().Format(time.RFC3339)}
	return broker.Publish{Count: 1, Body: message.Body, Moved: tags}
}

// OriginIn returns the id that a dead letter with these headers had in a topic. It
// reports false for one that came from elsewhere, and for another message.
func OriginIn(topic string, headers map[string][]string) (id protocol.ID, ok bool) {
	ids := headers[headerOriginID]
	if i := slices.Index(headers[headerOriginTopic], topic); 0 <= i && i < len(ids) {
		return protocol.ParseID([]byte(ids[i]))
	}
	return id, false
}

// DeadTopic returns where the channel's dead letters go.
func (m *Mover) DeadTopic() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.deadTopic
}

// storeDead is storeSome for dead letters, and counts them.
func (m *Mover) storeDead(batch []broker.Publish) (stored int, err error) {
	c, deadTopic := m.channel, m.DeadTopic()
	stored, err = m.storeSome(Target{Topic: deadTopic, Channel: broker.HeldChannel, Dead: true}, batch)
	if c.Closed() {
		m.source.Topics.ChannelGone(m.source.Topic, c.Name())
	}
	if err != nil {
		return 0, fmt.Errorf("dead-letter from channel %s of topic %s to %s: %w", c.Name(), m.source.Topic, deadTopic, err)
	}
	m.source.Logger.Warn("messages were dead-lettered", "channel", c.Name(), "count", stored, "dead_topic", deadTopic)
	c.Lender().CountDead(stored)
	return stored, nil
}

// Redrive gives the channel's dead letters back to it alone, and returns how
// many there were. Those that a consumer of the dead topic holds stay there.
// So do those that the topic has no room for, and then the error is ErrTopicFull.
// Each stays in the volume that has it, whichever part of the channel m is for.
func (m *Mover) Redrive(o broker.RedriveOptions) (redriven int, err error) {
	deadTopic := m.DeadTopic()
	p := m.passOver(o)
	for _, held := range m.source.Topics.Movers(deadTopic, broker.HeldChannel) {
		p.store = func(letters []delivery.Lent) (int, error) {
			if o.Discard {
				return len(letters), nil
			}
			return held.sendBack(Target{Topic: m.source.Topic, Channel: m.channel.Name()}, letters)
		}
		n, err := held.moveOut(p)
		if redriven += n; errors.Is(err, broker.ErrTopicFull) {
			return redriven, fmt.Errorf("%d redriven, and the rest stay in %s: %w", redriven, deadTopic, err)
		} else if err != nil {
			return redriven, err
		}
	}
	return redriven, nil
}

// PreviewRedrive counts the dead letters that Redrive would take, and moves none.
func (m *Mover) PreviewRedrive(o broker.RedriveOptions) (preview broker.Preview, err error) {
	movers := m.source.Topics.Movers(m.DeadTopic(), broker.HeldChannel)
	for _, held := range movers {
		_, cursor := held.channel.Span()
		log := held.channel.Log()
		preview.Bound = log.Extend(preview.Bound, min(cursor, log.EndOf(o.Within)))
	}
	if o.Within = preview.Bound; o.Within == nil {
		return preview, nil
	}
	p := m.passOver(o)
	choose := p.choose
	p.choose = func(letter *broker.Message) bool {
		if choose(letter) {
			preview.Dead++
		}
		return false
	}
	for _, held := range movers {
		if _, err := held.moveOut(p); err != nil {
			return preview, err
		}
	}
	return preview, nil
}

// passOver returns a pass, without its store, that chooses the channel's dead letters.
func (m *Mover) passOver(o broker.RedriveOptions) pass {
	named := make(map[string]bool, len(o.IDs))
	for _, id := range o.IDs {
		named[id.String()] = true
	}
	chosen := 0
	p := pass{within: o.Within, done: func() bool { return o.Limit > 0 && chosen >= o.Limit }}
	p.choose = func(letter *broker.Message) bool {
		headers := letter.Meta().Headers
		ok := broker.Header(headers, headerOriginTopic) == m.source.Topic &&
			broker.Header(headers, headerOriginChannel) == m.channel.Name() &&
			(len(named) == 0 || named[letter.ID.String()] || named[broker.Header(headers, headerOriginID)]) && !p.done()
		if ok {
			chosen++
		}
		return ok
	}
	return p
}

// MayRedrive reports whether the channel's dead topic holds any letters on this node.
func (m *Mover) MayRedrive() bool {
	for _, held := range m.source.Topics.Movers(m.DeadTopic(), broker.HeldChannel) {
		if held.channel.Outstanding() > 0 {
			return true
		}
	}
	return false
}

// sendBack stores as many of m's dead letters as their topic's cap lets in.
func (m *Mover) sendBack(to Target, letters []delivery.Lent) (stored int, err error) {
	batch := make([]broker.Publish, len(letters))
	for i, letter := range letters {
		tags := carried(&letter.Message)
		for _, name := range originHeaders {
			if values := tags.Headers[name]; len(values) > 1 {
				tags.Headers[name] = values[1:] // it is its first letter again
			} else {
				delete(tags.Headers, name)
			}
		}
		maps.DeleteFunc(tags.Headers, func(name string, _ []string) bool { return slices.Contains(deathHeaders, name) })
		tags.To = []string{to.Channel}
		batch[i] = broker.Publish{Count: 1, Body: letter.Body, Moved: tags}
	}
	for stored < len(batch) && err == nil {
		var n int
		n, err = m.storeSome(to, batch[stored:])
		stored += n
	}
	return stored, err
}
