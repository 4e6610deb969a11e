package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/raw"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// This file has the cases that report a rate, and the slowest publish meanwhile.

// slowestPublish is the longest that a publish may wait.
const slowestPublish = 100 * time.Millisecond

// A paced measures so many messages, before scaling.
type paced func(t *trial, messages int) ([]report.Check, error)

// atTwoSizes returns the case that runs p with some messages, and with ten times as many.
func (p paced) atTwoSizes(messages int) func(context.Context, *suite) ([]report.Check, error) {
	return func(ctx context.Context, s *suite) (all []report.Check, err error) {
		for _, n := range []int{messages, 10 * messages} {
			checks, err := attempt(ctx, s, millrace, scaleCaseTimeout, func(t *trial) ([]report.Check, error) { return p(t, n) })
			if err != nil {
				return all, err
			}
			all = append(all, checks...)
		}
		return all, nil
	}
}

// timePublishes has the rig's publishers keep the time of their slowest publish.
// The result makes the checks, once they are done, for so many messages at a rate.
func (r *rig) timePublishes() func(messages int, rate float64) []report.Check {
	slowest := make([]time.Duration, len(r.senders))
	for i, p := range r.senders {
		r.senders[i] = slowestOf{p, &slowest[i]}
	}
	return func(messages int, rate float64) []report.Check {
		label := report.Count.Format(float64(messages)) + " messages: "
		return []report.Check{
			{Measure: label + "rate", Value: rate, Unit: report.PerSecond},
			{Measure: label + "slowest publish", Value: slices.Max(slowest).Seconds(), Unit: report.Seconds, Max: slowestPublish.Seconds()},
		}
	}
}

// slowestOf is a publisher that keeps the time of its slowest publish.
type slowestOf struct {
	publisher
	slowest *time.Duration
}

func (p slowestOf) Publish(topic string, first uint64, count int) error {
	began := time.Now()
	err := p.publisher.Publish(topic, first, count)
	*p.slowest = max(*p.slowest, time.Since(began))
	return err
}

// pace is pump, with the checks of its rate and its slowest publish.
func (r *rig) pace() ([]report.Check, error) {
	checks := r.timePublishes()
	samples, err := r.pump()
	if err != nil {
		return nil, err
	}
	return checks(r.total, samples[0].Value), nil
}

// withOptions is a client that pipelines a batch as single messages, once for each
// option. A message's number is the option's value.
type withOptions struct {
	rawClient
	options []string
}

func (c withOptions) publisher(t body.Template) (publisher, error) {
	p, err := c.dialPublisher(t)
	return optionPublisher{p, c.options}, err
}

type optionPublisher struct {
	conn    *raw.Publisher
	options []string
}

func (p optionPublisher) Publish(topic string, first uint64, count int) error {
	for _, option := range p.options {
		if err := p.conn.DeferEach(first, count, func(seq uint64) (string, time.Duration) {
			return fmt.Sprint(topic, "?", option, "=", seq), 0
		}); err != nil {
			return err
		}
	}
	return nil
}

// streamWith is the stream of f, whose messages each have the options in turn.
func (f flow) streamWith(options ...string) paced {
	return func(t *trial, messages int) ([]report.Check, error) {
		n, err := t.startNSQD(launch.Config{})
		if err != nil {
			return nil, err
		}
		r, err := f.with(func(f *flow) { f.messages = messages }).rig(t, n, withOptions{n.raw(), options})
		if err != nil {
			return nil, err
		}
		return r.pace()
	}
}

// drainTenBacklogs drains ten topics at once, while one producer publishes to another.
func drainTenBacklogs(t *trial, messages int) ([]report.Check, error) {
	n, err := t.startNSQD(launch.Config{})
	if err != nil {
		return nil, err
	}
	r, err := batched.with(func(f *flow) { f.messages, f.topics, f.consumers = messages, 10, 1 }).rig(t, n, n.raw())
	if err != nil {
		return nil, err
	}
	if _, err := r.fill(); err != nil {
		return nil, err
	}
	beside, err := flow{messages: 1_000_000_000, size: 200, publishers: 1, batch: 1}.rig(t, n, n.raw())
	if err != nil {
		return nil, err
	}
	beside.targets = []string{"beside"}
	checks := beside.timePublishes()
	var (
		drained    atomic.Bool
		publishing errgroup.Group
	)
	publishing.Go(func() error {
		_, err := beside.publishUntil(&drained)
		return err
	})
	sample, err := measure(n, r.drain)
	drained.Store(true)
	if err := errors.Join(err, publishing.Wait()); err != nil {
		return nil, err
	}
	return checks(r.total, sample.Value), r.settle()
}
