package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// A topic made before the first sync with the cluster keeps its log for the
	// channels that the sync may bring: until Settle, and for provisionalFor at
	// most if the Directory can't name them even then.
	provisionalFor = 10 * time.Minute

	// An ephemeral topic's log lives in memory, in small segments.
	ephemeralSegmentBytes = 1 << 20
	ephemeralMaxBytes     = 256 << 20
)

// A Topic is a log, a release mark and the channels that read below it.
type Topic struct {
	broker    *Broker
	name      string
	ephemeral bool
	fs        vfs.FS
	dir       string
	logger    *slog.Logger
	log       *diskqueue.Log
	ledger    *ledger.Ledger
	idBase    uint64
	firstNew  uint64 // the first sequence stored since the log was opened

	syncJob, sweepJob job
	// recoveries counts the attempts to recover the log from a failed sync.
	recoveries atomic.Uint64
	// uncounted is the size of the finished messages that max_bytes would have
	// freed, if the broker were not waiting.
	uncounted atomic.Int64
	// transacting lets one prepare, commit or abort run at a time.
	transacting sync.Mutex

	// admin lets one change of the topic's channels, state or segments run at
	// a time, without holding up publishes. It guards the next group.
	admin     sync.Mutex
	stateFile *journal.File
	applied   *policy.Set // what refresh last put in force, if inForce
	inForce   bool
	marked    bool                          // it has a marker; see inventory.go
	rooted    bool                          // the log has been synced at least once
	sparse    map[uint64]int64              // segment → since when it has been mostly finished
	savings   map[uint64]*diskqueue.Savings // by segment, once space has been short
	// waiting is set until the policies in force are known to be current. Until
	// then, the messages below overdueBelow have outlived maxAge, but stay.
	waiting      bool
	maxAge       time.Duration
	overdueBelow uint64

	// mu orders appends and guards the rest. The channels, the policy, closed
	// and all of state but its mark change under admin too, so either lock
	// is enough to read them.
	mu         sync.Mutex
	channels   []*Channel // sorted by name
	policy     policy.Topic
	state      topicState
	stateStale bool
	closed     bool
	broken     error // the log needs recovery
	unsynced   int
	unswept    int64 // bytes appended since they last hastened a sweep
	lastUsed   int64
	sinceRoll  int64 // bytes appended since the last roll for max_bytes

	messages, messageBytes, dropped uint64
	unrouted                        unroutedCount
}

// openTopic opens a topic's log. Its directory exists, unless it is ephemeral.
func (b *Broker) openTopic(name string) (*Topic, error) {
	t := &Topic{
		broker:    b,
		name:      name,
		ephemeral: protocol.IsEphemeral(name),
		fs:        b.fs,
		dir:       b.topicDir(name),
		logger:    b.logger.With("topic", name),
		savings:   make(map[uint64]*diskqueue.Savings),
		lastUsed:  b.sched.now(),
	}
	t.setPolicy(b.currentPolicies())
	segmentBytes := b.opts.SegmentBytes
	if t.ephemeral {
		t.fs, t.dir, segmentBytes = vfs.Memory(), "log", ephemeralSegmentBytes
		if err := t.fs.Mkdir(t.dir); err != nil {
			return nil, err
		}
	}
	log, err := b.store.Open(t.fs, t.dir, diskqueue.Options{SegmentBytes: segmentBytes})
	if err != nil {
		return nil, err
	}
	t.log, t.idBase = log, log.IDBase()
	t.state.Mark, t.firstNew = log.First(), log.Next()
	t.stateFile = journal.New(t.fs, filepath.Join(t.dir, topicStateName), journal.Topic)
	t.ledger = ledger.New(ledger.Config{
		FS: t.fs, Dir: t.dir, Log: log, Store: b.store,
		Budget: &b.budget, Logger: t.logger, Windows: windows(t.policy),
	})
	t.syncJob.init(&b.sched, t.syncInBackground)
	t.sweepJob.init(&b.sched, t.sweep)
	return t, nil
}

