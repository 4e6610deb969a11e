//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/bench/chaos/internal/history"
	"github.com/millrace/millrace/pkg/ctxtime"
)

// A trial is the run of one seed.
type trial struct {
	*cluster
	seed     uint64
	variant  variant
	recorder *history.Recorder

	// These belong to the goroutine that follows the schedule.
	injected    map[string]int // by fault
	partitioned bool
	reachable   int // how many nodes, from the first, can serve clients
}

// runSeed runs one trial, reports it, and returns whether it passed.
func runSeed(ctx context.Context, s *settings, seed uint64) bool {
	v := s.variantOf(seed)
	l := layout{
		nodes: v.nodes, lookupds: 2,
		// Small segments roll and go all the time.
		args: []string{"--max-bytes-per-file=131072", "--msg-timeout=3s"},
	}
	if !s.stock {
		l.args = append(l.args, "--min-free-bytes=1MiB")
	}
	if s.kills > 0 {
		l.lookupds = 1
	} else {
		l.namespaces, l.smallDisk = partition.unusable(s) == nil, fullDisk.unusable(s) == nil
	}
	l.v1, l.args = v.v1, append(l.args, v.args...)

	c, err := startCluster(ctx, s, l)
	if err != nil {
		s.log.Printf("seed %d (%s): FAIL: %v", seed, v.name, err)
		return false
	}
	defer c.close()
	t := &trial{cluster: c, seed: seed, variant: v, recorder: history.NewRecorder(), injected: map[string]int{}, reachable: l.nodes}
	err = t.run(ctx)
	return ctx.Err() == nil && t.report(err)
}

// run returns nil once the schedule is done and the queues are empty.
func (t *trial) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	load, endLoad := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	defer endLoad()

	for _, node := range t.nodes {
		// On a busy machine, a policy that founds volumes can be told to try again.
		if err := await(ctx, t.patience, func() error { return t.variant.install(ctx, node) }); err != nil {
			return err
		}
	}
	for i, s := range t.variant.streams {
		if s.topic != hoard.topic {
			if err := t.consumeAll(ctx, s); err != nil {
				return err
			}
		}
		for node := range t.nodes {
			random := rand.New(rand.NewPCG(t.seed, uint64(1+i*len(t.nodes)+node)))
			if s.roam != nil {
				clients.Go(func() { t.roam(load, s, node, random) })
			} else {
				clients.Go(func() { (&producer{trial: t, stream: s, node: node, rand: random}).run(load) })
			}
			for _, c := range s.channels {
				if c.delays && !t.stock {
					clients.Go(func() { t.watch(load, node, subscription{s.topic, c.name}) })
				}
			}
		}
	}

	if err := t.recover(ctx, "the start"); err != nil {
		return err
	}
	if err := t.follow(ctx, plan(t.settings, t.seed)); err != nil {
		return errors.Join(err, t.alive())
	}
	if !t.stock {
		if err := t.consumeAll(ctx, hoard); err != nil {
			return err
		}
	}
	if err := t.flowing(ctx); err != nil {
		return errors.Join(err, t.alive())
	}
	endLoad()
	clients.Wait()
	return errors.Join(t.awaitEmpty(ctx), t.alive())
}

// follow injects each fault in turn, and sees the cluster recover from it.
func (t *trial) follow(ctx context.Context, steps []step) error {
	for _, s := range steps {
		if !ctxtime.Sleep(ctx, s.calm) {
			return ctx.Err()
		}
		if err := t.alive(); err != nil {
			return err
		}
		if t.verbose {
			t.log.Printf("seed %d at %v: %s (node %d, %v, harsh %t)",
				t.seed, t.recorder.Now().Round(time.Millisecond), s.fault.name, s.node, s.hold.Round(time.Millisecond), s.harsh)
		}
		t.injected[s.fault.name]++
		if err := s.fault.inject(t, ctx, s); err != nil {
			return fmt.Errorf("%s: %w", s.fault.name, err)
		}
		if err := t.recover(ctx, s.fault.name); err != nil {
			return err
		}
	}
	return nil
}

// recover waits until a new message to each node in reach is delivered. On a whole
// network it also waits until all are listed and all volumes whole, and counts the hoard.
func (t *trial) recover(ctx context.Context, fault string) error {
	now := t.recorder.Now()
	for node := range t.reachable {
		t.recorder.Heal(history.Heal{Node: node, Fault: fault, At: now, Deadline: now + t.patience})
	}
	err := await(ctx, t.patience, func() error {
		for node := range t.reachable {
			if !slices.ContainsFunc(t.variant.streams, func(s stream) bool { return s.roam == nil && t.recorder.Resumed(node, s.topic, now) }) {
				return fmt.Errorf("node %d delivers nothing new", node)
			}
		}
		return nil
	})
	if err == nil && !t.partitioned {
		err = t.settle(ctx)
	}
	if err != nil {
		return fmt.Errorf("no recovery from %s %w", fault, err)
	}
	return nil
}

func (t *trial) settle(ctx context.Context) error {
	if err := t.converge(ctx); err != nil || t.stock {
		return err
	}
	if err := t.awaitWhole(ctx); err != nil {
		return err
	}
	return t.count(ctx)
}

// flowing waits until every topic of every node delivers a new message. One that
// refuses every publish owes nothing, so the checker would pass it.
func (t *trial) flowing(ctx context.Context) error {
	now := t.recorder.Now()
	return await(ctx, t.patience, func() error {
		for node := range t.nodes {
			for _, s := range t.variant.streams {
				if !t.recorder.Resumed(node, s.topic, now) {
					return fmt.Errorf("topic %s of node %d delivers nothing new", s.topic, node)
				}
			}
		}
		return nil
	})
}

// awaitEmpty waits until no node holds a message. One look could miss a message on
// its way between two topics, so it takes several in a row.
func (t *trial) awaitEmpty(ctx context.Context) error {
	const looks = 3
	empty := 0
	return await(ctx, t.patience+3*t.maxDelay, func() error {
		if _, err := servers(ctx, t.members); err != nil { // no node counts a volume that none serves
			empty = 0
			return err
		}
		for _, node := range t.nodes {
			if err := node.empty(ctx); err != nil {
				empty = 0
				return err
			}
		}
		if empty++; empty < looks {
			return errors.New("the queues have only just emptied")
		}
		return nil
	})
}

// empty fails if the node holds a message, is unhealthy or has found damage.
func (d *daemon) empty(ctx context.Context) error {
	var stats struct {
		Health string
		Topics []struct {
			Name     string `json:"topic_name"`
			Depth    int
			Damaged  int `json:"damaged_count"`
			Channels []struct {
				Name     string `json:"channel_name"`
				Depth    int
				InFlight int `json:"in_flight_count"`
				Deferred int `json:"deferred_count"`
				Damaged  int `json:"damaged_count"`
			}
		}
	}
	if err := d.get(ctx, "/stats?format=json&include_clients=false&include_mem=false", &stats); err != nil {
		return err
	}
	if stats.Health != "OK" {
		return fmt.Errorf("%s has the health %s", d.Name(), excerpt(stats.Health))
	}
	for _, topic := range stats.Topics {
		left := topic.Depth + topic.Damaged
		for _, c := range topic.Channels {
			left += c.Depth + c.InFlight + c.Deferred + c.Damaged
		}
		if left > 0 {
			return fmt.Errorf("%s still has %+v", d.Name(), topic)
		}
	}
	return nil
}
