// Package ledger remembers a topic's dedup ids and transactions, and holds
// its staged messages.
//
// A dedup id or a commit is a tag on the record that it stands for, so the
// two are stored or lost together. A checkpoint copies such marks into the
// ledger's journal once their records are durable; a start replays the
// journal and reads only the records after it.
//
// Invariant: the journal never holds a mark whose record could still be lost,
// and the owner frees no record at or above [Ledger.Unsaved].
package ledger

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/journal"
	"github.com/millrace/millrace/nsqd/internal/meta"
	"github.com/millrace/millrace/nsqd/internal/seqset"
	"github.com/millrace/millrace/nsqd/internal/vfs"
)

// The ledger's names in its topic's directory.
const (
	JournalName = "ledger.journal"
	StagedName  = "staged"
)

var (
	// ErrFull means that the node remembers as many ids, or tokens, as it may.
	ErrFull = errors.New("the table is full")
	// ErrNoTransaction means that a token is not in the state that a commit
	// or an abort needs.
	ErrNoTransaction = errors.New("no such transaction")
)

// A Budget caps the entries of all the ledgers that share it. Dedup ids and
// tokens may each have Max, so that neither crowds the other out.
type Budget struct {
	Max         int64
	ids, tokens atomic.Int64
}

// Windows says how long entries are kept.
type Windows struct{ Dedup, Prepare time.Duration }

// Config places a ledger beside its topic's log.
type Config struct {
	FS      vfs.FS
	Dir     string
	Log     *diskqueue.Log
	Store   *diskqueue.Store
	Budget  *Budget
	Logger  *slog.Logger
	Windows Windows
}

// Stored says where a publish went: Count messages from sequence First.
type Stored struct {
	First uint64
	Count int
}

// A Ledger is safe for concurrent use. Times are Unix nanoseconds.
type Ledger struct {
	cfg Config

	// saving orders checkpoints. It guards journal, and is taken before mu.
	saving  sync.Mutex
	journal *journal.File

	mu      sync.Mutex
	closed  bool
	damaged bool // the journal is, and has yet to be replaced
	windows Windows
	ids     table      // dedup ids
	settled table      // committed and aborted tokens
	staged  table      // prepared tokens, until their outcome is saved
	live    seqset.Set // the sequences that staged refers to
	stage   *diskqueue.Log
	unsaved []mark
	noted   uint64 // tagged records below it are in the tables
	saved   uint64 // tagged records below it are in the journal
}

// New returns the empty ledger of a new topic. It does no I/O.
func New(cfg Config) *Ledger {
	return &Ledger{
		cfg:     cfg,
		journal: journal.New(cfg.FS, filepath.Join(cfg.Dir, JournalName), journal.Topic),
		windows: cfg.Windows,
		ids:     table{used: &cfg.Budget.ids},
		settled: table{used: &cfg.Budget.tokens},
		staged:  table{used: &cfg.Budget.tokens},
	}
}

// Load reads what an earlier run left, given the names in the directory.
func (l *Ledger) Load(names []string, now int64) error {
	if err := l.loadJournal(names, now); err != nil {
		return err
	}
	err := walk(l.cfg.Log, l.saved, func(m *meta.Meta, at Stored, recordTime int64) {
		l.Note(m, at, recordTime)
	})
	if err != nil {
		return err
	}
	return l.loadStage(names, now)
}

// walk visits the tagged entries of log from a sequence on. It looks up the
// time only of those that carry a mark.
func walk(log *diskqueue.Log, from uint64, visit func(*meta.Meta, Stored, int64)) error {
	reader := log.NewReader()
	defer reader.Release()
	var visited uint64 // the end of the last entry
	return log.Walk(from, log.Next(), func(s diskqueue.Span) error {
		if len(s.Tags) == 0 || s.First < visited {
			return nil
		}
		m, err := meta.Decode(s.Tags)
		if err != nil {
			return fmt.Errorf("sequence %d: %w", s.First, err)
		}
		var recordTime int64
		if m.Dedup != "" || m.Prepare != "" || m.Commit != "" || m.Abort != "" {
			first, err := reader.Get(s.First)
			if errors.Is(err, diskqueue.ErrMissing) {
				return nil
			} else if err != nil {
				return err
			}
			recordTime = first.Time
		}
		visited = s.EntryEnd
		visit(&m, Stored{s.EntryFirst, int(s.EntryEnd - s.EntryFirst)}, recordTime)
		return nil
	})
}

