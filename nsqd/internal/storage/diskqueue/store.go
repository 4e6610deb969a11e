package diskqueue

import (
	"cmp"
	"log/slog"
	"math/bits"
	"slices"
	"sort"
	"sync"
)

const (
	// DefaultCacheBytes keeps readers that are a few milliseconds behind a fast
	// writer away from the files. Beyond that, the operating system's cache serves.
	DefaultCacheBytes = 8 << 20

	// A log's blocks grow from minBlockBytes to maxBlockBytes as it proves busy.
	// Only one that holds a single large append or record is larger.
	minBlockBytes = 1 << 10
	maxBlockBytes = 256 << 10

	// stepBits gives four sizes of block for each doubling.
	stepBits    = 2
	sizeClasses = bits.UintSize << stepBits
)

// StoreOptions configures a [Store]. The zero value is usable.
type StoreOptions struct {
	CacheBytes int64        // 0 means DefaultCacheBytes
	Logger     *slog.Logger // nil means slog.Default()
}

// A Store bounds the memory of all the logs that are opened through it. Its
// cache holds what they appended lately, what was read ahead, and index pages.
// Beyond the cache it keeps up to half as much in spare blocks, and each
// [Reader] can pin one block.
type Store struct {
	logger *slog.Logger
	limit  int

	mu         sync.Mutex // never held during I/O or while copying
	ring       block      // the cached blocks; ring.newer is the least recently used
	bytes      int
	pages      map[pageKey]*block
	spare      [sizeClasses]*block // linked by newer
	spareBytes int
	serial     uint64
}

// A block is a reusable buffer of verified records, or of index points. It
// only ever grows, so a view of it stays valid for as long as it is pinned.
// Its fields are guarded by Store.mu once it has been cached.
type block struct {
	data   []byte
	serial uint64 // new for each use
	pins   int    // the cache holds one

	shelf *shelf  // where it is cached, if it holds records
	run           // all that the log holds of these sequences is in data
	page  pageKey // where it is cached, if it holds points

	older, newer *block
}

type pageKey struct {
	segment *segment
	n       int
}

// A shelf lists the cached records of one log. It is guarded by Store.mu.
type shelf struct {
	blocks []*block // ascending; they may overlap, but none lies within another
	tail   *block   // the one that Append is filling, while it is cached
}

// NewStore returns a Store with an empty cache.
func NewStore(o StoreOptions) *Store {
	s := &Store{
		logger: cmp.Or(o.Logger, slog.Default()),
		limit:  int(cmp.Or(o.CacheBytes, DefaultCacheBytes)),
		pages:  map[pageKey]*block{},
	}
	s.ring.older, s.ring.newer = &s.ring, &s.ring
	return s
}

// sizeClass returns the class and capacity of the smallest block that holds n bytes.
func sizeClass(n int) (class, capacity int) {
	last := max(n, minBlockBytes) - 1
	shift := bits.Len(uint(last)) - stepBits - 1
	steps := last >> shift
	return shift<<stepBits + steps - 1<<stepBits, (steps + 1) << shift
}

// newBlock returns an empty, pinned block with room for n bytes.
func (s *Store) newBlock(n int) *block {
	class, capacity := sizeClass(n)
	s.mu.Lock()
	b := s.takeSpare(class)
	s.serial++
	serial := s.serial
	s.mu.Unlock()
	if b == nil {
		b = &block{data: make([]byte, 0, capacity)}
	}
	*b = block{data: b.data[:0], serial: serial, pins: 1}
	return b
}

func (s *Store) takeSpare(class int) *block {
	b := s.spare[class]
	if b != nil {
		s.spare[class] = b.newer
		s.spareBytes -= cap(b.data)
	}
	return b
}

func (s *Store) unpin(b *block) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unpinLocked(b)
}

func (s *Store) unpinLocked(b *block) {
	if b.pins--; b.pins > 0 || cap(b.data) > s.limit {
		return
	}
	// Make room at the cost of other sizes first: this one is in use now.
	class, size := sizeClass(cap(b.data))
	for c := class + 1; c <= class+sizeClasses && s.spareBytes+size > s.limit/2; {
		if s.takeSpare(c%sizeClasses) == nil {
			c++
		}
	}
	b.newer, s.spare[class] = s.spare[class], b
	s.spareBytes += size
}

func (s *Store) link(b *block) {
	b.older, b.newer = s.ring.older, &s.ring
	b.older.newer, s.ring.older = b, b
}

func (b *block) unlink() {
	b.older.newer, b.newer.older = b.newer, b.older
	b.older, b.newer = nil, nil
}

