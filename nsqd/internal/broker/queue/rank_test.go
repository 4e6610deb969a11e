package queue

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/protocol"
)

var keyedRules = map[string]Rules{
	"fair": {Fair: true}, "key order": {Order: ByKey}, "fair key order": {Order: ByKey, Fair: true},
}

// publish adds n messages of a key as the intake does.
func publish(q *Queue, n uint64, key Key, tags Tags) {
	first := q.Cursor()
	q.AddWith(first, first+n, tags)
	q.SetKey(first, first+n, key)
}

// work takes and finishes up to n messages, one at a time. It gives the queue
// a batch of keys only when that has nothing to deliver, as the slowest disk would.
func work(q *Queue, n int, keyOf func(uint64) Key) (seqs []uint64) {
	for h := new(Holder); len(seqs) < n; {
		if runs := q.Take(h, 1, 1, 100, nil); len(runs) > 0 {
			seqs = append(seqs, runs[0].First)
			q.Finish(h, seqs[len(seqs)-1:], nil)
		} else if giveBatch(q, keyOf) == 0 {
			break
		}
	}
	return seqs
}

func restarted(t *testing.T, q *Queue) *Queue {
	loaded := load(t, collect(q.Snapshot()))
	loaded.SetRules(q.rules)
	return loaded
}

func TestPriorities(t *testing.T) {
	priorities := map[rune]protocol.Priority{'H': protocol.PriorityHigh, 'n': protocol.PriorityNormal, '_': protocol.PriorityLow}
	times := strings.Repeat
	for _, tc := range []struct{ name, published, want string }{
		{"high, then normal, then low", "_nH_nH", "HHnn__"},
		{"low gets one in ten", "___" + times("n", 20), times("n", 9) + "_" + times("n", 9) + "_nn_"},
		{"each lower level gets one in ten", "__nn" + times("H", 17), times("HHHHHHHHn_", 2) + "H"},
	} {
		for _, rules := range []Rules{{}, {Fair: true}, {Order: ByKey}, {Order: Strict}} {
			for _, limit := range []int{1, 7, 100} {
				q, h := New(0), new(Holder)
				q.SetRules(rules)
				for _, p := range tc.published {
					publish(q, 1, Key{}, Tags{Priority: priorities[p]})
				}
				q = restarted(t, q)
				giveKeys(q, func(seq uint64) Key { return Key{seq, true} })
				got, want := "", tc.want
				for q.Counts().Ready > 0 {
					for _, r := range q.Take(h, limit, 1, 100, nil) {
						got += tc.published[r.First:][:r.Count]
						q.Drop(r.First, r.First+uint64(r.Count))
					}
				}
				if rules.Order == Strict {
					want = tc.published
				}
				if got != want {
					t.Errorf("%s, under %+v, %d at a time: got %s, want %s", tc.name, rules, limit, got, want)
				}
			}
		}
	}
}

func TestAMillionOfOneKeyHoldUpNoOther(t *testing.T) {
	const flood = 1_000_000
	keyOf := func(seq uint64) Key { return Key{seq / flood, true} }
	for name, rules := range keyedRules {
		t.Run(name, func(t *testing.T) {
			q := New(0)
			q.SetRules(rules)
			for range flood / 100 {
				publish(q, 100, keyOf(0), Tags{})
			}
			q.Take(new(Holder), 200, 1, 100, nil)
			q.Expire(101) // its retries get no turns of their own
			publish(q, 1, keyOf(flood), Tags{})
			if q.keys.bytes > 1000 {
				t.Errorf("two runs take %d bytes", q.keys.bytes)
			}
			for when, q := range map[string]*Queue{"at once": q, "after a restart": restarted(t, q)} {
				if got := work(q, 2, keyOf); !slices.Contains(got, flood) {
					t.Errorf("%s: delivered %v", when, got)
				}
			}
		})
	}
}

func TestAHotKeyKeepsUpWithTheOthers(t *testing.T) {
	const n, every = 20_000, 10
	keyOf := func(seq uint64) Key {
		if seq%every == 0 {
			return Key{0, true}
		}
		return Key{seq, true}
	}
	q := filled(n, Rules{Order: ByKey})
	for i, seq := range work(q, n, keyOf) {
		if seq%every == 0 && uint64(i) > seq+every {
			t.Fatalf("message %d of the hot key was delivery %d", seq, i)
		}
	}
	if left := q.Counts().Ready; left > 0 {
		t.Errorf("%d are left", left)
	}
}

func TestABacklogPausesDeliveriesOnlySoLong(t *testing.T) {
	for keys, longest := range map[uint64]int64{1: MaxPause, 2: shortPause} {
		q, h := filled(1<<40, Rules{Fair: true}), new(Holder)
		giveBatch(q, func(seq uint64) Key { return Key{seq % keys, true} })
		for _, now := range []int64{1, longest, 1 + longest} {
			if runs := q.Take(h, 1, now, 100, nil); (len(runs) > 0) != (now > longest) || !q.WantsKeys() {
				t.Errorf("%d keys, at %d: took %v, and WantsKeys is %v", keys, now, runs, q.WantsKeys())
			}
		}
	}
}