func (b *Broker) topicDir(name string) string { return filepath.Join(b.dir, topicDirs.file(name)) }

func windows(p policy.Topic) ledger.Windows {
	return ledger.Windows{Dedup: p.DedupWindow, Prepare: p.PrepareTTL}
}

// newTopic makes a topic with the channels that the cluster knows for it. With
// no such channel it costs no fsync, as a publish promises none.
func (b *Broker) newTopic(name string) (*Topic, error) {
	expected, settled := b.opts.Directory.Channels(name)
	if !protocol.IsEphemeral(name) {
		if err := b.fs.Mkdir(b.topicDir(name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	t, err := b.openTopic(name)
	if err != nil {
		_ = b.fs.Remove(b.topicDir(name)) // only if it is empty; so does the next start
		return nil, err
	}
	t.admin.Lock()
	defer t.admin.Unlock()
	if !settled && !t.ephemeral {
		t.state.ProvisionalUntil = later(b.wall(), provisionalFor)
	}
	if len(expected) > 0 || t.state.ProvisionalUntil != 0 {
		t.state.Expected = expected
		err = t.saveState()
	}
	if err == nil {
		err = t.addExpected()
	}
	if err != nil {
		t.discard()
		return nil, errors.Join(err, vfs.RemoveAll(t.fs, t.dir))
	}
	if t.ephemeral {
		t.sweepJob.within(abandonedAfter)
	}
	return t, nil
}

// addExpected adds the channels that the topic was made with, and those that
// policies name. Only then may the release mark move.
func (t *Topic) addExpected() error {
	names := slices.Concat(t.state.Expected, t.broker.policies.Load().Channels(t.name))
	t.stateStale = t.stateStale || len(t.state.Expected) > 0
	t.state.Expected = nil
	return t.addChannels(names, false)
}

// restoreTopic opens a topic that has a directory or a marker, or both.
func (b *Broker) restoreTopic(name string, marked bool) error {
	files, err := b.fs.List(b.topicDir(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !slices.ContainsFunc(files, func(file string) bool { return !strings.HasSuffix(file, vfs.TempSuffix) }) {
		// Unless it is marked, a crash came before anything was promised. The
		// next use makes the topic afresh, with the cluster's channels.
		b.reportMissing(name, inventory{}.missing(nil, marked, true))
		return errors.Join(b.removeMarker(name), vfs.RemoveAll(b.fs, b.topicDir(name)))
	}
	t, err := b.openTopic(name)
	if err != nil {
		return err
	}
	t.marked = marked
	if err := t.restore(files); err != nil {
		t.discard()
		return err
	}
	b.add(t)
	return nil
}

func (t *Topic) restore(files []string) error {
	t.admin.Lock()
	defer t.admin.Unlock()
	if err := t.loadState(files); err != nil {
		return err
	}
	missing := t.state.missing(files, t.marked, t.state.Log == 0 || t.state.Log == t.idBase)
	t.broker.reportMissing(t.name, missing)
	t.stateStale = t.stateStale || len(missing) > 0
	t.setPolicy(t.broker.currentPolicies())
	kept := windows(t.policy)
	if t.waiting {
		kept.Dedup = forever
	}
	t.ledger.SetWindows(kept)
	if err := t.ledger.Load(files, t.broker.wall()); err != nil {
		return err
	}
	for _, file := range files {
		if name, ok := channelFiles.name(file); ok {
			c, err := t.loadChannel(name)
			if err != nil {
				return fmt.Errorf("channel %s: %w", name, err)
			}
			t.channels = withChannel(t.channels, c)
			t.state.Mark = max(t.state.Mark, c.queue.Cursor())
		}
	}
	for _, m := range missing {
		if name, ok := channelFiles.name(m.Path); ok {
			c := t.newChannel(name)
			c.startOver(t.channelPolicy(name).Bind)
			t.channels = withChannel(t.channels, c)
		}
	}
	// A failure from here on is no reason to withhold the backlog.
	if err := errors.Join(t.addExpected(), t.release(reload), t.applyPolicies()); err != nil {
		t.broker.failed(err)
		t.sweepJob.within(retryDelay)
	}
	if t.log.First() < t.log.Next() || t.stateStale || !t.marked || len(t.state.Files) > 0 ||
		!t.inventory().equal(t.state.inventory) {
		t.sweepJob.within(sweepDelay)
	}
	// A process that was killed has left its last writes unsynced.
	t.syncJob.within(t.broker.syncDelay())
	for _, c := range t.channels {
		c.syncJob.within(t.broker.syncDelay())
	}
	return nil
}

// announce tells the directory of a topic that has just been listed.
func (t *Topic) announce() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.broker.opts.Directory.Added(t.name, "")
	for _, c := range t.channels {
		t.broker.opts.Directory.Added(t.name, c.name)
	}
}

func (t *Topic) id(seq uint64) protocol.ID { return protocol.ID(t.log.ID(seq)) }
func (t *Topic) seq(id protocol.ID) uint64 { return t.log.Seq(uint64(id)) }

// administer runs f under admin, unless the topic is closed.
func (t *Topic) administer(f func() error) error {
	t.admin.Lock()
	defer t.admin.Unlock()
	if t.closed {
		return ErrClosed
	}
	return f()
}

// shut stops publishes, deliveries and timers.
func (t *Topic) shut() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.syncJob.end()
	t.sweepJob.end()
	for _, c := range t.channels {
		c.shut()
	}
}

// close makes the topic durable and closes its files.
func (t *Topic) close() error {
	err := t.administer(func() error {
		if t.ephemeral {
			t.discard()
			return nil
		}
		t.shut()
		errs := []error{t.recoverLog(), t.ledger.Checkpoint()}
		if err := t.saveInventory(); !vfs.OutOfSpace(err) { // else the next start does
			errs = append(errs, err)
		}
		if t.stateStale || slices.ContainsFunc(t.channels, func(c *Channel) bool { return c.ephemeral }) {
			errs = append(errs, t.saveState())
		}
		for _, c := range t.channels {
			errs = append(errs, c.persist(), c.closeJournal())
		}
		return errors.Join(append(errs, t.ledger.Close(), t.stateFile.Close(), t.log.Close())...)
	})
	if err != nil && !errors.Is(err, ErrClosed) {
		return fmt.Errorf("close topic %s: %w", t.name, err)
	}
	return nil
}

// discard closes the topic without writing.
func (t *Topic) discard() {
	t.shut()
	for _, c := range t.channels {
		_ = c.closeJournal() // nothing in it is needed
	}
	_ = t.stateFile.Close() // every write to it was synced, or reported
	t.ledger.Discard()
	t.log.Discard()
}

// unlink takes a discarded topic's directory out of use in one step. It
// returns the directory's new name if the step was taken.
func (t *Topic) unlink() (trash string, err error) {
	if t.ephemeral {
		return "", nil
	}
	if err := t.broker.removeMarker(t.name); err != nil {
		return "", err
	}
	trash = filepath.Join(t.broker.dir, fmt.Sprintf("%s%016x", deletedPrefix, rand.Uint64()))
	if err := t.fs.Rename(t.dir, trash); err != nil {
		return "", err
	}
	return trash, t.fs.SyncDir(t.broker.dir)
}

func findChannel(channels []*Channel, name string) (int, bool) {
	return slices.BinarySearchFunc(channels, name, func(c *Channel, name string) int {
		return strings.Compare(c.name, name)
	})
}

func withChannel(channels []*Channel, c *Channel) []*Channel {
	i, _ := findChannel(channels, c.name)
	return slices.Insert(channels, i, c)
}
