package diskqueue

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sort"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A Batch is entries whose sequences and ids have been chosen: they follow one
// another from First, and each id is IDBase plus the sequence.
type Batch struct {
	First, IDBase uint64
	Entries       []Entry
}

// Append stores the entries, all or none, and returns the first of their
// consecutive sequences. They have then been written to the operating system,
// and can be read. It keeps no reference to them.
//
// It waits for the disk only to reserve sequences, which the first Append
// after a restart does, and to undo a failed write.
func (l *Log) Append(entries []Entry) (first uint64, err error) {
	l.appending.Lock()
	defer l.appending.Unlock()
	first = l.Next()
	return first, l.store(Batch{first, l.idBase, entries}, l.Newest())
}

// Put is Append for a caller that chooses sequences and times itself. The
// sequences may leave gaps; the times must not fall.
//
// A batch may be put again, after a crash that may have taken it. Those of its
// entries that lie within a segment are then left out.
func (l *Log) Put(b Batch) error {
	l.appending.Lock()
	defer l.appending.Unlock()
	if b.First >= l.End() {
		return l.store(b, 0)
	}
	_, count, err := measure(b.Entries)
	if err != nil || count == 0 {
		return err
	}
	if !l.spans(run{b.First, b.First + count}) {
		return l.storeInGap(b)
	}
	// Neighbours that are lacking share a write, so that joined entries stay so.
	for len(b.Entries) > 0 {
		n, end := 0, b.First
		for n < len(b.Entries) && !l.spans(run{end, end + uint64(b.Entries[n].Count)}) {
			n, end = n+1, end+uint64(b.Entries[n].Count)
		}
		if n == 0 {
			n, end = 1, end+uint64(b.Entries[0].Count)
		} else if err := l.storeInGap(Batch{b.First, b.IDBase, b.Entries[:n]}); err != nil {
			return err
		}
		b.First, b.Entries = end, b.Entries[n:]
	}
	return nil
}

// spans reports whether any of seqs lies within a segment.
func (l *Log) spans(seqs run) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.placeLocked(seqs.end - 1)
	return i > 0 && l.segments[i-1].end > seqs.first
}

// placeLocked returns how many segments start at or below seq.
func (l *Log) placeLocked(seq uint64) int {
	return sort.Search(len(l.segments), func(i int) bool { return l.segments[i].first > seq })
}

// storeInGap is store for a batch that may lie before other segments.
func (l *Log) storeInGap(b Batch) error {
	// The metadata must not vouch for it, or a torn write would be taken for damage.
	l.setGap(gapWrite{first: b.First, open: true})
	defer l.setGap(gapWrite{first: b.First})
	if l.lowerDurable(b.First) {
		if err := l.saveMeta(); err != nil {
			return err
		}
	}
	// A cached block claims to have all that the log holds within its range.
	l.cache.forget(&l.cachedBlocks, nil, run{0, l.Next()}, 0)
	err := l.store(b, 0)
	l.cache.forget(&l.cachedBlocks, nil, run{0, l.Next()}, 0)
	l.lowerDurable(b.First) // a Sync may have come between
	return err
}

// lowerDurable reports whether Durable was above seq.
func (l *Log) lowerDurable(seq uint64) bool {
	l.takeTurn()
	defer l.endTurn()
	return l.durable.Swap(min(l.Durable(), seq)) > seq
}

// store writes a batch that lies within no segment, with no time below
// earliest. The caller holds appending.
func (l *Log) store(b Batch, earliest int64) error {
	size, count, err := measure(b.Entries)
	if err != nil {
		return err
	}
	l.mu.Lock()
	s, limit, err := l.active, l.limit, l.err
	if i := l.placeLocked(b.First); i == 0 || l.segments[i-1] != s {
		s = nil
	}
	l.mu.Unlock()
	if err != nil || count == 0 {
		return err
	}
	seqs := run{b.First, b.First + count}
	if seqs.end > limit {
		if err := l.reserve(seqs.end); err != nil {
			return fmt.Errorf("diskqueue: reserve sequences: %w", err)
		}
	}
	l.enterEpoch(epoch{b.First, b.IDBase})
	// Only this function changes the active segment's size, so it may read it unlocked.
	if s == nil || s.first < l.epochOf(b.First).first || s.size > 0 && s.size+int64(size) > l.segmentBytes {
		if s, err = l.startSegment(b.First); err != nil {
			return fmt.Errorf("diskqueue: start a segment: %w", err)
		}
	}

	// The records are built where readers will find them, and written from there.
	tail := l.cache.pinTail(&l.cachedBlocks, size)
	records := tail.data[len(tail.data):][:size]
	offset := max(s.size, segmentHeaderLen)
	encodeAll(records, b.Entries, placement{salt: l.salt, offset: offset, first: b.First, time: earliest})
	if err := l.write(s, records, offset); err != nil {
		l.cache.unpin(tail)
		return err
	}
	l.publish(s, tail, records, seqs)
	l.keys.noteAppend(b.Entries, size)
	return nil
}

// measure validates entries, and returns their size as records and their count of messages.
func measure(entries []Entry) (size int, count uint64, err error) {
	for i := range entries {
		e := &entries[i]
		if err := e.Validate(); err != nil {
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
			fragment := rest.cut(whole)
			p.joined = rest.Count > 0 || e.Joined && i < len(entries)-1
			n := len(fragment.encode(dst, p))
			dst, p.offset, p.first = dst[n:], p.offset+int64(n), p.first+uint64(fragment.Count)
		}
	}
}

// startSegment seals the active segment and makes an empty file the next.
func (l *Log) startSegment(first uint64) (*segment, error) {
	f, err := l.fs.Open(l.path(first, segmentSuffix), os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	l.unpadActive()
	s := newSegment(first, rand.Uint64())
	s.handle.file = f
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.active, l.dirDirty = slices.Insert(l.segments, l.placeLocked(first), s), s, true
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
			l.pad(s, f, offset+int64(len(records)))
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
	l.cache.growTail(&l.cachedBlocks, b, len(records), seqs)
	s.dirty, l.newest = true, max(l.newest, s.newest)
	l.end.Store(max(l.End(), seqs.end))
	l.next.Store(max(l.Next(), seqs.end))
}

// Roll seals the active segment, if it holds anything. The next Append starts
// another, and the next Sync writes the sealed one's index.
func (l *Log) Roll() error {
	l.appending.Lock()
	defer l.appending.Unlock()
	l.unpadActive()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closedLocked() {
		return ErrClosed
	}
	if l.active != nil && l.active.size > 0 {
		l.active, l.needsUpkeep = nil, true
		l.keys.due()
	}
	return nil
}

// A gapWrite is the lowest write into a gap that a sync under way may have missed.
type gapWrite struct {
	first uint64 // 0 if there is none
	open  bool   // it has yet to end
}

func (l *Log) setGap(g gapWrite) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.gap.first != 0 {
		g.first = min(g.first, l.gap.first)
	}
	l.gap = g
}
