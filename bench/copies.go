package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/nsqio/go-nsq"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/jetstream"
	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
	"github.com/millrace/millrace/pkg/replication"
)

// This file has the workloads and cases of replicated topics.

// oneByOneFor2s is synchronous publishing through the raw clients.
var oneByOneFor2s = synchronous.with(func(f *flow) {
	f.messages, f.limit, f.publishers, f.via = 10_000_000, 2*time.Second, 64, viaTCP
})

var batchedFor3s = batched.with(func(f *flow) { f.limit = 3 * time.Second })

var copiesWorkloads = []workload{
	threeCopies("copies-stream", batchedFor3s, 1.5, 3, "As stream, in three copies"),
	threeCopies("copies-64", oneByOneFor2s, 0.9, 2, "64 synchronous producers, three copies"),
	threeCopies("copies-single", oneByOneFor2s.with(func(f *flow) { f.publishers = 1 }), noTarget, 1, "One synchronous producer, three copies"),
}

var copiesCases = []scaleCase{
	{"copies-drain", drainCopies},
	{"failover", failovers},
	{"copies-idle", idleCopies},
	{"new-copy", newCopies},
}

// threeCopies compares f on three nodes with JetStream at its defaults, and with fsync.
func threeCopies(name string, f flow, target, syncedTarget float64, work string) workload {
	f.replicated = true
	return workload{
		rows:   []report.Row{{Name: name, Work: work, Unit: report.PerSecond, MinOverJetStream: target}},
		synced: []report.Row{{Name: name + ", both fsync", Unit: report.PerSecond, MinOverJetStream: syncedTarget}},
		peers:  []contender{jetStream, syncedJetStream},
		run:    f.stream,
	}
}

// drainCopies compares the drain of a replicated backlog with that of a single copy.
func drainCopies(ctx context.Context, s *suite) ([]report.Check, error) {
	var rates, ratios []float64
	for range s.rounds {
		one, err := attempt(ctx, s, millrace, workloadTimeout, backlogged.fillThenDrain)
		if err != nil {
			return nil, err
		}
		three, err := attempt(ctx, s, millrace, workloadTimeout, backlogged.with(func(f *flow) { f.replicated = true }).fillThenDrain)
		if err != nil {
			return nil, err
		}
		rates, ratios = append(rates, three[1].Value), append(ratios, three[1].Value/one[1].Value)
	}
	return []report.Check{
		{Measure: "rate", Value: report.Summarize(rates).Median, Unit: report.PerSecond},
		{Measure: "against a single copy", Value: report.Summarize(ratios).Median, Unit: report.Times, Min: 0.7},
	}, nil
}

// failovers measures the gap after the loss of a leader.
func failovers(ctx context.Context, s *suite) ([]report.Check, error) {
	var gaps [contenders][]float64
	for round := 1; round <= s.rounds; round++ {
		for _, who := range s.turns(workload{peers: []contender{jetStream}}, round) {
			run := loseLeader
			if who == jetStream {
				run = loseNATSLeader
			}
			gap, err := attempt(ctx, s, who, workloadTimeout, run)
			if err != nil {
				return nil, fmt.Errorf("on %s: %w", who, err)
			}
			gaps[who] = append(gaps[who], gap.Seconds())
		}
	}
	ours := report.Summarize(gaps[millrace])
	checks := []report.Check{
		{Measure: "until a default go-nsq consumer gets messages again", Value: ours.Median, Unit: report.Seconds, Max: 2},
		{Measure: "the slowest round", Value: ours.Max, Unit: report.Seconds, Max: 2},
	}
	if theirs := report.Summarize(gaps[jetStream]); theirs != nil {
		checks = append(checks, report.Check{Measure: "JetStream, until it takes a publish again", Value: theirs.Median, Unit: report.Seconds})
	}
	return checks, nil
}

// loseLeader destroys the only node that a consumer knows, between two of its
// messages, and returns how long another node took to send it one.
func loseLeader(t *trial) (time.Duration, error) {
	c, err := t.startTrio()
	if err != nil {
		return 0, err
	}
	r, err := c.rig(batched.with(func(f *flow) { f.messages = 10_000 }))
	if err != nil {
		return 0, err
	}
	if _, err := r.fill(); err != nil {
		return 0, err
	}
	leader, topic := c.nodes[0], r.topicNames[0]
	if err := c.Lookupds[0].AwaitListed(t.ctx, "/lookup?topic="+topic, []*launch.Daemon{leader.Daemon}); err != nil {
		return 0, err
	}

	// For a random time after its start, up to 18 s, go-nsq looks nothing up.
	// Without that jitter, this consumer is like one that has run for longer.
	config := nsq.NewConfig()
	config.LookupdPollJitter = 0
	var killed, resumed time.Time
	tally := r.ledgers[0].Tally()
	consumer, err := t.newConsumer(topic, r.channelNames[0], config, func(m *nsq.Message) error {
		if killed.IsZero() {
			killed = time.Now()
			c.lose(leader)
			return leader.Wipe() // this message is not counted: it must come again
		}
		if resumed.IsZero() {
			resumed = time.Now()
		}
		defer tally.Flush()
		return tally.Add(m.Body)
	})
	if err != nil {
		return 0, err
	}
	if err := consumer.ConnectToNSQLookupd(c.Lookupds[0].Addr(launch.HTTP)); err != nil {
		return 0, err
	}
	if _, err := r.receive(r.total); err != nil {
		return 0, err
	}
	return resumed.Sub(killed), nil
}

