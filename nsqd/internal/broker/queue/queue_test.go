package queue

import (
	"cmp"
	"iter"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
)

// modelSeeds is how many runs the model gets. QUEUE_SEEDS asks for more.
func modelSeeds() int {
	n, _ := strconv.Atoi(os.Getenv("QUEUE_SEEDS"))
	return max(n, 24)
}

func collect(frames iter.Seq[[]byte]) (all [][]byte) {
	for frame := range frames {
		all = append(all, slices.Clone(frame))
	}
	return all
}

func load(t *testing.T, frames [][]byte) *Queue {
	t.Helper()
	var ld Loader
	for i, frame := range frames {
		if err := ld.Apply(frame); err != nil {
			t.Fatalf("frame %d: %v", i, err)
		}
	}
	return ld.Queue()
}

// everything returns all of q's items, by sequence.
func everything(q *Queue) (all []Item) {
	for state := range Dying + 1 {
		all = slices.AppendSeq(all, q.Items(state))
	}
	slices.SortFunc(all, func(a, b Item) int { return cmp.Compare(a.Seq, b.Seq) })
	return all
}

// filled returns a queue with the ready messages from 1 to n.
func filled(n uint64, r Rules) *Queue {
	q := New(1)
	q.SetRules(r)
	q.Add(1, n+1)
	return q
}

