package ledger

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// snapshotNow replaces the journal, which then lacks all that the tables have forgotten.
func (o *owner) snapshotNow() {
	o.must(o.journal.Close())
	o.journal, o.damaged = New(o.cfg).journal, true
	o.must(o.Checkpoint())
}

func (o *owner) commit(token string) {
	o.prepare(token, "body")
	o.append(meta.Meta{Commit: token})
}

func TestEndedStaysEnded(t *testing.T) {
	for name, end := range map[string]func(*owner){
		"committed": func(o *owner) { o.append(meta.Meta{Commit: "token"}) },
		"aborted":   func(o *owner) { o.must(o.abort("token", o.now)) },
		"expired":   func(*owner) {},
	} {
		for _, snapshot := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", snapshot ", snapshot), func(t *testing.T) {
				o := newOwner(t)
				o.prepare("token", "body")
				end(o)
				o.SetWindows(Windows{Dedup: dedupWindow, Prepare: time.Second})
				if o.sweep(time.Second); snapshot {
					o.snapshotNow()
				}
				o.must(o.Sync())
				o.open(o.fs.Crash(0)) // with the longer window
				if tx, err := o.Transaction("token", o.now); o.Staged() != 0 || err == nil && !tx.Done {
					t.Errorf("%d messages are staged, and a commit finds %+v", o.Staged(), tx)
				}
			})
		}
	}
}

func TestOldOutcomeDoesNotEndANewPrepare(t *testing.T) {
	o := newOwner(t)
	o.commit("committed")
	o.must(o.abort("aborted", o.now))
	o.sweep(0)
	o.SetWindows(Windows{Dedup: dedupWindow, Prepare: time.Second})
	o.sweep(time.Second)
	o.prepare("committed", "again")
	o.prepare("aborted", "again")
	o.open(o.fs.Kill()) // with the longer window
	o.wantToken("committed", "again")
	o.wantToken("aborted", "again")
}

func TestUnsavedCommitDoesNotEndANewPrepare(t *testing.T) {
	o := newOwner(t)
	o.commit("token")
	o.now += int64(prepareTTL)
	o.prepare("token", "again")
	o.open(o.fs.Kill())
	o.wantToken("token", "again")
}

func TestPowerCutLeavesACommitDoneOrStaged(t *testing.T) {
	for calls, done := 0, false; !done; calls++ {
		o := newOwner(t)
		o.commit("earlier")
		o.sweep(0)
		o.prepare("token", "body")
		o.must(o.Sync())
		at := o.append(meta.Meta{Commit: "token"})
		o.fs.CutAt(o.fs.Ops() + calls)
		done = o.Checkpoint() == nil
		if o.open(o.fs.Crash(uint64(calls))); holds(o.log, at.First) {
			o.wantToken("token", "done")
		} else {
			o.wantToken("token", "body")
		}
	}
}

// neighbour returns another topic's owner with the same budget.
func (o *owner) neighbour() *owner {
	n := newOwner(o.t)
	n.cfg.Budget, n.now = o.budget, o.now
	n.Ledger = New(n.cfg)
	n.SetWindows(o.windows)
	return n
}

func (o *owner) tryPrepare(token string) error {
	return o.prepareEntry(&meta.Meta{Prepare: token}, diskqueue.Entry{Time: o.now, Count: 1, Body: []byte("body")})
}

func TestFullTableForgetsItsOldestEndedTokens(t *testing.T) {
	o := newOwner(t)
	o.budget.Max = 4
	o.prepare("waiting", "body")
	for i := range 3 {
		o.commit(fmt.Sprint(i))
	}
	o.sweep(dedupWindow - 1)
	if err := o.tryPrepare("early"); !errors.Is(err, ErrFull) {
		t.Fatalf("within the dedup window: %v", err)
	}
	o.sweep(1)
	o.commit("3")
	o.wantToken("0", "none")
	o.wantToken("1", "done")

	n := o.neighbour()
	n.commit("other")
	o.wantToken("1", "none")
	o.wantToken("2", "done")

	o.snapshotNow()
	o.open(o.fs.Kill())
	o.wantToken("0", "none")
	o.wantToken("waiting", "body")
}

