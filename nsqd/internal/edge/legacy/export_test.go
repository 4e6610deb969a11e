package legacy

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

func millraceDisk(t *testing.T) *faultfs.FS {
	fsys := stock.disk(t)
	mustTakeOver(t, fsys, "data")
	must(t, fsys.Mkdir("out"))
	must(t, fsys.SyncDir("."))
	return fsys
}

func TestExportElsewhereWritesNSQsFormat(t *testing.T) {
	fsys := millraceDisk(t)
	before := filesIn(t, fsys, "data")
	var progress [2]int64
	o := ExportOptions{FS: fsys, Dir: "data", To: "out", Progress: func(done, total int64) { progress = [2]int64{done, total} }}
	got, err := Export(t.Context(), o)
	must(t, err)
	expect(t, "result", got, Exported{Topics: 2, Channels: 2, Messages: 6, Bytes: 6 * 32, Warnings: []string{}})
	expect(t, "progress", progress, [2]int64{6, 6})
	expect(t, "the source", filesIn(t, fsys, "data"), before)

	out := filesIn(t, fsys, "out")
	expect(t, "segment", out["lone.diskqueue.000000.dat"], strings.Replace(records("l1"), "0123456789abcdef", "0000000000000001", 1))
	expect(t, "meta", out["t:a.diskqueue.meta.dat"], "4\n0,0\n1,0\n")
	if _, err := Export(t.Context(), o); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("a second export gave %v", err)
	}
	mustTakeOver(t, fsys, "out")
	expect(t, "read back", contents(t, fsys, "out"), stockQueues)
}

func TestExportInPlaceAndBack(t *testing.T) {
	fsys := millraceDisk(t)
	o := ExportOptions{FS: fsys, Dir: "data"}
	for _, aside := range []string{"data/millrace-originals", "data/millrace-originals-2"} {
		got, err := Export(t.Context(), o)
		must(t, err)
		expect(t, "set aside", got.SetAside, aside)
		expect(t, "what is set aside", contents(t, fsys, aside), stockQueues)
		if _, err := Export(t.Context(), o); err == nil || !strings.Contains(err.Error(), "not Millrace's") {
			t.Errorf("an export of NSQ's directory gave %v", err)
		}
		mustTakeOver(t, fsys, "data")
		expect(t, "read back", contents(t, fsys, "data"), stockQueues)
	}
}

func TestExportSurvivesAPowerCutAnywhere(t *testing.T) {
	t.Parallel()
	export := func(fsys *faultfs.FS) error {
		_, err := Export(t.Context(), ExportOptions{FS: fsys, Dir: "data"})
		return err
	}
	interruptEach(t, millraceDisk(t), export, func(when string, left *faultfs.FS) {
		if filesIn(t, left, "data")["nsqd.dat"] == guard {
			must(t, export(left))
			left = left.Crash(0)
		}
		// Stock nsqd would see these files, and no others.
		visible := filesIn(t, left, "data")
		for name := range visible {
			if strings.Contains(name, "/") {
				delete(visible, name)
			}
		}
		fsys := visible.disk(t)
		mustTakeOver(t, fsys, "data")
		expect(t, when, contents(t, fsys, "data"), stockQueues)
	})
}

func TestExportReportsWhatItCannotHold(t *testing.T) {
	fsys := millraceDisk(t)
	b := open(t, fsys, "data")
	message := func(body string, change func(*broker.Transfer)) broker.Transfer {
		m := broker.Transfer{Body: []byte(body), Timestamp: 7, Attempts: 3}
		change(&m)
		return m
	}
	must(t, b.Accept(broker.Shipment{Topic: "t", Messages: []broker.Transfer{
		message("late", func(m *broker.Transfer) { m.Due = time.Now().Add(time.Hour) }),
		message("keyed", func(m *broker.Transfer) { m.Keys = []string{"k"} }),
		message("for b", func(m *broker.Transfer) { m.To = []string{"b"} }),
		message("for nobody", func(m *broker.Transfer) { m.To = []string{"gone"} }),
	}}))
	batch := []broker.Publish{
		{Count: 1, Body: []byte("staged"), Options: &broker.PublishOptions{Prepare: "x"}},
		{Count: 1, Body: make([]byte, stockMaxMsgSize+1)},
	}
	b.Publish("lone", batch)
	must(t, b.Close())

	got, err := Export(t.Context(), ExportOptions{FS: fsys, Dir: "data", To: "out"})
	must(t, err)
	want := []string{"at once: 1", "headers: 1", "they name: 1", "are gone: 1", "not committed: 1", "at least: 1048577"}
	expect(t, "number of warnings", len(got.Warnings), len(want))
	for i, suffix := range want {
		if !strings.HasSuffix(got.Warnings[i], suffix) {
			t.Errorf("warning %q, want one that ends in %q", got.Warnings[i], suffix)
		}
	}
	out := filesIn(t, fsys, "out")
	if !strings.HasSuffix(out["t:b.diskqueue.000000.dat"], "for b") || !strings.HasSuffix(out["t.diskqueue.000000.dat"], "keyed") {
		t.Errorf("the addressed message is not in its channel's queue alone")
	}
}
