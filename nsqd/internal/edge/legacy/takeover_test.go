package legacy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func TestTakeOverKeepsEverything(t *testing.T) {
	fsys := stock.disk(t)
	for range 2 { // the second finds nothing to do
		mustTakeOver(t, fsys, "data")
		expect(t, "messages", contents(t, fsys, "data"), stockQueues)
	}
	originals := filesIn(t, fsys, "data/nsq-originals")
	delete(originals, progressName)
	expect(t, "originals", originals, stock)
	names, _ := fsys.List("data")
	expect(t, "directory", names, []string{"nsq-originals", "nsqd.dat", "topics"})
}

func TestEveryDirectoryGetsTheGuard(t *testing.T) {
	fsys := files{}.disk(t)
	mustTakeOver(t, fsys, "data")
	text := filesIn(t, fsys.Crash(0), "data")["nsqd.dat"]
	if _, err := parseCatalog([]byte(text)); err == nil || !strings.Contains(text, "nsqctl export") {
		t.Errorf("nsqd.dat holds %q", text)
	}
}

func TestOddDirectories(t *testing.T) {
	const meta, first = "t.diskqueue.meta.dat", "t.diskqueue.000000.dat"
	badID := strings.Replace(records("xx"), "abcdef", "ZZZZZZ", 1)
	for _, tc := range []struct {
		name  string
		files files
		want  queues
		log   string
	}{
		{"a torn record ends only its segment",
			files{meta: "2\n0,0\n1,32\n", first: records("m1", "m2")[:60], "t.diskqueue.000001.dat": records("m3")},
			queues{"t": {"m1", "m3"}}, "offset=32 next_offset=60"},
		{"a stray byte costs no record",
			files{meta: "2\n0,0\n0,99\n", first: records("m1") + "\xff" + records("m2")}, queues{"t": {"m1", "m2"}}, "torn or damaged"},
		{"each damaged record costs only itself",
			files{meta: "6\n0,0\n0,192\n", first: strings.Repeat("\x00", 32) + records("m2", "m3") + "\x7f" + records("m4", "m5", "m6")[1:]},
			queues{"t": {"m2", "m3", "m5", "m6"}}, "offset=96 next_offset=128"},
		{"a size that has grown hides no record",
			files{meta: "3\n0,0\n0,96\n", first: "\x00\x00\x00\x1f" + records("m1", "m2", "m3")[4:]},
			queues{"t": {"m1\x00\x00\x00", "m2", "m3"}}, "next_offset=32"},
		{"a header within a damaged record's body is no record",
			files{first: "\x7f" + records(records("in")+strings.Repeat("-", 40), "m2")[1:]}, queues{"t": {"m2"}}, "torn or damaged"},
		{"past the write position only well-formed ids count",
			files{meta: "1\n0,0\n0,32\n", first: badID + records("m1") + badID}, queues{"t": {"xx", "m1"}}, "offset=64"},
		{"consumed and missing segments are skipped",
			files{meta: "1\n1,32\n3,0\n", first: records("m0"), "t.diskqueue.000002.dat": records("m1")}, queues{"t": {"m1"}}, ""},
		{"segments go by number",
			files{"t.diskqueue.1000000.dat": records("m2"), "t.diskqueue.999999.dat": records("m1")}, queues{"t": {"m1", "m2"}}, "no usable meta"},
		{"a garbled meta file loses nothing", files{meta: "1\n0,-5\n", first: records("m1")}, queues{"t": {"m1"}}, "no usable meta"},
		{"a .bad file is reported", files{first + ".bad": records("m1")}, queues{}, first + ".bad"},
		{"an ephemeral topic's channel is reported", files{"t#ephemeral:c.diskqueue.000000.dat": records("m1")}, queues{}, "ephemeral"},
		{"an unlisted queue comes in, unless it is empty",
			files{"nsqd.dat": "{}", "x.diskqueue.y;c.diskqueue.000000.dat": records("m1"), meta: "0\n0,32\n0,32\n", first: records("m0")},
			queues{"x.diskqueue.y": nil, "x.diskqueue.y:c": {"m1"}}, "does not list"},
		{"a topic's queue feeds all its channels",
			files{"nsqd.dat": `{"topics":[{"name":"t","channels":[{"name":"a"},{"name":"b"}]}]}`, first: records("m2"), "t:b.diskqueue.000000.dat": records("m1")},
			queues{"t": nil, "t:a": {"m2"}, "t:b": {"m1", "m2"}}, ""},
		{"an old catalog is read, and a bad name skipped",
			files{"nsqd.42.dat": `{"topics":[{"name":"..","paused":true},{"name":"a/b"}]}`}, queues{".. (paused)": nil}, "a/b"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			fsys := tc.files.disk(t)
			if log := mustTakeOver(t, fsys, "data"); !strings.Contains(log, tc.log) {
				t.Errorf("the log lacks %q:\n%s", tc.log, log)
			}
			expect(t, "messages", contents(t, fsys, "data"), tc.want)
		})
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	for cause, given := range map[string]files{
		"free bytes":      stock,
		"not NSQ's list":  {"nsqd.dat": ""},
		"several nodes' ": {"nsqd.1.dat": "{}", "nsqd.2.dat": "{}"},
	} {
		fsys := given.disk(t)
		fsys.SetCapacity(fsys.Used() + 400)
		if _, err := takeOver(t, fsys, "data"); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
		expect(t, cause, filesIn(t, fsys, "data"), given)
	}
}

