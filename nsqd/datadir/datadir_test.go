package datadir

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/edge/legacy"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill leaves a channel with two ready messages and a deferred one.
func fill(t *testing.T, fsys vfs.FS, dir string) *node.Node {
	t.Helper()
	must(t, fsys.Mkdir(dir))
	must(t, legacy.TakeOver(t.Context(), legacy.Options{FS: fsys, Dir: dir, Logger: slog.New(slog.DiscardHandler)}))
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Offline, o.MinFreeBytes = fsys, dir, true, 0
	b, err := node.Open(o)
	must(t, err)
	for _, m := range []broker.Transfer{{Body: []byte("first")}, {Body: []byte("second")}, {Body: []byte("third"), Due: time.Now().Add(time.Hour)}} {
		must(t, b.Accept(broker.Shipment{Topic: "Orders", Channel: "mail", Messages: []broker.Transfer{m}}))
	}
	return b
}

func TestOnARealDirectory(t *testing.T) {
	dir := t.TempDir()
	if _, err := Inspect(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "no Millrace data") {
		t.Errorf("an empty directory gave %v", err)
	}
	must(t, fill(t, vfs.OS(), dir).Close())
	lock, err := vfs.Lock(dir)
	must(t, err)
	if _, err := Salvage(t.Context(), dir); !errors.Is(err, ErrInUse) {
		t.Errorf("a locked directory gave %v", err)
	}
	must(t, lock.Close())

	report, err := Verify(t.Context(), dir)
	must(t, err)
	if want := []Channel{{Name: "mail", Depth: 2, Deferred: 1}}; len(report.Damage) > 0 || !reflect.DeepEqual(report.Topics[0].Channels, want) {
		t.Errorf("got %+v", report)
	}
	out := filepath.Join(t.TempDir(), "new")
	done, err := Export(t.Context(), dir, ExportOptions{To: out})
	must(t, err)
	if _, err := os.Stat(filepath.Join(out, "nsqd.dat")); err != nil || done.Messages != 3 {
		t.Errorf("got %+v, %v", done, err)
	}
}

func TestACancelledMessageIsNeitherCountedNorExported(t *testing.T) {
	dir := t.TempDir()
	b := fill(t, vfs.OS(), dir)
	for _, topic := range []string{"Orders", "lone"} {
		must(t, b.PublishAtomic(topic, []broker.Publish{{Count: 1, Body: []byte("a"), Options: &broker.PublishOptions{Keys: []string{"k"}}}}))
		_, _, err := b.Cancel(topic, broker.Cancellation{Key: "k"})
		must(t, err)
	}
	must(t, b.Close())
	report, err := Verify(t.Context(), dir)
	if must(t, err); len(report.Damage) > 0 || report.Topics[0].Channels[0].Depth != 2 || report.Topics[1].Depth != 0 {
		t.Errorf("got %+v", report)
	}
	if done, err := Export(t.Context(), dir, ExportOptions{To: filepath.Join(t.TempDir(), "new")}); err != nil || done.Messages != 3 {
		t.Errorf("got %+v, %v", done, err)
	}
}

func TestACrashIsNotDamage(t *testing.T) {
	fsys := faultfs.New()
	fill(t, fsys, "/")
	report, err := survey(t.Context(), fsys.Crash(1), "/", verify)
	if must(t, err); len(report.Damage) > 0 || report.Topics[0].Channels[0].Depth != 2 {
		t.Errorf("got %+v", report)
	}
}

func TestVerifyFindsWhatSalvageRemoves(t *testing.T) {
	fsys := faultfs.New()
	must(t, fill(t, fsys, "data").Close())
	for _, name := range fsys.Files() {
		if strings.HasSuffix(name, ".seg") {
			fsys.Edit(name, func(b []byte) []byte { return bytes.Replace(b, []byte("second"), []byte("sec0nd"), 1) })
		} else if strings.HasSuffix(name, "mail.journal") {
			fsys.FlipBit(name, 2, 0)
		}
	}
	changes := func() int {
		return fsys.Ops(faultfs.Write, faultfs.Truncate, faultfs.Rename, faultfs.Remove, faultfs.Mkdir)
	}
	for _, step := range []struct {
		name          string
		method        method
		damage, aside int
	}{{"verify", verify, 2, 0}, {"salvage", salvage, 2, 2}, {"verify again", verify, 0, 2}, {"inspect", inspect, 0, 2}} {
		before := changes()
		report, err := survey(t.Context(), fsys, "data", step.method)
		must(t, err)
		if len(report.Damage) != step.damage || len(report.Aside) != step.aside {
			t.Errorf("%s: got %+v", step.name, report)
		}
		if c := report.Topics[0].Channels[0]; step.damage == 0 && (c.Depth != 1 || c.Deferred != 1) {
			t.Errorf("%s: the channel is %+v", step.name, c)
		}
		if changed := changes() != before; changed != step.method.repairs {
			t.Errorf("%s: changed files = %v", step.name, changed)
		}
	}
}

func TestAMissingFileIsDamage(t *testing.T) {
	const topic = "topics/topic-+orders.d"
	for _, tc := range []struct {
		file     string
		also     []string // files to remove with it, by their ends
		channels int
	}{
		{file: topic + "/channel-mail.journal", channels: 1},
		{file: topic + "/topic.journal", channels: 1},
		{file: topic + "/ledger.journal", channels: 1},
		{file: topic + "/staged", channels: 1},
		{file: topic + "/log.meta", also: []string{".seg"}, channels: 1},
		{file: topic},
	} {
		t.Run(filepath.Base(tc.file), func(t *testing.T) {
			fsys := faultfs.New()
			b := fill(t, fsys, "data")
			must(t, b.PublishAtomic("Orders", []broker.Publish{{Count: 1, Body: []byte("a"), Options: &broker.PublishOptions{Dedup: "a"}}}))
			b.Publish("Orders", []broker.Publish{{Count: 1, Body: []byte("b"), Options: &broker.PublishOptions{Prepare: "b"}}})
			orders, err := b.Topic("Orders")
			must(t, err)
			must(t, errors.Join(orders.SetPaused(false), b.Close()))
			for _, name := range fsys.Files() {
				for _, end := range tc.also {
					if strings.HasSuffix(name, end) && !strings.Contains(name, "staged") {
						must(t, fsys.Remove(name))
					}
				}
			}
			if path := filepath.Join("data", tc.file); fsys.Remove(path) != nil {
				must(t, vfs.RemoveAll(fsys, path))
			}
			for _, m := range []method{verify, inspect, salvage} {
				report, err := survey(t.Context(), fsys, "data", m)
				if must(t, err); len(report.Damage) != 1 || filepath.ToSlash(report.Damage[0].File) != tc.file {
					t.Fatalf("got %+v", report)
				}
			}
			report, err := survey(t.Context(), fsys, "data", verify)
			must(t, err)
			channels := 0
			for _, topic := range report.Topics {
				channels += len(topic.Channels)
			}
			if len(report.Damage) > 0 || channels != tc.channels {
				t.Errorf("after a salvage: got %+v", report)
			}
		})
	}
}
