package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

const (
	dedupWindow = time.Minute
	prepareTTL  = time.Hour
)

// An owner uses a ledger as a topic does.
type owner struct {
	*Ledger
	t      *testing.T
	fs     *faultfs.FS
	log    *diskqueue.Log
	budget *Budget
	now    int64
}

func newOwner(t *testing.T) *owner {
	o := &owner{t: t, now: int64(1000 * time.Hour)}
	fs := faultfs.New()
	o.must(fs.Mkdir("topic"))
	o.open(fs)
	o.must(o.log.Sync())
	return o
}

func (o *owner) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o *owner) open(fs *faultfs.FS) {
	logger := slog.New(slog.DiscardHandler)
	cache := diskqueue.NewCache(diskqueue.CacheOptions{Logger: logger})
	log, err := cache.Open(fs, "topic", diskqueue.Options{})
	o.must(err)
	o.fs, o.log, o.budget = fs, log, &Budget{Max: math.MaxInt32}
	o.Ledger = New(Config{
		FS: fs, Dir: "topic", Log: log, Cache: cache, Budget: o.budget, Logger: logger,
	})
	names, err := fs.List("topic")
	o.must(err)
	o.must(o.Load(names))
	o.SetWindows(Windows{Dedup: dedupWindow, Prepare: prepareTTL})
}

func (o *owner) append(m meta.Meta) Stored {
	first, err := o.log.Append([]diskqueue.Entry{{Time: o.now, Tags: m.Append(nil), Count: 1, Body: []byte("body")}})
	o.must(err)
	o.Note(meta.Marks{Dedup: m.Dedup, Commit: m.Commit}, Stored{first, 1}, o.now)
	return Stored{first, 1}
}

func (o *owner) prepareEntry(m *meta.Meta, e diskqueue.Entry) error {
	if err := o.MakeRoomForToken(e.Time); err != nil {
		return err
	}
	e.Tags = m.Append(nil)
	return o.Prepare(m.Prepare, e)
}

func (o *owner) abort(token string, now int64) error {
	if needed, err := o.CheckAbort(token, now); err != nil || !needed {
		return err
	}
	return o.Abort(token, now)
}

func (o *owner) prepare(token, body string) {
	o.must(o.prepareEntry(&meta.Meta{Prepare: token, Keys: []string{"key"}}, diskqueue.Entry{Time: o.now, Count: 1, Body: []byte(body)}))
}

// sweep lets d pass, and returns how many staged messages expire.
func (o *owner) sweep(d time.Duration) int {
	o.now += int64(d)
	o.Expire(o.Due(o.now))
	o.must(o.Tidy())
	return o.TakeExpired()
}

// free removes all of the topic's log.
func (o *owner) free() {
	o.must(o.log.Roll())
	for _, s := range o.log.Segments() {
		o.must(o.log.Remove(s.First))
	}
}

func (o *owner) wantSeen(id string, want Stored) {
	o.t.Helper()
	if got, ok := o.Seen(id, o.now); ok != (want != Stored{}) || ok && got != want {
		o.t.Errorf("Seen(%s) = %v, %v; want %v", id, got, ok, want)
	}
}

// wantToken takes "done", "none" or a staged body.
func (o *owner) wantToken(token, want string) {
	o.t.Helper()
	got := "done"
	switch tx, err := o.Transaction(token, o.now); {
	case errors.Is(err, ErrNoTransaction):
		got = "none"
	case err != nil:
		o.t.Fatal(err)
	case !tx.Done:
		got = string(tx.Bodies[4:])
	}
	if got != want {
		o.t.Errorf("token %s is %.20s, want %.20s", token, got, want)
	}
}

func TestMarkSharesItsRecordsFate(t *testing.T) {
	o := newOwner(t)
	kept := o.append(meta.Meta{Dedup: "kept"})
	o.must(o.log.Sync())
	lost := o.append(meta.Meta{Dedup: "lost"})
	o.open(o.fs.Kill())
	o.wantSeen("lost", lost)
	o.open(o.fs.Crash(0))
	o.wantSeen("kept", kept)
	o.wantSeen("lost", Stored{})
}

func TestCheckpointLetsRecordsGo(t *testing.T) {
	o := newOwner(t)
	var stored []Stored
	for i := range marksPerTurn + 2 {
		if stored = append(stored, o.append(meta.Meta{Dedup: fmt.Sprint(i)})); i == 0 {
			o.must(o.Checkpoint()) // so that the rest are deltas
		}
	}
	if got := o.Unsaved(); got != stored[1].First {
		t.Errorf("Unsaved = %d, want %d", got, stored[1].First)
	}
	o.must(o.Checkpoint())
	if got := o.Unsaved(); got != math.MaxUint64 {
		t.Errorf("Unsaved = %d after a checkpoint", got)
	}
	o.free()
	o.open(o.fs.Crash(0))
	for i, want := range stored {
		o.wantSeen(fmt.Sprint(i), want)
	}
}

