package body

import (
	"context"
	"fmt"
	"math/bits"
	"sync/atomic"
)

// A Sink takes the bodies that one connection receives, on one goroutine.
type Sink interface {
	// Add takes a body, which is valid only during the call.
	Add(body []byte) error
	// Flush ends a run of Adds. It is called before the connection waits.
	Flush()
}

// A Ledger records which messages have arrived, at a bit each. Any number of
// goroutines may add to it, each through its own Tally; one at a time may Wait.
type Ledger struct {
	template Template
	capacity uint64
	arrived  []atomic.Uint64

	distinct, repeats, wanted atomic.Int64
	reached                   chan struct{} // hints that distinct has reached wanted
}

// NewLedger returns a ledger for the messages numbered below capacity.
func NewLedger(t Template, capacity int) *Ledger {
	return &Ledger{
		template: t,
		capacity: uint64(capacity),
		arrived:  make([]atomic.Uint64, capacity/64+1),
		reached:  make(chan struct{}, 1),
	}
}

// Repeats counts the arrivals of messages that had arrived before.
func (l *Ledger) Repeats() int { return int(l.repeats.Load()) }

// Wait returns once n different messages have arrived, or ctx ends.
func (l *Ledger) Wait(ctx context.Context, n int) error {
	l.wanted.Store(int64(n))
	for l.distinct.Load() < int64(n) {
		select {
		case <-l.reached:
		case <-ctx.Done():
			return fmt.Errorf("%d of %d messages arrived: %w", l.distinct.Load(), n, context.Cause(ctx))
		}
	}
	return nil
}

// A Tally is the Sink that feeds a Ledger. It gathers neighbouring numbers, so
// that a run of 64 messages touches shared memory once.
type Tally struct {
	ledger       *Ledger
	index, mask  uint64 // the word of the ledger being gathered, and its new bits
	added, fresh int    // since the last Flush
}

// Tally returns a new sink for one goroutine.
func (l *Ledger) Tally() *Tally { return &Tally{ledger: l} }

// Add checks a body and notes its arrival.
func (t *Tally) Add(body []byte) error {
	seq, err := t.ledger.template.Check(body)
	if err != nil {
		return err
	}
	if seq >= t.ledger.capacity {
		return fmt.Errorf("message %d arrived but was never published", seq)
	}
	if seq/64 != t.index {
		t.merge()
		t.index = seq / 64
	}
	t.mask |= 1 << (seq % 64)
	t.added++
	return nil
}

func (t *Tally) merge() {
	before := t.ledger.arrived[t.index].Or(t.mask)
	t.fresh += bits.OnesCount64(t.mask &^ before)
	t.mask = 0
}

// Flush makes what was added visible in the ledger.
func (t *Tally) Flush() {
	t.merge()
	l := t.ledger
	l.repeats.Add(int64(t.added - t.fresh))
	if l.distinct.Add(int64(t.fresh)) >= l.wanted.Load() {
		select {
		case l.reached <- struct{}{}:
		default:
		}
	}
	t.added, t.fresh = 0, 0
}
