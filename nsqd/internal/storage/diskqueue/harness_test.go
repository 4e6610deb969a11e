package diskqueue

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

const testDir = "/data/topic"

// A rig is a log on a faulty disk.
type rig struct {
	*Log
	t          testing.TB
	disk       *faultfs.FS
	options    Options
	cacheBytes int64
	output     bytes.Buffer // what was logged since the last open
}

func newRig(t testing.TB, segmentBytes int64) *rig {
	r := &rig{t: t, disk: faultfs.New(), options: Options{SegmentBytes: segmentBytes}}
	r.must(r.disk.Mkdir(testDir))
	r.must(r.disk.SyncDir("/"))
	r.open()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) tryOpen() (err error) {
	r.output.Reset()
	store := NewCache(CacheOptions{Bytes: r.cacheBytes, Logger: slog.New(slog.NewTextHandler(&r.output, nil))})
	r.Log, err = store.Open(r.disk, testDir, r.options)
	return err
}

func (r *rig) open()             { r.t.Helper(); r.must(r.tryOpen()) }
func (r *rig) restart()          { r.t.Helper(); r.must(r.Close()); r.open() }
func (r *rig) kill()             { r.t.Helper(); r.disk = r.disk.Kill(); r.open() }
func (r *rig) crash(seed uint64) { r.t.Helper(); r.disk = r.disk.Crash(seed); r.open() }

func (r *rig) file(first uint64, suffix string) string {
	return testDir + "/" + fileName(first, suffix)
}

func (r *rig) files(suffix string) []string {
	return slices.DeleteFunc(r.disk.Files(), func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

// contents returns every file's bytes.
func (r *rig) contents() map[string]string {
	all, disk := map[string]string{}, r.disk
	for _, name := range disk.Files() {
		disk.Edit(name, func(b []byte) []byte { all[name] = string(b); return b })
	}
	return all
}

// body is what fill stores at seq: text that names it.
func body(seq uint64, size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%19d,", seq), size/20+1)[:size]
}

// stride is the size of the record of one body.
func stride(size int) int64 { return int64(recordHeaderLen + sizeLen + size) }

// fill appends n messages one by one, each with its sequence as its time.
func (r *rig) fill(n, size int) {
	r.t.Helper()
	for range n {
		_, err := r.Append([]Entry{{Time: int64(r.Next()), Count: 1, Body: body(r.Next(), size)}})
		r.must(err)
	}
}

func frame(bodies ...[]byte) (b []byte) {
	for _, body := range bodies {
		b = append(be.AppendUint32(b, uint32(len(body))), body...)
	}
	return b
}

func (r *rig) held() (rs runs) {
	for first, end := range r.Ranges(0, math.MaxUint64) {
		rs = append(rs, run{first, end})
	}
	return rs
}

// readAll reads all that fill stored, checks it, and returns what was served.
func (r *rig) readAll() (served runs) {
	r.t.Helper()
	reader := r.NewReader()
	defer reader.Release()
	for _, held := range r.held() {
		for seq := held.first; seq < held.end; seq++ {
			m, err := reader.Get(seq)
			if errors.Is(err, ErrMissing) {
				continue
			}
			if err != nil || m.Seq != seq || len(m.Body) == 0 || !bytes.Equal(m.Body, body(seq, len(m.Body))) {
				r.t.Fatalf("Get(%d) = %+v, %v", seq, m, err)
			}
			served = served.add(run{seq, seq + 1})
		}
	}
	return served
}

// expect checks that exactly the given runs are served, with so many errors logged and counted.
func (r *rig) expect(errors int, want ...run) {
	r.t.Helper()
	if got := r.readAll(); !slices.Equal(got, want) || !slices.Equal(r.held(), want) {
		r.t.Fatalf("served %v and holds %v, want %v\n%s", got, r.held(), want, &r.output)
	}
	if n := strings.Count(r.output.String(), "level=ERROR"); n != errors || r.Damaged() != uint64(errors) {
		r.t.Fatalf("logged %d errors and counted %d, want %d\n%s", n, r.Damaged(), errors, &r.output)
	}
}
