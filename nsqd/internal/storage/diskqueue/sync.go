package diskqueue

import (
	"fmt"
	"path/filepath"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// Sync makes all that was appended before the call durable, and the log's
// identity and directory too. Concurrent calls share the work, and none blocks
// Append or a reader. After an error other than [ErrFailed], just try again.
func (l *Log) Sync() error {
	target := l.End()
	l.mu.Lock()
	for l.syncing && l.err == nil && !l.syncedLocked(target) {
		l.progress.Wait()
	}
	if l.err != nil || l.syncedLocked(target) && (l.syncing || !l.needsUpkeep) {
		defer l.mu.Unlock()
		return l.err
	}
	l.syncing = true
	l.mu.Unlock()
	defer l.endTurn()

	if err := l.flush(false); err != nil {
		return err
	}
	l.mu.Lock()
	identitySaved, low := l.identitySaved, l.limit > 0 && l.limit-l.Next() < reserveBlock/4
	l.mu.Unlock()
	var err error
	if low {
		err = l.reserve(l.Next()) // ahead of need, so that Append does not wait
	} else {
		err = l.hintMeta()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.identitySaved = true
		return nil
	}
	l.needsUpkeep = true
	if identitySaved {
		return nil // the messages are safe without it
	}
	return fmt.Errorf("diskqueue: save metadata: %w", err)
}

func (l *Log) syncedLocked(target uint64) bool { return l.identitySaved && l.Durable() >= target }

// takeTurn waits for the turn to sync, which is also the right to write an
// index and to take a segment out of the log.
func (l *Log) takeTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.syncing {
		l.progress.Wait()
	}
	l.syncing = true
}

func (l *Log) endTurn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncing = false
	l.progress.Broadcast()
}

// A dirtyFile is a segment to sync, and its size before that.
type dirtyFile struct {
	segment *segment
	size    int64
}

// flush syncs the segments and the directory, raises durable, and then writes
// the indexes that are due. The caller has the turn.
func (l *Log) flush(closing bool) error {
	files := make([]dirtyFile, 0, 2)
	var checkpoints []checkpoint
	l.mu.Lock()
	for _, s := range l.segments {
		if s.dirty, s.unpadded = s.dirty || s.unpadded, false; s.dirty {
			files = append(files, dirtyFile{s, s.size})
		}
		if s.checkpointDue(closing || s != l.active) {
			checkpoints = append(checkpoints, s.checkpoint())
		}
	}
	target, dirDirty := l.End(), l.dirDirty
	l.dirDirty, l.needsUpkeep = false, false
	if !l.gap.open {
		l.gap = gapWrite{}
	}
	l.mu.Unlock()

	err := l.syncFiles(files)
	if err == nil && dirDirty {
		err = l.syncDirs()
	}
	l.mu.Lock()
	if err != nil {
		defer l.mu.Unlock()
		l.dirDirty, l.needsUpkeep = l.dirDirty || dirDirty, true
		return err
	}
	if l.gap.first != 0 {
		target = min(target, l.gap.first)
	}
	l.durable.Store(target)
	l.cutting = false
	l.identitySaved = l.identitySaved || len(files) > 0 // a segment's header has the identity
	l.progress.Broadcast()
	l.mu.Unlock()

	for _, c := range checkpoints {
		l.writeIndex(c)
	}
	l.saveEpochs()
	return nil
}

func (l *Log) syncFiles(files []dirtyFile) error {
	for _, d := range files {
		s := d.segment
		f, err := l.file(s)
		if err == nil && s.doubtful {
			err = copyRange(f, s.synced, f, s.synced, d.size-s.synced)
		}
		if err == nil {
			// Never retry: the kernel may have marked the pages clean.
			if err = f.Sync(); err != nil && !vfs.OutOfDescriptors(err) {
				return l.fail(s, err)
			}
		}
		if err != nil && !l.checkVanished(s, err) {
			return fmt.Errorf("diskqueue: sync: %w", err)
		}
		l.mu.Lock()
		s.noteSync(d.size)
		s.dirty, s.doubtful = s.size > d.size, false
		l.mu.Unlock()
	}
	return nil
}

// syncDirs syncs the log's directory, and the first time its parent too.
func (l *Log) syncDirs() error {
	l.meta.Lock()
	rooted := l.meta.rooted
	l.meta.Unlock()
	err := l.fs.SyncDir(l.dir)
	if err == nil && !rooted {
		err = l.fs.SyncDir(filepath.Dir(l.dir))
	}
	if err != nil {
		return fmt.Errorf("diskqueue: sync: %w", err)
	}
	l.meta.Lock()
	defer l.meta.Unlock()
	l.meta.rooted = true
	return nil
}

// copyRange copies n bytes, or as many as src has.
func copyRange(dst vfs.File, to int64, src vfs.File, from, n int64) error {
	buf := make([]byte, min(n, scanBytes))
	for done := int64(0); done < n; {
		b, err := readAt(src, buf[:min(n-done, scanBytes)], from+done)
		if err != nil || len(b) == 0 {
			return err
		}
		if _, err := dst.WriteAt(b, to+done); err != nil {
			return err
		}
		done += int64(len(b))
	}
	return nil
}
