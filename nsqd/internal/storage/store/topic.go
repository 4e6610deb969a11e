package store

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/protocol"
)

// An ephemeral topic's log lives in memory, in small segments.
const ephemeralSegmentBytes = 1 << 20

// A Topic is one topic's files: its log, its ledger, its state and its
// channels' journals. Ops that do not commute must not overlap.
type Topic struct {
	store     *Store
	name      string
	ephemeral bool
	fs        vfs.FS
	dir       string

	log      *diskqueue.Log
	ledger   *ledger.Ledger
	state    state
	cancels  cancels
	channels channels
	indexer  job.Job // keeps the log's key indexes up to date, on every copy

	syncing sync.Mutex  // held by syncNeeds
	rooted  atomic.Bool // the log has been synced at least once
	// inherited says that an earlier process may have left changes unsynced.
	inherited atomic.Bool
	// failure is ErrClosed, or why the topic needs [Topic.Recover].
	failure    atomic.Pointer[error]
	recoveries atomic.Uint64
}

// openTopic opens a topic's log. Its directory exists, unless it is ephemeral.
func (s *Store) openTopic(name string, identity uint64) (*Topic, error) {
	t := &Topic{store: s, name: name, ephemeral: protocol.IsEphemeral(name), fs: s.cfg.FS, dir: s.topicDir(name)}
	options := diskqueue.Options{SegmentBytes: s.cfg.SegmentBytes, IDBase: identity, OnDamage: s.cfg.OnDamage, Keys: meta.AppendKeys}
	t.indexer.InitDisk(s.cfg.Jobs, t.indexKeys)
	if t.ephemeral {
		t.fs, t.dir, options.SegmentBytes = vfs.Memory(), "log", ephemeralSegmentBytes
		if err := t.fs.Mkdir(t.dir); err != nil {
			return nil, err
		}
	} else {
		options.OnKeysDue = func() { t.indexer.Within(0) }
	}
	var err error
	if t.log, err = s.cfg.Cache.Open(t.fs, t.dir, options); err != nil {
		return nil, err
	}
	t.state.init(journal.New(t.fs, filepath.Join(t.dir, stateName), journal.Topic), t.log)
	t.cancels.file = journal.New(t.fs, filepath.Join(t.dir, CancelsName), journal.Topic)
	t.ledger = ledger.New(ledger.Config{
		FS: t.fs, Dir: t.dir, Log: t.log, Cache: s.cfg.Cache, Budget: s.cfg.Budget, Logger: t.logger(), OnDamage: s.cfg.OnDamage,
	})
	return t, nil
}

// indexKeys does a segment in each run, so that a stop does not wait for a whole log.
func (t *Topic) indexKeys() error {
	if t.log.IndexKeys() {
		t.indexer.Within(0)
	}
	return nil
}

func (t *Topic) logger() *slog.Logger { return t.store.cfg.Logger.With("topic", t.name) }

