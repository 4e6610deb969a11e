package legacy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

const testBatch = 2

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// records spells out NSQ's format, apart from the code under test. Each message
// has the time 7 and 3 attempts.
func records(bodies ...string) (s string) {
	for _, body := range bodies {
		s += string(binary.BigEndian.AppendUint32(nil, uint32(26+len(body))))
		s += "\x00\x00\x00\x00\x00\x00\x00\x07" + "\x00\x03" + "0123456789abcdef" + body
	}
	return s
}

type files map[string]string

// stock is a directory with a little of everything, and stockQueues its messages.
var (
	stock = files{
		"nsqd.dat": `{"topics":[{"name":"t","paused":true,"channels":[{"name":"a","paused":true},{"name":"b"}]},` +
			`{"name":"lone","channels":null}],"version":"1.3.0"}`,
		"t:a.diskqueue.meta.dat":    "4\n3,32\n4,32\n",
		"t:a.diskqueue.000003.dat":  records("a0", "a1", "a2", "a3"),
		"t:a.diskqueue.000004.dat":  records("a4"),
		"t.diskqueue.meta.dat":      "1\n0,0\n0,32\n",
		"t.diskqueue.000000.dat":    records("t1"),
		"lone.diskqueue.meta.dat":   "1\n0,0\n0,32\n",
		"lone.diskqueue.000000.dat": records("l1"),
	}
	stockQueues = queues{
		"lone":         {"l1"},
		"t (paused)":   {"t1"},
		"t:a (paused)": {"a1", "a2", "a3", "a4"},
		"t:b":          nil,
	}
)

func (f files) disk(t testing.TB) *faultfs.FS {
	t.Helper()
	fsys := faultfs.New()
	must(t, fsys.Mkdir("data"))
	must(t, fsys.SyncDir("."))
	for _, name := range slices.Sorted(maps.Keys(f)) {
		must(t, vfs.WriteFile(fsys, "data/"+name, []byte(f[name])))
	}
	return fsys
}

// filesIn returns all the files below dir.
func filesIn(t testing.TB, fsys *faultfs.FS, dir string) files {
	t.Helper()
	found := make(files)
	for _, path := range fsys.Files() {
		if name, ok := strings.CutPrefix(path, "/"+dir+"/"); ok {
			data, err := vfs.ReadFile(fsys, path)
			must(t, err)
			found[name] = string(data)
		}
	}
	return found
}

func takeOver(t testing.TB, fsys vfs.FS, dir string) (log string, err error) {
	var out bytes.Buffer
	err = TakeOver(t.Context(), Options{
		FS: fsys, Dir: dir, Logger: slog.New(slog.NewTextHandler(&out, nil)), SegmentBytes: 1 << 20, batchMessages: testBatch,
	})
	return out.String(), err
}

func mustTakeOver(t testing.TB, fsys vfs.FS, dir string) string {
	t.Helper()
	log, err := takeOver(t, fsys, dir)
	must(t, err)
	return log
}

func open(t testing.TB, fsys vfs.FS, dir string) *node.Node {
	t.Helper()
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Offline, o.MinFreeBytes = fsys, dir, true, 0
	b, err := node.Open(o)
	must(t, err)
	return b
}

// queues holds the bodies in each topic and channel.
type queues map[string][]string

// contents returns what a broker finds in dir, all of which must have the time
// and attempts that records gives.
func contents(t testing.TB, fsys vfs.FS, dir string) queues {
	t.Helper()
	b := open(t, vfs.Overlay(fsys), dir)
	defer b.Close()
	found, labels := make(queues), make(map[queueName]string)
	add := func(name queueName, paused bool) {
		if labels[name] = name.String(); paused {
			labels[name] += " (paused)"
		}
		found[labels[name]] = nil
	}
	for _, topic := range b.Stats(broker.StatsFilter{}) {
		add(queueName{Topic: topic.Name}, topic.Paused)
		for _, c := range topic.Channels {
			add(queueName{topic.Name, c.Name}, c.Paused)
		}
	}
	must(t, b.Export(func(s broker.Shipment) error {
		label := labels[queueName{s.Topic, s.Channel}]
		for _, m := range s.Messages {
			if m.Timestamp != 7 || m.Attempts != 3 {
				return fmt.Errorf("%q in %s has time %d and %d attempts", m.Body, label, m.Timestamp, m.Attempts)
			}
			found[label] = append(found[label], string(m.Body))
		}
		return nil
	}))
	return found
}

// withoutRepeats removes the repeated bodies, and counts them.
func (q queues) withoutRepeats() (_ queues, repeats int) {
	for name, bodies := range q {
		q[name] = slices.Compact(slices.Sorted(slices.Values(bodies)))
		repeats += len(bodies) - len(q[name])
	}
	return q, repeats
}

func expect[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}
