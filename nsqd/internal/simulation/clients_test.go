package simulation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// written is the promise of an answered publish.
func (w *world) written() promise {
	if w.fsync {
		return onDisk()
	}
	return promised(0, syncTimeout)
}

// saved is the promise of a FIN or a REQ.
func saved() promise { return promised(saveTimeout, saveTimeout+syncTimeout) }

// send publishes a batch once.
func (w *world) send(b *batch, o *broker.PublishOptions) error {
	publish := b.publish(o)
	p := &publish[0]
	w.broker.Publish(b.topic, publish)
	if p.Err == nil && !w.over() {
		for i := range p.Stored {
			w.sawID(p.ID+protocol.ID(i), b.messages[i])
		}
	}
	return p.Err
}

func (w *world) sawID(id protocol.ID, m *message) {
	if other := w.ids[id]; other != nil && other != m {
		w.failf("%s has the id of %s", m.name, other.name)
	}
	w.ids[id] = m
}

// publish sends n messages as one batch, once. They are meant for routes.
func (w *world) publish(n, size int, o *broker.PublishOptions, topic string, routes ...route) *batch {
	w.t.Helper()
	b := w.newBatch(topic, n, size, routes)
	if o != nil {
		b.due = time.Now().Add(o.Defer)
	}
	b.refused = true
	if w.try(func() error {
		err := w.send(b, o)
		b.refused = err != nil && !errors.Is(err, broker.ErrUnknownOutcome) && !w.over()
		return err
	}) {
		b.stored = w.written()
	}
	return b
}

// publishOnce sends a batch with a dedup id until it is answered.
func (w *world) publishOnce(topic string, routes ...route) *batch {
	b := w.newBatch(topic, 2, 40, routes)
	b.dedup = b.messages[0].name
	w.repeat(b)
	return b
}

func (w *world) repeat(b *batch) {
	w.t.Helper()
	if w.insist(func() error { return w.send(b, &broker.PublishOptions{Dedup: b.dedup}) }) && !b.stored.made() {
		b.stored = w.written()
	}
}

func (w *world) prepare(n, size int, topic string, routes ...route) *batch {
	w.t.Helper()
	b := w.newBatch(topic, n, size, routes)
	b.token, b.refused = b.messages[0].name, true
	if w.insist(func() error { return w.send(b, &broker.PublishOptions{Prepare: b.token}) }) {
		b.prepared = w.written()
	}
	return b
}

func (w *world) commit(b *batch) {
	w.t.Helper()
	if w.insist(func() error { return w.sendCommit(b) }) && !b.stored.made() {
		b.stored = w.written()
	}
}

func (w *world) sendCommit(b *batch) error {
	b.refused = false
	return w.send(b, &broker.PublishOptions{Commit: b.token})
}

func (w *world) abort(b *batch) {
	w.t.Helper()
	if w.insist(func() error {
		b.prepared = promise{}
		return w.send(b, &broker.PublishOptions{Abort: b.token})
	}) {
		b.aborted = w.written()
	}
}

// accept hands a channel messages, as a draining peer does.
func (w *world) accept(n int, r route, delay time.Duration) {
	w.t.Helper()
	b := w.newBatch(r.topic, n, 40, []route{r})
	b.due = time.Now().Add(delay)
	s := broker.Shipment{Topic: r.topic, Channel: r.channel}
	for _, m := range b.messages {
		s.Messages = append(s.Messages, broker.Transfer{Body: []byte(m.body), Timestamp: 1, Due: b.due})
	}
	if w.try(func() error { return w.broker.Accept(s) }) {
		b.stored = onDisk()
	}
}

// A delivery is a message that a consumer holds.
type delivery struct {
	*message
	*claim
	id      protocol.ID
	attempt uint16
}

// An answer is what a consumer does with a delivery.
type answer func(*node.Consumer, delivery)

type peer struct{}

func (peer) Wake()                   {}
func (peer) Evict()                  {}
func (peer) Info() broker.ClientInfo { return broker.ClientInfo{} }

// consume takes what is ready on a channel, up to limit, checks each delivery
// against the history, and answers it.
func (w *world) consume(r route, limit int, answer answer) {
	w.t.Helper()
	var k *node.Consumer
	if !w.insist(func() (err error) {
		k, err = w.broker.Subscribe(r.topic, r.channel, broker.ConsumerOptions{Peer: peer{}})
		return err
	}) {
		return
	}
	defer k.Close()
	k.SetReady(limit)
	var got []broker.Message
	for again := true; again && !w.over(); {
		again, _ = k.Deliver(func(m *broker.Message) error { // only this function's error is returned
			got = append(got, broker.Message{ID: m.ID, Attempts: m.Attempts, Body: slices.Clone(m.Body)})
			return nil
		})
	}
	k.SetReady(0)
	for _, m := range got {
		if !w.over() {
			answer(k, w.check(r, m))
		}
	}
}

// check fails the test unless a route may be sent this message now.
func (w *world) check(r route, got broker.Message) delivery {
	w.t.Helper()
	if r == deadLetters {
		r = mail
	}
	m, err := w.identify(r, got.Body, time.Now())
	if err != nil {
		w.failf("%v", err)
	}
	c := m.claims[r]
	if err := c.admit(got.Attempts); err != nil && !c.moved {
		w.failf("%s delivered %s %v", r, m.name, err)
	}
	w.sawID(got.ID, m)
	return delivery{m, c, got.ID, got.Attempts}
}

