package diskqueue

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// newKeyedRig returns a rig whose tags are keys with commas between them.
func newKeyedRig(t testing.TB, segmentBytes int64) *rig {
	r := newRig(t, segmentBytes)
	r.options.Keys = func(dst [][]byte, tags []byte) [][]byte {
		return slices.AppendSeq(dst, bytes.FieldsFuncSeq(tags, func(c rune) bool { return c == ',' }))
	}
	r.restart()
	return r
}

// keysOf is the tags that fillKeyed gives a message: none, or a key of its own
// and one that many have, some of them twice.
func keysOf(seq uint64) string {
	switch seq % 10 {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("own-%d,shared-%d,shared-%[2]d", seq, seq%3)
	}
	return fmt.Sprintf("own-%d,shared-%d", seq, seq%3)
}

func (r *rig) fillKeyed(n, size int) {
	r.t.Helper()
	for range n {
		_, err := r.Append([]Entry{{Tags: []byte(keysOf(r.Next())), Count: 1, Body: body(r.Next(), size)}})
		r.must(err)
	}
}

func (r *rig) indexKeys() {
	for r.IndexKeys() {
	}
}

func (r *rig) walkKey(key string, within run) (found []uint64) {
	r.t.Helper()
	next, err := r.WalkKey(key, within.first, within.end, math.MaxInt64, func(s Span) error {
		for seq := s.First; seq < s.End; seq++ {
			found = append(found, seq)
		}
		return nil
	})
	if err != nil || next != within.end {
		r.t.Fatalf("WalkKey(%q, %v) = %d, %v", key, within, next, err)
	}
	return found
}

// expectKey compares a look-up with what fillKeyed stored and the log still holds.
func (r *rig) expectKey(key string, within run) {
	r.t.Helper()
	got := r.walkKey(key, within)
	var want []uint64
	for first, end := range r.Ranges(within.first, within.end) {
		for seq := first; seq < end; seq++ {
			if slices.Contains(strings.Split(keysOf(seq), ","), key) {
				want = append(want, seq)
			}
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("key %q in %v: got %d messages, want %d\n%v\n%v", key, within, len(got), len(want), got, want)
	}
}

var everything = run{0, math.MaxUint64}

// bytesRead returns how much f reads of the log's files.
func (r *rig) bytesRead(f func()) (n int) {
	r.disk.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Read {
			n += op.Bytes
		}
		return nil
	})
	defer r.disk.SetFault(nil)
	f()
	return n
}

func TestKeysAreFoundWhateverHappens(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newKeyedRig(t, []int64{100 << 10, 3 << 20}[seed%2])
		sealed := func(f func(Segment)) {
			if all := r.Segments(); len(all) > 0 {
				if s := all[random.IntN(len(all))]; s.Sealed {
					f(s)
				}
			}
		}
		for range 40 {
			switch random.IntN(12) {
			case 0:
				r.must(r.Sync())
			case 1:
				r.restart()
			case 2:
				r.crash(random.Uint64())
			case 3:
				r.must(r.Roll())
			case 4:
				sealed(func(s Segment) { r.must(r.Rewrite(s.First, func(uint64) bool { return random.IntN(4) > 0 })) })
			case 5:
				sealed(func(s Segment) { r.must(r.Remove(s.First)) })
			case 6:
				for _, name := range r.files(keysSuffix) {
					r.disk.Edit(name, func(b []byte) []byte { return spoil(random, b) })
				}
			default:
				r.fillKeyed(random.IntN(150), 6<<10)
				if random.IntN(4) > 0 {
					r.indexKeys()
				}
			}
			some := r.End() - random.Uint64N(min(r.End(), 300))
			r.expectKey(fmt.Sprint("own-", some), everything)
			r.expectKey(fmt.Sprint("shared-", some%3), run{some, some + 100})
		}
		r.expectKey("shared-1", everything)
		r.restart()
		if indexes, segments := len(r.files(keysSuffix)), len(r.files(segmentSuffix)); indexes > segments {
			t.Errorf("seed %d: %d key indexes for %d segments", seed, indexes, segments)
		}
	}
}

func spoil(random *rand.Rand, b []byte) []byte {
	if len(b) == 0 {
		return b
	}
	switch at := random.IntN(len(b)); random.IntN(3) {
	case 0:
		b[at] ^= 1 << random.IntN(8)
	case 1:
		clear(b[at:min(at+sectorLen, len(b))])
	default:
		b = b[:at]
	}
	return b
}

func TestNoFlippedBitHidesAKey(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 0)
	r.fillKeyed(80, 1<<10)
	r.must(r.Roll())
	r.indexKeys()
	name := r.file(1, keysSuffix)
	sound := r.contents()[name]
	if len(sound) == 0 || strings.Contains(sound, "shared") {
		t.Fatalf("the index is %q", sound)
	}
	for at := 0; at < len(sound); at += 3 { // no field is shorter
		spoilt := []byte(sound)
		spoilt[at] ^= 1 << (at % 8)
		r.must(writeEnd(r.disk, name, spoilt, 0))
		r.expectKey("shared-2", everything)
	}
}

