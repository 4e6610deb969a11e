package budget

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const limit = 1 << 20

// holding returns a claim on n bytes of b, beside its allowance.
func holding(t *testing.T, b *Budget, n int64) *Claim {
	t.Helper()
	c := new(b.Claim())
	if err := c.Take(t.Context(), Allowance+n); err != nil {
		t.Fatal(err)
	}
	return c
}

// exhausted returns a budget, and the claims that hold its limit and its overdraft.
func exhausted(t *testing.T) (b *Budget, all, overdraft *Claim) {
	b = New(limit)
	return b, holding(t, b, limit), holding(t, b, 1)
}

// ask has a new claim wait for n bytes of b.
func ask(ctx context.Context, b *Budget, n int64) <-chan error {
	result := make(chan error, 1)
	go func() { result <- new(b.Claim()).Take(ctx, Allowance+n) }()
	synctest.Wait()
	return result
}

func TestOldestIsServedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, all, overdraft := exhausted(t)
		first, second := ask(t.Context(), b, limit), ask(t.Context(), b, 1)
		holding(t, b, 0) // an allowance passes them both
		all.Release()
		if synctest.Wait(); len(first) != 1 || len(second) != 0 {
			t.Fatalf("served the first %d times and the second %d, want only the first", len(first), len(second))
		}
		overdraft.Release()
		if err := errors.Join(<-first, <-second); err != nil {
			t.Error(err)
		}
	})
}

func TestWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, _ := exhausted(t)
		start := time.Now()
		ctx, leave := context.WithCancel(t.Context())
		left, stayed := ask(ctx, b, 1), ask(t.Context(), b, 1)
		leave()
		if err := <-left; !errors.Is(err, context.Canceled) {
			t.Errorf("a caller that left got %v", err)
		}
		if err := <-stayed; !errors.Is(err, ErrBusy) || time.Since(start) != maxWait {
			t.Errorf("got %v after %v, want ErrBusy after %v", err, time.Since(start), maxWait)
		}
	})
}

func TestSpareLeavesHalf(t *testing.T) {
	c := holding(t, New(limit), 0)
	if !c.TakeSpare(limit/2) || c.TakeSpare(1) {
		t.Errorf("holds %d spare bytes, want %d", c.Held()-Allowance, limit/2)
	}
}

func TestSlowCallerLosesOnlyToThoseThatWait(t *testing.T) {
	for _, tc := range []struct {
		name      string
		pieceTime time.Duration
		contended bool
		want      error
	}{
		{"stalled, alone", time.Minute, false, nil},
		{"stalled", time.Minute, true, ErrSlow},
		{"trickling", maxPieceTime / 2, true, ErrSlow},
		{"brisk", time.Millisecond, true, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, c, _ := exhausted(t)
				if tc.contended {
					ask(t.Context(), b, 1)
				}
				connection, interrupt := context.WithCancel(t.Context())
				defer interrupt()
				var err error
				for i := 0; i < 20 && err == nil; i++ {
					err = c.Transfer(func() error {
						select {
						case <-time.After(tc.pieceTime):
						case <-connection.Done():
						}
						return connection.Err()
					}, interrupt)
				}
				if !errors.Is(err, tc.want) {
					t.Errorf("got %v, want %v", err, tc.want)
				}
			})
		})
	}
}

// Each request takes its memory in parts, and some need more than the limit.
func TestAllFinishWithinTheBound(t *testing.T) {
	const requests, parts, largestPart = 200, 8, limit / 3
	synctest.Test(t, func(t *testing.T) {
		b := New(limit)
		var charged atomic.Int64
		var running sync.WaitGroup
		for seed := range uint64(requests) {
			running.Go(func() {
				random, c := rand.New(rand.NewPCG(seed, 0)), holding(t, b, 0)
				for range parts {
					n := random.Int64N(largestPart)
					if err := c.Take(t.Context(), n); err != nil {
						t.Error(err)
					}
					if sum := charged.Add(n); sum > limit+parts*largestPart {
						t.Errorf("%d bytes are held", sum)
					}
					time.Sleep(time.Millisecond)
				}
				charged.Add(Allowance - c.Held())
				c.Release()
			})
		}
		running.Wait()
		if b.used != 0 || b.overdrawn != nil {
			t.Errorf("%d bytes and the overdraft %v were never given back", b.used, b.overdrawn)
		}
	})
}
