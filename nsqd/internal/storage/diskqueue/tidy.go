package diskqueue

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// findLocked returns the segment that starts at first, or nil.
func (l *Log) findLocked(first uint64) *segment {
	i, ok := slices.BinarySearchFunc(l.segments, first, func(s *segment, first uint64) int {
		return cmp.Compare(s.first, first)
	})
	if !ok {
		return nil
	}
	return l.segments[i]
}

// findSealed returns those of the given segments that exist.
func (l *Log) findSealed(firsts ...uint64) (found []*segment, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closedLocked() {
		return nil, ErrClosed
	}
	for _, first := range firsts {
		if s := l.findLocked(first); s != nil {
			if s == l.active {
				return nil, fmt.Errorf("diskqueue: segment %d is not sealed", first)
			}
			found = append(found, s)
		}
	}
	return found, nil
}

// Remove durably deletes the sealed segments that start at firsts, ignoring any
// that are already gone. It costs two syncs however many there are, and works
// on a full disk. After an I/O error they are out of the log all the same, but
// may come back at the next Open unless a later Remove succeeds.
func (l *Log) Remove(firsts ...uint64) error {
	l.tidying.Lock()
	defer l.tidying.Unlock()
	doomed, err := l.findSealed(firsts...)
	if err != nil || len(doomed)+len(l.pendingDeletes) == 0 {
		return err
	}
	return l.remove(doomed...)
}

func (l *Log) remove(doomed ...*segment) error {
	gone := make(map[*segment]bool, len(doomed))
	l.takeTurn()
	l.saveEpochs() // a segment's header may be the only place of its epoch
	l.mu.Lock()
	for _, s := range doomed {
		if gone[s] = true; l.keys.used.Load() {
			l.pendingDeletes = append(l.pendingDeletes, l.path(s.first, keysSuffix))
		}
		l.pendingDeletes = append(l.pendingDeletes, l.path(s.first, indexSuffix), l.path(s.first, segmentSuffix))
	}
	l.segments = slices.DeleteFunc(l.segments, func(s *segment) bool { return gone[s] })
	l.mu.Unlock()
	l.endTurn()
	for _, s := range doomed {
		l.retire(s)
	}

	// The metadata goes first, or a crash would make this look like a loss.
	// But if the disk is too full for that, freeing space matters more.
	metaErr := l.saveMeta()
	if metaErr != nil && !vfs.OutOfSpace(metaErr) {
		return fmt.Errorf("diskqueue: remove segments: %w", metaErr)
	}
	var err error
	l.pendingDeletes = slices.DeleteFunc(l.pendingDeletes, func(path string) bool {
		removeErr := removeFile(l.fs, path)
		err = cmp.Or(err, removeErr)
		return removeErr == nil
	})
	if len(l.pendingDeletes) == 0 {
		l.pendingDeletes = nil
	}
	if metaErr != nil {
		metaErr = l.saveMeta()
	}
	l.takeTurn()
	l.saveEpochs() // in case there was no room before
	l.endTurn()
	if err = errors.Join(err, metaErr, l.fs.SyncDir(l.dir)); err != nil {
		return fmt.Errorf("diskqueue: remove segments: %w", err)
	}
	return nil
}

// Rewrite replaces the sealed segment that starts at first by one with only the
// messages that keep wants. They keep their sequences, times and tags, and are
// durable before the old file goes. If there are none, the segment is removed.
// After an error, the others may or may not still be there.
//
// keep is called in rising order, and must not remove, rewrite or close.
func (l *Log) Rewrite(first uint64, keep func(seq uint64) bool) error {
	l.tidying.Lock()
	defer l.tidying.Unlock()
	found, err := l.findSealed(first)
	if len(found) == 0 {
		return err
	}
	old := found[0]
	return l.rewrite(old, func(w *rewriter) error { return w.copy(run{old.first, old.end}, keep) })
}

// Unseal has appends go on in the last segment, if that has been rewritten since
// Open, is sealed, and is small. Sealing it only to rewrite it would otherwise
// leave a slow log with a great many files.
func (l *Log) Unseal() {
	const maxBytes = 4 << 20
	l.tidying.Lock()
	defer l.tidying.Unlock()
	l.appending.Lock()
	defer l.appending.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.segments) - 1; n >= 0 && l.active == nil && l.segments[n].rewritten && l.segments[n].size < maxBytes {
		l.active = l.segments[n]
	}
}

