package main

import (
	"errors"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// A stopwatch is a sink that notes how long after its start each message arrives.
// Its methods are for one goroutine each; read delays once the ledger has every message.
type stopwatch struct {
	*body.Tally
	template        body.Template
	starts, arrived []time.Time
}

func newStopwatch(l *body.Ledger, t body.Template, messages int) *stopwatch {
	return &stopwatch{Tally: l.Tally(), template: t, starts: make([]time.Time, messages), arrived: make([]time.Time, messages)}
}

func (s *stopwatch) Add(message []byte) error {
	now := time.Now()
	if seq, err := s.template.Check(message); err == nil && seq < uint64(len(s.arrived)) {
		s.arrived[seq] = now
	}
	return s.Tally.Add(message)
}

func (s *stopwatch) delays() []time.Duration {
	delays := make([]time.Duration, len(s.starts))
	for i, start := range s.starts {
		delays[i] = s.arrived[i].Sub(start)
	}
	return delays
}

// latency measures the time from the call of Publish to the call of the handler.
func latency(inFlight int) func(*trial) ([]report.Sample, error) {
	const interval = time.Second / 200
	f := synchronous.with(func(f *flow) { f.messages, f.publishers, f.via = 600, 1, viaGoNSQDefaults })
	return func(t *trial) ([]report.Sample, error) {
		r, err := f.setUp(t)
		if err != nil {
			return nil, err
		}
		// Message 0 is not counted: its arrival shows that the consumer is ready.
		ledger := body.NewLedger(r.template, 1+r.total)
		watch := newStopwatch(ledger, r.template, 1+r.total)
		topic, sender := r.topicNames[0], r.senders[0]
		if err := r.client.subscribe(topic, r.channelNames[0], inFlight, watch); err != nil {
			return nil, err
		}
		if err := sender.Publish(topic, 0, 1); err != nil {
			return nil, err
		}
		if err := ledger.Wait(t.ctx, 1); err != nil {
			return nil, err
		}
		sample, err := measure(r.broker, func() (int, error) {
			began := time.Now()
			for seq := 1; seq <= r.total; seq++ {
				time.Sleep(time.Until(began.Add(time.Duration(seq) * interval)))
				watch.starts[seq] = time.Now()
				if err := sender.Publish(topic, uint64(seq), 1); err != nil {
					return 0, err
				}
			}
			return r.total, ledger.Wait(t.ctx, 1+r.total)
		})
		if err != nil {
			return nil, err
		}
		sample.Value = report.Percentile(watch.delays()[1:], 99).Seconds()
		return []report.Sample{sample}, t.settle(r.broker, ledger)
	}
}

// requestReply measures POST /request, one at a time, answered by a go-nsq
// service that sends each body back.
func requestReply(t *trial) ([]report.Sample, error) {
	const topic, channel = "service", "workers"
	n, err := t.startNSQD(launch.Config{})
	if err != nil {
		return nil, err
	}
	if err := n.declare(topic, channel); err != nil {
		return nil, err
	}
	service := goNSQClient{nsqd: n}
	producer, err := service.producer()
	if err != nil {
		return nil, err
	}
	echo := func(m *nsq.Message) error { return producer.Publish(topic+"?reply="+string(m.ID[:]), m.Body) }
	if err := service.handle(topic, channel, 100, echo); err != nil {
		return nil, err
	}
	template := body.NewTemplate(200)
	delays := make([]time.Duration, t.count(5000))
	sample, err := measure(n, func() (int, error) {
		for i := range delays {
			request := string(template.Append(nil, uint64(i)))
			began := time.Now()
			reply, err := n.call("POST", "/request?timeout=10s&topic="+topic, request)
			delays[i] = time.Since(began)
			if err != nil {
				return 0, err
			}
			if string(reply) != request {
				return 0, errors.New("a reply is not the one to its request")
			}
		}
		return len(delays), nil
	})
	if err != nil {
		return nil, err
	}
	sample.Value = report.Percentile(delays, 99).Seconds()
	return []report.Sample{sample}, t.settle(n)
}