func TestKeyOrderReadsNoMoreKeysThanItNeeds(t *testing.T) {
	q := filled(1<<40, Rules{Order: ByKey})
	if read := giveKeys(q, func(seq uint64) Key { return Key{seq, true} }); read != keyBatch {
		t.Errorf("read %d keys, want %d", read, keyBatch)
	}
	wantTake(t, q, new(Holder), 3, 1, 2, 3)
}

func TestKeyMemoryHasALimit(t *testing.T) {
	const n, limit = 25_000, 256 << 10
	for name, rules := range keyedRules {
		for _, keys := range []uint64{100, 1000, n} {
			t.Run(fmt.Sprint(name, " with ", keys, " keys"), func(t *testing.T) {
				keyOf := func(seq uint64) Key { return Key{seq % keys, true} }
				rules.keyBytes = limit
				before, q := heapBytes(), New(0)
				q.SetRules(rules)
				for seq := range uint64(n) {
					publish(q, 1, keyOf(seq), Tags{Priority: protocol.PriorityLow})
				}
				if used := heapBytes() - before; used > limit*3/2 || !q.KeysFull() {
					t.Errorf("%d bytes are used of %d, and KeysFull is %v", used, rules.keyBytes, q.KeysFull())
				}
				got, delivered := work(q, 2*n, keyOf), map[Key]uint64{}
				for _, seq := range got {
					key := keyOf(seq)
					if want := key.Hash + delivered[key]*keys; seq != want {
						t.Fatalf("delivered %d, want %d first", seq, want)
					}
					delivered[key]++
				}
				if len(got) != n || q.KeysFull() || q.keys.bytes != 0 {
					t.Errorf("delivered %d; KeysFull is %v, with %d bytes", len(got), q.KeysFull(), q.keys.bytes)
				}
				runtime.KeepAlive(q)
			})
		}
	}
}

func TestFairKeepsPrioritiesAtTheLimit(t *testing.T) {
	q := New(0)
	q.SetRules(Rules{Fair: true, keyBytes: 1000})
	for seq := range uint64(100) {
		publish(q, 1, Key{seq, true}, Tags{})
	}
	publish(q, 1, Key{100, true}, Tags{Priority: protocol.PriorityHigh})
	wantTake(t, q, new(Holder), 2, 100, 0)
}

func TestADelayedMessageKeepsItsPlaceAtTheLimit(t *testing.T) {
	keyOf := func(seq uint64) Key { return Key{max(seq, 1), true} } // 0 and 1 share theirs
	for name, rules := range keyedRules {
		q := New(0)
		rules.keyBytes = 10 * subqueueBytes
		q.SetRules(rules)
		publish(q, 1, keyOf(0), Tags{Due: 1})
		for q.Cursor() < 100 {
			publish(q, 1, keyOf(q.Cursor()), Tags{})
		}
		q.Expire(1)
		if full, got := q.KeysFull(), work(q, 1, keyOf); !full || !slices.Equal(got, []uint64{0}) {
			t.Errorf("%s: delivered %v, and KeysFull was %v", name, got, full)
		}
	}
}

func TestManyThatAreDueAtOnceComeInStepsAndInOrder(t *testing.T) {
	const n = 3 * dueBatch
	q, h := New(0), new(Holder)
	publish(q, n/2, Key{}, Tags{Due: 6})
	publish(q, n/2, Key{}, Tags{Due: 5})
	for before := 0; before < n; before = q.Counts().Ready {
		if runs := q.Take(h, 1, 7, 100, nil); len(runs) > 0 {
			t.Fatalf("took %v with %d of %d ready", runs, before, n)
		} else if at, ok := q.NextWake(); !ok || at > 7 {
			t.Fatalf("the next wake is at %d, %v", at, ok)
		}
		if q.Expire(7); q.Counts().Ready-before >= 2*dueBatch {
			t.Fatalf("one step made %d ready", q.Counts().Ready-before)
		}
	}
	wantTake(t, q, h, 2, 0, 1)
}

// BenchmarkKeys passes messages through a standing backlog, one at a time.
func BenchmarkKeys(b *testing.B) {
	for name, rules := range keyedRules {
		b.Run(name, func(b *testing.B) {
			q, h := New(0), new(Holder)
			q.SetRules(rules)
			add := func() { publish(q, 1, Key{q.Cursor() % 100, true}, Tags{}) }
			for range 10_000 {
				add()
			}
			var runs []Run
			for b.Loop() {
				add()
				runs = q.Take(h, 1, 1, 100, runs[:0])
				q.Finish(h, []uint64{runs[0].First}, nil)
			}
		})
	}
}
