//go:build linux

package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// A partition outlasts every timeout of gossip and of the protocols.
	minPartition = 65 * time.Second
	maxPartition = 75 * time.Second

	// partitionRun is the shortest run that has room for one.
	partitionRun = 90 * time.Second

	// killLoad multiplies the rate of publishes under -kills.
	killLoad = 8
)

// A step is one fault of a schedule.
type step struct {
	fault  *fault
	calm   time.Duration // before it
	hold   time.Duration // how long it lasts
	node   int
	harsh  bool   // take the fault's nastier form
	during []step // other faults, while this one lasts
}

// plan returns the schedule of a seed. Faults are dealt from a shuffled deck,
// so that each comes up before any is repeated.
func plan(s *settings, seed uint64) []step {
	v := s.variantOf(seed)
	p := planner{rand: rand.New(rand.NewPCG(seed, 0)), nodes: v.nodes, scale: min(s.duration/16, 3*time.Second)}
	if s.kills > 0 {
		steps := make([]step, s.kills)
		for i := range steps {
			steps[i] = step{fault: sigkill, node: i % v.nodes, calm: between(p.rand, 0, s.maxDelay/2), harsh: p.rand.IntN(4) == 0}
		}
		return steps
	}
	var anytime, unsplit []*fault
	for _, f := range faults {
		switch {
		case f == partition || f.unusable(s) != nil:
		case f.needs == nil:
			anytime = append(anytime, f)
		case f.needs(v):
			unsplit = append(unsplit, f)
		}
	}
	p.usable = slices.Concat(anytime, unsplit)
	if partition.unusable(s) != nil {
		return p.fill(s.duration, len(p.usable))
	}
	split := step{fault: partition, node: v.nodes - 1, hold: between(p.rand, minPartition, maxPartition), harsh: p.rand.IntN(2) == 0}
	p.deck = unsplit
	steps := append(p.fill(s.duration-split.hold, len(unsplit)), split)
	// The last node is the one cut off, so faults meanwhile spare it.
	p.nodes, p.usable, p.deck = v.nodes-1, anytime, nil
	steps[len(steps)-1].during = p.fill(split.hold, len(anytime))
	p.rand.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
	return steps
}

type planner struct {
	rand         *rand.Rand
	nodes        int           // how many, from the first, may be hit
	scale        time.Duration // the usual length of a fault
	usable, deck []*fault
}

// fill returns steps that take about as long as span, and no fewer than least.
func (p *planner) fill(span time.Duration, least int) (steps []step) {
	for span > 0 || len(steps) < least {
		if len(p.deck) == 0 {
			p.deck = slices.Clone(p.usable)
			p.rand.Shuffle(len(p.deck), func(i, j int) { p.deck[i], p.deck[j] = p.deck[j], p.deck[i] })
		}
		s := step{
			fault: p.deck[0],
			calm:  between(p.rand, 0, p.scale),
			hold:  between(p.rand, 0, 2*p.scale),
			node:  p.rand.IntN(p.nodes),
			harsh: p.rand.IntN(2) == 0,
		}
		if s.fault == fullDisk {
			s.node = 0 // it has the small disk
		}
		p.deck = p.deck[1:]
		steps = append(steps, s)
		span -= s.calm + s.hold + p.scale/2 // and a little to recover
	}
	return steps
}
