package diskqueue

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// fail stops the log, because what is on disk of s is in doubt.
func (l *Log) fail(s *segment, cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.dirty = true
	l.unverified.CompareAndSwap(0, l.Durable())
	l.err = fmt.Errorf("%w: %w", ErrFailed, cause)
	return l.err
}

// Recover ends an [ErrFailed]. It writes again all that was not known to be on
// disk, cuts off what was never accepted, and syncs. The operating system may
// have dropped some of those bytes. They are made anew from copies, which are
// batches that were Put, in order; the rest is reported as damage, and is no
// longer among [Log.Ranges]. Recover does nothing to a log that has not failed.
func (l *Log) Recover(copies ...Batch) error {
	l.appending.Lock()
	l.takeTurn()
	err := l.recover(copies)
	l.endTurn()
	l.appending.Unlock()
	if err != nil {
		return err
	}
	return l.readUnverified()
}

// readUnverified finds out what a failed sync has cost, by reading it from the files.
func (l *Log) readUnverified() error {
	from, to := l.unverified.Load(), l.End()
	if from == 0 {
		return nil
	}
	l.cache.forget(&l.cachedBlocks, nil, run{from, to}, 0)
	r := l.NewReader()
	defer r.Release()
	for first, end := range l.Ranges(from, to) {
		for seq := first; seq < end; seq++ {
			if _, err := r.Get(seq); err != nil && !errors.Is(err, ErrMissing) {
				return err
			}
		}
	}
	l.unverified.Store(0)
	if held := l.longestRun(run{from, to}); held != (run{from, to}) && from < to {
		// A start could take the hole for a torn write, and cut off all behind it.
		return l.Roll()
	}
	return nil
}

func (l *Log) recover(copies []Batch) error {
	l.mu.Lock()
	if l.err == nil || l.closedLocked() {
		defer l.mu.Unlock()
		return l.err
	}
	doubtful := slices.DeleteFunc(slices.Clone(l.segments), func(s *segment) bool { return !s.dirty })
	l.mu.Unlock()
	for _, s := range doubtful {
		if err := l.writeAgain(s, copies); err != nil && !l.checkVanished(s, err) {
			return l.fail(s, err)
		}
	}
	if err := l.flush(false); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err, l.needsUpkeep = nil, true
	return nil
}

// writeAgain makes the unsynced part of s dirty in the kernel's eyes.
func (l *Log) writeAgain(s *segment, copies []Batch) error {
	f, err := l.file(s)
	if err != nil {
		return err
	}
	if err := f.Truncate(s.size); err != nil {
		return err
	}
	if err := copyRange(f, s.synced, f, s.synced, s.size-s.synced); err != nil || s.doubtful {
		return err
	}
	return l.writeCopies(s, f, copies)
}

// writeCopies makes the unsynced records of s anew, as far as copies has them
// without a gap. A batch at a given place always gives the same bytes.
func (l *Log) writeCopies(s *segment, f vfs.File, copies []Batch) error {
	if s.synced == 0 && s.size > 0 {
		if _, err := f.WriteAt(l.header(s).append(nil), 0); err != nil {
			return err
		}
	}
	offset, seq := max(s.synced, segmentHeaderLen), max(s.syncedEnd, s.first)
	for _, b := range copies {
		if b.First < seq {
			continue
		}
		size, count, err := measure(b.Entries)
		if err != nil || offset+int64(size) > s.size || l.longestRun(run{seq, s.end}).first != b.First {
			return err
		}
		records := make([]byte, size)
		encodeAll(records, b.Entries, placement{salt: l.salt, offset: offset, first: b.First})
		if _, err := f.WriteAt(records, offset); err != nil {
			return err
		}
		offset, seq = offset+int64(size), b.First+count
	}
	return nil
}
