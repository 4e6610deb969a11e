// Package ledger remembers a topic's dedup ids and transactions, and holds
// its staged messages.
//
// A dedup id or a commit is a tag on the record that it stands for, so the
// two are stored or lost together. A checkpoint copies such marks into the
// ledger's journal once their records are durable; a start replays the
// journal and reads only the records after it.
//
// Invariants:
//
//   - The journal never holds a mark whose record could still be lost, and the
//     owner frees no record at or above [Ledger.Unsaved].
//   - An ended transaction stays ended. The journal lists the staged records
//     that are released, apart from the tokens, which can be forgotten.
//   - A copy, which is only given marks and [Cutoffs], forgets nothing that its
//     owner has not. What a checkpoint finds forgotten stays so after a start.
//   - Seen, Room and Note never wait for a file, or for work that grows with a table.
package ledger

import (
	"errors"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// The ledger's names in its topic's directory.
const (
	JournalName = "ledger.journal"
	StagedName  = "staged"
)

// marksPerTurn is the most entries that are handled in one hold of a ledger's mu.
const marksPerTurn = 1024

var (
	// ErrFull means that the node remembers as many ids, or tokens, as it may.
	ErrFull = errors.New("the table is full")
	// ErrNoTransaction means that a token is not in the state that a commit
	// or an abort needs.
	ErrNoTransaction = errors.New("no such transaction")
)

// Config places a ledger beside its topic's log.
type Config struct {
	FS     vfs.FS
	Dir    string
	Log    *diskqueue.Log
	Cache  *diskqueue.Cache
	Budget *Budget
	Logger *slog.Logger
	// OnDamage is as in [diskqueue.Options], and also covers the journal.
	OnDamage func()
}

// Stored says where a publish went: Count messages from sequence First.
type Stored struct {
	First uint64
	Count int
}

// A Ledger is safe for concurrent use. Times are Unix nanoseconds.
type Ledger struct {
	cfg    Config
	stage  atomic.Pointer[diskqueue.Log] // nil until it is needed
	queued queuePlace

	// Locks are taken in this order, with the Budget's before mu.
	saving       sync.Mutex // orders checkpoints, and guards the next group
	journal      *journal.File
	rewrite      bool       // the journal needs a snapshot
	damaged      bool       // the journal is, and has yet to be replaced
	saved        uint64     // tagged records below it are in the journal
	savedForgets uint64     // forgets, as of the journal's last frame
	released     seqset.Set // the staged log's sequences that may be freed
	releasing    seqset.Set // those that a checkpoint is adding to released, or has failed to

	staging sync.Mutex // held while the staged log is opened, written, recovered or closed

	mu          sync.Mutex // guards the rest; never held during I/O
	closed      bool       // written under all three locks
	windows     Windows
	onForget    func()
	ids         table // dedup ids
	staged      table // prepared tokens
	ended       table // committed and aborted tokens
	unsaved     []change
	unneeded    seqset.Set // staged records for the next checkpoint to release, beside those of unsaved
	round       uint32     // counts checkpoints
	noted       uint64     // tagged records below it are in the tables
	forgets     uint64     // counts the dedup ids and ended tokens that have been forgotten
	endedCutoff int64      // follows the time of the last ended token that was
	expired     int        // staged messages that have expired since the last TakeExpired
}

// A change is a mark that is not yet in the journal.
type change struct {
	mark
	prepare entry // the staged record that it ends, if any
}

// New returns the empty ledger of a new topic. It does no I/O, and finds
// nothing expired until it is given windows.
func New(cfg Config) *Ledger {
	return &Ledger{
		cfg:      cfg,
		journal:  journal.New(cfg.FS, filepath.Join(cfg.Dir, JournalName), journal.Topic),
		windows:  Windows{Dedup: math.MaxInt64 / 2, Prepare: math.MaxInt64 / 2},
		onForget: func() {},
		ids:      table{used: &cfg.Budget.ids},
		staged:   table{used: &cfg.Budget.tokens},
		ended:    table{used: &cfg.Budget.tokens},
	}
}

// Seen returns where the publish with this dedup id went, if there was one
// within the window.
func (l *Ledger) Seen(id string, now int64) (Stored, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, ok := l.ids.get(keyOf(id), now, l.windows.Dedup)
	return e.stored(), ok
}

// Note records the marks of a tagged record. The owner calls it for each one
// that it appends, in the log's order.
func (l *Ledger) Note(m meta.Marks, at Stored, now int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := entry{first: at.First, count: uint32(at.Count), time: now}
	if m.Dedup != "" {
		l.recordLocked(mark{dedupMark, keyOf(m.Dedup), e})
	}
	if m.Commit != "" {
		l.recordLocked(mark{commitMark, keyOf(m.Commit), e})
	}
	l.noted = max(l.noted, e.end())
}

func (l *Ledger) recordLocked(m mark) {
	c := change{mark: m}
	if c.round = l.round; c.kind != dedupMark {
		c.prepare, _ = l.staged.remove(c.key)
		c.time = max(c.time, c.prepare.time) // the clock may have stepped back
	}
	l.tableOf(c.kind).put(c.key, c.entry)
	l.unsaved = append(l.unsaved, c)
}

func (l *Ledger) tableOf(k kind) *table {
	if k == dedupMark {
		return &l.ids
	}
	return &l.ended
}

// Unsaved returns the lowest sequence whose mark is in the log alone, or the
// greatest sequence if there is none.
func (l *Ledger) Unsaved() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.unsaved {
		if c.kind != abortMark {
			return c.first
		}
	}
	return math.MaxUint64
}