func TestTakeOverStopsWhenAsked(t *testing.T) {
	fsys := stock.disk(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := TakeOver(ctx, Options{FS: fsys, Dir: "data", Logger: slog.New(slog.DiscardHandler)}); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	if _, err := Export(t.Context(), ExportOptions{FS: fsys, Dir: "data"}); err == nil || !strings.Contains(err.Error(), "not finished") {
		t.Errorf("an export meanwhile gave %v", err)
	}
	mustTakeOver(t, fsys, "data")
	expect(t, "messages", contents(t, fsys, "data"), stockQueues)
}

// interruptEach cuts the power during work, and shows check each disk that is
// left. It cuts before each sync, where most is at stake. With
// MILLRACE_EXHAUSTIVE set it cuts before every file operation, tries several
// parts of what was not synced, and tries a plain kill too.
func interruptEach(t *testing.T, start *faultfs.FS, work func(*faultfs.FS) error, check func(when string, left *faultfs.FS)) {
	exhaustive := os.Getenv("MILLRACE_EXHAUSTIVE") != ""
	for n := int64(1); ; n++ {
		fsys := start.Crash(0)
		var seen atomic.Int64
		fsys.SetFault(func(op faultfs.Op) error {
			if exhaustive || op.Kind == faultfs.Sync || op.Kind == faultfs.SyncDir {
				seen.Add(1)
			}
			if seen.Load() >= n {
				fsys.CutAt(0)
				return faultfs.ErrPowerCut
			}
			return nil
		})
		if err := work(fsys); seen.Load() < n {
			must(t, err)
			check("after the end", fsys.Crash(0))
			return
		}
		seeds := []int64{n}
		if exhaustive {
			seeds = []int64{0, n, n + 1000, n + 2000}
			check(fmt.Sprint("killed at point ", n), fsys.Kill())
		}
		for _, seed := range seeds {
			check(fmt.Sprint("cut at point ", n, ", seed ", seed), fsys.Crash(uint64(seed)))
		}
	}
}

func expectResumes(t *testing.T, when string, left *faultfs.FS) {
	t.Helper()
	if found := filesIn(t, left, "data"); found["nsqd.dat"] != guard {
		for name, want := range stock {
			expect(t, when+": unguarded "+name, found[name], want)
		}
	}
	if _, err := takeOver(t, left, "data"); err != nil {
		t.Fatalf("%s: %v", when, err)
	}
	got, repeats := contents(t, left.Crash(0), "data").withoutRepeats()
	if expect(t, when, got, stockQueues); repeats > testBatch {
		t.Fatalf("%s: %d repeats", when, repeats)
	}
}

func TestTakeOverSurvivesAPowerCutAnywhere(t *testing.T) {
	t.Parallel()
	interruptEach(t, stock.disk(t),
		func(fsys *faultfs.FS) error { _, err := takeOver(t, fsys, "data"); return err },
		func(when string, left *faultfs.FS) { expectResumes(t, when, left) })
}

func TestTakeOverResumesAfterAFailedRead(t *testing.T) {
	fsys := stock.disk(t)
	fsys.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Read && strings.HasSuffix(op.Name, "000004.dat") {
			return syscall.EIO
		}
		return nil
	})
	if _, err := takeOver(t, fsys, "data"); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v, want the read's error", err)
	}
	expectResumes(t, "after EIO", fsys.Kill())
}

// FuzzStockFiles checks that NSQ's files either are refused untouched, or are
// taken over and kept as they were.
func FuzzStockFiles(f *testing.F) {
	f.Add(stock["nsqd.dat"], "2\n0,32\n0,64\n", records("m1", "m2", ""))
	f.Add("null", "-1\n9,9\n0,0\n", "\x7f\xff\xff\xff"+records("m1"))
	f.Add(`{"topics":[{"name":"t","channels":[{"name":""},{"name":"a#ephemeral"}]}]}`, "", records("m1")[:31])
	f.Add("{", "", "")
	f.Fuzz(func(t *testing.T, list, meta, segment string) {
		if strings.HasPrefix(list, guardMagic) || strings.HasPrefix(list, format1Magic) {
			t.Skip("not NSQ's")
		}
		given := files{"nsqd.dat": list, "t:a.diskqueue.meta.dat": meta, "t:a.diskqueue.000000.dat": segment}
		fsys, kept := given.disk(t), "data/nsq-originals"
		_, unparsable := parseCatalog([]byte(list))
		if _, err := takeOver(t, fsys, "data"); (err == nil) != (unparsable == nil) {
			t.Fatalf("got %v, though parsing the catalog gave %v", err, unparsable)
		} else if err != nil {
			kept = "data"
		}
		got := filesIn(t, fsys, kept)
		delete(got, progressName)
		expect(t, kept, got, given)
	})
}
