//go:build linux

package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/bench/chaos/internal/history"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/launch"
)

const (
	briefDelay    = 20 * time.Millisecond  // the longest requeue where one would hold others up
	watchInterval = 300 * time.Millisecond // between two looks at deferred messages
	watchTimeout  = 2 * time.Second
)

// consumeAll starts the consumers of every channel of a stream.
func (t *trial) consumeAll(ctx context.Context, s stream) error {
	for _, c := range s.channels {
		if err := t.consume(ctx, s.topic, c); err != nil {
			return err
		}
	}
	return nil
}

// consume starts the consumers of a channel, and of its outlet.
func (t *trial) consume(ctx context.Context, topic string, c channel) error {
	if c.pulled {
		for start := range 2 { // so that a stale leader is asked while another serves
			go t.pull(ctx, subscription{topic, c.name}, 2*start)
		}
		return nil
	}
	seen := history.Delivery{Topic: topic, Channel: c.name, Order: c.order}
	if !c.unread {
		consumers := 1
		if c.order == history.ByKey {
			consumers = 2 // its promise holds across them
		}
		for range consumers {
			if err := t.subscribe(ctx, subscription{topic, c.name}, seen, c); err != nil {
				return err
			}
		}
	}
	if c.outlet == (subscription{}) {
		return nil
	}
	seen.Moved = true
	return t.subscribe(ctx, c.outlet, seen, channel{})
}

// subscribe runs a consumer that finds nodes through the lookupds, until ctx
// ends. It records each arrival as a copy of seen, and answers as habits say.
func (t *trial) subscribe(ctx context.Context, s subscription, seen history.Delivery, habits channel) error {
	consumer, err := nsq.NewConsumer(s.topic, s.channel, clientConfig())
	if err != nil {
		return err
	}
	consumer.SetLogger(nil, nsq.LogLevelMax)
	consumer.AddHandler(nsq.HandlerFunc(func(m *nsq.Message) error {
		d := seen
		d.Node = slices.IndexFunc(t.nodes, func(n *daemon) bool { return n.Addr(launch.TCP) == m.NSQDAddress })
		d.ID, d.Attempts = string(m.ID[:]), int(m.Attempts)
		number, err := numberOf(m.Body)
		d.Number, d.Garbled = number, err != nil
		d.Finished, d.Delay = t.verdict(d, habits)
		t.recorder.Deliver(d)
		if !d.Finished {
			m.RequeueWithoutBackoff(d.Delay)
		}
		return nil
	}))
	context.AfterFunc(ctx, consumer.Stop)
	for _, l := range t.lookupds {
		if err := consumer.ConnectToNSQLookupd(l.Addr(launch.HTTP)); err != nil {
			return err
		}
	}
	return nil
}

// verdict finishes most deliveries, and requeues some first and second ones.
func (t *trial) verdict(d history.Delivery, habits channel) (finish bool, delay time.Duration) {
	r := rand.New(rand.NewPCG(t.seed+uint64(d.Attempts)<<32, uint64(d.Number)))
	longest := briefDelay
	if habits.delays {
		longest = t.maxDelay
	}
	poisoned := habits.poison && d.Number%7 == 0
	if !poisoned && (d.Attempts > 2 || r.IntN(8) > 0) {
		return true, 0
	}
	return false, between(r, 0, longest).Truncate(time.Millisecond)
}

// watch records what a node says it has deferred: each message when it first
// shows, and again if its due time changes.
func (t *trial) watch(ctx context.Context, node int, s subscription) {
	type entry struct {
		ID       string
		Attempts int
		Due      int64
	}
	known := map[entry]bool{}
	for ctxtime.Sleep(ctx, watchInterval) {
		var reply struct{ Messages []entry }
		asked := t.recorder.Now()
		call, cancel := context.WithTimeout(ctx, watchTimeout)
		err := t.nodes[node].get(call, "/channel/peek"+s.query()+"&state=deferred&limit=500", &reply)
		cancel()
		if err != nil {
			continue // a fault is in progress
		}
		answered := t.recorder.Now()
		for _, e := range reply.Messages {
			if !known[e] {
				known[e] = true
				t.recorder.Defer(history.Deferral{
					Node: node, Topic: s.topic, Channel: s.channel, ID: e.ID, Attempts: e.Attempts,
					Due: t.recorder.At(time.Unix(0, e.Due)), Asked: asked, Answered: answered,
				})
			}
		}
	}
}
