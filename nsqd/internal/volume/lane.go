package volume

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
)

// A localLane is the [Lane] of a [Local]. Ops other than publishes commute with
// those, and are applied at once.
type localLane struct {
	volume *Local
	topic  *store.Topic

	flushJob, checkpointJob job.Job
	// repairJob is the owner's; see [Lane.RepairWith].
	repairJob atomic.Pointer[job.Job]

	unwrittenBytes atomic.Int64
	waiting        atomic.Int64 // its share of the volume's
	unsynced       atomic.Int64 // messages that nobody waits for, since the last flush

	// checkpointing lets one checkpoint run at a time, and guards closed.
	checkpointing sync.Mutex
	closed        bool

	// writing is held by whoever writes the proposals, and guards the next field.
	writing sync.Mutex
	// logged has the copy of the last Append, if the write-ahead log has one.
	logged *group

	// syncing is held by whoever commits a group.
	syncing  job.Mutex
	gatherer gatherer

	mu         sync.Mutex
	next       *group         // the one that is being filled
	head, tail *localProposal // those not yet written
}

func newLane(v *Local, t *store.Topic) *localLane {
	l := &localLane{volume: v, topic: t}
	l.flushJob.InitDisk(v.syncs, l.flush)
	l.checkpointJob.InitDisk(v.syncs, l.checkpoint)
	return l
}

func (l *localLane) Topic() *store.Topic { return l.topic }

func (l *localLane) Ended() error { return nil }

func (l *localLane) RepairWith(j *job.Job) { l.repairJob.Store(j) }

func (l *localLane) Apply(o op.Op) error {
	if _, frees := o.(op.Free); frees && l.volume.wal.has(l) {
		// The log must know itself synced, or a start would put the messages back.
		if err := l.Sync(); err != nil && !errors.Is(err, disk.ErrFull) {
			return err
		}
	}
	defer l.scheduleCheckpoint()
	err := l.topic.Apply(o)
	if _, purges := o.(op.Purge); purges && err == nil && !l.topic.Ephemeral() {
		err = l.volume.wal.purge()
	}
	return l.report(err)
}

func (l *localLane) Sync() error {
	if l.topic.Ephemeral() {
		return nil
	}
	return l.report(l.volume.timed(l.topic.Sync))
}

// join adds a publish that has been written to the next group.
func (l *localLane) join() *group {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next == nil {
		l.next = newGroup(nil)
	}
	l.gatherer.join()
	return l.next
}

// commit returns once the topic's logs have a group on disk.
func (l *localLane) commit(g *group) error {
	return g.once(func() error {
		l.syncing.Lock()
		defer l.syncing.Unlock()
		return l.gatherer.run(func() error {
			l.mu.Lock()
			l.next = nil
			l.mu.Unlock()
			return l.Sync()
		})
	})
}

func (l *localLane) SyncJournal(channel string) error { return l.report(l.topic.SyncJournal(channel)) }

func (l *localLane) UnwrittenBytes() int64 { return l.unwrittenBytes.Load() }

// report tells the node of a failure, and sees to the topic's recovery.
func (l *localLane) report(err error) error {
	if err == nil || errors.Is(err, store.ErrClosed) {
		return err
	}
	l.volume.jobs().Report(err)
	if errors.Is(err, diskqueue.ErrFailed) {
		l.checkpointJob.Within(0)
	}
	return l.volume.cfg.Disk.Explain(err)
}

func (l *localLane) scheduleCheckpoint() { l.checkpointJob.Within(l.volume.syncDelay()) }

// countUnsynced has the log flushed once it has SyncEvery messages that nobody
// waits for.
func (l *localLane) countUnsynced(messages int64) {
	if l.unsynced.Add(messages) >= int64(l.volume.cfg.SyncEvery) && !l.topic.Ephemeral() {
		l.flushJob.Within(0)
	}
}

func (l *localLane) flush() error {
	l.unsynced.Store(0)
	_ = l.Sync() // it has been reported, and the checkpoint tries again
	return nil
}

// checkpoint recovers the topic if need be, and makes all of it durable.
func (l *localLane) checkpoint() error {
	l.checkpointing.Lock()
	defer l.checkpointing.Unlock()
	if l.closed {
		return nil
	}
	l.unsynced.Store(0)
	var err error
	if l.topic.Err() == nil && !l.topic.Ephemeral() && !l.topic.Log().Synced() {
		err = l.volume.timed(l.topic.Sync)
		l.volume.jobs().Report(err)
	}
	if l.topic.Err() != nil {
		err = l.recoverLocked()
	}
	if err == nil {
		err = l.topic.Checkpoint()
	}
	if repair := l.repairJob.Load(); err != nil && repair != nil {
		repair.Within(0)
	}
	return err
}

// recoverLocked ends a topic's failure, if any. What a failed sync has dropped is
// made anew from its copies, so there is no recovery while those can't be read.
func (l *localLane) recoverLocked() error {
	if l.topic.Err() == nil {
		return nil
	}
	copies, err := l.volume.wal.copiesFor(l)
	if err != nil {
		return fmt.Errorf("topic %s: read the write-ahead log: %w", l.topic.Name(), err)
	}
	return l.topic.Recover(copies)
}

// syncLast makes the messages durable, for a lane that is about to be closed.
func (l *localLane) syncLast() (err error) {
	l.checkpointing.Lock()
	defer l.checkpointing.Unlock()
	if l.topic.Err() == nil && !l.topic.Ephemeral() {
		err = l.topic.Sync()
	}
	return errors.Join(err, l.recoverLocked())
}

// close returns once no checkpoint runs, or ever will.
func (l *localLane) close() {
	l.flushJob.End()
	l.checkpointJob.End()
	l.checkpointing.Lock()
	defer l.checkpointing.Unlock()
	l.closed = true
}
