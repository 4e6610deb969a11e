package journal

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

const path = "/c.journal"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func replace(f *File, frames ...string) error {
	return f.Replace(func(yield func([]byte) bool) {
		for _, frame := range frames {
			if !yield([]byte(frame)) {
				return
			}
		}
	})
}

func open(t testing.TB, fsys vfs.FS) (f *File, cond Condition, frames []string) {
	t.Helper()
	f, cond, err := Open(fsys, path, Channel, func(frame []byte) error {
		frames = append(frames, string(frame))
		return nil
	})
	must(t, err)
	return f, cond, frames
}

func wantFrames(t *testing.T, fsys vfs.FS, want ...string) *File {
	t.Helper()
	f, cond, got := open(t, fsys)
	if cond != Whole || !slices.Equal(got, want) {
		t.Fatalf("found %v with %q, want %q", cond, got, want)
	}
	return f
}

func contents(t testing.TB, fsys vfs.FS, name string) []byte {
	t.Helper()
	data, err := vfs.ReadFile(fsys, name)
	must(t, err)
	return data
}

// sample is a snapshot of two frames and then three deltas.
var sample = []string{"snap", "shot", "one", "", "three"}

func writeSample(t testing.TB) *faultfs.FS {
	fsys := faultfs.New()
	f := New(fsys, path, Channel)
	must(t, replace(f, sample[:2]...))
	for _, frame := range sample[2:] {
		must(t, f.Append([]byte(frame)))
	}
	must(t, f.Close())
	return fsys
}

// wholeFrames returns how many frames of the sample end by offset.
func wholeFrames(offset int) int {
	end := fileHeaderSize
	for i, frame := range sample {
		if end += frameHeaderSize + len(frame); end > offset {
			return i
		}
	}
	return len(sample)
}

func TestLife(t *testing.T) {
	fsys := faultfs.New()
	f, cond, _ := open(t, fsys)
	if err := f.Append(nil); cond != Absent || !f.NeedsReplace() || !errors.Is(err, ErrNeedsReplace) {
		t.Fatalf("a new journal is %v, and Append gives %v", cond, err)
	}
	must(t, replace(f, "a"))
	must(t, f.Append([]byte("b")))
	must(t, f.Close())
	if err := replace(f, "late"); !errors.Is(err, fs.ErrClosed) || fsys.Handles() != 0 {
		t.Fatalf("after Close: %v, with %d files open", err, fsys.Handles())
	}

	fsys = fsys.Crash(0)
	f = wantFrames(t, fsys, "a", "b")
	must(t, f.Append(make([]byte, slackBytes/2)))
	if f.NeedsReplace() {
		t.Error("wants a snapshot too soon")
	}
	must(t, f.Append(make([]byte, slackBytes)))
	if !f.NeedsReplace() || f.Size() != fsys.Used() {
		t.Errorf("wants no snapshot at %d of %d bytes", f.Size(), fsys.Used())
	}
	must(t, f.Remove())
	if files := fsys.Crash(0).Files(); len(files) != 0 {
		t.Errorf("Remove left %v", files)
	}
}

func TestPowerCutAtEveryCall(t *testing.T) {
	long := func(s string) string { return strings.Repeat(s, 700) }
	steps := []string{"replace", long("a"), "b", "sync", long("c"), "d", long("e"), "replace", "f", "sync", long("g"), "h"}
	for cut, finished := 0, false; !finished; cut++ {
		fsys := faultfs.New()
		fsys.CutAt(cut)
		f := New(fsys, path, Channel)
		allowed := [][]string{nil} // the states since the last that is durable
		finished = true
		for i, step := range steps {
			var err error
			switch step {
			case "replace":
				allowed = append(allowed, []string{long("s"), string(rune('A' + i))})
				err = replace(f, allowed[len(allowed)-1]...)
			case "sync":
				err = f.Sync()
			default:
				allowed = append(allowed, slices.Concat(allowed[len(allowed)-1], []string{step}))
				err = f.Append([]byte(step))
			}
			if err != nil {
				finished = false
				break
			}
			if step == "replace" || step == "sync" {
				allowed = allowed[len(allowed)-1:]
			}
		}
		for seed := range uint64(12) {
			after := fsys.Crash(seed)
			f, cond, got := open(t, after)
			if cond > Whole || !slices.ContainsFunc(allowed, func(want []string) bool { return slices.Equal(got, want) }) {
				t.Fatalf("cut %d, seed %d: found %v with %d frames", cut, seed, cond, len(got))
			}
			if files := after.Files(); len(files) > 1 {
				t.Fatalf("cut %d, seed %d: litter in %v", cut, seed, files)
			}
			if cond == Whole {
				must(t, f.Append([]byte("next")))
				must(t, f.Sync())
				wantFrames(t, after.Crash(seed), append(got, "next")...)
			}
		}
	}
}

