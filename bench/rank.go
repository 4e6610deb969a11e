package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// A ranking is a way for a channel to choose its next message.
type ranking struct {
	policy  string   // of the channel
	options []string // the batches get each in turn
	byKey   bool     // a flood of one key must hold up no other
}

var (
	byKeyOrder = ranking{`{"order":"key"}`, numbered("key=k", 1000), true}
	byFairness = ranking{`{"fair":true}`, numbered("key=k", 1000), true}
	byPriority = ranking{`{"order":"none"}`, []string{"priority=low", "priority=normal", "priority=high"}, false}
)

func (k ranking) run(ctx context.Context, s *suite) (all []report.Check, err error) {
	works := []func(*trial) ([]report.Check, error){k.stream(batched.messages), k.stream(10 * batched.messages)}
	if k.byKey {
		works = append(works, k.flood)
	}
	for _, work := range works {
		checks, err := attempt(ctx, s, millrace, scaleCaseTimeout, work)
		if err != nil {
			return all, err
		}
		all = append(all, checks...)
	}
	return all, nil
}

// start runs a broker with a channel that ranks as k does.
func (k ranking) start(t *trial, topic, channel string) (*nsqd, error) {
	n, err := t.startNSQD(launch.Config{})
	if err != nil {
		return nil, err
	}
	if _, err := n.call("PUT", "/policy?topic="+topic+"&channel="+channel, k.policy); err != nil {
		return nil, err
	}
	return n, n.declare(topic, channel)
}

// stream measures the rate of the plain stream under k, and its slowest publish.
func (k ranking) stream(messages int) func(*trial) ([]report.Check, error) {
	return func(t *trial) ([]report.Check, error) {
		n, err := k.start(t, "topic0", "channel0")
		if err != nil {
			return nil, err
		}
		r, err := batched.with(func(f *flow) { f.messages = messages }).rig(t, n, n.raw())
		if err != nil {
			return nil, err
		}
		r.targets = nil
		for _, options := range k.options {
			r.targets = append(r.targets, r.topicNames[0]+"?"+options)
		}
		return r.pace()
	}
}

// flood publishes a million single messages of one key and then one of another,
// kills the broker, and times the next two deliveries, which must include the last.
func (k ranking) flood(t *trial) ([]report.Check, error) {
	const topic, channel, pipelined = "shared", "workers", 500
	n, err := k.start(t, topic, channel)
	if err != nil {
		return nil, err
	}
	flood := t.count(1_000_000)
	p, err := n.raw().dialPublisher(body.NewTemplate(200))
	for first := 0; first < flood && err == nil; first += pipelined {
		err = p.Defer(topic+"?key=flood", uint64(first), min(pipelined, flood-first), func(uint64) time.Duration { return 0 })
	}
	if err != nil {
		return nil, err
	}
	if _, err := n.call("POST", "/pub?key=other&topic="+topic, "other"); err != nil {
		return nil, err
	}
	if _, err := n.crash(backlog{waiting: flood + 1}); err != nil {
		return nil, err
	}
	began := time.Now()
	reply, err := n.call("POST", "/channel/pull?max=2&wait=30s&topic="+topic+"&channel="+channel, "")
	if err != nil {
		return nil, err
	}
	type message struct{ Body string }
	var pulled struct{ Messages []message }
	if err := json.Unmarshal(reply, &pulled); err != nil {
		return nil, fmt.Errorf("decode /channel/pull: %w", err)
	} else if !slices.Contains(pulled.Messages, message{"other"}) {
		return nil, fmt.Errorf("the other key is not among the next two deliveries: %.1000s", reply)
	}
	label := report.Count.Format(float64(flood)) + " of one key, after SIGKILL: "
	return []report.Check{{Measure: label + "wait for another key", Value: time.Since(began).Seconds(), Unit: report.Seconds}}, nil
}