func (w *world) finish(k *node.Consumer, d delivery) {
	d.waived = true
	if failed := k.Finish([]protocol.ID{d.id}, nil); len(failed) > 0 {
		w.failf("FIN of %s failed", d.name)
	}
	if !d.gone.made() {
		d.gone = saved()
	}
}

// confirm finishes as POST /channel/fin does.
func (w *world) confirm(r route) answer {
	return func(_ *node.Consumer, d delivery) {
		d.waived = true
		if w.onChannel(r, func(c *node.Channel) error {
			_, err := c.Finish(broker.FinishOptions{IDs: []protocol.ID{d.id}})
			return err
		}) {
			d.gone = w.written()
		}
	}
}

func (w *world) requeue(delay time.Duration) answer {
	return func(k *node.Consumer, d delivery) {
		if !k.Requeue(d.id, delay) {
			w.failf("REQ of %s failed", d.name)
		}
		d.due, d.attempts, d.requeued = time.Now().Add(delay), d.attempt, saved()
	}
}

// hold leaves a message in flight.
func hold(*node.Consumer, delivery) {}

// except answers the deliveries of some messages in one way, and the rest in another.
func except(some []*message, those, rest answer) answer {
	return func(k *node.Consumer, d delivery) {
		if slices.Contains(some, d.message) {
			those(k, d)
		} else {
			rest(k, d)
		}
	}
}

func (w *world) onTopic(name string, call func(*node.Topic) error) bool {
	w.t.Helper()
	return w.insist(func() error {
		t, err := w.broker.Topic(name)
		if err != nil {
			return err
		}
		return call(t)
	})
}

func (w *world) onChannel(r route, call func(*node.Channel) error) bool {
	w.t.Helper()
	return w.onTopic(r.topic, func(t *node.Topic) error {
		c, err := t.Channel(r.channel)
		if err != nil {
			return err
		}
		return call(c)
	})
}

func exists(subject any) string { return fmt.Sprint(subject, " exists") }
func paused(subject any) string { return fmt.Sprint(subject, " is paused") }

// establish runs an action that makes a statement true or false on disk.
func (w *world) establish(statement string, truth bool, action func() bool) {
	if w.over() {
		return
	}
	delete(w.facts, statement)
	if action() {
		w.facts[statement] = truth
	}
}

func (w *world) create(routes ...route) {
	for _, r := range routes {
		w.establish(exists(r.topic), true, func() bool {
			return w.insist(func() error { _, err := w.broker.CreateTopic(r.topic); return err })
		})
		if r.channel != "" {
			w.establish(exists(r), true, func() bool {
				return w.onTopic(r.topic, func(t *node.Topic) error { _, err := t.CreateChannel(r.channel); return err })
			})
		}
	}
}

func (w *world) pauseTopic(topic string, on bool) {
	w.establish(paused(topic), on, func() bool {
		return w.onTopic(topic, func(t *node.Topic) error { return t.SetPaused(on) })
	})
}

func (w *world) pauseChannel(r route, on bool) {
	w.establish(paused(r), on, func() bool {
		return w.onChannel(r, func(c *node.Channel) error { return c.SetPaused(on) })
	})
}

// drop runs an action that ends all of a route's claims, on disk.
func (w *world) drop(r route, action func() bool) bool {
	if w.over() {
		return false
	}
	w.waive(r)
	if !action() {
		return false
	}
	for _, c := range w.claimsOf(r) {
		c.gone = onDisk()
	}
	return true
}

func (w *world) waive(r route) {
	w.claims(func(_ *message, on route, c *claim) { c.waived = c.waived || on == r })
}

func (w *world) deleteChannel(r route) {
	w.establish(exists(r), false, func() bool {
		return w.drop(r, func() bool {
			return w.onTopic(r.topic, func(t *node.Topic) error {
				return ignoring(broker.ErrChannelNotFound, t.DeleteChannel(r.channel))
			})
		})
	})
}

// deleteTopic deletes a topic that has one channel.
func (w *world) deleteTopic(r route) {
	w.establish(exists(r.topic), false, func() bool {
		delete(w.facts, exists(r))
		return w.drop(r, func() bool {
			return w.insist(func() error { return ignoring(broker.ErrTopicNotFound, w.broker.DeleteTopic(r.topic, nil)) })
		})
	})
}

// ignoring lets a repeated deletion find that the first went through.
func ignoring(notFound, err error) error {
	if errors.Is(err, notFound) {
		return nil
	}
	return err
}

func (w *world) seek(r route, to policy.PositionKind) bool {
	return w.onChannel(r, func(c *node.Channel) error {
		_, _, err := c.Seek(policy.Position{Kind: to})
		return err
	})
}

// replay seeks to the oldest message of a topic that retains them all.
func (w *world) replay(r route) {
	if w.over() {
		return
	}
	w.forgetProgress(func(on route) bool { return on == r })
	// A full disk gives up retained data.
	if w.seek(r, policy.Oldest) && (!w.disturbed() || !vfs.OutOfSpace(w.fault.err)) {
		for _, c := range w.claimsOf(r) {
			c.waived = false
		}
	}
}
