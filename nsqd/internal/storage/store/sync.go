package store

import (
	"errors"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// Sync makes durable every publish that has been written.
func (t *Topic) Sync() error {
	err := t.log.Sync()
	if err == nil {
		err = t.ledger.Sync()
	}
	return t.check(err)
}

// syncIdentity makes the log's identity and the topic's directory durable.
func (t *Topic) syncIdentity() error {
	if t.rooted.Load() {
		return nil
	}
	err := t.log.Sync()
	t.rooted.Store(err == nil)
	return err
}

// Checkpoint makes durable every op that has been applied, and leaves a start
// little to read.
func (t *Topic) Checkpoint() error {
	if err := t.Sync(); err != nil {
		return err
	}
	err := errors.Join(t.ledger.Tidy(), t.syncNeeds(), t.syncCancels())
	if err == nil {
		err = t.catalogFiles()
	}
	return t.check(err)
}

// CheckpointWhole is Checkpoint, and also saves the release mark and what a
// killed process may have left unsynced. An op that finds its work done, when it
// is applied again, does not sync that.
func (t *Topic) CheckpointWhole() error {
	err := t.Checkpoint()
	if err == nil && t.inherited.Load() {
		err = t.check(errors.Join(t.state.file.Sync(), t.fs.SyncDir(t.dir)))
		t.inherited.Store(err != nil)
	}
	if err == nil && t.stateIsStale(false) {
		err = t.check(t.saveState())
	}
	return err
}

// Vouch makes sure that any damage to the messages that have been synced is
// reported, and never taken for a torn write.
func (t *Topic) Vouch() error { return t.check(errors.Join(t.log.Vouch(), t.ledger.Vouch())) }

// syncNeeds makes durable all that can say of a message that it is not needed.
func (t *Topic) syncNeeds() error {
	t.syncing.Lock()
	defer t.syncing.Unlock()
	errs := []error{t.ledger.Checkpoint(), t.syncJournals()}
	if t.stateIsStale(t.channels.len() > 0) {
		errs = append(errs, t.saveState())
	}
	return errors.Join(errs...)
}

// catalogFiles lists the files that come into being without an op of their own,
// and those that the catalog has lost.
func (t *Topic) catalogFiles() error {
	if t.ephemeral {
		return nil
	}
	files := t.ledger.Files()
	if t.log.HasMeta() {
		files = append(files, diskqueue.MetaName)
	}
	if t.state.file.Size() > 0 {
		files = append(files, stateName)
	}
	if t.cancels.file.Size() > 0 {
		files = append(files, CancelsName)
	}
	if t.store.catalog.hasAll(t.name, files) {
		return nil
	}
	// The log's sync has covered its own file, but maybe not the others' names.
	if !slices.Equal(files, []string{diskqueue.MetaName}) {
		if err := t.fs.SyncDir(t.dir); err != nil {
			return err
		}
	}
	t.store.catalog.add(t.name, files...)
	return nil
}

// Recoveries counts the calls of Recover that had work. A publish that was
// written before one of them, and not yet synced, may have been lost in it.
func (t *Topic) Recoveries() uint64 { return t.recoveries.Load() }

// Recover makes a topic whose sync has failed writable again. Copies has any
// batches that it was given since its last sync; see [diskqueue.Log.Recover].
// Channels learn of what is lost all the same as they come to it.
func (t *Topic) Recover(copies []diskqueue.Batch) error {
	failure := t.failure.Load()
	if failure == nil || errors.Is(*failure, ErrClosed) {
		return nil
	}
	t.recoveries.Add(1)
	if err := t.log.Recover(copies...); err != nil {
		return t.check(err)
	}
	if err := t.ledger.Recover(); err != nil {
		return t.check(err)
	}
	t.failure.CompareAndSwap(failure, nil)
	t.logger().Warn("the log has recovered from a failed write")
	return nil
}
