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
	if err := copyRange(f, s.synced, f, s.synced, s.size-s.synced); err != nil {
		return err
	}
	records, err := recordsOf(copies, run{s.first, s.end})
	if err != nil || s.doubtful && len(records) == 0 { // it may be of an older format
		return err
	}
	if s.synced == 0 && s.size > 0 {
		if _, err := f.WriteAt(l.header(s).append(nil), 0); err != nil {
			return err
		}
	}
	return l.fillGaps(s, f, records)
}

// recordsOf returns the records of batches that lie within bounds, as yet
// without a place. A batch always gives records of the same sizes.
func recordsOf(batches []Batch, bounds run) (records []record, _ error) {
	for _, b := range batches {
		size, count, err := measure(b.Entries)
		if err != nil {
			return nil, err
		} else if b.First >= bounds.end || b.First+count <= bounds.first {
			continue
		}
		rest := make(record, size)
		for encodeAll(rest, b.Entries, placement{first: b.First}); len(rest) > 0; rest = rest[rest.len():] {
			if bounds.has(rest.first()) {
				records = append(records, rest[:rest.len()])
			}
		}
	}
	return records, nil
}

// fillGaps writes those of the copies that the file of s has lost. It fills
// each gap from the start, and stops at the first record that has no copy.
func (l *Log) fillGaps(s *segment, f vfs.File, copies []record) error {
	sc := scanner{file: f, salt: l.salt, offset: segmentHeaderLen, limit: s.size, seq: s.first}
	for len(copies) > 0 && sc.offset < sc.limit {
		after, g, err := sc.next()
		if err != nil {
			return err
		}
		for ; len(copies) > 0 && (after == nil || copies[0].first() < after.first()); copies = copies[1:] {
			r := copies[0]
			if r.len() > g.length || r.first() != l.longestRun(run{g.first, s.end}).first {
				continue
			}
			r.place(l.salt, g.offset)
			if _, err := f.WriteAt(r, g.offset); err != nil {
				return err
			}
			g = gap{g.offset + r.len(), g.length - r.len(), r.end()}
		}
	}
	return nil
}
