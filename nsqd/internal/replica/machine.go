package replica

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

const (
	// A checkpoint follows an entry within checkpointAfter, or once the log has
	// grown by half of its budget, up to maxCheckpointBytes.
	checkpointAfter    = 5 * time.Second
	minCheckpointBytes = 64 << 10
	maxCheckpointBytes = 32 << 20
	// The log's budget is one in logShare of the disk's spare bytes, and at most
	// maxLogBytes. Within it, entries that a member lacks stay for keepEntriesFor.
	logShare       = 16
	maxLogBytes    = 256 << 20
	keepEntriesFor = time.Minute

	// markerName is an empty file in a copy's store.
	markerName = "present"
)

// A machine applies committed entries to a copy's store, and makes checkpoints.
type machine struct {
	copy   *volumeCopy
	store  *store.Store
	budget ledger.Budget
	queues topicQueues
	// replayTo is the last entry whose effects the store may have had at the start.
	replayTo uint64

	// turn holds a token while an entry is applied, or the store is filled.
	turn chan struct{}
	// freed says that space has been given back since the disk was last measured.
	freed atomic.Bool

	checkpointDue signal
	// checkpointAt is the number of bytes since the last checkpoint that make the next due.
	checkpointAt atomic.Int64
	// sealedTo is where the log ended at the last checkpoint. Checkpoints own it.
	sealedTo uint64
	purge    purge

	mu         sync.Mutex
	applied    position
	dirtySince time.Time // the first entry since the last checkpoint; zero if none
	dirtyBytes int64
}

func (m *machine) open(c *volumeCopy, dir string, last uint64) (err error) {
	cfg := &c.host.cfg
	m.copy, m.applied, m.replayTo = c, c.state.get().Checkpoint, last
	m.turn, m.checkpointDue = make(chan struct{}, 1), newSignal()
	m.checkpointAt.Store(maxCheckpointBytes)
	m.budget.Max = int64(cfg.MaxLedgerEntries)
	if err := m.checkMarker(dir); err != nil {
		return err
	}
	m.store, err = store.Open(store.Config{
		FS: cfg.FS, Dir: dir, Logger: c.logger, Cache: cfg.Cache, Budget: &m.budget, Jobs: cfg.Jobs, OnDamage: c.noteDamage,
		SegmentBytes: math.MaxInt32, // the leader says where segments end, so that all copies can free the same ones
	})
	if err == nil {
		m.queues.init(m.store)
		m.dirtySince = time.Now() // the last run may have left changes unsynced
	}
	return err
}

// checkMarker notices a store that has gone along with its catalog, which would
// pass for one without topics.
func (m *machine) checkMarker(dir string) error {
	fsys := m.copy.host.cfg.FS
	names, err := fsys.List(dir)
	if slices.Contains(names, markerName) || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if m.applied.Index > foundingEntry.Index {
		m.copy.noteDamage()
	}
	if err := cmp.Or(context.Cause(m.copy.ctx), fsys.Mkdir(dir)); err != nil {
		return err
	}
	return vfs.WriteFile(fsys, filepath.Join(dir, markerName), nil)
}

// position returns the last entry that has been applied, or handed to its topics' queues.
func (m *machine) position() position {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.applied
}

func (m *machine) advance(to position, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if to.Index > m.applied.Index {
		m.applied = to
	}
	if m.dirtySince.IsZero() {
		m.dirtySince = time.Now()
	}
	if m.dirtyBytes += int64(bytes); m.dirtyBytes >= m.checkpointAt.Load() {
		m.checkpointDue.raise()
	}
}

