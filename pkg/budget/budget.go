// Package budget shares a number of bytes among the requests that a daemon
// serves at once. It is not a public API.
//
// Invariants:
//   - Requests hold at most the limit, plus [Allowance] each, plus what one of
//     them has overdrawn. The overdraft lets a request finish that needs more
//     than the limit, and breaks the deadlock of several that each have a part.
//   - A request that stays within its allowance never waits.
//   - Those that wait are served oldest first. While any waits, no slow or idle
//     caller keeps memory for long.
package budget

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// Allowance is the bytes that each request may hold outside the budget.
	Allowance = 16 << 10
	// Piece is the most bytes that one call of [Claim.Transfer] should move.
	Piece = 64 << 10

	maxWait = 30 * time.Second // for memory, in all, by one request

	// While others wait, a request that holds memory gives its caller this long.
	maxPieceTime    = 2 * time.Second
	maxTransferTime = 10 * time.Second // for all pieces
)

// The ways in which a request loses to others.
var (
	ErrBusy = fmt.Errorf("other requests held all the memory that requests share for %v", maxWait)
	ErrSlow = errors.New("the caller was too slow, while others waited for the memory that it held")
)

// A Budget is safe for concurrent use.
type Budget struct {
	limit int64

	mu        sync.Mutex
	used      int64
	overdrawn *Claim
	waiting   []*Claim // oldest first
	lastRank  uint64
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// A Claim is the memory of one request. It is not safe for concurrent use.
type Claim struct {
	budget              *Budget
	held                int64 // the allowance included
	waited, transferred time.Duration

	// These are guarded by the budget's mu.
	rank    uint64 // by the time of its first charge
	charged int64  // its part of used
	wanted  int64
	granted chan struct{}
}

// Claim returns a claim that holds nothing. The caller must release it.
func (b *Budget) Claim() Claim { return Claim{budget: b} }

// Held returns the bytes that c holds.
func (c *Claim) Held() int64 { return c.held }

// charge returns how much of n further bytes is beyond the allowance.
func (c *Claim) charge(n int64) int64 { return min(n, c.held+n-Allowance) }

// Take adds n bytes to c, and waits for them if need be. It fails with
// [ErrBusy], or with the error of ctx.
func (c *Claim) Take(ctx context.Context, n int64) error {
	if charge := c.charge(n); charge > 0 {
		if err := c.await(ctx, c.budget.enqueue(c, charge)); err != nil {
			return err
		}
	}
	c.held += n
	return nil
}

// TakeSpare adds n bytes that the request could do without, if half of the
// budget stays free for those that others need.
func (c *Claim) TakeSpare(n int64) bool {
	if b, charge := c.budget, c.charge(n); charge > 0 {
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.waiting) > 0 || b.used+charge > b.limit/2 {
			return false
		}
		b.used, c.charged = b.used+charge, c.charged+charge
	}
	c.held += n
	return true
}

// Release gives back all that c holds. It may take more afterwards.
func (c *Claim) Release() {
	if b := c.budget; c.held > Allowance {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.used, c.charged = b.used-c.charged, 0
		if b.overdrawn == c {
			b.overdrawn = nil
		}
		b.grantLocked()
	}
	c.held = 0
}

// enqueue returns a channel that is closed once c has n more bytes.
func (b *Budget) enqueue(c *Claim, n int64) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	c.wanted, c.granted = n, make(chan struct{})
	if b.overdrawn == c {
		close(c.granted)
		return c.granted
	}
	if c.rank == 0 {
		b.lastRank++
		c.rank = b.lastRank
	}
	i, _ := b.findLocked(c)
	b.waiting = slices.Insert(b.waiting, i, c)
	b.grantLocked()
	return c.granted
}

func (b *Budget) findLocked(c *Claim) (index int, waits bool) {
	return slices.BinarySearchFunc(b.waiting, c, func(x, y *Claim) int { return cmp.Compare(x.rank, y.rank) })
}

func (b *Budget) grantLocked() {
	for len(b.waiting) > 0 {
		switch c := b.waiting[0]; {
		case b.used+c.wanted <= b.limit:
			b.used, c.charged = b.used+c.wanted, c.charged+c.wanted
		case b.overdrawn == nil:
			b.overdrawn = c
		default:
			return
		}
		close(b.waiting[0].granted)
		b.waiting = slices.Delete(b.waiting, 0, 1)
	}
}

func (c *Claim) await(ctx context.Context, granted <-chan struct{}) (err error) {
	start := time.Now()
	defer func() { c.waited += time.Since(start) }()
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(maxWait - c.waited):
		err = ErrBusy
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	i, waits := b.findLocked(c)
	if !waits {
		return nil // it was granted meanwhile
	}
	b.waiting = slices.Delete(b.waiting, i, i+1)
	b.grantLocked()
	return err
}

// Transfer runs move, which reads a [Piece] from the request's caller or writes
// one. If the caller is too slow while others wait, Transfer calls interrupt,
// which must not block and must make move return, and fails with [ErrSlow].
func (c *Claim) Transfer(move func() error, interrupt func()) error {
	if c.held <= Allowance {
		return move()
	}
	var (
		b          = c.budget
		start      = time.Now()
		timer      *time.Timer
		done, slow bool // guarded by b.mu, as is timer
	)
	b.mu.Lock()
	if c.transferred > maxTransferTime && len(b.waiting) > 0 {
		interrupt()
		b.mu.Unlock()
		return ErrSlow
	}
	timer = time.AfterFunc(maxPieceTime, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		switch {
		case done:
		case len(b.waiting) > 0:
			slow = true
			interrupt()
		default:
			timer.Reset(maxPieceTime)
		}
	})
	b.mu.Unlock()

	err := move()
	c.transferred += time.Since(start)
	b.mu.Lock()
	defer b.mu.Unlock()
	done = true
	timer.Stop()
	if slow {
		return ErrSlow
	}
	return err
}
