package main

import (
	"crypto/tls"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
	"github.com/millrace/millrace/pkg/replication"
	"github.com/millrace/millrace/pkg/testcert"
)

// A transport is a way to reach an nsqd. JetStream has only its own.
type transport int

const (
	viaTCP transport = iota
	viaTLS
	viaSnappy
	viaHTTP
	viaGoNSQ
	viaGoNSQDefaults // with its own flush timer too
)

// A flow describes messages moving through a broker.
type flow struct {
	messages   int           // before scaling
	limit      time.Duration // if set, publishing stops after this long
	size       int           // of a body
	publishers int
	batch      int // messages that a publisher sends before it waits
	topics     int // the batches go to each in turn
	channels   int // of each topic
	consumers  int // of each channel
	inFlight   int // for each consumer
	via        transport
	fsync      bool // the broker syncs before it accepts a message
	replicated bool // three brokers hold each message
}

// with returns a copy of f, edited.
func (f flow) with(edit func(*flow)) flow {
	edit(&f)
	return f
}

// A rig is a flow set up on a running broker, with its publishers connected.
type rig struct {
	flow
	trial    *trial
	broker   broker
	client   client
	total    int // messages, scaled
	template body.Template

	topicNames, channelNames []string
	targets                  []string       // what publishers send to: at first, topicNames
	ledgers                  []*body.Ledger // one for each channel name
	senders                  []publisher
}

// start runs the trial's broker as f needs it, and returns the client to load it with.
func (f flow) start(t *trial) (broker, client, error) {
	if t.who.isJetStream() {
		servers := 1
		if f.replicated {
			servers = replication.Copies
		}
		n, err := t.startNATS(servers, f.fsync || t.who == syncedJetStream)
		return n, n, err
	}
	var config launch.Config
	if f.fsync {
		config.Args = []string{"--sync-every=1", "--mem-queue-size=0"}
	}
	var trust *tls.Config
	if f.via == viaTLS {
		cert, err := testcert.New(t.dir)
		if err != nil {
			return nil, nil, err
		}
		trust = cert.Client(nil)
		config.Args = append(config.Args, "--tls-cert="+cert.CertFile, "--tls-key="+cert.KeyFile)
		config.Listeners = []launch.Listener{launch.TCP, launch.HTTP, launch.HTTPS}
	}
	n, err := t.startNSQD(config)
	if err != nil {
		return nil, nil, err
	}
	lean := n.raw()
	lean.options.TLS, lean.options.Snappy = trust, f.via == viaSnappy
	switch f.via {
	case viaGoNSQ:
		return n, goNSQClient{n, shortFlush}, nil
	case viaGoNSQDefaults:
		return n, goNSQClient{nsqd: n}, nil
	case viaHTTP:
		return n, httpClient{lean}, nil
	}
	return n, lean, nil
}

// setUp starts a broker and rigs f on it.
func (f flow) setUp(t *trial) (*rig, error) {
	if f.replicated && !t.who.isJetStream() {
		c, err := t.startTrio()
		if err != nil {
			return nil, err
		}
		return c.rig(f)
	}
	b, c, err := f.start(t)
	if err != nil {
		return nil, err
	}
	return f.rig(t, b, c)
}

// declaredAtOnce is how many topics are made at a time. JetStream runs only flows of one.
const declaredAtOnce = 16

// rig creates f's topics and channels on b, and connects its publishers.
func (f flow) rig(t *trial, b broker, c client) (*rig, error) {
	r := &rig{
		flow: f, trial: t, broker: b, client: c, total: t.count(f.messages), template: body.NewTemplate(f.size),
		topicNames: numbered("topic", f.topics), channelNames: numbered("channel", f.channels),
	}
	r.targets = r.topicNames
	var declaring errgroup.Group
	declaring.SetLimit(declaredAtOnce)
	for _, topic := range r.topicNames {
		declaring.Go(func() error { return b.declare(topic, r.channelNames...) })
	}
	if err := declaring.Wait(); err != nil {
		return nil, err
	}
	for range f.channels {
		r.ledgers = append(r.ledgers, body.NewLedger(r.template, r.total))
	}
	for range f.publishers {
		p, err := c.publisher(r.template)
		if err != nil {
			return nil, err
		}
		r.senders = append(r.senders, p)
	}
	return r, nil
}

// publish sends the messages from all publishers at once, and returns how many there were.
func (r *rig) publish() (int, error) {
	var expired atomic.Bool
	if r.limit > 0 {
		defer time.AfterFunc(r.trial.span(r.limit), func() { expired.Store(true) }).Stop()
	}
	return r.publishUntil(&expired)
}

func (r *rig) publishUntil(expired *atomic.Bool) (int, error) {
	var (
		group   errgroup.Group
		batches atomic.Int64
	)
	for _, p := range r.senders {
		group.Go(func() error {
			for more := true; more; more = !expired.Load() {
				n := int(batches.Add(1) - 1)
				first := n * r.batch
				if first >= r.total {
					break
				}
				if err := p.Publish(r.targets[n%len(r.targets)], uint64(first), min(r.batch, r.total-first)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return min(int(batches.Load())*r.batch, r.total), err
}

// fill publishes, and waits until every channel holds all the messages.
func (r *rig) fill() (int, error) {
	n, err := r.publish()
	if err != nil {
		return 0, err
	}
	return n, r.trial.await(r.broker, backlog{waiting: n * r.channels})
}

// subscribe connects the consumers of every channel of the given topics.
func (r *rig) subscribe(topics []string) error {
	for _, topic := range topics {
		for i, channel := range r.channelNames {
			for range r.consumers {
				if err := r.client.subscribe(topic, channel, r.inFlight, r.ledgers[i%len(r.ledgers)].Tally()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// receive waits until n messages are in every ledger, and returns the number of deliveries.
func (r *rig) receive(n int) (int, error) {
	for _, l := range r.ledgers {
		if err := l.Wait(r.trial.ctx, n); err != nil {
			return 0, err
		}
	}
	return n * len(r.ledgers), nil
}

// drain connects the consumers and waits until they have had every message.
func (r *rig) drain() (int, error) {
	if err := r.subscribe(r.topicNames); err != nil {
		return 0, err
	}
	return r.receive(r.total)
}

func (r *rig) settle() error { return r.trial.settle(r.broker, r.ledgers...) }

// pump measures publishers and consumers at once, up to the last delivery.
func (r *rig) pump() ([]report.Sample, error) {
	if err := r.subscribe(r.topicNames); err != nil {
		return nil, err
	}
	sample, err := measure(r.broker, func() (int, error) {
		n, err := r.publish()
		if err != nil {
			return 0, err
		}
		return r.receive(n)
	})
	if err != nil {
		return nil, err
	}
	return []report.Sample{sample}, r.settle()
}

// stream is the workload in which consumers keep up with publishers.
func (f flow) stream(t *trial) ([]report.Sample, error) {
	r, err := f.setUp(t)
	if err != nil {
		return nil, err
	}
	return r.pump()
}

// fillThenDrain is the workload that builds a backlog and then consumes it. It measures each half.
func (f flow) fillThenDrain(t *trial) ([]report.Sample, error) {
	r, err := f.setUp(t)
	if err != nil {
		return nil, err
	}
	in, err := measure(r.broker, r.fill)
	if err != nil {
		return nil, err
	}
	out, err := measure(r.broker, r.drain)
	if err != nil {
		return nil, err
	}
	return []report.Sample{in, out}, r.settle()
}