func TestSyncCoversWhatWasReplayed(t *testing.T) {
	fsys := faultfs.New()
	fsys.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.SyncDir {
			return syscall.EIO
		}
		return nil
	})
	if err := replace(New(fsys, path, Channel), "a"); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v", err)
	}
	fsys = fsys.Kill()
	must(t, wantFrames(t, fsys, "a").Append([]byte("b")))
	fsys = fsys.Kill()
	must(t, wantFrames(t, fsys, "a", "b").Sync())
	wantFrames(t, fsys.Crash(0), "a", "b")
}

func TestFlippedBitAtEveryByte(t *testing.T) {
	for offset := range contents(t, writeSample(t), path) {
		fsys := writeSample(t)
		fsys.FlipBit(path, int64(offset), offset%8)
		damaged := contents(t, fsys, path)
		f, cond, got := open(t, fsys)
		if n := wholeFrames(offset); n < 2 && cond != Unreadable || n >= 2 && (cond != Truncated || !slices.Equal(got, sample[:n])) {
			t.Fatalf("byte %d: found %v with %q", offset, cond, got)
		}
		if !errors.Is(f.Append(nil), ErrNeedsReplace) || !f.NeedsReplace() {
			t.Fatalf("byte %d: takes deltas after damage", offset)
		}
		must(t, replace(f, "new"))
		wantFrames(t, fsys, "new")
		if !bytes.Equal(contents(t, fsys, path+DamagedSuffix), damaged) {
			t.Fatalf("byte %d: the damaged bytes were not kept", offset)
		}
	}
}

func TestCutAtEveryByte(t *testing.T) {
	for size := range contents(t, writeSample(t), path) {
		fsys := writeSample(t)
		fsys.Truncate(path, int64(size))
		if n := wholeFrames(size); n >= 2 {
			wantFrames(t, fsys, sample[:n]...)
		} else if _, cond, _ := open(t, fsys); cond != Unreadable {
			t.Fatalf("%d bytes: found %v", size, cond)
		}
	}
}

func TestZeroedSectorIsDamageOnlyIfItWasSynced(t *testing.T) {
	for synced, want := range map[bool]Condition{false: Whole, true: Truncated} {
		fsys := faultfs.New()
		f := New(fsys, path, Channel)
		must(t, replace(f, "a"))
		must(t, f.Append(bytes.Repeat([]byte("b"), 3*sectorSize)))
		if synced {
			must(t, f.Sync())
		}
		must(t, f.Append([]byte("c")))
		fsys.Edit(path, func(data []byte) []byte {
			clear(data[sectorSize : 2*sectorSize])
			return data
		})
		if _, cond, got := open(t, fsys); cond != want || len(got) != 1 {
			t.Errorf("synced %v: found %v with %d frames, want %v", synced, cond, len(got), want)
		}
	}
}

