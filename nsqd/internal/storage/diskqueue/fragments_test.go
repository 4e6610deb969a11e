package diskqueue

import (
	"fmt"
	"math"
	"slices"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// batch returns an entry of n bodies of 200 bytes, for the sequences from first on.
func batch(first uint64, n int, tags string) []Entry {
	e := Entry{Count: n, Tags: []byte(tags)}
	for i := range uint64(n) {
		e.Bodies = append(e.Bodies, frame(body(first+i, 200))...)
	}
	return []Entry{e}
}

// Each log has one slow reader, which holds no block between two messages.
func TestSlowReadersOfLargeBatches(t *testing.T) {
	const count, turns = 5000, 1000
	entries := batch(1, count, "")
	for _, logs := range []int{10, 100} {
		r := newRig(t, 0)
		var readers []*Reader
		for i := range logs {
			dir := fmt.Sprint("/data/", i)
			r.must(r.disk.Mkdir(dir))
			l, err := r.cache.Open(r.disk, dir, Options{})
			r.must(err)
			_, err = l.Append(entries)
			r.must(err)
			readers = append(readers, l.NewReader())
		}
		c := r.cost(func() {
			for seq := range uint64(turns) {
				for _, reader := range readers {
					_, err := reader.Get(seq + 1)
					r.must(err)
					reader.Release()
				}
			}
		})
		each := c.bytesRead / (logs * turns)
		if t.Logf("%d logs: %d bytes read for each message", logs, each); each > 1000 {
			t.Error("want at most 1,000")
		}
	}
}

func TestPowerCutKeepsALargeEntryWholeOrNotAtAll(t *testing.T) {
	for seed := range uint64(40) {
		r := newRig(t, 0)
		r.fill(1, 200)
		r.must(r.Sync())
		_, err := r.Append(batch(2, 200, "tags"))
		r.must(err)
		if seed%2 == 0 {
			r.crash(seed)
		} else {
			r.disk.Truncate(r.file(1, segmentSuffix), r.Bytes()-int64(seed)*1000)
			r.kill()
		}
		if got := r.readAll(); !slices.Equal(got, runs{{1, 2}}) && !slices.Equal(got, runs{{1, 202}}) {
			t.Errorf("seed %d: served %v", seed, got)
		}
	}
}

func TestEveryFragmentKnowsItsEntry(t *testing.T) {
	r := newRig(t, 0)
	_, err := r.Append(batch(1, 200, "tags"))
	r.must(err)
	r.must(r.Roll())
	r.must(r.Close())
	r.disk.FlipBit(r.file(1, segmentSuffix), 1000, 0)
	r.open()
	r.expect(1, run{42, 201})
	for range 2 {
		walked := uint64(0)
		r.must(r.Walk(0, math.MaxUint64, func(s Span) error {
			if walked += s.End - s.First; string(s.Tags) != "tags" || s.EntryFirst != 1 || s.EntryEnd != 201 {
				t.Errorf("walked %+v", s)
			}
			return nil
		}))
		if walked != r.held().count() {
			t.Errorf("walked %d messages of %v", walked, r.held())
		}
		r.must(r.Rewrite(1, func(seq uint64) bool { return seq%7 > 0 }))
	}
}

func TestStartWritesAgainWhatAFailedSyncDropped(t *testing.T) {
	r := newRig(t, 0)
	r.fill(1, 2000)
	r.must(r.Sync())
	r.fill(2, 2000)
	r.disk.Fail(syscall.EIO, faultfs.Sync)
	if r.Close() == nil {
		t.Fatal("the sync did not fail")
	}
	r.kill()
	r.must(r.Sync())
	r.crash(0)
	r.expect(0, run{1, 4})
}
