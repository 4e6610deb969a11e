package diskqueue

import (
	"fmt"
	"slices"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// A cost is the file operations that some work took.
type cost struct{ opens, syncs, reads, bytesRead int }

func (r *rig) cost(work func()) (c cost) {
	r.disk.SetFault(func(op faultfs.Op) error {
		switch op.Kind {
		case faultfs.Open:
			c.opens++
		case faultfs.Sync, faultfs.SyncDir:
			c.syncs++
		case faultfs.Read:
			c.reads++
			c.bytesRead += op.Bytes
		}
		return nil
	})
	defer r.disk.SetFault(nil)
	work()
	return c
}

func TestFileOperations(t *testing.T) {
	r := newRig(t, segmentHeaderLen+10*stride(scanned))
	for _, step := range []struct {
		name string
		work func()
		want cost
	}{
		{"the first append", func() { r.fill(1, scanned) }, cost{opens: 1}},
		{"rolling", func() { r.fill(10, scanned) }, cost{opens: 1}},
		{"reading the tail", func() { r.readAll() }, cost{}},
		{"the first sync", func() { r.must(r.Sync()) }, cost{opens: 2, syncs: 6}},
		{"a later sync", func() { r.fill(1, scanned); r.must(r.Sync()) }, cost{syncs: 1}},
		{"a needless sync", func() { r.must(r.Sync()) }, cost{}},
		{"closing", func() { r.must(r.Close()) }, cost{}},
	} {
		if got := r.cost(step.work); got != step.want {
			t.Errorf("%s cost %+v, want %+v", step.name, got, step.want)
		}
	}
	if c := r.cost(func() { r.open(); r.must(r.Sync()); r.restart() }); c.syncs != 0 {
		t.Errorf("idle restarts cost %+v", c)
	}
	r.fill(1, scanned)
	r.disk = r.disk.Kill()
	if c := r.cost(r.open); c.syncs != 0 {
		t.Errorf("opening after a kill cost %+v", c)
	}
}

func TestReadsOfABacklog(t *testing.T) {
	t.Parallel()
	const count, size, tagged = 1200, 2000, 1100
	r := newRig(t, 0)
	r.cacheBytes = 1 << 20
	r.fill(tagged-1, size)
	_, err := r.Append([]Entry{{Time: tagged, Count: 1, Body: body(tagged, size), Tags: []byte("tag")}})
	r.must(err)
	r.fill(count-tagged, size)
	r.must(r.Sync())
	if n := len(r.active.tail); n != 0 {
		t.Errorf("%d bytes of points stay in memory", n)
	}
	r.disk = r.disk.Kill()

	const small = 2*pointSpacing + pagePoints*pointLen
	var spans []string
	for _, step := range []struct {
		name            string
		work            func()
		reads, maxBytes int
	}{
		{"opening", r.open, 5, 2 << 10},
		{"a random read", func() { _, err = r.NewReader().Get(700) }, 2, small},
		{"finding a time", func() { _, err = r.SeqAt(300) }, 2, small},
		{"walking", func() {
			err = r.Walk(5, 1150, func(s Span) error {
				spans = append(spans, fmt.Sprintf("%d-%d%s", s.First, s.End, s.Tags))
				return nil
			})
		}, 2, small},
		{"reading it all", func() { r.expect(0, run{1, count + 1}) }, 25, int(r.Bytes()) + 3*small},
	} {
		if c := r.cost(step.work); err != nil || c.reads > step.reads || c.bytesRead > step.maxBytes {
			t.Errorf("%s cost %+v (error %v), want at most %d reads of %d bytes", step.name, c, err, step.reads, step.maxBytes)
		}
	}
	if want := []string{"5-1100", "1100-1101tag", "1101-1150"}; !slices.Equal(spans, want) {
		t.Errorf("walked %v, want %v", spans, want)
	}
	if s := r.cache; s.bytes > s.limit || s.spareBytes > s.limit/2 {
		t.Errorf("%d bytes are cached and %d spare, with a limit of %d", s.bytes, s.spareBytes, s.limit)
	}
}

func TestQuietLogsKeepSmallBlocks(t *testing.T) {
	r := newRig(t, 0)
	if r.fill(3, 2000); r.cache.bytes > 8<<10 {
		t.Errorf("6 KB of messages take %d bytes of cache", r.cache.bytes)
	}
}

func TestSizeClass(t *testing.T) {
	last, lastCapacity := sizeClass(0)
	for n := 1; n <= MaxAppendBytes; n += n/64 + 1 {
		class, capacity := sizeClass(n)
		if capacity < n || capacity > max(n+n/4, minBlockBytes) || class >= sizeClasses || (class == last) != (capacity == lastCapacity) {
			t.Fatalf("sizeClass(%d) = %d, %d after %d, %d", n, class, capacity, last, lastCapacity)
		}
		last, lastCapacity = class, capacity
	}
}

// sink is a file system whose files drop what is written, without allocating.
type (
	sink     struct{ vfs.FS }
	sinkFile struct{ vfs.File }
)

func (s sink) Open(name string, flag int) (vfs.File, error) {
	f, err := s.FS.Open(name, flag)
	return sinkFile{f}, err
}

func (sinkFile) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

func TestAppendAndGetDoNotAllocate(t *testing.T) {
	for name, e := range map[string]Entry{
		"one small": {Count: 1, Body: body(0, 200), Tags: []byte("tag")},
		"a batch":   {Count: 200, Bodies: frame(slices.Repeat([][]byte{body(0, 200)}, 200)...)},
		"one large": {Count: 1, Body: body(0, 300<<10)},
	} {
		l, err := NewCache(CacheOptions{Bytes: 1 << 20}).Open(vfs.Limit(sink{vfs.Memory()}, 4), "/", Options{})
		if err != nil {
			t.Fatal(err)
		}
		reader, entries := l.NewReader(), []Entry{e}
		allocs := testing.AllocsPerRun(100, func() {
			seq, err := l.Append(entries)
			for ; err == nil && seq < l.Next(); seq++ {
				_, err = reader.Get(seq)
			}
			if reader.Release(); err != nil {
				t.Fatal(err)
			}
		})
		if allocs > 0 {
			t.Errorf("%s: %v allocations", name, allocs)
		}
	}
}

func TestReadingFilesDoesNotAllocate(t *testing.T) {
	fsys := vfs.Memory()
	r := &rig{t: t}
	var err error
	r.Log, err = NewCache(CacheOptions{Bytes: 64 << 10}).Open(fsys, "/", Options{})
	r.must(err)
	r.fill(500, 1000)
	reader, seq := r.NewReader(), uint64(0)
	allocs := testing.AllocsPerRun(200, func() {
		seq = (seq + 137) % 500
		_, err = reader.Get(seq + 1)
	})
	if allocs > 0 || err != nil {
		t.Errorf("%v allocations, and error %v", allocs, err)
	}
}
