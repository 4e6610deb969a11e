package simulation

import (
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/policy"
)

// all is more messages than any channel has.
const all = 1000

var (
	mail, billing = route{"orders", "mail"}, route{"orders", "billing"}
	deadLetters   = route{"orders.mail.dead", broker.HeldChannel}
	payments      = route{"payments", "books"}
	reader        = route{"history", "reader"}
	europe, pager = route{"events", "europe"}, route{"events", "pager"}
	// events/copy is forwarded to archive.
	archive       = route{"archive", "all"}
	scratch, late = route{"scratch", "c"}, route{"backlog", "late"}
	// Stock NSQ has left a backlog in these.
	oldOpen, oldPaused = route{"old", "open"}, route{"old", "paused"}
)

var rules = []rule{
	{"*", "", `{"dedup_window": "24h"}`},
	{"orders", "mail", `{"max_attempts": 2}`},
	{"history", "", `{"retention": "24h"}`},
	{"events", "europe", `{"bind": ["eu.*"]}`},
	{"events", "pager", `{"bind": ["alarm"], "delivery": "at_most_once"}`},
	{"events", "copy", `{"forward_to": "archive"}`},
}

// play runs the script until it ends, or the fault ends it.
func (w *world) play() {
	for _, act := range []func(){
		w.start, w.rollover, w.deadLettering, w.transactions, w.restartCleanly,
		w.seeking, w.routing, w.restartAfterKill,
		w.administration, w.looseEnds,
	} {
		if !w.over() {
			act()
		}
	}
}

// rollover fills small segments, finishes all but a few messages, and waits
// while the segments are removed or rewritten.
func (w *world) rollover() {
	w.create(mail, billing)
	var stragglers []*message
	for i := range 6 {
		b := w.publish(10, 70, nil, "orders", mail, billing)
		if i%4 == 1 {
			stragglers = append(stragglers, b.messages[3])
		}
		w.wait(400 * time.Millisecond)
	}
	w.publish(1, 70, &broker.PublishOptions{Defer: 10 * time.Minute}, "orders", mail, billing)
	w.consume(mail, all, w.finish)
	w.consume(billing, 20, except(stragglers, w.requeue(time.Hour), w.finish))
	w.wait(time.Second)
	w.consume(billing, all, except(stragglers, w.requeue(time.Hour), w.finish))
	w.wait(6 * time.Second)
}

// deadLettering spends some messages' attempts, and redrives part of them.
func (w *world) deadLettering() {
	poison := w.publish(4, 70, &broker.PublishOptions{To: []string{mail.channel}}, "orders", mail).messages
	for _, m := range poison {
		m.claims[mail].moved = true
	}
	for range 2 {
		w.consume(mail, all, except(poison, w.requeue(0), w.finish))
		w.wait(200 * time.Millisecond)
	}
	w.onChannel(mail, func(c *node.Channel) error {
		_, err := c.Redrive(broker.RedriveOptions{Limit: 2})
		return err
	})
	w.consume(mail, 1, w.finish)
	w.wait(3 * time.Second)
}

// transactions publishes with dedup ids and tokens, and repeats some once
// their segments are gone.
func (w *world) transactions() {
	w.create(payments)
	first := w.publishOnce("payments", payments)
	committed := w.prepare(3, 40, "payments", payments)
	aborted := w.prepare(2, 40, "payments", payments)
	w.prepare(2, 40, "payments", payments) // stays staged
	w.wait(2 * time.Second)
	w.commit(committed)
	w.abort(aborted)
	w.publish(1, segmentBytes, nil, "payments", payments)
	w.consume(payments, 2, w.confirm(payments))
	w.consume(payments, all, w.finish)
	w.wait(3 * time.Second)
	w.repeat(first)
	w.commit(committed)
	w.publishOnce("payments", payments)
	w.commit(w.prepare(2, 40, "payments", payments))
}

// seeking replays a log that is large enough to have an index.
func (w *world) seeking() {
	w.create(reader)
	w.publish(4, 17<<10, nil, "history", reader)
	w.publish(5, 70, nil, "history", reader)
	w.consume(reader, all, w.finish)
	w.wait(3 * time.Second)
	w.replay(reader)
	w.consume(reader, 2, w.finish)
	w.drop(reader, func() bool { return w.seek(reader, policy.Newest) })
	w.publish(3, 70, nil, "history", reader)
	w.replay(reader)
	w.consume(reader, 1, w.finish)
}

// routing binds, forwards and delivers at most once.
func (w *world) routing() {
	w.create(archive, europe, pager, route{"events", "copy"})
	keyed := func(key string) *broker.PublishOptions { return &broker.PublishOptions{Keys: []string{key}} }
	for _, b := range []*batch{
		w.publish(2, 40, keyed("eu.paid"), "events", europe, archive),
		w.publish(2, 40, keyed("us.paid"), "events", archive),
		w.publish(3, 40, keyed("alarm"), "events", pager, archive),
	} {
		for _, m := range b.messages {
			m.claims[archive].moved = true
		}
	}
	w.waive(pager)
	w.consume(pager, 2, func(_ *node.Consumer, d delivery) { d.gone = onDisk() })
	w.accept(3, europe, 30*time.Minute)
}

// administration pauses, empties, trims and deletes.
func (w *world) administration() {
	w.create(scratch)
	w.publish(3, 40, nil, "scratch", scratch)
	w.drop(scratch, func() bool {
		return w.onChannel(scratch, func(c *node.Channel) error { _, err := c.Empty(); return err })
	})
	w.publish(3, 40, nil, "scratch", scratch)
	w.drop(scratch, func() bool {
		return w.onTopic("scratch", func(t *node.Topic) error {
			_, err := t.Trim(policy.Position{Kind: policy.Newest}, true)
			return err
		})
	})
	w.publish(3, 40, nil, "scratch", scratch)
	w.deleteChannel(scratch)
	w.create(scratch)
	w.publish(3, 40, nil, "scratch", scratch)
	w.deleteTopic(scratch)
	spare := route{"payments", "spare"}
	w.create(spare)
	w.deleteChannel(spare)

	// The first publish makes this topic, and its first channel is the audit's.
	w.publish(3, 40, nil, "backlog", late)
	w.create(route{topic: "backlog"})
	w.drop(late, func() bool {
		return w.onTopic("backlog", func(t *node.Topic) error { _, err := t.Empty(); return err })
	})
	w.publish(3, 40, nil, "backlog", late)

	w.pauseTopic("orders", true)
	w.publish(3, 70, nil, "orders", mail, billing)
	w.pauseTopic("orders", false)
	w.pauseTopic("history", true)
	w.publish(2, 70, nil, "history", reader)
	w.pauseChannel(europe, true)
}

// looseEnds leaves messages in flight, requeued and not yet synced.
func (w *world) looseEnds() {
	w.create(scratch)
	w.publish(2, 40, nil, "scratch", scratch)
	w.consume(billing, 1, hold)
	w.consume(billing, 1, w.requeue(30*time.Minute))
	w.publish(2, 70, nil, "orders", mail, billing)
	w.wait(10 * time.Second)
}

func (w *world) restartCleanly() {
	w.stop()
	w.start()
}

// restartAfterKill has faults strike a recovery too. It comes before the
// operating system has had to sync the last writes.
func (w *world) restartAfterKill() {
	w.wait(saveTimeout)
	if !w.over() && !w.disturbed() {
		w.mount(w.halt(killed, 0))
		w.start()
	}
}
