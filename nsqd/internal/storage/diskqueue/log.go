package diskqueue

import (
	"iter"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// DefaultSegmentBytes is the size at which a segment is sealed, unless
// [Options] says otherwise.
const DefaultSegmentBytes = 64 << 20

// Options configures a [Log]. The zero value is usable.
type Options struct {
	// SegmentBytes is the size that no segment passes, except by its first Append.
	SegmentBytes int64
	// IDBase identifies the log if it is new. Zero draws one at random.
	IDBase uint64
	// OnDamage, unless nil, is called when damage is found, before any reader or
	// file shows its effects. It must not use the log.
	OnDamage func()
	// Keys appends the keys among an entry's tags to dst, for [Log.WalkKey].
	Keys func(dst [][]byte, tags []byte) [][]byte
	// OnKeysDue, unless nil, asks for a call of [Log.IndexKeys]. It is never called
	// for a log without keys. It must not block, or use the log.
	OnKeysDue func()
}

// A Log is one topic's messages.
type Log struct {
	cache        *Cache
	fs           vfs.FS
	dir          string
	segmentBytes int64
	onDamage     func()
	keys         keyIndex
	identity
	epochs atomic.Pointer[epochs] // replaced under appending, never changed
	idBase uint64                 // for the sequences that this Open hands out

	// Written under mu.
	next, end, durable, damaged atomic.Uint64
	// unverified, unless 0, is where a failure may have begun to cost messages.
	unverified atomic.Uint64

	// Locks are taken in this order, with the turn to sync after appending.
	tidying   sync.Mutex // held by Remove and Rewrite
	appending sync.Mutex // held by Append, and whatever changes the active segment
	meta      metaFile
	mu        sync.Mutex // guards the rest, and the segments; never held during I/O

	segments []*segment // ascending
	active   *segment   // the one that is not sealed, if any
	newest   int64      // the time of the last record
	limit    uint64     // sequences below it may be handed out; 0 until the first reservation
	err      error      // ErrClosed or an ErrFailed

	syncing       bool // somebody has the turn to sync
	gap           gapWrite
	progress      sync.Cond // the turn is free, or durable has risen
	identitySaved bool      // the identity is on disk
	dirDirty      bool      // the directory has changed since it was synced
	cutting       bool      // what Open cut off may not be gone from the disk yet
	needsUpkeep   bool      // Sync has indexes or metadata to write, even if nothing is appended

	savedEpochs    *epochs      // guarded by the turn to sync
	pendingDeletes []string     // files that could not be removed; guarded by tidying
	cachedBlocks   cachedBlocks // guarded by the cache
}

func (l *Log) path(first uint64, suffix string) string {
	return filepath.Join(l.dir, fileName(first, suffix))
}

// IDBase returns a number that tells this log from any other. It is on disk
// after the first Sync. For the id of a message, see [Log.ID].
func (l *Log) IDBase() uint64 { return l.base }

// End returns the sequence that follows the newest message ever stored.
func (l *Log) End() uint64 { return l.end.Load() }

// Next returns the lowest sequence that has surely never been used. It is End,
// unless a crash may have taken messages from there on.
func (l *Log) Next() uint64 { return l.next.Load() }

// Durable returns the sequence below which all survive power loss. After an
// unclean stop, it is below End until the first Sync.
func (l *Log) Durable() uint64 { return l.durable.Load() }

// Synced reports whether the log's identity and all its messages are durable.
func (l *Log) Synced() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.syncedLocked(l.End())
}

// Newest returns the time of the newest message ever stored.
func (l *Log) Newest() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.newest
}

// Damaged returns how many damaged stretches and files have been found since Open.
func (l *Log) Damaged() uint64 { return l.damaged.Load() }

// First returns the lowest sequence that the log holds, or Next if it is empty.
func (l *Log) First() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s, r := l.runFrom(0); s != nil {
		return r.first
	}
	return l.Next()
}