func (m *machine) takeTurn(ctx context.Context) error {
	select {
	case m.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *machine) endTurn() { <-m.turn }

// apply carries out a committed entry.
func (m *machine) apply(e *pb.Entry) (err error) {
	c := m.copy
	if err := m.takeTurn(c.ctx); err != nil {
		return err
	}
	defer m.endTurn()
	var own *batch
	if e.GetType() == pb.EntryConfChange {
		err = c.group.applyChange(e)
	} else if len(e.GetData()) > 0 {
		own = c.steward.lead.Load().takeBatch(e.GetTerm())
		err = m.applyOps(e, own)
	}
	if err != nil {
		return err
	}
	m.advance(position{e.GetIndex(), e.GetTerm()}, len(e.GetData()))
	own.finish()
	return nil
}

// applyOps tells own, unless that is nil, of each op's end.
func (m *machine) applyOps(e *pb.Entry, own *batch) error {
	saved := m.copy.state.get()
	if e.GetIndex() <= saved.Filled {
		return nil
	}
	// Before this the store may be ahead of the log. After it, an op that does not
	// fit shows that this copy is not like the others.
	ahead := e.GetIndex() <= max(m.replayTo, saved.Horizon)
	return op.EachMerged(e.GetData(), func(i int, topic string, o op.Op) error {
		done := own.waiterOf(i)
		m.notePurge(o)
		return m.queues.apply(m.copy.ctx, topic, o, func(err error) error {
			if _, frees := o.(op.Free); frees {
				m.freed.Store(true)
			}
			if errors.Is(err, store.ErrSuperseded) {
				if !ahead && !m.copy.unsound.Load() {
					m.copy.logger.Error("this copy differs from its leader's", "topic", topic, "error", err)
					m.copy.noteDamage()
				}
				return nil
			}
			if m.copy.failIf(err); err == nil && done != nil {
				close(done)
			}
			return err
		})
	})
}

// keepCheckpoints keeps the log short.
func (m *machine) keepCheckpoints() error {
	c := m.copy
	for pause := time.Second; m.checkpointDue.awaitFor(c.ctx, pause); {
		keep := m.retention()
		m.checkpointAt.Store(min(max(keep.maxBytes/2, minCheckpointBytes), maxCheckpointBytes))
		m.mu.Lock()
		due := !m.dirtySince.IsZero() && time.Since(m.dirtySince) >= checkpointAfter || m.dirtyBytes >= m.checkpointAt.Load()
		due = due || m.purge.pending() && (!m.dirtySince.IsZero() || m.sealedTo < m.purge.wanted.Load())
		m.mu.Unlock()
		if due {
			if err := m.checkpoint(); err != nil {
				return err
			}
			keep = m.retention()
		}
		if err := c.log.compact(c.state.get().Checkpoint.Index, m.sealedTo, keep); err != nil {
			return err
		}
		if err := m.purge.review(c.log.log); err != nil {
			return err
		}
		if pause = time.Second; m.purge.pending() {
			pause = purgePoll
		}
	}
	return nil
}

func (m *machine) retention() (keep retention) {
	g := &m.copy.group
	g.do(func() {
		keep.after, keep.pinned = m.copy.steward.keepAfterLocked(), g.pinnedAfterLocked()
		if leader := g.peers.byID[g.leader]; leader != nil {
			keep.after = leader.report.KeepAfter
		}
		keep.maxBytes = min(max(g.space.spare, 0)/logShare, maxLogBytes)
	})
	if m.purge.pending() {
		keep.since = time.Now().Add(-purgeGrace)
	} else {
		keep.since = time.Now().Add(-keepEntriesFor)
	}
	return keep
}

// checkpoint makes the store durable, so that no entry so far is needed again.
func (m *machine) checkpoint() error {
	c := m.copy
	m.mu.Lock()
	at := m.applied
	m.dirtySince, m.dirtyBytes = time.Time{}, 0
	m.mu.Unlock()
	if err := m.queues.checkpoint(); err != nil {
		return err
	}
	v, end, err := c.log.seal()
	if err != nil {
		return err
	}
	c.group.mu.Lock()
	witnesses := maps.Clone(c.group.peers.witnesses)
	c.group.mu.Unlock()
	if err := c.state.save(func(s *state) {
		if s.Vote, s.Witnesses = s.Vote.or(v), witnesses; at.Index > s.Checkpoint.Index {
			s.Checkpoint = at
		}
	}); err != nil {
		return err
	}
	m.sealedTo = end
	return nil
}

func (m *machine) close() error {
	m.queues.wait()
	return m.store.Close()
}

func (m *machine) discard() {
	if m.store != nil {
		m.queues.wait()
		m.store.Discard()
	}
}
