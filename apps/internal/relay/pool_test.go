package relay

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"
)

var errDown = errors.New("down")

func newPool(mode Mode) *Pool {
	p := NewPool(mode, []string{"a", "b"}, 0, slog.New(slog.DiscardHandler))
	p.random = rand.New(rand.NewPCG(1, 2))
	return p
}

// firsts counts how many of n picks are the first destination.
func firsts(p *Pool, now time.Time, n int) (count int) {
	for range n {
		if p.Pick(now) == 0 {
			count++
		}
	}
	return count
}

func TestAFailedDestinationRests(t *testing.T) {
	p, start := newPool(HostPool), time.Unix(0, 0)
	expect := func(rule string, after time.Duration, want int) {
		t.Helper()
		if got := firsts(p, start.Add(after), 10); got != want {
			t.Errorf("%s: picked %d times, want %d", rule, got, want)
		}
	}
	p.Record(0, start, start, errDown)
	expect("it rests", minRest-1, 0)
	expect("then it gets one trial", minRest, 1)
	expect("then it rests twice as long", 3*minRest-1, 0)
	p.Record(0, start, start, nil)
	expect("a success restores it", 3*minRest-1, 5)
	p.Record(0, start, start, errDown)
	p.Record(1, start, start, errDown)
	expect("when all rest they take turns", 0, 5)
}

func TestRoundRobinIgnoresFailure(t *testing.T) {
	p, now := newPool(RoundRobin), time.Unix(0, 0)
	p.Record(0, now, now, errDown)
	if got := firsts(p, now, 10); got != 5 {
		t.Errorf("picked %d times, want 5", got)
	}
}

func TestEpsilonGreedyPrefersTheFasterOne(t *testing.T) {
	p, now := newPool(EpsilonGreedy), time.Unix(0, 0)
	p.Record(0, now, now.Add(time.Millisecond), nil)
	p.Record(1, now, now.Add(9*time.Millisecond), nil)
	if got := firsts(p, now, 1000); got < 800 || got > 920 {
		t.Errorf("picked %d times, want about 860", got)
	}
	p.Record(0, now, now, errDown)
	if got := firsts(p, now, 1000); got != 0 {
		t.Errorf("picked %d times after it failed", got)
	}
}
