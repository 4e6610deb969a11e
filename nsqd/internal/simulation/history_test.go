package simulation

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// An ending is how a run of the broker ends.
type ending int

const (
	killed   ending = iota // the operating system keeps all that was written
	powerCut               // only what was synced is sure to be kept
	endings
)

// A promise says how long after it was made a change survives each ending. The
// zero value promises nothing.
type promise struct {
	at    time.Time
	after [endings]time.Duration
}

func promised(survivesKill, survivesCut time.Duration) promise {
	return promise{time.Now(), [endings]time.Duration{survivesKill, survivesCut}}
}

func onDisk() promise { return promised(0, 0) }

func (p promise) made() bool { return !p.at.IsZero() }

// An end is the moment at which a run ended, and the manner.
type end struct {
	how ending
	at  time.Time
}

func (e end) keeps(p promise) bool {
	wait := p.after[e.how]
	return p.made() && (wait == 0 || !p.at.Add(wait).After(e.at))
}

// A route is a channel of a topic.
type route struct{ topic, channel string }

func (r route) String() string { return r.topic + "/" + r.channel }

// A message is known by its name, with which its body starts.
type message struct {
	name, body string
	batch      *batch
	claims     map[route]*claim
}

// A batch is the messages of one publish.
type batch struct {
	topic    string
	messages []*message
	stored   promise
	// refused is set while none of it may be delivered: it got an error, or
	// is staged.
	refused bool
	due     time.Time

	// A batch with a dedup id or a transaction token is safe to send again.
	dedup, token      string
	prepared, aborted promise
}

// publish returns the batch as a node takes it.
func (b *batch) publish(o *broker.PublishOptions) []broker.Publish {
	p := broker.Publish{Count: len(b.messages), Options: o}
	for _, m := range b.messages {
		p.Bodies = append(binary.BigEndian.AppendUint32(p.Bodies, uint32(len(m.body))), m.body...)
	}
	return []broker.Publish{p}
}

// A claim is what one channel may expect of one message.
type claim struct {
	// waived is set from the first attempt to finish or drop the message, and
	// gone says from when that holds.
	waived bool
	gone   promise

	// The last requeue, and from when it holds.
	due      time.Time
	attempts uint16
	requeued promise

	// moved messages get new ids, and a failure may leave two copies.
	moved bool
	// received has the ids under which the audit got the message.
	received []protocol.ID
}

// admit returns what is wrong with a delivery now, given the answers to earlier ones.
func (c *claim) admit(attempt uint16) error {
	switch {
	case c.gone.made():
		return errors.New("after it was finished or dropped")
	case c.requeued.made() && time.Now().Before(c.due):
		return fmt.Errorf("%v before its requeue ended", time.Until(c.due))
	case c.requeued.made() && attempt <= c.attempts:
		return fmt.Errorf("as attempt %d, after attempt %d", attempt, c.attempts)
	}
	return nil
}

// A history is all that the broker's clients have been told.
type history struct {
	batches []*batch
	byName  map[string]*message
	ids     map[protocol.ID]*message
	// facts holds statements about topics and channels, such as "a/b is
	// paused". One that is being changed is absent.
	facts map[string]bool
}

func newHistory() *history {
	return &history{byName: map[string]*message{}, ids: map[protocol.ID]*message{}, facts: map[string]bool{}}
}

// newBatch makes n messages of about size bytes, meant for these routes.
func (h *history) newBatch(topic string, n, size int, routes []route) *batch {
	b := &batch{topic: topic}
	for range n {
		name := fmt.Sprintf("<%s %d>", topic, len(h.byName))
		m := &message{name, name + strings.Repeat(".", size), b, map[route]*claim{}}
		for _, r := range routes {
			m.claims[r] = new(claim)
		}
		h.byName[name], b.messages = m, append(b.messages, m)
	}
	h.batches = append(h.batches, b)
	return b
}

// find returns the message with exactly this body, or nil.
func (h *history) find(body []byte) *message {
	if m := h.byName[strings.TrimRight(string(body), ".")]; m != nil && m.body == string(body) {
		return m
	}
	return nil
}

// identify returns the message with a body, if a route may have that at some time.
func (h *history) identify(r route, body []byte, at time.Time) (*message, error) {
	switch m := h.find(body); {
	case m == nil:
		return nil, fmt.Errorf("%s delivered a body that nobody published: %.80q", r, body)
	case m.claims[r] == nil:
		return nil, fmt.Errorf("%s delivered %s, which is not meant for it", r, m.name)
	case m.batch.refused:
		return nil, fmt.Errorf("%s delivered %s, which was refused or is staged", r, m.name)
	case at.Before(m.batch.due):
		return nil, fmt.Errorf("%s delivered %s %v early", r, m.name, m.batch.due.Sub(at))
	default:
		return m, nil
	}
}

// claims visits each claim of each message, oldest message first.
func (h *history) claims(visit func(*message, route, *claim)) {
	for _, b := range h.batches {
		for _, m := range b.messages {
			for r, c := range m.claims {
				visit(m, r, c)
			}
		}
	}
}

// claimsOf returns a route's claims on the messages that are known to be stored.
func (h *history) claimsOf(r route) (claims []*claim) {
	h.claims(func(m *message, on route, c *claim) {
		if on == r && m.batch.stored.made() {
			claims = append(claims, c)
		}
	})
	return claims
}

// forgetUnkept withdraws the promises that an end came too soon for.
func (h *history) forgetUnkept(e end) {
	forget := func(promises ...*promise) {
		for _, p := range promises {
			if !e.keeps(*p) {
				*p = promise{}
			}
		}
	}
	for _, b := range h.batches {
		forget(&b.stored, &b.prepared, &b.aborted)
	}
	h.claims(func(_ *message, _ route, c *claim) { forget(&c.gone, &c.requeued) })
}

// forgetProgress withdraws all that only the channels' journals vouch for.
func (h *history) forgetProgress(of func(route) bool) {
	h.claims(func(_ *message, r route, c *claim) {
		if of(r) {
			c.gone, c.requeued = promise{}, promise{}
		}
	})
}

// clone returns a copy that shares nothing that changes.
func (h *history) clone() *history {
	c := newHistory()
	for _, b := range h.batches {
		copied := *b
		copied.messages = nil
		for _, m := range b.messages {
			twin := &message{m.name, m.body, &copied, make(map[route]*claim, len(m.claims))}
			for r, original := range m.claims {
				twin.claims[r] = new(*original)
			}
			c.byName[m.name], copied.messages = twin, append(copied.messages, twin)
		}
		c.batches = append(c.batches, &copied)
	}
	for id, m := range h.ids {
		c.ids[id] = c.byName[m.name]
	}
	maps.Copy(c.facts, h.facts)
	return c
}