// SetWindows changes how long entries are kept, those already made included.
func (l *Ledger) SetWindows(w Windows) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.windows = w
}

// Seen returns where the publish with this dedup id went, if there was one
// within the window.
func (l *Ledger) Seen(id string, now int64) (Stored, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, ok := l.ids.get(keyOf(id), now, l.windows.Dedup)
	return e.stored(), ok
}

// Room returns ErrFull unless n more dedup ids fit.
func (l *Ledger) Room(n int) error {
	if b := l.cfg.Budget; b.ids.Load()+int64(n) > b.Max {
		return fmt.Errorf("%w: a node remembers %d dedup ids, each for its topic's dedup_window", ErrFull, b.Max)
	}
	return nil
}

// roomForToken returns ErrFull unless one more token fits. No outcome is
// forgotten early to make room: a repeat of that transaction could store twice.
func (l *Ledger) roomForToken() error {
	if b := l.cfg.Budget; b.tokens.Load() >= b.Max {
		return fmt.Errorf("%w: a node remembers %d transaction tokens, each for its topic's prepare_ttl", ErrFull, b.Max)
	}
	return nil
}

// Note records the marks of a tagged record. The owner calls it for each one
// that it appends, in the log's order.
func (l *Ledger) Note(m *meta.Meta, at Stored, now int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := entry{first: at.First, count: uint32(at.Count), time: now}
	if m.Dedup != "" {
		l.record(mark{dedupMark, keyOf(m.Dedup), e})
	}
	if m.Commit != "" {
		l.record(mark{commitMark, keyOf(m.Commit), e})
	}
	l.noted = at.First + uint64(at.Count)
}

func (l *Ledger) record(m mark) {
	if m.kind != dedupMark {
		// An outcome must outlive its prepare, even if the clock stepped back.
		m.time = max(m.time, l.staged.entries[m.key].time)
	}
	l.tableOf(m.kind).put(m.key, m.entry)
	l.unsaved = append(l.unsaved, m)
}

func (l *Ledger) tableOf(k kind) *table {
	if k == dedupMark {
		return &l.ids
	}
	return &l.settled
}

// Unsaved returns the lowest sequence whose mark is in the log alone, or the
// greatest sequence if there is none.
func (l *Ledger) Unsaved() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.unsaved {
		if m.kind != abortMark {
			return m.first
		}
	}
	return math.MaxUint64
}

// Sweep forgets what has expired, makes a checkpoint and frees staged
// messages that nobody needs. It returns how many staged messages expired,
// and when to call it next, or 0.
func (l *Ledger) Sweep(now int64) (expired int, next int64, err error) {
	l.mu.Lock()
	next = earliest(
		l.ids.expire(now, l.windows.Dedup, nil),
		l.settled.expire(now, l.windows.Prepare, nil),
		l.staged.expire(now, l.windows.Prepare, func(k key, e entry) {
			l.live.Remove(e.first, e.end())
			if _, ok := l.settled.entries[k]; !ok {
				expired += int(e.count)
			}
		}))
	stage := l.stage
	l.mu.Unlock()
	if stage == nil {
		return expired, next, l.Checkpoint()
	}
	return expired, next, l.sweepStage(stage)
}

func earliest(times ...int64) (first int64) {
	for _, t := range times {
		if t != 0 && (first == 0 || t < first) {
			first = t
		}
	}
	return first
}

// Recover forgets the marks and staged messages that a failed sync took with
// it. The owner recovers the topic's log first.
func (l *Ledger) Recover() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	kept := l.unsaved[:0]
	for _, m := range l.unsaved {
		if m.kind == abortMark || holds(l.cfg.Log, m.first) {
			kept = append(kept, m)
		} else {
			l.tableOf(m.kind).remove(m.key)
		}
	}
	l.unsaved = kept
	return l.recoverStage()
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
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.ids.clear()
	l.settled.clear()
	l.staged.clear()
	_ = l.journal.Close() // every write to it was synced, or reported
	return l.stage
}
