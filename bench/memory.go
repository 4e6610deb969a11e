package main

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// idleChannels measures peak memory with many channels and no messages.
func idleChannels(t *trial) ([]report.Sample, error) {
	r, err := flow{topics: t.count(200), channels: 10}.setUp(t)
	if err != nil {
		return nil, err
	}
	if err := t.sleep(t.span(time.Second)); err != nil {
		return nil, err
	}
	_, peak, err := used(r.broker)
	return []report.Sample{{Value: float64(peak), Peak: float64(peak)}}, err
}

// deferredMemory measures peak memory while every message waits out its delay,
// and then consumes them all. They come due together, so the broker must have
// taken them by then.
func deferredMemory(t *trial) ([]report.Sample, error) {
	f := flow{messages: 400_000, size: 1 << 10, topics: 1, channels: 1, consumers: 2, inFlight: 2500}
	// Stock NSQ drops the delay of a message that overflows its memory queue.
	n, err := t.startNSQD(launch.Config{Args: []string{fmt.Sprint("--mem-queue-size=", t.count(f.messages))}})
	if err != nil {
		return nil, err
	}
	r, err := f.rig(t, n, n.raw())
	if err != nil {
		return nil, err
	}
	hold := t.span(12 * time.Second)
	due := time.Now().Add(hold)
	tooSlow := time.AfterFunc(hold, func() { t.fail(fmt.Errorf("deferring the messages took over %v", hold)) })
	defer tooSlow.Stop()
	sample, err := measure(n, func() (int, error) {
		return r.total, n.deferAll(r.topicNames[0], r.template, r.total, func(uint64) time.Duration { return max(time.Until(due), 0) })
	})
	if err != nil {
		return nil, err
	}
	tooSlow.Stop()
	sample.Value = sample.Peak
	if _, err := r.drain(); err != nil {
		return nil, err
	}
	return []report.Sample{sample}, r.settle()
}

// deferAll sends count messages by DPUB, and waits until the broker reports them all deferred.
func (n *nsqd) deferAll(topic string, t body.Template, count int, delay func(seq uint64) time.Duration) error {
	const pipelined = 500
	p, err := n.raw().dialPublisher(t)
	if err != nil {
		return err
	}
	for first := 0; first < count; first += pipelined {
		if err := p.Defer(topic, uint64(first), min(pipelined, count-first), delay); err != nil {
			return err
		}
	}
	return n.trial.await(n, backlog{deferred: count})
}