// pinLocked pins a cached block, and marks it as recently used.
func (s *Store) pinLocked(b *block) {
	b.pins++
	b.unlink()
	s.link(b)
}

// admit counts b as cached, and evicts blocks until the cache is within its limit.
func (s *Store) admit(b *block) {
	b.pins++
	s.link(b)
	for s.bytes += cap(b.data); s.bytes > s.limit; {
		s.evict(s.ring.newer)
	}
}

func (s *Store) evict(b *block) {
	if sh := b.shelf; sh != nil {
		i := slices.Index(sh.blocks, b)
		if sh.blocks = slices.Delete(sh.blocks, i, i+1); len(sh.blocks) == 0 && cap(sh.blocks) > 4 {
			sh.blocks = nil // an idle log keeps next to nothing
		}
		if sh.tail == b {
			sh.tail = nil
		}
	} else {
		delete(s.pages, b.page)
	}
	b.shelf, b.page = nil, pageKey{}
	b.unlink()
	s.bytes -= cap(b.data)
	s.unpinLocked(b)
}

// pinPage returns a cached page, or nil.
func (s *Store) pinPage(key pageKey) *block {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.pages[key]
	if b != nil {
		s.pinLocked(b)
	}
	return b
}

func (s *Store) addPage(key pageKey, b *block) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pages[key] == nil {
		s.pages[key], b.page = b, key
		s.admit(b)
	}
}

// after returns the index of the first block that starts above seq.
func (sh *shelf) after(seq uint64) int {
	return sort.Search(len(sh.blocks), func(i int) bool { return sh.blocks[i].first > seq })
}

// A view is a pinned block as it was at some moment.
type view struct {
	block *block
	data  []byte
	run
}

// pinRecords returns a view of the cached block that covers seq. If there is
// none, it returns how much to read ahead. That is nothing unless seq follows a
// cached block, so random reads stay small, and so do the reads of logs that
// are too many for the cache.
func (s *Store) pinRecords(sh *shelf, seq uint64) (v view, ahead int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := sh.after(seq)
	if i == 0 {
		return view{}, 0
	}
	b := sh.blocks[i-1]
	if seq < b.end {
		s.pinLocked(b)
		return view{b, b.data, b.run}, 0
	}
	if seq-b.end <= (b.end-b.first)/2 {
		ahead = min(4*len(b.data), maxBlockBytes)
	}
	return view{}, ahead
}

// addRecords caches a block that was read from a file.
func (s *Store) addRecords(sh *shelf, b *block) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shelve(sh, b)
}

func (s *Store) shelve(sh *shelf, b *block) {
	i := sh.after(b.first)
	if i > 0 && sh.blocks[i-1].end >= b.end {
		return
	}
	if i > 0 && sh.blocks[i-1].first == b.first {
		i--
	}
	for i < len(sh.blocks) && sh.blocks[i].end <= b.end {
		s.evict(sh.blocks[i])
	}
	sh.blocks, b.shelf = slices.Insert(sh.blocks, i, b), sh
	s.admit(b)
}

// pinTail returns a block with room for n more bytes of a log's newest records.
func (s *Store) pinTail(sh *shelf, n int) *block {
	s.mu.Lock()
	b := sh.tail
	if b != nil && cap(b.data)-len(b.data) >= n {
		s.pinLocked(b)
		s.mu.Unlock()
		return b
	}
	// A log that filled its block before it was evicted has earned a larger
	// one, if that can hold a few appends like this one.
	if b != nil && 2*n <= maxBlockBytes {
		n = max(n, min(2*cap(b.data), maxBlockBytes))
	}
	s.mu.Unlock()
	return s.newBlock(n)
}

// growTail shows readers the n bytes that were built at the end of b, which
// hold the sequences r, and unpins b.
func (s *Store) growTail(sh *shelf, b *block, n int, r run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh := len(b.data) == 0
	b.data, b.end = b.data[:len(b.data)+n], r.end
	if fresh {
		b.first = r.first
		if s.shelve(sh, b); b.shelf != nil {
			sh.tail = b
		}
	}
	s.unpinLocked(b)
}

// forget evicts what is cached of a segment, but for records that share the
// tail block with later ones. Other shared blocks go, or nothing would free
// them once both segments had gone.
func (s *Store) forget(sh *shelf, seg *segment, r run, pages int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := sh.after(r.end) - 1; i >= 0 && sh.blocks[i].end > r.first; i-- {
		if b := sh.blocks[i]; b.end <= r.end || b.first < r.end && b != sh.tail {
			s.evict(b)
		}
	}
	for n := range pages {
		if b := s.pages[pageKey{seg, n}]; b != nil {
			s.evict(b)
		}
	}
}
