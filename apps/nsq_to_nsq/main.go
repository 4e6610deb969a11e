// Nsq_to_nsq publishes the messages of topics to other nsqds. Its flags are
// described in docs/tools.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/relay"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/client"
)

const about = `Publishes each message of one or more topics to one of the destinations.
Its OK finishes the message, and failure requeues it with backoff.

  nsq_to_nsq --lookupd-http-address=localhost:4161 --topic=orders --destination-nsqd-tcp-address=backup:4150`

type bridge struct {
	program          *tool.Program
	source           *tool.Source
	sink             *tool.Sink
	relay            *relay.Settings
	filter           filter
	topics           tool.List
	channel          string
	destinationTopic string
	bodiesOnly       bool

	producers tool.Producers
	pool      *relay.Pool
	answers   chan *nsq.ProducerTransaction
}

// A transfer is a message on its way to a destination.
type transfer struct {
	message     *nsq.Message
	destination int
	start       time.Time
}

func main() {
	p := tool.New("nsq_to_nsq", about)
	b := &bridge{
		program: p, source: p.SourceFlags(), relay: relay.Flags(p.Flags, "anything else is round-robin"),
		sink: p.SinkFlags("destination-nsqd-tcp-address", "`host:port` of an nsqd to publish to; required, repeatable"),
	}
	p.Flags.Var(&b.topics, "topic", "`name` of a topic to consume; required, repeatable")
	p.Flags.StringVar(&b.channel, "channel", "nsq_to_nsq", "`name` of the channel to consume")
	p.Flags.StringVar(&b.destinationTopic, "destination-topic", "", "`name` of the topic to publish to (default the one consumed)")
	p.Flags.StringVar(&b.filter.field, "require-json-field", "", "pass only JSON objects that have this `key`")
	p.Flags.StringVar(&b.filter.value, "require-json-value", "", "pass only those where that key holds this string or number")
	p.Flags.Var(&b.filter.keep, "whitelist-json-field", "pass only JSON objects, cut down to this `key`; repeatable")
	p.Flags.BoolVar(&b.bodiesOnly, "bodies-only", false, "leave out keys, headers and priorities, which a stock NSQ destination refuses")
	p.Main(b.run)
}

func (b *bridge) check() error {
	if b.filter.field == "" && b.filter.value != "" {
		b.program.Log.Warn("--require-json-value does nothing without --require-json-field")
	}
	if !b.relay.Mode.Known() {
		b.program.Log.Warn("unknown --mode: using round-robin", "mode", string(b.relay.Mode))
	}
	tool.ZeroIfNegative(b.program.Log, "status-every", &b.relay.StatusEvery)
	if err := tool.Names("topic", b.topics...); err != nil {
		return err
	}
	return cmp.Or(
		tool.Names("channel", b.channel),
		tool.Names("destination-topic", cmp.Or(b.destinationTopic, b.topics[0])),
		b.source.Check(),
	)
}

func (b *bridge) run(ctx context.Context) (err error) {
	if err := b.check(); err != nil {
		return err
	}
	if b.producers, err = b.sink.Open(); err != nil {
		return err
	}
	b.pool = relay.NewPool(b.relay.Mode, b.sink.Addresses, b.relay.StatusEvery, b.program.Log)
	b.answers = make(chan *nsq.ProducerTransaction)
	var settling sync.WaitGroup
	settling.Go(func() {
		for answer := range b.answers {
			b.settle(answer.Args[0].(transfer), answer.Error)
		}
	})
	defer func() {
		b.producers.Stop()
		close(b.answers)
		settling.Wait()
	}()

	b.source.Metadata = !b.bodiesOnly
	var subscriptions []tool.Subscription
	for _, topic := range b.topics {
		forward := client.HandlerFunc(func(m *client.Message) error { return b.forward(cmp.Or(b.destinationTopic, topic), m) })
		subscriptions = append(subscriptions, tool.Subscription{
			Topic: topic, Channel: b.channel,
			Workers: len(b.producers), // so a single destination gets messages in order
			Handle:  func(_ *nsq.Consumer, m *nsq.Message) error { return forward.HandleMessage(m) },
		})
	}
	return b.source.Consume(ctx, subscriptions...)
}

// forward starts a publish without waiting for its answer.
func (b *bridge) forward(topic string, m *client.Message) error {
	body, err := b.filter.apply(m.Body)
	if body == nil {
		return err
	}
	m.DisableAutoResponse()
	now := time.Now()
	// nsqd's own headers describe the message's past on its node, and no client may set them.
	maps.DeleteFunc(m.Headers, func(name string, _ []string) bool { return strings.HasPrefix(name, "millrace-") })
	topic = client.Options{Keys: m.Keys, Headers: m.Headers, Priority: m.Priority}.Topic(topic)
	t := transfer{message: m.Message, destination: b.pool.Pick(now), start: now}
	if err := b.producers[t.destination].PublishAsync(topic, body, b.answers, t); err != nil {
		b.settle(t, err)
	}
	return nil
}

func (b *bridge) settle(t transfer, err error) {
	b.pool.Record(t.destination, t.start, time.Now(), err)
	if err == nil {
		t.message.Finish()
		return
	}
	if refusal, ok := errors.AsType[nsq.ErrProtocol](err); ok && strings.HasPrefix(refusal.Reason, "E_BAD_TOPIC") {
		err = fmt.Errorf("%w (stock NSQ takes no keys or headers: see --bodies-only)", err)
	}
	b.program.Log.Error(fmt.Sprintf("requeueing message %s", t.message.ID), "destination", b.sink.Addresses[t.destination], "error", err)
	// A refusal closes the connection, which fails the publishes behind it too.
	b.source.RequeueApart(t.message)
}