func TestOpenErrorsLeaveTheFileAlone(t *testing.T) {
	header := func(h fileHeader) func(*faultfs.FS) {
		return func(fsys *faultfs.FS) {
			fsys.Edit(path, func(data []byte) []byte { return append(h.append(nil), data[fileHeaderSize:]...) })
		}
	}
	for _, tc := range []struct {
		want    string
		prepare func(*faultfs.FS)
	}{
		{"version 2 is newer", header(fileHeader{version + 1, Channel, fileHeaderSize})},
		{"of kind 2", header(fileHeader{version, Topic, fileHeaderSize})},
		{syscall.EIO.Error(), func(fsys *faultfs.FS) { fsys.Fail(syscall.EIO, faultfs.Read) }},
		{syscall.EMFILE.Error(), func(fsys *faultfs.FS) { fsys.Fail(syscall.EMFILE, faultfs.Open) }},
		{"frame at byte 20: unknown frame", func(*faultfs.FS) {}},
	} {
		t.Run(tc.want, func(t *testing.T) {
			fsys := writeSample(t)
			tc.prepare(fsys)
			changes := []faultfs.Kind{faultfs.Write, faultfs.Truncate, faultfs.Rename, faultfs.Remove}
			before := fsys.Ops(changes...)
			_, _, err := Open(fsys, path, Channel, func([]byte) error { return errors.New("unknown frame") })
			if err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v", err)
			}
			if fsys.Ops(changes...) != before || fsys.Handles() != 0 {
				t.Errorf("it changed files, or left %d open", fsys.Handles())
			}
		})
	}
}

func TestFailureNeedsReplace(t *testing.T) {
	for _, tc := range []struct {
		name string
		kind faultfs.Kind
		call func(*File) error
	}{
		{"append", faultfs.Write, func(f *File) error { return f.Append([]byte("lost")) }},
		{"sync", faultfs.Sync, (*File).Sync},
		{"snapshot write", faultfs.Write, func(f *File) error { return replace(f, "lost") }},
		{"snapshot sync", faultfs.Sync, func(f *File) error { return replace(f, "lost") }},
		{"snapshot rename", faultfs.Rename, func(f *File) error { return replace(f, "lost") }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			fsys := writeSample(t)
			f := wantFrames(t, fsys, sample...)
			fsys.Fail(syscall.ENOSPC, tc.kind)
			if err := tc.call(f); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("got %v", err)
			}
			fsys.SetFault(nil)
			if !f.NeedsReplace() || !errors.Is(f.Append(nil), ErrNeedsReplace) || !errors.Is(f.Sync(), ErrNeedsReplace) {
				t.Error("it goes on as if nothing had failed")
			}
			if files := fsys.Files(); len(files) != 1 {
				t.Errorf("litter in %v", files)
			}
			wantFrames(t, fsys, sample...)
			must(t, replace(f, "a"))
			must(t, f.Append([]byte("b")))
			must(t, f.Sync())
			wantFrames(t, fsys.Crash(0), "a", "b")
		})
	}
}

func TestSyncDoesNotBlockAppend(t *testing.T) {
	fsys := writeSample(t)
	f := wantFrames(t, fsys, sample...)
	syncing, proceed, done := make(chan struct{}), make(chan struct{}), make(chan error)
	fsys.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync {
			close(syncing)
			<-proceed
		}
		return nil
	})
	go func() { done <- f.Sync() }()
	<-syncing
	must(t, f.Append([]byte("meanwhile")))
	close(proceed)
	must(t, <-done)
	fsys.SetFault(nil)

	before := fsys.Ops(faultfs.Sync)
	must(t, f.Sync())
	must(t, f.Sync())
	if n := fsys.Ops(faultfs.Sync) - before; n != 1 {
		t.Errorf("%d fsyncs for one new delta", n)
	}
}

func FuzzOpen(f *testing.F) {
	data := contents(f, writeSample(f), path)
	f.Add(data)
	f.Add(data[:len(data)-2])
	f.Add(slices.Concat(data, make([]byte, 600)))
	f.Add([]byte(magic))
	f.Fuzz(func(t *testing.T, data []byte) {
		fsys := faultfs.New()
		must(t, vfs.WriteFile(fsys, path, data))
		var frames []string
		j, cond, err := Open(fsys, path, Channel, func(frame []byte) error {
			frames = append(frames, string(frame))
			return nil
		})
		if err == nil && cond == Whole {
			must(t, j.Append([]byte("next")))
			wantFrames(t, fsys, append(frames, "next")...)
		} else if !bytes.Equal(contents(t, fsys, path), data) {
			t.Fatalf("found %v, %v, and changed the file", cond, err)
		}
	})
}
