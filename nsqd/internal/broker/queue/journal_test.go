package queue

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/protocol"
)

func TestDirty(t *testing.T) {
	for _, tc := range []struct {
		name   string
		change func(*Queue, *Holder)
		dirty  bool
	}{
		{"add", func(q *Queue, _ *Holder) { q.Add(10, 20) }, false},
		{"skip", func(q *Queue, _ *Holder) { q.Skip(20) }, false},
		{"touch", func(q *Queue, h *Holder) { q.Touch(h, 1, 50, 100, 900) }, false},
		{"failed finish", func(q *Queue, h *Holder) { q.Finish(h, []uint64{2}, nil) }, false},
		{"drop of nothing", func(q *Queue, _ *Holder) { q.Drop(7, 9) }, false},
		{"add with a delay", func(q *Queue, _ *Holder) { q.AddWith(10, 20, Tags{Due: 50}) }, true},
		{"take", func(q *Queue, h *Holder) { q.Take(h, 1, 1, 100, nil) }, true},
		{"finish", func(q *Queue, h *Holder) { q.Finish(h, []uint64{1}, nil) }, true},
		{"requeue", func(q *Queue, h *Holder) { q.Requeue(h, 1, 1, 50) }, true},
		{"refund", func(q *Queue, h *Holder) { q.Release(h, 1, true) }, true},
		{"drop", func(q *Queue, _ *Holder) { q.DropOldest(1) }, true},
		{"pause", func(q *Queue, _ *Holder) { q.SetPaused(true) }, true},
		{"reset", func(q *Queue, _ *Holder) { q.Reset(New(1)) }, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			q, h := filled(5, Rules{}), new(Holder)
			wantTake(t, q, h, 1, 1)
			frames := collect(q.Snapshot())
			if tc.change(q, h); q.Dirty() != tc.dirty {
				t.Errorf("Dirty is %v", q.Dirty())
			}
			got := load(t, append(frames, q.AppendDelta(nil)))
			if got.Cursor() != q.Cursor() || got.Paused() != q.Paused() || got.CountUnfinished(0, 99) != q.CountUnfinished(0, 99) {
				t.Errorf("loaded %v, want %v", everything(got), everything(q))
			}
		})
	}
}

func TestDeltaFollowsWhatChanged(t *testing.T) {
	q, h := New(1), new(Holder)
	q.AddWith(1, 10_000, Tags{Due: 500})
	q.Add(10_000, 1<<40)
	q.Take(h, 100_000, 1, 100, nil)
	q.AppendDelta(nil)
	q.Drop(10_000, 60_000)
	q.Requeue(h, 70_000, 1, 50)
	if delta := q.AppendDelta(nil); len(delta) > 40 {
		t.Errorf("the delta has %d bytes", len(delta))
	}
}

// TestManyNotes takes the note table through splits and shared leaves, which
// the model's few messages never reach.
func TestManyNotes(t *testing.T) {
	const n = 20_000
	rng := rand.New(rand.NewPCG(1, 2))
	q, h := New(1<<32-n/2), new(Holder)
	first := q.Cursor()
	q.Add(first, first+n)
	q.Take(h, n, 1, 1<<40, nil)
	dues := map[uint64]int64{}
	check := func(q *Queue, dues map[uint64]int64) {
		t.Helper()
		got := map[uint64]int64{}
		for it := range q.Items(Deferred) {
			got[it.Seq] = it.Until
		}
		if !maps.Equal(got, dues) || q.Counts().Deferred != len(dues) {
			t.Fatalf("%d are deferred, want %d, or their times differ", len(got), len(dues))
		}
		if wake, _ := q.NextWake(); len(dues) > 0 && wake != slices.Min(slices.Collect(maps.Values(dues))) {
			t.Fatalf("wakes at %d", wake)
		}
	}
	requeue := func(offsets []int) {
		for _, i := range offsets {
			delay := 1 + rng.Int64N(1<<30)
			q.Requeue(h, first+uint64(i), 1, delay)
			dues[first+uint64(i)] = 1 + delay
		}
	}
	offsets := rng.Perm(n)
	requeue(offsets[n/4:])
	snapshot, saved := q.Snapshot(), maps.Clone(dues)

	read := make(chan [][]byte)
	go func() { read <- collect(snapshot) }() // as the broker does, without the lock
	requeue(offsets[:n/4])
	for now := int64(1 << 28); len(dues) > 0; now += 1 << 28 {
		for _, i := range offsets[:200] {
			q.Drop(first+uint64(i), first+uint64(i)+1)
			delete(dues, first+uint64(i))
		}
		offsets = offsets[200:]
		check(q, dues)
		q.Expire(now)
		maps.DeleteFunc(dues, func(_ uint64, due int64) bool { return due <= now })
	}
	check(q, dues)

	frames := <-read
	check(load(t, collect(snapshot)), saved)
	check(load(t, frames), saved)
	if len(frames) < 3 {
		t.Errorf("the snapshot is only %d frames", len(frames))
	}
	if got := load(t, frames[:1]).Counts().Ready; got != n {
		t.Errorf("the first frame alone has %d messages, want all %d", got, n)
	}
}

