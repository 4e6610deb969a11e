package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// idleCPU returns the percentage of one core that b uses over window, once it has
// finished the background syncs of what came before, or has had two minutes for them.
func (t *trial) idleCPU(b broker, window time.Duration) (float64, error) {
	// A lull longer than this is no wait for a checkpoint.
	const lull, tries, quiet = 6 * time.Second, 20, 2.0
	for range tries {
		busy, err := t.cpuOver(b, lull)
		if err != nil {
			return 0, err
		}
		if busy < quiet {
			break
		}
	}
	return t.cpuOver(b, window)
}

func (t *trial) cpuOver(b broker, window time.Duration) (float64, error) {
	// Counting the window as one message makes the sample's CPU its total, and its rate 1/length.
	sample, err := measure(b, func() (int, error) { return 1, t.sleep(t.span(window)) })
	return 100 * sample.CPU * sample.Value, err
}

// manyTopics puts a message in each of far more topics than the broker may have
// open files, lets it idle, crashes it, and consumes them all.
func manyTopics(ctx context.Context, s *suite) ([]report.Check, error) {
	const topics, connectedAtOnce = 10_000, 200
	f := synchronous.with(func(f *flow) { f.messages, f.topics = topics, s.count(topics) })
	return attempt(ctx, s, millrace, scaleCaseTimeout, func(t *trial) ([]report.Check, error) {
		n, err := t.startNSQD(launch.Config{Wrapper: []string{"sh", "-c", `ulimit -n 1024 && exec "$0" "$@"`}})
		if err != nil {
			return nil, err
		}
		r, err := f.rig(t, n, n.raw())
		if err != nil {
			return nil, err
		}
		filled, err := measure(n, r.fill)
		if err != nil {
			return nil, err
		}
		idle, err := t.idleCPU(n, 10*time.Second)
		if err != nil {
			return nil, err
		}
		restart, err := n.crash(backlog{waiting: r.total})
		if err != nil {
			return nil, err
		}
		received := 0
		for wave := range slices.Chunk(r.topicNames, connectedAtOnce) {
			received += len(wave)
			mark := len(t.cleanups)
			if err := r.subscribe(wave); err != nil {
				return nil, err
			}
			if _, err := r.receive(received); err != nil {
				return nil, err
			}
			t.unwind(mark)
		}
		return []report.Check{
			{Measure: "topics that delivered, with 1,024 descriptors", Value: float64(received), Unit: report.Count, Min: float64(f.topics)},
			{Measure: "peak memory", Value: filled.Peak, Unit: report.Bytes},
			{Measure: "idle CPU", Value: idle, Unit: report.Percent, Max: 1},
			{Measure: "restart after kill -9", Value: restart, Unit: report.Seconds, Max: 5},
		}, r.settle()
	})
}

type idleFigures struct{ peak, cpu float64 }

// idleConnections compares what waiting consumers cost. Stock NSQ's figures are the limits.
func idleConnections(ctx context.Context, s *suite) ([]report.Check, error) {
	ours, err := attempt(ctx, s, millrace, scaleCaseTimeout, holdConnections)
	if err != nil {
		return nil, err
	}
	var stock idleFigures
	if s.programs[stockNSQ] != "" {
		if stock, err = attempt(ctx, s, stockNSQ, scaleCaseTimeout, holdConnections); err != nil {
			err = fmt.Errorf("on %s: %w", stockNSQ, err)
		}
	}
	return []report.Check{
		{Measure: "peak memory, against NSQ's", Value: ours.peak, Unit: report.Bytes, Max: stock.peak},
		{Measure: "idle CPU, against NSQ's", Value: ours.cpu, Unit: report.Percent, Max: stock.cpu},
	}, err
}

// holdConnections idles through one heartbeat of every consumer, then checks that messages still flow.
func holdConnections(t *trial) (got idleFigures, err error) {
	const connections, heartbeat = 10_000, 30 * time.Second
	n, err := t.startNSQD(launch.Config{})
	if err != nil {
		return got, err
	}
	f := batched.with(func(f *flow) {
		f.messages, f.publishers, f.consumers, f.inFlight = connections, 0, t.count(connections), 1
	})
	// These consumers keep the default flush timer, as a short one would cost an idle stock NSQ more.
	r, err := f.rig(t, n, rawClient{nsqd: n})
	if err != nil {
		return got, err
	}
	if err := r.subscribe(r.topicNames); err != nil {
		return got, err
	}
	if got.cpu, err = t.idleCPU(n, heartbeat); err != nil {
		return got, err
	}
	peak, err := procfs.Peak(n.PID())
	if err != nil {
		return got, err
	}
	got.peak = float64(peak)

	sender, err := r.client.publisher(r.template) // only now: it would not have answered heartbeats
	if err != nil {
		return got, err
	}
	r.senders = []publisher{sender}
	if _, err := r.publish(); err != nil {
		return got, err
	}
	_, err = r.receive(r.total)
	return got, errors.Join(err, r.settle())
}
