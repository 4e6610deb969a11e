package queue

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
)

// A flow passes messages through a queue in batches, with a standing backlog.
type flow struct {
	name          string
	batch, stride int
	standing      int // single leases of other holders
}

var flows = []flow{
	{name: "runs", batch: 200, stride: 1},
	{name: "singles", batch: 1, stride: 1},
	{name: "singles among many leases", batch: 1, stride: 1, standing: 20_000},
	{name: "every eighth", batch: 200, stride: 8},
}

// start returns a function that adds, takes and finishes one batch.
func (f flow) start(tb testing.TB) func() {
	q, h := filled(uint64(f.standing), Rules{}), new(Holder)
	var runs []Run
	var seqs []uint64
	others := make([]Holder, 100)
	for i := range f.standing {
		runs = q.Take(&others[i%len(others)], 1, int64(i), 1<<50, runs[:0])
	}
	add := func() {
		if f.stride == 1 {
			q.Add(q.Cursor(), q.Cursor()+uint64(f.batch))
			return
		}
		for range f.batch {
			end := q.Cursor() + uint64(f.stride)
			q.Add(end-1, end)
		}
	}
	for range 100 {
		add()
	}
	q.AppendDelta(nil)
	return func() {
		add()
		runs, seqs = q.Take(h, f.batch, 1, 100, runs[:0]), seqs[:0]
		for _, r := range runs {
			for i := range uint64(r.Count) {
				seqs = append(seqs, r.First+i)
			}
		}
		if failed := q.Finish(h, seqs, nil); len(seqs) != f.batch || failed != nil {
			tb.Fatalf("took %d, and failed to finish %v", len(seqs), failed)
		}
	}
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	for _, f := range flows {
		t.Run(f.name, func(t *testing.T) {
			if allocs := testing.AllocsPerRun(200, f.start(t)); allocs != 0 {
				t.Errorf("%v allocations a batch", allocs)
			}
		})
	}
}

// Each sweep asks this of every segment.
func TestFindingSpentMessagesVisitsNoLease(t *testing.T) {
	const segment = 1000
	for _, inFlight := range []int{10 * segment, 100 * segment} {
		q, holders := filled(uint64(inFlight), Rules{AtMostOnce: true}), make([]Holder, 10)
		first := q.Floor() + segment
		for i := range inFlight {
			q.Take(&holders[i%len(holders)], 1, int64(i), 1<<50, nil)
		}
		// With the leases gone, an answer that walked them would be wrong.
		var bare Queue
		bare.leases.spent = q.leases.spent
		steps := 0
		for range bare.Spent(first, first+segment) {
			steps++
		}
		if n := bare.CountSpent(first, first+segment); n != segment || steps != 1 {
			t.Errorf("with %d in flight, a segment has %d spent messages, found in %d steps", inFlight, n, steps)
		}
	}
}

func TestWatchNamesOnlyTheHoldersAffected(t *testing.T) {
	const n = 1000
	q, holders := filled(n, Rules{}), make([]Holder, n)
	for i := range holders {
		holders[i].ID = uint64(i)
		q.Take(&holders[i], 1, 1, int64(100+i), nil)
	}
	want := func(what string, f func(), ids ...uint64) {
		t.Helper()
		var got []uint64
		for _, h := range q.Watch(f) {
			got = append(got, h.ID)
		}
		if slices.Sort(got); !slices.Equal(got, ids) {
			t.Errorf("%s: holders %v, want %v", what, got, ids)
		}
	}
	first := q.Floor()
	want("nothing", func() {})
	want("drop", func() { q.Drop(first+500, first+501) }, 500)
	want("timeout", func() { q.Expire(102) }, 0, 1)
	want("requeue", func() { q.Requeue(&holders[7], first+7, 102, 0) }, 7)
	q.Drop(first, first+n-2)
	want("reset", func() { q.Reset(New(first)) }, n-2, n-1)
}

func BenchmarkFlow(b *testing.B) {
	for _, f := range flows {
		b.Run(f.name, func(b *testing.B) {
			batch := f.start(b)
			for b.Loop() {
				batch()
			}
			b.ReportMetric(float64(b.N*f.batch)/b.Elapsed().Seconds(), "msgs/s")
		})
	}
}

// deferred returns a queue of n messages with scattered due times.
func deferred(n uint64) *Queue {
	q, rng := New(0), rand.New(rand.NewPCG(1, 2))
	for seq := range n {
		q.AddWith(seq, seq+1, Tags{Due: 1 + rng.Int64N(1<<40)})
	}
	return q
}

func heapBytes() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestDeferredMemory(t *testing.T) {
	const n = 100_000
	before := heapBytes()
	q := deferred(n)
	if each := (heapBytes() - before) / n; each > 24 || q.Counts().Deferred != n {
		t.Errorf("%d deferred messages take %d bytes each", q.Counts().Deferred, each)
	}
	runtime.KeepAlive(q)
}

func BenchmarkTenMillionDeferred(b *testing.B) {
	const n = 10_000_000
	before := heapBytes()
	q := deferred(n)
	each := float64(heapBytes()-before) / n
	b.Run("snapshot under the lock", func(b *testing.B) {
		for b.Loop() {
			q.Snapshot()
		}
		b.ReportMetric(each, "heap-B/msg")
	})
	b.Run("save and load", func(b *testing.B) {
		for b.Loop() {
			var ld Loader
			for frame := range q.Snapshot() {
				if err := ld.Apply(frame); err != nil {
					b.Fatal(err)
				}
			}
			ld.Queue()
		}
	})
	b.Run("come due, take and finish", func(b *testing.B) {
		var h Holder
		var runs []Run
		for b.Loop() {
			now, _ := q.NextWake()
			q.Expire(now)
			for _, r := range q.Take(&h, 1, now, 100, runs[:0]) {
				q.Finish(&h, []uint64{r.First}, nil)
			}
		}
	})
}