// load reads the files that the directory has. Lost are those that it should have too.
func (t *Topic) load(files, lost []string) error {
	t.inherited.Store(true)
	for _, file := range slices.Concat(files, lost) {
		if name, ok := channelFiles.name(file); ok {
			t.channels.put(name, nil)
		}
	}
	if t.log.HasKeys() {
		t.indexer.Within(0) // a crash may have taken some of the index
	}
	if slices.Contains(files, stateName) {
		if err := t.loadState(); err != nil {
			return err
		}
	} else if slices.Contains(lost, stateName) {
		t.state.lost, t.state.unsaved = true, true
	}
	if t.cancels.damaged = slices.Contains(lost, CancelsName); slices.Contains(files, CancelsName) {
		if err := t.loadCancels(); err != nil {
			return err
		}
	}
	// These two are not made again until they are needed.
	if gone := slices.DeleteFunc(lost, func(file string) bool {
		return file != ledger.JournalName && file != ledger.StagedName
	}); len(gone) > 0 {
		_ = t.store.catalog.remove(t.name, gone...) // at worst, the loss is reported again
	}
	return t.ledger.Load(files)
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// Ephemeral reports whether the topic lives in memory alone.
func (t *Topic) Ephemeral() bool { return t.ephemeral }

// Log returns the topic's messages, for reading. Those from [Topic.End] on are
// not yet confirmed.
func (t *Topic) Log() *diskqueue.Log { return t.log }

// Ledger returns the topic's dedup ids and transactions, for looking up.
func (t *Topic) Ledger() *ledger.Ledger { return t.ledger }

// Bytes returns the size of the topic's messages, staged ones included.
func (t *Topic) Bytes() int64 { return t.log.Bytes() + t.ledger.StageBytes() }

// Err returns why the topic takes no publish, or nil.
func (t *Topic) Err() error {
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Apply carries out any op but those that create and delete the topic.
func (t *Topic) Apply(o op.Op) error {
	if errors.Is(t.Err(), ErrClosed) {
		return ErrClosed
	}
	if p, ok := o.(op.Publish); ok {
		err := t.Write(p)
		if o, ok := p.(*op.Append); ok && err == nil && len(o.Entries) > 0 {
			t.Confirm(o.End(), o.Release)
		}
		return err
	}
	return t.check(t.apply(o))
}

func (t *Topic) apply(o op.Op) error {
	switch o := o.(type) {
	case op.Release:
		t.state.advance(o.Mark, true)
		return nil
	case op.Void:
		t.state.addVoid(o.First, o.End, t.log.First())
		return t.saveState()
	case op.SetFlags:
		t.state.setFlags(o.Flags)
		return t.saveState()
	case op.Snapshot:
		return t.replaceJournal(o)
	case op.Progress:
		return t.appendToJournal(o)
	case op.DeleteChannel:
		return t.deleteChannel(o.Channel)
	case op.Seal:
		return t.log.Roll()
	case op.Unseal:
		t.log.Unseal()
		return nil
	case op.Free:
		err := t.free(o.Seqs)
		if err == nil && !o.KeepCancels { // after an error a start may find them again
			t.forgetFreed()
		}
		return err
	case op.Cancel:
		return t.cancel(o)
	case op.Purge:
		return t.purge()
	case op.Expire:
		t.ledger.Expire(ledger.Cutoffs(o))
		return nil
	case op.Restore:
		return t.restore(o)
	case op.RestoreMarks:
		if o.Reset {
			t.ledger.Reset()
			return nil
		}
		return t.ledger.Import(o.Frame)
	case op.Compact:
		return t.ledger.Compact(o.All)
	}
	return fmt.Errorf("a topic can't apply %T", o)
}

// Write is the first half of applying a publish: it stores all of it or none,
// but shows it to no reader. After an error that is [diskqueue.ErrFailed], it
// may have been stored.
func (t *Topic) Write(p op.Publish) error {
	switch p := p.(type) {
	case *op.Append:
		return t.check(t.append(p))
	case op.Prepare:
		return t.check(t.ledger.Prepare(p.Token, p.Entry))
	case op.Abort:
		return t.check(t.ledger.Abort(p.Token, p.Time))
	}
	return fmt.Errorf("a topic can't write %T", p)
}

func (t *Topic) append(o *op.Append) error {
	if o.Log != t.log.IDBase() {
		return ErrSuperseded
	}
	if o.Seal && o.First >= t.log.End() {
		if err := t.log.Roll(); err != nil {
			return err
		}
	}
	if err := t.log.Put(o.Batch); err != nil {
		return err
	}
	at := ledger.Stored{First: o.First}
	for i := range o.Entries {
		e := &o.Entries[i]
		if at.Count = e.Count; len(e.Tags) > 0 {
			t.ledger.Note(meta.MarksOf(e.Tags), at, e.Time)
		}
		at.First += uint64(e.Count)
	}
	return nil
}

// Confirm is the second half of applying an Append: it shows readers the
// messages below end, and with release the channels too.
func (t *Topic) Confirm(end uint64, release bool) { t.state.advance(end, release) }

// check passes on the result of a file operation, and notes if it has left the
// topic in need of recovery.
func (t *Topic) check(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(t.Err(), ErrClosed) {
		return errors.Join(ErrClosed, err)
	}
	failure := fmt.Errorf("topic %s: %w", t.name, err)
	if errors.Is(err, diskqueue.ErrFailed) {
		t.failure.CompareAndSwap(nil, &failure)
	}
	return failure
}

// close makes the topic durable and closes its files. One whose sync has failed
// is left as a kill would leave it: only its owner has the copies to recover it.
func (t *Topic) close() error {
	if t.ephemeral || errors.Is(t.Err(), ErrClosed) {
		t.discard()
		return nil
	}
	errs := []error{t.Checkpoint()}
	if err := t.Err(); err != nil {
		t.discard()
		return err
	}
	t.failure.Store(&ErrClosed)
	t.indexer.End()
	errs = append(errs, t.channels.close(), t.ledger.Close(), t.state.file.Close(), t.cancels.file.Close(), t.log.Close())
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("close topic %s: %w", t.name, err)
	}
	return nil
}

// discard closes the topic without saving it.
func (t *Topic) discard() {
	t.failure.Store(&ErrClosed)
	t.indexer.End()
	_ = t.channels.close()     // nothing in them is needed
	_ = t.state.file.Close()   // every write to it was synced, or reported
	_ = t.cancels.file.Close() // likewise
	t.ledger.Discard()
	t.log.Discard()
}
