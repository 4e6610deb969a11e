package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/cluster"
)

// gossipClusters runs clusters of two sizes inside this process, over real
// loopback sockets, and projects their traffic to 1,000 members.
func gossipClusters(ctx context.Context, s *suite) (checks []report.Check, err error) {
	small := max(3, s.count(10))
	sizes := [2]int{small, max(2*small, s.count(100))}
	var traffic [2]float64
	for i, size := range sizes {
		got, err := attempt(ctx, s, millrace, scaleCaseTimeout, func(t *trial) (gossipFigures, error) { return gossip(t, size) })
		if err != nil {
			return checks, fmt.Errorf("%d members: %w", size, err)
		}
		traffic[i] = got.traffic
		label := fmt.Sprint(size, " members: ")
		checks = append(checks,
			report.Check{Measure: label + "a new topic is on all", Value: got.spread.Seconds(), Unit: report.Seconds, Max: 1},
			report.Check{Measure: label + "a dead node is gone from all", Value: got.detection.Seconds(), Unit: report.Seconds, Max: 10},
			report.Check{Measure: label + "idle traffic sent by each", Value: got.traffic, Unit: report.BytesPerSecond})
	}
	slope := max(0, traffic[1]-traffic[0]) / float64(sizes[1]-sizes[0])
	return append(checks, report.Check{
		Measure: "1,000 members: that traffic, by linear projection",
		Value:   traffic[1] + slope*float64(1000-sizes[1]), Unit: report.BytesPerSecond,
	}), nil
}

type gossipFigures struct {
	spread, detection time.Duration
	traffic           float64
}

func gossip(t *trial, size int) (got gossipFigures, err error) {
	topics := numbered("topic", 100)
	members, err := startMembers(t, size, topics)
	if err != nil {
		return got, err
	}
	if _, err := untilListed(t, members, topics[len(topics)-1], size); err != nil {
		return got, err
	}
	// News of the joins echoes for some seconds more.
	if err := t.sleep(t.span(5 * time.Second)); err != nil {
		return got, err
	}

	sent := func() (sum int64) {
		for _, m := range members {
			sum += m.SentBytes()
		}
		return sum
	}
	before, window := sent(), t.span(20*time.Second)
	if err := t.sleep(window); err != nil {
		return got, err
	}
	got.traffic = float64(sent()-before) / float64(size) / window.Seconds()

	for i, topic := range numbered("new", 5) {
		if err := members[i*size/5].Add(topic, ""); err != nil {
			return got, err
		}
		took, err := untilListed(t, members, topic, 1)
		if err != nil {
			return got, err
		}
		got.spread = max(got.spread, took)
	}

	// Without Leave, the others see a crash.
	if err := members[size-1].Close(); err != nil {
		return got, err
	}
	got.detection, err = untilListed(t, members[:size-1], topics[0], size-1)
	return got, err
}

// startMembers starts members that each hold the topics, with a channel apiece, and join the first.
func startMembers(t *trial, size int, topics []string) (members []*cluster.Member, err error) {
	settings := cluster.Gossip{Address: "127.0.0.1:0", ClusterName: filepath.Base(t.dir)}
	for i := range size {
		// The client ports only tell the nodes apart; nothing listens or dials there.
		node := cluster.Node{BroadcastAddress: "127.0.0.1", TCPPort: 1 + 2*i, HTTPPort: 2 + 2*i}
		m, err := cluster.New(cluster.Options{Role: cluster.NSQD, Node: node, Gossip: settings})
		if err != nil {
			return nil, err
		}
		t.cleanup(func() { m.Close() })
		for _, topic := range topics {
			if err := errors.Join(m.Add(topic, ""), m.Add(topic, "channel")); err != nil {
				return nil, err
			}
		}
		if err := m.Start(); err != nil {
			return nil, err
		}
		members = append(members, m)
		settings.Join = []string{members[0].Addr().String()}
	}
	return members, nil
}

// untilListed returns how long it takes until each member has listed exactly that many producers of topic.
func untilListed(t *trial, members []*cluster.Member, topic string, producers int) (time.Duration, error) {
	began, behind := time.Now(), slices.Clone(members)
	for {
		behind = slices.DeleteFunc(behind, func(m *cluster.Member) bool {
			_, listed, _ := m.Lookup(topic)
			return len(listed) == producers
		})
		if len(behind) == 0 {
			return time.Since(began), nil
		}
		if err := t.sleep(10 * time.Millisecond); err != nil {
			return 0, fmt.Errorf("%d members do not list %d producers of %s: %w", len(behind), producers, topic, err)
		}
	}
}