func TestLoaderRefuses(t *testing.T) {
	for _, tc := range []struct {
		name  string
		frame []byte
		want  string
	}{
		{"empty", nil, "empty"},
		{"unknown kind", []byte{9}, "unknown kind 9"},
		{"unknown flag", []byte{kindState, 8, 0, 9, 0, 0}, "unknown flags"},
		{"priority of a finished message", []byte{kindState, flagPriorities, 0, 9, 0, 0, 1, 7, 0, 0}, "a priority for finished"},
		{"cut short", []byte{kindState, 0, 0, 9, 1}, "bad cursor or ranges"},
		{"falling cursor", []byte{kindState, 0, 0, 2, 0, 0}, "moves from 6 to 2"},
		{"message past the cursor", []byte{kindState, flagReset, 0, 9, 0, 1, 9, 0}, "past the cursor"},
		{"note on a finished message", []byte{kindNotes, 2, 1, 1, 0, 20, 1, 1, 0}, "finished messages"},
		{"note that says nothing", []byte{kindNotes, 2, 1, 0, 0}, "bad note"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			q := filled(5, Rules{})
			var ld Loader
			if err := ld.Apply(q.AppendDelta(nil)); err != nil {
				t.Fatal(err)
			}
			if err := ld.Apply(tc.frame); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
			if got := everything(ld.Queue()); !slices.Equal(got, everything(q)) {
				t.Errorf("the refused frame left %v", got)
			}
		})
	}
}

func FuzzLoader(f *testing.F) {
	q, h := filled(100, Rules{}), new(Holder)
	q.AddWith(200, 210, Tags{Due: 50, Attempts: 2, Priority: protocol.PriorityHigh})
	q.Take(h, 20, 1, 100, nil)
	frames := collect(q.Snapshot())
	q.Finish(h, []uint64{1, 2, 7}, nil)
	q.Requeue(h, 9, 1, 30)
	f.Add(frames[0], frames[1])
	f.Add(frames[0], q.AppendDelta(nil))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var ld Loader
		_, _ = ld.Apply(a), ld.Apply(b) // refused or not, the state must be sound
		q, h := ld.Queue(), new(Holder)
		want := q.Counts()
		if again := load(t, collect(q.Snapshot())); again.Counts() != want || again.Floor() != q.Floor() {
			t.Fatalf("saved %+v, loaded %+v", want, again.Counts())
		}
		if want.Ready >= 0 && want.Ready < 1<<40 {
			if q.Take(h, 300, 1, 100, nil); h.Held() != min(300, want.Ready) {
				t.Fatalf("took %d of %+v", h.Held(), want)
			}
		}
		q.Expire(1 << 62)
		if q.Drop(0, q.Cursor()); q.Counts() != (Counts{}) {
			t.Fatalf("%+v are left", q.Counts())
		}
	})
}

// TestDeltaBytes pins the example in docs/storage-journals.md.
func TestDeltaBytes(t *testing.T) {
	q, h := filled(5, Rules{}), new(Holder)
	q.Snapshot()
	wantTake(t, q, h, 3, 1, 2, 3)
	q.Finish(h, []uint64{1, 2}, nil)
	want := []byte{1, 0, 0, 6, 3, 1, 0, 1, 3, 0, 6, 1, 1, 0}
	if got := q.AppendDelta(nil); !slices.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}