// rewrite replaces a sealed segment by what fill gives a rewriter. The caller
// holds tidying.
func (l *Log) rewrite(old *segment, fill func(*rewriter) error) error {
	w := rewriter{log: l, path: l.path(old.first, rewriteSuffix), segment: newSegment(old.first, rand.Uint64())}
	err := fill(&w)
	if err == nil {
		err = w.finish()
	}
	if w.file != nil {
		err = errors.Join(err, w.file.Close())
	} else if err == nil {
		return l.remove(old)
	}
	if err == nil {
		err = l.replace(old, w.segment, w.path)
	}
	if err != nil {
		_ = l.fs.Remove(w.path) // else the next Open does
		return fmt.Errorf("diskqueue: rewrite segment %d: %w", old.first, err)
	}
	return nil
}

// replace puts s, which is complete and synced under the name temp, in the place of old.
func (l *Log) replace(old, s *segment, temp string) error {
	// The metadata must stop promising what is about to go.
	l.mu.Lock()
	held := old.runs
	old.runs = slices.Clone(s.runs)
	l.mu.Unlock()
	// While their bytes stay, so must the messages, or nothing would free them.
	undo := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		old.runs = held
	}
	if err := l.saveMeta(); err != nil {
		undo()
		return err
	}

	l.takeTurn()
	defer l.endTurn()
	l.retire(old)
	if err := l.fs.Rename(temp, l.path(s.first, segmentSuffix)); err != nil {
		undo()
		old.setRetired(false)
		return err
	}
	_ = l.fs.Remove(l.path(s.first, indexSuffix)) // if it stays, it does not fit the new edition
	if l.keys.used.Load() {
		_ = l.fs.Remove(l.path(s.first, keysSuffix)) // likewise
		defer l.keys.due()
	}
	if s.checkpointDue(true) {
		l.writeIndex(s.checkpoint())
	}
	l.mu.Lock()
	l.segments[slices.Index(l.segments, old)], s.rewritten = s, true
	l.progress.Broadcast()
	l.mu.Unlock()

	err := l.fs.SyncDir(l.dir)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dirDirty = l.dirDirty || err != nil
	return err
}

// A rewriter fills a new segment file, which it makes only if it needs one.
type rewriter struct {
	log     *Log
	path    string
	segment *segment
	file    vfs.File
	buf     []byte // the end of the segment, not yet written
}

func (w *rewriter) copy(bounds run, keep func(seq uint64) bool) error {
	r := Reader{log: w.log}
	defer r.Release()
	for first, end := range w.log.Ranges(bounds.first, bounds.end) {
		for seq := first; seq < end; seq++ {
			if !keep(seq) {
				continue
			}
			if err := r.seek(seq); errors.Is(err, ErrMissing) {
				continue
			} else if err != nil {
				return err
			}
			// Neighbours that shared a record still do.
			start := r.bodyAt
			for r.skip(); r.next < r.stop && keep(r.next); {
				r.skip()
			}
			p := fragment{Entry: Entry{Time: r.msg.Time, Tags: r.msg.Tags, Count: int(r.next - seq), Bodies: r.data[start:r.bodyAt]}}
			p.setWhole(r.whole)
			if err := w.add(&p, seq); err != nil {
				return err
			}
			seq = min(r.next, r.stop-1) // the last that keep was asked about
		}
	}
	return nil
}

// finish makes the segment durable, if it has anything.
func (w *rewriter) finish() error {
	if w.segment.size == 0 {
		return nil
	}
	if err := w.flush(); err != nil {
		return err
	}
	w.segment.synced = w.segment.size
	return w.file.Sync()
}

func (w *rewriter) add(p *fragment, first uint64) error {
	s := w.segment
	if s.size == 0 {
		w.buf, s.size = w.log.header(s).append(nil), segmentHeaderLen
	}
	w.buf = slices.Grow(w.buf, p.recordLen())
	r := p.encode(w.buf[len(w.buf):], placement{salt: w.log.salt, offset: s.size, first: first, time: p.Time})
	w.buf = w.buf[:len(w.buf)+len(r)]
	if s.add(r, s.size); len(w.buf) < maxBlockBytes {
		return nil
	}
	return w.flush()
}

func (w *rewriter) flush() (err error) {
	if w.file == nil {
		if w.file, err = w.log.fs.Open(w.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC); err != nil {
			return err
		}
	}
	_, err = w.file.WriteAt(w.buf, w.segment.size-int64(len(w.buf)))
	w.buf = w.buf[:0]
	return err
}
