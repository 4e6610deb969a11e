package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

// keyOf returns a key that belongs to n.
func keyOf(p *Pool, n *fakeNode) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := 0; ; i++ {
		if key := fmt.Sprint(i); byKey(p.members, key).TCPPort == n.TCPPort {
			return key
		}
	}
}

// start begins a publish by key, and returns the function that ends its context and waits for it.
func start(t *testing.T, p *Pool, key string) (cancel func() error) {
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- p.PublishByKey(ctx, "t", Options{Keys: []string{key}}, body) }()
	return func() error { stop(); return <-result }
}

func TestKeyStaysWithItsNode(t *testing.T) {
	for answer, tries := range map[string]int64{hangUp: 3, "E_PUB_FAILED full": 3, silence: 1} {
		t.Run(answer, func(t *testing.T) {
			own, other := startFake(t, answer, listing{}), startFake(t, "OK", listing{})
			p := startPool(t, PoolConfig{}, startLookupd(t, own, other))
			cancel := start(t, p, keyOf(p, own))
			eventually(t, "the node has been tried", func() bool { return own.publishes.Load() >= tries })
			if err := cancel(); !errors.Is(err, context.Canceled) || other.publishes.Load() != 0 {
				t.Errorf("got %v, and the other node got %d publishes", err, other.publishes.Load())
			}
		})
	}
}

func TestErrorSaysWhetherAnythingMayBeStored(t *testing.T) {
	for answer, want := range map[string]bool{hangUp: true, "E_PUB_FAILED full": false, "E_TOPIC_FULL full": false} {
		p := startPool(t, PoolConfig{}, startLookupd(t, startFake(t, answer, listing{})))
		if err := p.Publish(t.Context(), "t", Options{}, body); err == nil || errors.Is(err, ErrMaybeStored) != want {
			t.Errorf("after %q: %v", answer, err)
		}
	}
}

func TestMoveKeys(t *testing.T) {
	own, other := startFake(t, hangUp, listing{}), startFake(t, "OK", listing{})
	p := startPool(t, PoolConfig{MoveKeys: true}, startLookupd(t, own, other))
	if err := p.Publish(t.Context(), "t", Options{Dedup: keyOf(p, own)}, body); err != nil {
		t.Fatal(err)
	}
	if a, b := own.publishes.Load(), other.publishes.Load(); a != 1 || b != 1 {
		t.Errorf("the nodes saw %d and %d publishes, want one each", a, b)
	}
}

func TestPublishInDoubtDoesNotFollowItsKey(t *testing.T) {
	own, other := startFake(t, hangUp, listing{}), startFake(t, "OK", listing{})
	lookupd := startLookupd(t, own, other)
	p := startPool(t, PoolConfig{Refresh: time.Millisecond}, lookupd)
	o, result := Options{Dedup: keyOf(p, own)}, make(chan error)
	go func() { result <- p.Publish(t.Context(), "t", o, body) }()
	eventually(t, "the node has the publish", func() bool { return own.publishes.Load() > 0 })

	own.Draining = true
	lookupd.list(own, other)
	if err := <-result; !errors.Is(err, ErrMaybeStored) || !errors.Is(err, errNodeLeft) || other.publishes.Load() != 0 {
		t.Errorf("got %v, and the other node got %d publishes", err, other.publishes.Load())
	}
}

func TestOneIDGoesToOneNodeWhicheverCallSendsIt(t *testing.T) {
	a, b := startFake(t, "OK", listing{}), startFake(t, "OK", listing{})
	p := startPool(t, PoolConfig{}, startLookupd(t, a, b))
	o := Options{Keys: []string{keyOf(p, a)}, Dedup: keyOf(p, b)}
	if err := errors.Join(p.Publish(t.Context(), "t", o, body), p.PublishByKey(t.Context(), "t", o, body)); err != nil {
		t.Fatal(err)
	}
	if n := a.publishes.Load(); n != 2 {
		t.Errorf("the key's node got %d of 2", n)
	}
}

func TestKeysWaitUntilAllNodesAreKnown(t *testing.T) {
	node := startFake(t, "OK", listing{})
	lookupd := startLookupd(t, node)
	lookupd.waitingFor = "the nodes last seen at 127.0.0.1:1"
	p := startPool(t, PoolConfig{Refresh: time.Hour}, lookupd)
	cancel := start(t, p, "k")
	eventually(t, "the publish waits", p.stuck.Load)
	if err := cancel(); !errors.Is(err, errUnplaced) || node.publishes.Load() != 0 {
		t.Errorf("got %v, and the node got %d publishes", err, node.publishes.Load())
	}
	if err := p.Publish(t.Context(), "t", Options{}, body); err != nil {
		t.Errorf("a publish with no key: %v", err)
	}

	lookupd.mu.Lock()
	lookupd.waitingFor = ""
	lookupd.mu.Unlock()
	if err := p.PublishByKey(t.Context(), "t", Options{Keys: []string{"k"}}, body); err != nil {
		t.Error(err)
	}
}

func TestRoster(t *testing.T) {
	now := time.Now()
	live := listing{Host: "live", Member: "L-1", Remote: "10.0.0.1:5150"}
	gone := func(member, remote string, ago time.Duration) listing {
		return listing{Host: "gone", Member: member, Remote: remote, awaySince: now.Add(-ago)}
	}
	drained := gone("G-1", "", 0)
	drained.Draining = true
	for _, tc := range []struct {
		name              string
		remembered, known listing
		stays             bool
	}{
		{name: "a lookupd remembers it", remembered: gone("G-1", "", time.Minute), stays: true},
		{name: "only the pool remembers it", known: listing{Host: "gone"}, stays: true},
		{name: "long gone, by a lookupd", remembered: gone("G-1", "", time.Hour), known: listing{Host: "gone"}},
		{name: "long gone, by the pool", known: gone("", "", time.Hour)},
		{name: "drained between two refreshes", remembered: drained, known: listing{Host: "gone"}},
		{name: "last seen draining", known: listing{Host: "gone", Draining: true}},
		{name: "back at another address", known: gone("L-0", "", 0)},
		{name: "replaced", known: gone("G-1", live.Remote, 0)},
	} {
		s := survey{listed: []listing{live}}
		if tc.remembered.Host != "" {
			s.remembered = []listing{tc.remembered}
		}
		var known []*member
		if tc.known.Host != "" {
			known = []*member{{listing: tc.known, address: "gone:0"}}
		}
		want := []string{"live:0"}
		if tc.stays {
			want = []string{"gone:0", "live:0"}
		}
		if got := slices.Sorted(maps.Keys(roster([]survey{s}, known, now, time.Hour))); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", tc.name, got, want)
		}
	}
}
