package simulation

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// recordHead is more than the bytes that precede a record's first body.
const recordHead = 320

// A harm changes the bytes [from, to) of a file. A nil edit removes the file.
type harm struct {
	name     string
	from, to int
	edit     func([]byte) []byte
}

// harms lists what can befall a file of this size, at about n offsets.
func harms(size, n int) []harm {
	zero := func(from, to int) harm {
		return harm{fmt.Sprintf("zero %d-%d", from, to), from, to, func(b []byte) []byte { clear(b[from:to]); return b }}
	}
	cut := func(at int) harm {
		return harm{fmt.Sprint("cut at ", at), at, size, func(b []byte) []byte { return b[:at] }}
	}
	list := []harm{{"remove", 0, size, nil}, zero(0, size), cut(0)}
	stride := max(size/n, 1)
	for at := stride / 2; at < size; at += stride {
		flip := func(b []byte) []byte { b[at] ^= 1 << (at % 8); return b }
		list = append(list, harm{fmt.Sprint("flip at ", at), at, at + 1, flip}, cut(at), zero(at, min(at+16, size)))
	}
	return list
}

// A remnant is the disk and the history of a run that has ended.
type remnant struct {
	*history
	files map[string][]byte
	at    time.Time
}

func remnantOf(t *testing.T, clean bool) (r remnant) {
	rehearse(t, false, func(w *world) {
		if clean {
			w.stop()
		}
		fs := w.halt(killed, 0)
		r = remnant{w.history, map[string][]byte{}, time.Now()}
		for _, name := range fs.Files() {
			data, err := vfs.ReadFile(fs, name)
			if err != nil {
				w.failf("%v", err)
			}
			r.files[name] = data
		}
	})
	return r
}

// disk returns a copy of the remnant's files, with one of them harmed.
func (r remnant) disk(t *testing.T, victim string, h harm) *faultfs.FS {
	fs := faultfs.New()
	for name, data := range r.files {
		if err := fs.Mkdir(path.Dir(name)); err != nil {
			t.Fatal(err)
		}
		if name == victim && h.edit == nil {
			continue
		} else if name == victim {
			data = h.edit(slices.Clone(data))
		}
		if err := vfs.WriteFile(fs, name, data); err != nil {
			t.Fatal(err)
		}
	}
	return fs
}

// kindOf returns a file's name without what varies among files of its kind.
func kindOf(name string) string {
	kind := strings.TrimLeft(path.Base(name), "0123456789")
	if _, ok := store.ChannelOfFile(kind); ok {
		return "channel"
	}
	if strings.Contains(name, "/"+ledger.StagedName+"/") {
		return "staged " + kind
	}
	return kind
}

func TestDamageToAnyFile(t *testing.T) {
	t.Parallel()
	for after, clean := range map[string]bool{"a stop": true, "a kill": false} {
		if clean && !exhaustive {
			continue
		}
		r := remnantOf(t, clean)
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(r.files)), func(name string) bool {
			return !strings.HasPrefix(name, path.Join(dataDir, node.TopicsDir))
		})
		offsets := 24
		if !exhaustive {
			// One file of each kind, from the topic that sorts last.
			slices.Reverse(names)
			slices.SortStableFunc(names, func(a, b string) int { return strings.Compare(kindOf(a), kindOf(b)) })
			names, offsets = slices.CompactFunc(names, func(a, b string) bool { return kindOf(a) == kindOf(b) }), 1
		}
		for _, name := range names {
			t.Run("after "+after+strings.TrimPrefix(name, dataDir), func(t *testing.T) {
				t.Parallel()
				for _, h := range harms(len(r.files[name]), offsets) {
					t.Run(h.name, func(t *testing.T) {
						synctest.Test(t, func(t *testing.T) { r.audit(t, name, h) })
					})
				}
			})
		}
	}
}

// audit allows only what the harmed bytes themselves account for.
func (r remnant) audit(t *testing.T, victim string, h harm) {
	time.Sleep(time.Until(r.at))
	a := newAudit(t, r.clone(), r.disk(t, victim, h))
	topic, _ := store.TopicOfDir(strings.Split(victim, "/")[3])
	inTopic := func(on route) bool { return on.topic == topic }

	switch kind := kindOf(victim); kind {
	case ".seg", "staged .seg":
		a.excused = func(b *batch) bool { return h.touches(r.files[victim], b) }
		a.mayRepeat = kind != ".seg" // an abort is a record too
	case "channel":
		channel, _ := store.ChannelOfFile(path.Base(victim))
		harmed := route{topic, channel}
		a.forgetProgress(func(on route) bool { return on == harmed })
		delete(a.facts, paused(harmed))
	case "topic.journal":
		a.forgetProgress(inTopic)
		delete(a.facts, paused(topic))
	case store.CatalogName: // cut short, it lists a channel that has been deleted since
		maps.DeleteFunc(a.facts, func(fact string, holds bool) bool { return !holds && strings.HasSuffix(fact, exists("")) })
	case ledger.JournalName:
		a.mayRepeat = true
		a.forgetProgress(inTopic)
	}
	a.run()
	if h.edit == nil && strings.HasSuffix(victim, ".journal") && filepath.Base(victim) != store.CatalogName && !a.log.hasError() {
		a.failf("a journal is missing, and no error says so")
	}
	if a.lost > 0 && !a.log.hasError() {
		a.failf("messages were lost, and no error says so")
	}
}

// touches reports whether the harm reaches a record of a batch in a segment.
func (h harm) touches(segment []byte, b *batch) bool {
	for _, m := range b.messages {
		for start := 0; ; {
			i := bytes.Index(segment[start:], []byte(m.body))
			if i < 0 {
				break
			}
			i += start
			if start = i + len(m.body); h.from < start && i-recordHead < h.to {
				return true
			}
		}
	}
	return false
}
