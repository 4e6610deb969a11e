package diskqueue

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// Append stores the entries, all or none, and returns the first of their
// consecutive sequences. They have then been written to the operating system,
// and can be read. It keeps no reference to them.
//
// It waits for the disk only to reserve sequences, which the first Append
// after a restart does, and to undo a failed write.
func (l *Log) Append(entries []Entry) (first uint64, err error) {
	size, count, err := measure(entries)
	if err != nil {
		return 0, err
	}
	l.appending.Lock()
	defer l.appending.Unlock()
	l.mu.Lock()
	s, newest, limit, err := l.active, l.newest, l.limit, l.err
	l.mu.Unlock()
	seqs := run{l.Next(), l.Next() + count}
	if err != nil || count == 0 {
		return seqs.first, err
	}
	if seqs.end > limit {
		if err := l.reserve(seqs.end); err != nil {
			return 0, fmt.Errorf("diskqueue: reserve sequences: %w", err)
		}
	}
	// Only Append changes the active segment's size, so it may read it unlocked.
	if s == nil || s.first < l.epochs.current().first || s.size > 0 && s.size+int64(size) > l.segmentBytes {
		if s, err = l.startSegment(seqs.first); err != nil {
			return 0, fmt.Errorf("diskqueue: start a segment: %w", err)
		}
	}

	// The records are built where readers will find them, and written from there.
	b := l.store.pinTail(&l.shelf, size)
	records := b.data[len(b.data):][:size]
	offset := max(s.size, segmentHeaderLen)
	encodeAll(records, entries, placement{salt: l.salt, offset: offset, first: seqs.first, time: newest})
	if err := l.write(s, records, offset); err != nil {
		l.store.unpin(b)
		return 0, err
	}
	l.publish(s, b, records, seqs)
	return seqs.first, nil
}

// measure validates entries, and returns their size as records and their count of messages.
func measure(entries []Entry) (size int, count uint64, err error) {
	for i := range entries {
		e := &entries[i]
		if err := e.validate(); err != nil {
			return 0, 0, err
		}
		n := e.size()
		if n > MaxAppendBytes-size {
			return 0, 0, fmt.Errorf("diskqueue: an append is larger than the limit of %d bytes", MaxAppendBytes)
		}
		size, count = size+n, count+uint64(e.Count)
	}
	return size, count, nil
}

func encodeAll(dst []byte, entries []Entry, p placement) {
	for i := range entries {
		e := &entries[i]
		p.time = max(p.time, e.Time)
		whole := run{p.first, p.first + uint64(e.Count)}
		for rest := *e; rest.Count > 0; {
			part := rest.cut(whole)
			p.joined = rest.Count > 0 || e.Joined && i < len(entries)-1
			n := len(part.encode(dst, p))
			dst, p.offset, p.first = dst[n:], p.offset+int64(n), p.first+uint64(part.Count)
		}
	}
}

// startSegment seals the active segment and makes an empty file the next.
func (l *Log) startSegment(first uint64) (*segment, error) {
	f, err := l.fs.Open(l.path(first, segmentSuffix), os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	s := newSegment(first, rand.Uint64())
	s.handle.file = f
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.active, l.dirDirty = append(l.segments, s), s, true
	return s, nil
}

// write puts records at offset, which is the end of s, or leaves no trace of them.
func (l *Log) write(s *segment, records []byte, offset int64) error {
	f, err := l.file(s)
	if err != nil {
		l.checkVanished(s, err)
		return fmt.Errorf("diskqueue: append: %w", err)
	}
	if s.size == 0 {
		_, err = f.WriteAt(l.header(s).append(nil), 0)
	}
	if err == nil {
		if _, err = f.WriteAt(records, offset); err == nil {
			return nil
		}
	}

	l.takeTurn()
	defer l.endTurn()
	if !vfs.OutOfDescriptors(err) && !l.checkVanished(s, err) {
		if undoErr := cutBack(f, s.size); undoErr != nil {
			return l.fail(s, errors.Join(err, undoErr))
		}
	}
	if s.size == 0 {
		l.mu.Lock()
		l.segments, l.active = slices.DeleteFunc(l.segments, func(o *segment) bool { return o == s }), nil
		l.mu.Unlock()
		s.setRetired(true)
		_ = l.fs.Remove(l.path(s.first, segmentSuffix)) // else it is reused, or the next Open removes it
	}
	return fmt.Errorf("diskqueue: append: %w", err)
}

// cutBack durably removes whatever f has past size: a write that failed half
// way may have left whole records, which a crash must not bring to life.
func cutBack(f vfs.File, size int64) error {
	if actual, err := f.Size(); err == nil && actual == size {
		return nil
	}
	if err := f.Truncate(size); err != nil {
		return err
	}
	return f.Sync()
}

// publish lets readers see the records that were built at the end of b.
func (l *Log) publish(s *segment, b *block, records []byte, seqs run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for rest := record(records); len(rest) > 0; rest = rest[rest.len():] {
		s.add(rest, max(s.size, segmentHeaderLen))
	}
	l.store.growTail(&l.shelf, b, len(records), seqs)
	s.dirty, l.newest = true, s.newest
	l.next.Store(seqs.end)
}

// Roll seals the active segment, if it holds anything. The next Append starts
// another, and the next Sync writes the sealed one's index.
func (l *Log) Roll() error {
	l.appending.Lock()
	defer l.appending.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closedLocked() {
		return ErrClosed
	}
	if l.active != nil && l.active.size > 0 {
		l.active, l.chores = nil, true
	}
	return nil
}