func TestPowerCutInCheckpoint(t *testing.T) {
	for calls, done := 0, false; !done; calls++ {
		o := newOwner(t)
		id := fmt.Sprint(calls)
		at := o.append(meta.Meta{Dedup: id})
		o.fs.CutAt(o.fs.Ops() + calls)
		done = o.Checkpoint() == nil
		o.open(o.fs.Crash(uint64(calls)))
		if !holds(o.log, at.First) {
			at = Stored{}
		}
		o.wantSeen(id, at)
	}
}

func TestExpiryReturnsTheBudget(t *testing.T) {
	o := newOwner(t)
	o.budget.Max = 1
	at := o.append(meta.Meta{Dedup: "id"})
	o.prepare("token", "body")
	if err := o.abort("other", o.now); !errors.Is(err, ErrFull) {
		t.Errorf("a second token: %v", err)
	}
	o.sweep(dedupWindow - 1)
	o.wantSeen("id", at)
	o.sweep(1)
	o.wantSeen("id", Stored{})
	if expired := o.sweep(prepareTTL); expired != 1 {
		t.Errorf("%d messages expired", expired)
	}
	o.must(o.Room(1))
	o.append(meta.Meta{Dedup: "id"})
	o.prepare("other", "body")
	o.must(o.Close())
	o.must(o.Room(1))
	o.must(o.MakeRoomForToken(o.now))
	if _, err := o.Transaction("token", o.now); err == nil || errors.Is(err, ErrNoTransaction) {
		t.Errorf("a closed ledger says %v", err)
	}
}

func TestOutcomesOutliveBothLogs(t *testing.T) {
	o := newOwner(t)
	big := strings.Repeat("x", stageRollBytes)
	o.prepare("committed", big)
	o.prepare("aborted", big)
	o.append(meta.Meta{Commit: "committed"})
	o.must(o.abort("aborted", o.now))
	o.sweep(0)
	o.free()
	if messages, bytes := o.Staged(), o.StageBytes(); messages != 0 || bytes != 0 {
		t.Errorf("%d messages are staged in %d bytes", messages, bytes)
	}
	o.open(o.fs.Crash(0))
	o.wantToken("committed", "done")
	o.wantToken("aborted", "none")
	if !o.Known("aborted", o.now) {
		t.Error("the abort is forgotten")
	}
	o.sweep(prepareTTL)
	o.prepare("committed", "again")
	o.open(o.fs.Kill())
	o.wantToken("committed", "again")
}

func TestLostCommitCanBeRepeated(t *testing.T) {
	o := newOwner(t)
	o.prepare("token", "body")
	o.must(o.Sync())
	o.append(meta.Meta{Commit: "token"})
	o.open(o.fs.Kill())
	o.wantToken("token", "done")
	o.open(o.fs.Crash(0))
	o.wantToken("token", "body")
}

func TestStragglerPinsOnlyItself(t *testing.T) {
	o := newOwner(t)
	o.prepare("straggler", "body")
	for i := range 2 * stageSparse {
		o.prepare(fmt.Sprint(i), strings.Repeat("x", 1000))
		o.must(o.abort(fmt.Sprint(i), o.now))
	}
	o.must(o.stage.Load().Roll())
	o.sweep(0)
	if messages, bytes := o.Staged(), o.StageBytes(); messages != 1 || bytes > 1000 {
		t.Errorf("%d messages are staged in %d bytes", messages, bytes)
	}
	o.open(o.fs.Crash(0))
	o.wantToken("straggler", "body")
}

func FuzzFrame(f *testing.F) {
	f.Add(frame{}.encode())
	f.Add(frame{log: 1, saved: 2, marks: []mark{
		{dedupMark, keyOf("id"), entry{first: 3, time: 4, count: 5}},
		{abortMark, keyOf("token"), entry{time: -1}},
		savedRelease(key{1}, 0, 1<<40),
	}}.encode())
	f.Add(make([]byte, frameHeadSize+markSize))
	f.Add([]byte("short"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if decoded, err := decodeFrame(b); err == nil && !bytes.Equal(decoded.encode(), b) {
			t.Errorf("%x decodes to %+v", b, decoded)
		}
	})
}
