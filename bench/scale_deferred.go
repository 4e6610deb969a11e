package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// manyDeferred measures what a deferred message costs in memory, and how
// punctual the broker is while it holds millions.
func manyDeferred(ctx context.Context, s *suite) (all []report.Check, err error) {
	for _, held := range []int{s.count(1_000_000), s.count(10_000_000)} {
		checks, err := attempt(ctx, s, millrace, scaleCaseTimeout, func(t *trial) ([]report.Check, error) { return holdDeferred(t, held) })
		if err != nil {
			return all, err
		}
		all = append(all, checks...)
	}
	return all, nil
}

func holdDeferred(t *trial, held int) ([]report.Check, error) {
	const topic, channel = "later", "waiting"
	n, err := t.startNSQD(launch.Config{})
	if err != nil {
		return nil, err
	}
	if err := n.declare(topic, channel); err != nil {
		return nil, err
	}
	empty, err := procfs.Resident(n.PID())
	if err != nil {
		return nil, err
	}
	// The due times lie 30 to 60 minutes ahead, in no order, so that no two neighbours share one.
	scattered := func(seq uint64) time.Duration {
		const halfHour, stride = 30 * time.Minute, 611_953 * time.Millisecond
		return halfHour + time.Duration(seq%uint64(halfHour.Milliseconds()))*stride%halfHour
	}
	if err := n.deferAll(topic, body.NewTemplate(200), held, scattered); err != nil {
		return nil, err
	}
	peak, err := procfs.Peak(n.PID())
	if err != nil {
		return nil, err
	}
	late, err := n.lateness(topic, channel)
	if err != nil {
		return nil, err
	}
	label := report.Count.Format(float64(held)) + " held: "
	return []report.Check{
		{Measure: label + "memory for each", Value: float64(peak-empty) / float64(held), Unit: report.Bytes, Max: 64},
		{Measure: label + "p99 lateness at 10k due per second", Value: late.Seconds(), Unit: report.Seconds, Max: 0.020},
	}, t.await(n, backlog{deferred: held})
}

// lateness defers messages at a steady 10,000 a second, and returns the 99th
// percentile of how late they arrive. Their due times count from before the
// publish, so the figure errs against the broker.
func (n *nsqd) lateness(topic, channel string) (time.Duration, error) {
	const (
		perTick, tick = 10, time.Millisecond
		delay         = time.Second
		clockError    = 2 * time.Millisecond // the most that a message may seem early
	)
	t := n.trial
	total := perTick * t.count(5000)
	template := body.NewTemplate(100) // of another size than those held, so that none of them can pass
	ledger := body.NewLedger(template, total)
	watch := newStopwatch(ledger, template, total)
	if err := n.raw().subscribe(topic, channel, 2500, watch); err != nil {
		return 0, err
	}
	p, err := n.raw().dialPublisher(template)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	for sent := 0; sent < total; time.Sleep(tick) {
		// A publisher that has fallen behind catches up, to keep the rate.
		count := min(perTick*int(1+time.Since(began)/tick), total, sent+1000) - sent
		err := p.Defer(topic, uint64(sent), count, func(seq uint64) time.Duration {
			watch.starts[seq] = time.Now().Add(delay)
			return delay
		})
		if err != nil {
			return 0, err
		}
		sent += count
	}
	if err := ledger.Wait(t.ctx, total); err != nil {
		return 0, err
	}
	delays := watch.delays()
	if early := -slices.Min(delays); early > clockError {
		return 0, fmt.Errorf("a deferred message arrived %v early", early)
	}
	return report.Percentile(delays, 99), nil
}
