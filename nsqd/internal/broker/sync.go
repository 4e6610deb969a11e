package broker

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/pkg/policy"
)

// syncDelay leaves an fsync the last quarter of SyncTimeout to finish in.
func (b *Broker) syncDelay() time.Duration { return b.opts.SyncTimeout / 4 * 3 }

// inSyncSlot runs a background fsync, once few enough others are running.
func (b *Broker) inSyncSlot(sync func() error) error {
	b.syncs <- struct{}{}
	defer func() { <-b.syncs }()
	return sync()
}

// waitsForSync reports whether answers wait for fsync. The caller holds a lock.
func (t *Topic) waitsForSync() bool {
	return !t.ephemeral && (t.policy.Sync == policy.SyncFsync || t.broker.opts.SyncEvery == 1)
}

// wrote schedules the fsync of n more messages, and the sweep of their bytes.
// The caller holds mu.
func (t *Topic) wrote(n int, bytes, now int64) {
	t.lastUsed = now
	t.unsynced += n
	if t.unsynced >= t.broker.opts.SyncEvery && !t.waitsForSync() {
		t.syncJob.by(now)
	} else {
		t.syncJob.by(later(now, t.broker.syncDelay()))
	}
	if t.unswept += bytes; t.unswept >= floodBytes {
		t.unswept = 0
		t.sweepJob.by(now)
	} else {
		t.sweepJob.by(later(now, sweepDelay))
	}
}

func (t *Topic) syncInBackground() error {
	return t.broker.inSyncSlot(func() error {
		t.mu.Lock()
		t.unsynced = 0
		t.mu.Unlock()
		return t.syncSince(t.recoveries.Load())
	})
}

// syncSince makes durable all that has been published, prepared or aborted,
// provided that the count of recoveries still is what it was before then: a
// recovery may have dropped it.
func (t *Topic) syncSince(recoveries uint64) error {
	err := t.syncLog()
	if err == nil {
		err = t.checked(t.ledger.Sync())
	}
	if err == nil && t.recoveries.Load() != recoveries {
		err = diskqueue.ErrFailed
	}
	return err
}

func (t *Topic) syncLog() error {
	start := time.Now()
	err := t.log.Sync()
	if observe := t.broker.opts.OnSync; observe != nil && !t.ephemeral {
		observe(time.Since(start))
	}
	return t.checked(err)
}

// syncIdentity makes the log's id base and directory durable. The caller
// holds admin.
func (t *Topic) syncIdentity() error {
	if t.rooted {
		return nil
	}
	err := t.syncLog()
	t.rooted = err == nil
	return err
}

// roll seals the active segment. The sync that follows writes its index.
func (t *Topic) roll() error {
	t.syncJob.within(t.broker.syncDelay())
	return t.checked(t.log.Roll())
}

// checked passes on the result of a write to one of the topic's logs, and has
// the sweep recover the logs if they need it.
func (t *Topic) checked(err error) error {
	if err == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checkedLocked(err)
}

func (t *Topic) checkedLocked(err error) error {
	if t.closed {
		return errors.Join(ErrClosed, err)
	}
	err = fmt.Errorf("topic %s: %w", t.name, err)
	if errors.Is(err, diskqueue.ErrFailed) {
		t.broken = err
		t.sweepJob.within(0)
	}
	t.broker.failed(err)
	return err
}

// recoverLog makes a log that failed to sync writable again. The channels
// learn of what it lost as they come to it. The caller holds admin.
func (t *Topic) recoverLog() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.broken == nil {
		return nil
	}
	t.recoveries.Add(1)
	if err := t.log.Recover(); err != nil {
		return err
	}
	if err := t.ledger.Recover(); err != nil {
		return err
	}
	t.broken = nil
	t.logger.Warn("the log has recovered from a failed write")
	return nil
}