// loseNATSLeader kills a stream's leader, and returns how long it took no publish.
func loseNATSLeader(t *trial) (time.Duration, error) {
	n, err := t.startNATS(replication.Copies, false)
	if err != nil {
		return 0, err
	}
	publish := func(conn *jetstream.Conn) error {
		return jetstream.NewPublisher(conn, body.NewTemplate(batched.size)).Publish("topic", 0, 1)
	}
	if err := errors.Join(n.declare("topic"), publish(n.admin)); err != nil {
		return 0, err
	}
	killed := time.Now()
	n.servers[0].kill()
	n.servers = n.servers[1:]
	err = n.insist(250*time.Millisecond, publish)
	return time.Since(killed), err
}

// idleCopies lets many replicated topics idle, and then kills their leader.
func idleCopies(ctx context.Context, s *suite) ([]report.Check, error) {
	const topics = 10_000
	return attempt(ctx, s, millrace, scaleCaseTimeout, func(t *trial) ([]report.Check, error) {
		c, err := t.startTrio()
		if err != nil {
			return nil, err
		}
		r, err := c.rig(synchronous.with(func(f *flow) { f.messages, f.topics = topics, s.count(topics) }))
		if err != nil {
			return nil, err
		}
		if _, err := r.fill(); err != nil {
			return nil, err
		}
		var group errgroup.Group
		idle := make([]float64, len(c.nodes))
		for i, n := range c.nodes {
			group.Go(func() (err error) {
				idle[i], err = t.idleCPU(n, 10*time.Second)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		killed := time.Now()
		c.lose(c.nodes[0])
		if err := t.await(c, backlog{waiting: r.total}); err != nil {
			return nil, err
		}
		return []report.Check{
			{Measure: "idle CPU of the busiest node", Value: report.Summarize(idle).Max, Unit: report.Percent, Max: 2},
			{Measure: "failover", Value: time.Since(killed).Seconds(), Unit: report.Seconds, Max: 5},
		}, nil
	})
}

type copyFigures struct{ seconds, peak, share float64 }

// newCopies checks that a new copy takes time in proportion to its size, and no more memory.
func newCopies(ctx context.Context, s *suite) (checks []report.Check, err error) {
	const growth = 10
	var all []copyFigures
	for _, size := range []int{gigabyte, growth * gigabyte} {
		f := batched.with(func(f *flow) { f.messages, f.size, f.batch = size/10_000, 10_000, 50 })
		got, err := attempt(ctx, s, millrace, scaleCaseTimeout, f.fillNewCopy)
		if err != nil {
			return checks, err
		}
		all = append(all, got)
		label := report.Bytes.Format(float64(s.count(size))) + ": "
		checks = append(checks,
			report.Check{Measure: label + "until the volume is whole", Value: got.seconds, Unit: report.Seconds},
			report.Check{Measure: label + "peak memory of a node", Value: got.peak, Unit: report.Bytes},
			report.Check{Measure: label + "publish rate meanwhile, to that afterwards", Value: got.share, Unit: report.Times, Min: 0.5})
	}
	return append(checks,
		report.Check{Measure: "time, larger to smaller", Value: all[1].seconds / all[0].seconds, Unit: report.Times, Max: 1.2 * growth},
		report.Check{Measure: "peak memory, larger to smaller", Value: all[1].peak / all[0].peak, Unit: report.Times, Max: 1.2}), nil
}

// fillNewCopy stores f in a volume that has lost a copy, and starts an empty node
// in that one's place while synchronous producers publish.
func (f flow) fillNewCopy(t *trial) (got copyFigures, err error) {
	c, err := t.startTrio()
	if err != nil {
		return got, err
	}
	stored, err := c.rig(f)
	if err != nil {
		return got, err
	}
	lost := c.nodes[1]
	if err := lost.Wipe(); err != nil {
		return got, err
	}
	if _, err := stored.publish(); err != nil {
		return got, err
	}
	load, err := c.rig(oneByOneFor2s)
	if err != nil {
		return got, err
	}
	load.total = math.MaxInt // only time ends it

	began := time.Now()
	if err := lost.Restart(t.ctx); err != nil {
		return got, err
	}
	var whole atomic.Bool
	go func() {
		_ = c.AwaitWhole(t.ctx) // fails only with the trial
		whole.Store(true)
	}()
	during, err := measure(c, func() (int, error) { return load.publishUntil(&whole) })
	if err != nil {
		return got, err
	}
	got.seconds = time.Since(began).Seconds()
	after, err := measure(c, load.publish)
	got.share = during.Value / after.Value
	for _, pid := range c.pids() {
		peak, peakErr := procfs.Peak(pid)
		got.peak, err = max(got.peak, float64(peak)), errors.Join(err, peakErr)
	}
	return got, err
}