// HasTags reports whether any record may have tags. It reads no file.
func (l *Log) HasTags() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.segments, (*segment).tagged)
}

// Bytes returns the size of the log's segments.
func (l *Log) Bytes() (n int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments {
		n += s.size
	}
	return n
}

// Segments describes the log's segments, oldest first.
func (l *Log) Segments() []Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]Segment, 0, len(l.segments))
	for _, s := range l.segments {
		if s.size > 0 {
			all = append(all, s.describe(s != l.active))
		}
	}
	return all
}

// Ranges yields the longest runs [first, end) of the sequences in [from, to)
// that the log holds. It reads no file, and holds no lock while it yields.
func (l *Log) Ranges(from, to uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(first, end uint64) bool) {
		for seq := from; ; {
			r := l.longestRun(run{seq, to})
			if r.first >= r.end || !yield(r.first, r.end) {
				return
			}
			seq = r.end
		}
	}
}

// longestRun returns the first run held within bounds, across segments.
func (l *Log) longestRun(bounds run) run {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, r := l.runFrom(bounds.first)
	for s != nil && r.end < bounds.end {
		var more run
		if s, more = l.runFrom(r.end); s == nil || more.first != r.end {
			break
		}
		r.end = more.end
	}
	return run{max(r.first, bounds.first), min(r.end, bounds.end)}
}

// runFrom returns the first run that ends above seq, and its segment, or nil.
func (l *Log) runFrom(seq uint64) (*segment, run) {
	i := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].end > seq })
	for _, s := range l.segments[i:] {
		if rs := s.runs.from(seq); len(rs) > 0 {
			return s, rs[0]
		}
	}
	return nil, run{}
}

// locate is runFrom for readers, who must learn that the log is closed.
func (l *Log) locate(seq uint64) (*segment, run, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closedLocked() {
		return nil, run{}, ErrClosed
	}
	s, r := l.runFrom(seq)
	return s, r, nil
}

func (l *Log) closedLocked() bool { return l.err == ErrClosed } //nolint:errorlint // it is stored bare

// Close syncs the log and marks it clean, so that the next Open goes on
// without a gap. The log is closed even if that fails.
func (l *Log) Close() error {
	l.tidying.Lock()
	defer l.tidying.Unlock()
	l.appending.Lock()
	defer l.appending.Unlock()
	l.takeTurn()
	defer l.endTurn()
	defer l.shut()
	if err := l.recover(nil); err != nil {
		return err
	}
	l.unpadActive()
	l.mu.Lock()
	untouched := l.limit == 0 && l.syncedLocked(l.End()) && !l.needsUpkeep
	l.mu.Unlock()
	if untouched {
		return nil
	}
	if err := l.flush(true); err != nil {
		return err
	}
	l.mu.Lock()
	l.limit = 0
	l.mu.Unlock()
	return l.hintMeta()
}

// Discard closes the log without writing anything. The caller removes its directory.
func (l *Log) Discard() {
	l.tidying.Lock()
	defer l.tidying.Unlock()
	l.appending.Lock()
	defer l.appending.Unlock()
	l.takeTurn()
	defer l.endTurn()
	l.shut()
}

func (l *Log) shut() {
	l.mu.Lock()
	segments := l.segments
	l.segments, l.active, l.err = nil, nil, ErrClosed
	l.mu.Unlock()
	for _, s := range segments {
		l.retire(s)
	}
	l.cache.forget(&l.cachedBlocks, nil, run{0, l.Next()}, 0)
	l.meta.Lock()
	defer l.meta.Unlock()
	l.closeMeta()
}

// retire closes s and drops it from the cache.
func (l *Log) retire(s *segment) {
	s.setRetired(true)
	l.mu.Lock()
	r, pages := run{s.first, s.end}, len(s.pages)
	l.mu.Unlock()
	l.cache.forget(&l.cachedBlocks, s, r, pages)
}