func TestTransactionsGoOnForEver(t *testing.T) {
	o := newOwner(t)
	o.budget.Max = 100
	o.prepare("straggler", "body")
	for i := range 3000 {
		o.commit(fmt.Sprint(i))
		if o.now += int64(time.Second); i%100 == 0 {
			o.sweep(0)
		}
	}
	if nodes := len(o.ended.pages[0]) + len(o.staged.pages[0]); o.budget.tokens.Load() > 100 || nodes > 110 {
		t.Errorf("%d tokens take %d nodes", o.budget.tokens.Load(), nodes)
	}
	o.wantToken("straggler", "body")
}

func TestOneTopicCannotBlockAnother(t *testing.T) {
	o := newOwner(t)
	o.budget.Max = 72
	for _, want := range []int{72, 8} {
		tokens, ids := 0, 0
		for ; o.tryPrepare(fmt.Sprint(tokens)) == nil; tokens++ {
		}
		for ; o.Room(1) == nil; ids++ {
			o.append(meta.Meta{Dedup: fmt.Sprint(ids)})
		}
		if tokens != want || ids != want {
			t.Errorf("a topic got %d tokens and %d dedup ids, want %d", tokens, ids, want)
		}
		o = o.neighbour()
	}
	o.must(o.tryPrepare("third"))
}

func TestLargePublishIsOneMark(t *testing.T) {
	e := diskqueue.Entry{Count: 500}
	for range e.Count {
		e.Bodies = append(append(e.Bodies, 0, 0, 0, 200), make([]byte, 200)...)
	}
	for _, damageAt := range []int64{0, 1000, 50_000, 102_000} {
		o := newOwner(t)
		e.Time, e.Tags = o.now, (&meta.Meta{Dedup: "id"}).Append(nil)
		o.must(o.prepareEntry(&meta.Meta{Prepare: "token"}, e))
		first, err := o.log.Append([]diskqueue.Entry{e})
		o.must(errors.Join(err, o.log.Sync(), o.Sync()))
		want := string(e.Bodies[4:])
		if damageAt > 0 {
			o.fs.FlipBit("/topic/00000000000000000001.seg", damageAt, 0)
			o.fs.FlipBit("/topic/staged/00000000000000000001.seg", damageAt, 0)
			want = "none" // never a part of it
		}
		o.open(o.fs.Kill())
		o.wantSeen("id", Stored{first, e.Count})
		o.wantToken("token", want)
	}
}

// At each file operation the test tries the lock that a publish takes. In a
// snapshot, those come between the turns of the scan.
func TestPublishesNeverWaitForAFile(t *testing.T) {
	o := newOwner(t)
	for i := range 5 * marksPerTurn {
		o.append(meta.Meta{Dedup: fmt.Sprint(i)})
	}
	var cursors []slot
	o.fs.SetFault(func(op faultfs.Op) error {
		if !o.mu.TryLock() {
			t.Errorf("the lock is held during %+v", op)
			return nil
		}
		defer o.mu.Unlock()
		if c := o.ids.cursor; c != 0 && (len(cursors) == 0 || cursors[len(cursors)-1] != c) {
			cursors = append(cursors, c)
		}
		return nil
	})
	o.commit("committed")
	o.prepare("aborted", "body")
	o.must(o.abort("aborted", o.now))
	o.sweep(0)
	o.must(errors.Join(o.Compact(false), o.Recover(), o.Close()))
	if len(cursors) < 4 {
		t.Errorf("the snapshot let go of the lock only at %v", cursors)
	}
}

func TestSnapshotLeavesOutWhatComesDuringIt(t *testing.T) {
	o := newOwner(t)
	early := o.append(meta.Meta{Dedup: "early"})
	o.fs.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Open && o.ids.len() == 1 {
			o.Note(meta.Marks{Dedup: "late"}, Stored{99, 1}, o.now)
		}
		return nil
	})
	o.must(o.Checkpoint())
	o.wantSeen("late", Stored{99, 1})
	o.open(o.fs.Crash(0))
	o.wantSeen("early", early)
	o.wantSeen("late", Stored{})
}