// wantTake takes up to limit messages at time 1, and checks which they are.
func wantTake(t *testing.T, q *Queue, h *Holder, limit int, want ...uint64) {
	t.Helper()
	var got []uint64
	for _, r := range q.Take(h, limit, 1, 100, nil) {
		for i := range uint64(r.Count) {
			got = append(got, r.First+i)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("took %v, want %v", got, want)
	}
}

func TestTakeReturnsOneRun(t *testing.T) {
	q := filled(1<<40, Rules{})
	mine := Run{First: 0, Count: 1, Attempts: 1}
	got := q.Take(new(Holder), 2500, 1, 100, []Run{mine})
	if want := []Run{mine, {1, 2500, 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBackoff(t *testing.T) {
	for _, tc := range []struct {
		name        string
		rules       Rules
		attempts    uint16
		delay, want int64
	}{
		{"none means at once", Rules{}, 3, 0, 0},
		{"the first retry waits the backoff", Rules{Backoff: 10}, 1, 0, 1010},
		{"it doubles", Rules{Backoff: 10}, 4, 0, 1080},
		{"up to the limit", Rules{Backoff: 10, MaxBackoff: 50}, 4, 0, 1050},
		{"a longer delay wins", Rules{Backoff: 10, MaxBackoff: 50}, 4, 70, 1070},
		{"a shorter delay loses", Rules{Backoff: 10}, 2, 5, 1020},
		{"many attempts stay at the limit", Rules{Backoff: 10, MaxBackoff: 50}, AttemptsLimit, 0, 1050},
		{"no limit does not overflow", Rules{Backoff: 10}, 200, 0, math.MaxInt64},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := tc.rules.retryAt(1000, tc.delay, tc.attempts); got != tc.want {
				t.Errorf("due at %d, want %d", got, tc.want)
			}
		})
	}
}

func TestAttemptsSaturate(t *testing.T) {
	q, h := New(1), new(Holder)
	q.AddWith(1, 2, Tags{Attempts: math.MaxUint16})
	for range 2 {
		if got := q.Take(h, 1, 1, 100, nil); len(got) != 1 || got[0].Attempts != 32767 {
			t.Fatalf("took %v", got)
		}
		q.Requeue(h, 1, 1, 0)
	}
}

func TestNobodyStarves(t *testing.T) {
	for _, order := range []Order{Unordered, ByKey} {
		q, h := filled(1000, Rules{Order: order}), new(Holder)
		giveKeys(q, func(seq uint64) Key { return Key{seq, true} })
		deliveries := map[uint64]int{}
		for range 200 { // one slot, and every delivery fails
			seq := q.Take(h, 1, 1, 100, nil)[0].First
			deliveries[seq]++
			q.Requeue(h, seq, 1, 0)
		}
		if len(deliveries) < 100 || deliveries[1] < 4 || deliveries[10] < 2 {
			t.Errorf("order %d: deliveries %v", order, deliveries)
		}
	}
}

func TestRetryNeverPassesTheNextMessage(t *testing.T) {
	for limit := 1; limit <= 4; limit++ {
		q, h := filled(1000, Rules{}), new(Holder)
		next := uint64(1)
		behind := map[uint64]uint64{} // retry → the message that was next when it failed
		for range 100 {
			runs := q.Take(h, limit, 1, 100, nil)
			for _, r := range runs {
				if r.Attempts == 1 {
					next = r.First + uint64(r.Count)
				} else if next <= behind[r.First] {
					t.Fatalf("limit %d: retry %d passed %d", limit, r.First, next)
				}
			}
			for it := range q.Items(InFlight) {
				behind[it.Seq] = next
			}
			q.Expire(101)
		}
	}
}

func TestStrictAndDelays(t *testing.T) {
	q, h := New(1), new(Holder)
	q.SetRules(Rules{Order: Strict})
	q.AddWith(1, 2, Tags{Due: 20})
	q.Add(2, 4)
	wantTake(t, q, h, 9, 2) // a message published with a delay blocks nothing
	q.Requeue(h, 2, 1, 30)
	q.Expire(20)
	wantTake(t, q, h, 9) // a deferred retry blocks everything
	q.Expire(31)
	for _, seq := range []uint64{2, 1, 3} {
		wantTake(t, q, h, 9, seq)
		q.Finish(h, []uint64{seq}, nil)
	}
}

// giveKeys tells q all the keys that it wants, and returns how many that was.
func giveKeys(q *Queue, keyOf func(seq uint64) Key) (given int) {
	for q.WantsKeys() {
		given += giveBatch(q, keyOf)
	}
	return given
}

// giveBatch is giveKeys for the keys that q wants next.
func giveBatch(q *Queue, keyOf func(seq uint64) Key) (given int) {
	for _, run := range q.WantedKeys() {
		first, end := run.First, run.First+uint64(run.Count)
		for seq := first + 1; seq <= end; seq++ {
			if key := keyOf(first); seq == end || keyOf(seq) != key {
				q.SetKey(first, seq, key)
				first = seq
			}
		}
		given += run.Count
	}
	return given
}

func TestUnknownKeyStopsTake(t *testing.T) {
	q, h := filled(8, Rules{}), new(Holder)
	give := func(seqs ...uint64) {
		for _, seq := range seqs {
			q.SetKey(seq, seq+1, Key{seq % 4, true})
		}
	}
	wantTake(t, q, h, 1, 1)
	q.SetRules(Rules{Order: ByKey})
	give(2)
	wantTake(t, q, h, 9) // 1 is in flight, and any other message may share its key
	give(1, 4)
	wantTake(t, q, h, 9) // the rest of the backlog may have keys that are due a turn
	give(3, 4, 5, 6, 7, 8)
	wantTake(t, q, h, 9, 2, 3, 4)
}

func TestResetKeepsTheDueTimesOfWhatItTakesOver(t *testing.T) {
	q, h := filled(3, Rules{}), new(Holder)
	wantTake(t, q, h, 3, 1, 2, 3)
	q.Requeue(h, 2, 1, 49)
	q.Requeue(h, 3, 1, 49)
	q.Reset(filled(2, Rules{}))
	q.Add(3, 4)
	want := []Item{{Seq: 1}, {Seq: 2, State: Deferred, Until: 50}, {Seq: 3}}
	if got := everything(q); !slices.Equal(got, want) || h.Held() != 0 || q.Generation() != 1 {
		t.Errorf("got %v with %d held in generation %d, want %v", got, h.Held(), q.Generation(), want)
	}
}

func TestAddIgnoresWhatIsBelowTheCursor(t *testing.T) {
	q := New(5)
	q.Add(1, 3)
	q.Add(3, 7)
	wantTake(t, q, new(Holder), 9, 5, 6)
}