// Recover forgets the marks and staged messages that a failed sync took with
// it. The owner recovers the topic's log first.
func (l *Ledger) Recover() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.staging.Lock()
	defer l.staging.Unlock()
	l.undoLostMarks()
	stage := l.stage.Load()
	if stage == nil {
		return nil
	}
	if err := stage.Recover(); err != nil {
		return err
	}
	l.dropLostPrepares(stage)
	return nil
}

func (l *Ledger) undoLostMarks() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved = slices.DeleteFunc(l.unsaved, func(c change) bool {
		if c.kind == abortMark || holds(l.cfg.Log, c.first) {
			return false
		}
		l.tableOf(c.kind).remove(c.key)
		if c.prepare.count > 0 {
			l.staged.put(c.key, c.prepare)
		}
		return true
	})
}

// dropLostPrepares lets a repeat of each prepare that the staged log lacks store it again.
func (l *Ledger) dropLostPrepares(stage *diskqueue.Log) {
	l.mu.Lock()
	l.staged.startScan()
	l.mu.Unlock()
	for more := true; more; {
		var n node
		l.mu.Lock()
		if n, more = l.staged.scan(); more && !holds(stage, n.first) {
			l.unstageLocked(n.key)
		}
		l.mu.Unlock()
	}
}

func holds(log *diskqueue.Log, seq uint64) bool {
	for range log.Ranges(seq, seq+1) {
		return true
	}
	return false
}

// Close makes a checkpoint and closes the ledger's files.
func (l *Ledger) Close() error {
	err := l.Checkpoint()
	if stage := l.shut(); stage != nil {
		err = errors.Join(err, stage.Close())
	}
	return err
}

// Discard closes the ledger's files without writing.
func (l *Ledger) Discard() {
	if stage := l.shut(); stage != nil {
		stage.Discard()
	}
}

func (l *Ledger) shut() *diskqueue.Log {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.staging.Lock()
	defer l.staging.Unlock()
	l.mu.Lock()
	l.closed = true
	l.ids.clear()
	l.staged.clear()
	l.ended.clear()
	l.mu.Unlock()
	l.cfg.Budget.track(l)
	_ = l.journal.Close() // every write to it was synced, or reported
	return l.stage.Load()
}