func TestLookUpReadsLittle(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 3<<20)
	for range 8 {
		r.fillKeyed(1000, 1000)
		r.indexKeys()
	}
	for _, s := range r.segments {
		k := r.openKeys(s)
		if k.close(); k.sealed && len(k.tables) != 1 {
			t.Errorf("sealed segment %d has %d tables", s.first, len(k.tables))
		}
	}
	cost := func() int {
		r.restart()
		return r.bytesRead(func() { r.expectKey("own-1234", everything) })
	}
	if n := cost(); n > 2*activeKeysBytes {
		t.Errorf("a look-up in %d bytes read %d", r.Bytes(), n)
	}

	// Data that has no index gets one at its first use, a bounded part at a time.
	for _, name := range r.files(keysSuffix) {
		r.must(r.disk.Remove(name))
	}
	r.restart()
	if next, err := r.WalkKey("none", 0, r.End(), 1, nil); err != nil || next != r.Segments()[1].First {
		t.Errorf("a look-up that may index one segment came to %d: %v", next, err)
	}
	r.expectKey("own-1234", everything)
	r.indexKeys()
	if n := cost(); n > 2*activeKeysBytes {
		t.Errorf("a look-up in rebuilt indexes read %d bytes", n)
	}
}

func TestKeyTablesAreBounded(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 0)
	const perEntry = 1000
	for n := range maxPostings/perEntry + 10 {
		_, err := r.Append([]Entry{{Tags: fmt.Append(bytes.Repeat([]byte("a,b,"), perEntry/2), n), Count: 2, Bodies: frame(nil, nil)}})
		r.must(err)
	}
	r.must(r.Roll())
	r.indexKeys()
	k := r.openKeys(r.segments[0])
	if k.close(); len(k.tables) != 2 || k.covered() != r.End() {
		t.Fatalf("the tables are %+v", k.tables)
	}
	if got := r.walkKey("a", everything); len(got) != int(r.End()-1) {
		t.Errorf("found %d of %d", len(got), r.End()-1)
	}
	if got := r.walkKey("530", run{1062, 2000}); !slices.Equal(got, []uint64{1062}) {
		t.Errorf("from the middle of a record: %v", got)
	}
}

func TestKeysOfMessagesThatAreBack(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 0)
	r.fillKeyed(100, 1<<10)
	r.must(r.Roll())
	r.must(r.Close())
	flip := func(b []byte) []byte { b[len(b)/3] ^= 1; return b }
	r.disk.Edit(r.file(1, segmentSuffix), flip)
	r.open()
	r.expectKey("shared-0", everything)
	lost := r.held()[0].end
	r.must(r.Close())

	r.disk.Edit(r.file(1, segmentSuffix), flip)
	r.must(r.disk.Remove(r.file(1, indexSuffix)))
	r.open()
	if got := r.walkKey(fmt.Sprint("own-", lost), everything); !slices.Equal(got, []uint64{lost}) {
		t.Errorf("got %v, want %d", got, lost)
	}
}

func TestKeysAreFoundWhileAllElseRuns(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 3<<20)
	var others sync.WaitGroup
	done := make(chan struct{})
	others.Go(func() {
		defer close(done)
		for round := range 10 {
			r.fillKeyed(100, 6<<10)
			if r.indexKeys(); round > 6 {
				r.must(r.Rewrite(1, func(seq uint64) bool { return seq%3 == 2 }))
			}
		}
	})
	for range 2 {
		others.Go(func() {
			for running := true; running; {
				select {
				case <-done:
					running = false
				default:
				}
				r.expectKey("shared-2", run{0, r.End()})
			}
		})
	}
	others.Wait()
	if r.output.Len() > 0 {
		t.Errorf("it logged %s", &r.output)
	}
}

func TestLogWithoutKeysHasNoKeyIndex(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 1<<20)
	r.options.OnKeysDue = func() { t.Error("it asked to be indexed") }
	r.restart()
	r.fill(30, 100<<10)
	r.must(r.Roll())
	if n := r.bytesRead(func() { r.walkKey("k", everything) }); n > 0 || len(r.files(keysSuffix)) > 0 {
		t.Errorf("a look-up read %d bytes, and left %v", n, r.files(keysSuffix))
	}
}

func TestKeysAreFoundOnAFullDisk(t *testing.T) {
	t.Parallel()
	r := newKeyedRig(t, 1<<20)
	r.fillKeyed(500, 6<<10)
	r.disk.Fail(syscall.ENOSPC, faultfs.Write)
	r.indexKeys()
	r.expectKey("shared-1", everything)
}
