// Package relay spreads messages over destinations, for the tools that pass
// them on, and logs how the destinations are doing.
//
// Invariant: a pool always picks a destination, even when all have failed. It
// reads no clock: time is an argument.
package relay

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A Mode is a way to pick destinations.
type Mode string

// The modes.
const (
	RoundRobin    Mode = "round-robin"    // each in turn, healthy or not
	HostPool      Mode = "hostpool"       // each in turn, but a failed one rests
	EpsilonGreedy Mode = "epsilon-greedy" // as HostPool, but mostly the faster ones
)

// Known reports whether m is one of the modes. Any other acts as RoundRobin.
func (m Mode) Known() bool { return m == RoundRobin || m == HostPool || m == EpsilonGreedy }

const (
	// A failed destination rests for minRest, and twice as long after each
	// failed trial, up to maxRest.
	minRest = 30 * time.Second
	maxRest = 15 * time.Minute

	// epsilon is the share of picks that EpsilonGreedy makes in turn, to learn.
	epsilon = 0.1
	// smoothing is how many requests a destination's mean time follows.
	smoothing = 10
	// maxReportEvery bounds the timings that are kept for one report.
	maxReportEvery = 1_000_000
)

// A Pool is safe for concurrent use.
type Pool struct {
	mode        Mode
	reportEvery int
	log         *slog.Logger

	mu           sync.Mutex
	random       *rand.Rand
	destinations []destination
	next         int
}

type destination struct {
	name    string
	rest    time.Duration // zero while it is healthy
	retryAt time.Time
	mean    time.Duration // of its recent successes; zero before the first

	timings []time.Duration // since its last report
	failed  int             // of those
}

// NewPool returns a pool of at least one destination. It logs each one's
// timings every so many of its requests, or never if that is zero.
func NewPool(mode Mode, names []string, reportEvery int, log *slog.Logger) *Pool {
	p := &Pool{
		mode: mode, reportEvery: min(reportEvery, maxReportEvery), log: log,
		random: rand.New(rand.NewPCG(rand.Uint64(), 0)),
	}
	for _, name := range names {
		p.destinations = append(p.destinations, destination{name: name})
	}
	return p
}

// Pick returns the index of the destination for the next message.
func (p *Pool) Pick(now time.Time) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mode == EpsilonGreedy && p.random.Float64() >= epsilon {
		if i, ok := p.bySpeed(); ok {
			return i
		}
	}
	if p.mode == HostPool || p.mode == EpsilonGreedy {
		for range p.destinations {
			if i := p.inTurn(); p.destinations[i].admit(now) {
				return i
			}
		}
	}
	return p.inTurn()
}

func (p *Pool) inTurn() int {
	i := p.next
	p.next = (i + 1) % len(p.destinations)
	return i
}

// bySpeed draws a healthy destination, with odds in proportion to its speed.
func (p *Pool) bySpeed() (chosen int, ok bool) {
	var total float64
	for i, d := range p.destinations {
		if d.rest > 0 || d.mean == 0 {
			continue
		}
		speed := 1 / d.mean.Seconds()
		if total += speed; p.random.Float64()*total < speed {
			chosen, ok = i, true
		}
	}
	return chosen, ok
}

// admit reports whether d may take a message. One that has rested gets a single
// trial, and rests on unless that succeeds.
func (d *destination) admit(now time.Time) bool {
	if d.rest == 0 {
		return true
	}
	if now.Before(d.retryAt) {
		return false
	}
	d.rest = min(2*d.rest, maxRest)
	d.retryAt = now.Add(d.rest)
	return true
}

// Record notes the outcome of a request to destination i.
func (p *Pool) Record(i int, start, end time.Time, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	d, took := &p.destinations[i], max(end.Sub(start), time.Microsecond)
	switch {
	case err == nil && d.mean == 0:
		d.rest, d.mean = 0, took
	case err == nil:
		d.rest, d.mean = 0, d.mean+(took-d.mean)/smoothing
	case d.rest == 0:
		d.rest, d.retryAt = minRest, end.Add(minRest)
	}

	if p.reportEvery == 0 {
		return
	}
	if err != nil {
		d.failed++
	}
	if d.timings = append(d.timings, took); len(d.timings) == p.reportEvery {
		d.report(p.log)
	}
}

func (d *destination) report(log *slog.Logger) {
	slices.Sort(d.timings)
	percentile := func(n int) time.Duration { return d.timings[len(d.timings)*n/100].Round(time.Microsecond) }
	log.Info("status", "destination", d.name, "requests", len(d.timings), "failed", d.failed,
		"median", percentile(50), "p95", percentile(95), "p99", percentile(99))
	d.timings, d.failed = d.timings[:0], 0
}
