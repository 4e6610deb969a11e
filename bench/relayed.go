package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
	"github.com/millrace/millrace/pkg/policy"
)

// This file has the cases of a topic with scope = "cluster".

var relayedCases = []scaleCase{
	{"relayed-stream", batchedFor3s.compareRelayed},
	{"relayed-64", oneByOneFor2s.compareRelayed},
	{"frozen-leader", frozenLeaders},
}

// startHome starts a trio whose first node leads the home of a flow's only topic.
func (t *trial) startHome() (*trio, error) {
	c, err := t.startTrio()
	if err != nil {
		return nil, err
	}
	topic := numbered("topic", 1)[0]
	reply, err := c.nodes[0].call("PUT", "/policy?topic="+topic, `{"replicas":3,"scope":"cluster"}`)
	if err != nil {
		return nil, err
	}
	var receipt struct{ Policy policy.Policy }
	if err := json.Unmarshal(reply, &receipt); err != nil {
		return nil, fmt.Errorf("decode the policy's receipt: %w", err)
	}
	if err := c.AwaitWhole(t.ctx); err != nil {
		return nil, err
	}
	volumes, err := c.Volumes(t.ctx)
	if err != nil {
		return nil, err
	}
	server, _, _ := volumes[policy.NewSet([]policy.Policy{receipt.Policy}, nil).Home(topic).Volume].Server()
	leader := slices.IndexFunc(c.nodes, func(n *nsqd) bool { return n.Addr(launch.HTTP) == server.Address })
	if leader < 0 {
		return nil, fmt.Errorf("no node leads the home in %s", reply)
	}
	c.nodes[0], c.nodes[leader] = c.nodes[leader], c.nodes[0]
	return c, nil
}

// compareRelayed streams f by turns with all its clients on the leader, and all on another node.
func (f flow) compareRelayed(ctx context.Context, s *suite) ([]report.Check, error) {
	const direct, relayed = 0, 1 // indexes of nodes
	var rates, costs [2][]float64
	var ratios []float64
	for round := range s.rounds {
		for _, node := range []int{round % 2, 1 - round%2} {
			got, err := attempt(ctx, s, millrace, workloadTimeout, func(t *trial) ([]report.Sample, error) {
				c, err := t.startHome()
				if err != nil {
					return nil, err
				}
				r, err := f.rig(t, c, c.nodes[node].raw())
				if err != nil {
					return nil, err
				}
				return r.pump()
			})
			if err != nil {
				return nil, err
			}
			rates[node], costs[node] = append(rates[node], got[0].Value), append(costs[node], got[0].CPU)
		}
		ratios = append(ratios, rates[relayed][round]/rates[direct][round])
	}
	return []report.Check{
		{Measure: "rate, direct", Value: report.Summarize(rates[direct]).Median, Unit: report.PerSecond},
		{Measure: "rate, relayed", Value: report.Summarize(rates[relayed]).Median, Unit: report.PerSecond},
		{Measure: "relayed against direct", Value: report.Summarize(ratios).Median, Unit: report.Times, Min: 0.5},
		{Measure: "CPU for a message, direct", Value: report.Summarize(costs[direct]).Median, Unit: report.Seconds},
		{Measure: "CPU for a message, relayed", Value: report.Summarize(costs[relayed]).Median, Unit: report.Seconds},
	}, nil
}

// frozenLeaders measures the gap that a relayed consumer sees when the leader freezes.
func frozenLeaders(ctx context.Context, s *suite) ([]report.Check, error) {
	var gaps []float64
	for range s.rounds {
		gap, err := attempt(ctx, s, millrace, workloadTimeout, freezeLeader)
		if err != nil {
			return nil, err
		}
		gaps = append(gaps, gap.Seconds())
	}
	all := report.Summarize(gaps)
	return []report.Check{
		{Measure: "until a go-nsq consumer on another node gets messages again", Value: all.Median, Unit: report.Seconds, Max: 4},
		{Measure: "the slowest round", Value: all.Max, Unit: report.Seconds, Max: 4},
	}, nil
}

// freezeLeader suspends the leader for good at a relayed consumer's first message.
// It returns the longest pause between two messages, since a few may come before the signal acts.
func freezeLeader(t *trial) (time.Duration, error) {
	c, err := t.startHome()
	if err != nil {
		return 0, err
	}
	r, err := c.rig(batched)
	if err != nil {
		return 0, err
	}
	r.total = 1000 // at any scale, more than can pass before the signal acts
	r.ledgers[0] = body.NewLedger(r.template, r.total)
	if _, err := r.fill(); err != nil {
		return 0, err
	}

	config := nsq.NewConfig()
	config.LookupdPollInterval = 5 * time.Minute // go-nsq waits this long to reconnect, so only the first connection counts
	var (
		last    time.Time
		longest atomic.Int64
	)
	tally := r.ledgers[0].Tally()
	consumer, err := t.newConsumer(r.topicNames[0], r.channelNames[0], config, func(m *nsq.Message) error {
		if last.IsZero() {
			last = time.Now()
			if err := c.nodes[0].Freeze(); err != nil {
				return err
			}
		}
		longest.Store(max(longest.Load(), int64(time.Since(last))))
		last = time.Now()
		defer tally.Flush()
		return tally.Add(m.Body)
	})
	if err != nil {
		return 0, err
	}
	if err := consumer.ConnectToNSQD(c.nodes[1].Addr(launch.TCP)); err != nil {
		return 0, err
	}
	_, err = r.receive(r.total)
	return time.Duration(longest.Load()), err
}
