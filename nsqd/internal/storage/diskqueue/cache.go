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

// CacheOptions configures a [Cache]. The zero value is usable.
type CacheOptions struct {
	Bytes  int64        // 0 means DefaultCacheBytes
	Logger *slog.Logger // nil means slog.Default()
}

// A Cache bounds the memory of all the logs that are opened through it. It
// holds what they appended lately, what was read ahead, and index pages.
// Beyond that it keeps up to half as much in spare blocks, and each
// [Reader] can pin one block.
type Cache struct {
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
// Its fields are guarded by Cache.mu once it has been cached.
type block struct {
	data   []byte
	serial uint64 // new for each use
	pins   int    // the cache holds one

	list *cachedBlocks // where it is cached, if it holds records
	run                // all that the log holds of these sequences is in data
	page pageKey       // where it is cached, if it holds points

	older, newer *block
}

type pageKey struct {
	segment *segment
	n       int
}

// cachedBlocks lists the cached records of one log. It is guarded by Cache.mu.
type cachedBlocks struct {
	blocks []*block // ascending; they may overlap, but none lies within another
	tail   *block   // the one that Append is filling, while it is cached
}

// NewCache returns an empty Cache.
func NewCache(o CacheOptions) *Cache {
	c := &Cache{
		logger: cmp.Or(o.Logger, slog.Default()),
		limit:  int(cmp.Or(o.Bytes, DefaultCacheBytes)),
		pages:  map[pageKey]*block{},
	}
	c.ring.older, c.ring.newer = &c.ring, &c.ring
	return c
}

// sizeClass returns the class and capacity of the smallest block that holds n bytes.
func sizeClass(n int) (class, capacity int) {
	last := max(n, minBlockBytes) - 1
	shift := bits.Len(uint(last)) - stepBits - 1
	steps := last >> shift
	return shift<<stepBits + steps - 1<<stepBits, (steps + 1) << shift
}

// newBlock returns an empty, pinned block with room for n bytes.
func (c *Cache) newBlock(n int) *block {
	class, capacity := sizeClass(n)
	c.mu.Lock()
	b := c.takeSpare(class)
	c.serial++
	serial := c.serial
	c.mu.Unlock()
	if b == nil {
		b = &block{data: make([]byte, 0, capacity)}
	}
	*b = block{data: b.data[:0], serial: serial, pins: 1}
	return b
}

func (c *Cache) takeSpare(class int) *block {
	b := c.spare[class]
	if b != nil {
		c.spare[class] = b.newer
		c.spareBytes -= cap(b.data)
	}
	return b
}

func (c *Cache) unpin(b *block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unpinLocked(b)
}

func (c *Cache) unpinLocked(b *block) {
	if b.pins--; b.pins > 0 || cap(b.data) > c.limit {
		return
	}
	// Make room at the cost of other sizes first: this one is in use now.
	class, size := sizeClass(cap(b.data))
	for other := class + 1; other <= class+sizeClasses && c.spareBytes+size > c.limit/2; {
		if c.takeSpare(other%sizeClasses) == nil {
			other++
		}
	}
	b.newer, c.spare[class] = c.spare[class], b
	c.spareBytes += size
}

func (c *Cache) link(b *block) {
	b.older, b.newer = c.ring.older, &c.ring
	b.older.newer, c.ring.older = b, b
}

func (b *block) unlink() {
	b.older.newer, b.newer.older = b.newer, b.older
	b.older, b.newer = nil, nil
}

// pinLocked pins a cached block, and marks it as recently used.
func (c *Cache) pinLocked(b *block) {
	b.pins++
	b.unlink()
	c.link(b)
}

// account counts b as cached, and evicts blocks until the cache is within its limit.
func (c *Cache) account(b *block) {
	b.pins++
	c.link(b)
	for c.bytes += cap(b.data); c.bytes > c.limit; {
		c.evict(c.ring.newer)
	}
}

func (c *Cache) evict(b *block) {
	if list := b.list; list != nil {
		i := slices.Index(list.blocks, b)
		if list.blocks = slices.Delete(list.blocks, i, i+1); len(list.blocks) == 0 && cap(list.blocks) > 4 {
			list.blocks = nil // an idle log keeps next to nothing
		}
		if list.tail == b {
			list.tail = nil
		}
	} else {
		delete(c.pages, b.page)
	}
	b.list, b.page = nil, pageKey{}
	b.unlink()
	c.bytes -= cap(b.data)
	c.unpinLocked(b)
}

// pinPage returns a cached page, or nil.
func (c *Cache) pinPage(key pageKey) *block {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.pages[key]
	if b != nil {
		c.pinLocked(b)
	}
	return b
}

func (c *Cache) addPage(key pageKey, b *block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pages[key] == nil {
		c.pages[key], b.page = b, key
		c.account(b)
	}
}

// after returns the index of the first block that starts above seq.
func (list *cachedBlocks) after(seq uint64) int {
	return sort.Search(len(list.blocks), func(i int) bool { return list.blocks[i].first > seq })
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
func (c *Cache) pinRecords(list *cachedBlocks, seq uint64) (v view, ahead int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := list.after(seq)
	if i == 0 {
		return view{}, 0
	}
	b := list.blocks[i-1]
	if seq < b.end {
		c.pinLocked(b)
		return view{b, b.data, b.run}, 0
	}
	if seq-b.end <= (b.end-b.first)/2 {
		ahead = min(4*len(b.data), maxBlockBytes)
	}
	return view{}, ahead
}

// addRecords caches a block that was read from a file.
func (c *Cache) addRecords(list *cachedBlocks, b *block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.insert(list, b)
}

func (c *Cache) insert(list *cachedBlocks, b *block) {
	i := list.after(b.first)
	if i > 0 && list.blocks[i-1].end >= b.end {
		return
	}
	if i > 0 && list.blocks[i-1].first == b.first {
		i--
	}
	for i < len(list.blocks) && list.blocks[i].end <= b.end {
		c.evict(list.blocks[i])
	}
	list.blocks, b.list = slices.Insert(list.blocks, i, b), list
	c.account(b)
}

// pinTail returns a block with room for n more bytes of a log's newest records.
func (c *Cache) pinTail(list *cachedBlocks, n int) *block {
	c.mu.Lock()
	b := list.tail
	if b != nil && cap(b.data)-len(b.data) >= n {
		c.pinLocked(b)
		c.mu.Unlock()
		return b
	}
	// A log that filled its block before it was evicted has earned a larger
	// one, if that can hold a few appends like this one.
	if b != nil && 2*n <= maxBlockBytes {
		n = max(n, min(2*cap(b.data), maxBlockBytes))
	}
	c.mu.Unlock()
	return c.newBlock(n)
}

// growTail shows readers the n bytes that were built at the end of b, which
// hold the sequences r, and unpins b.
func (c *Cache) growTail(list *cachedBlocks, b *block, n int, r run) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fresh := len(b.data) == 0
	b.data, b.end = b.data[:len(b.data)+n], r.end
	if fresh {
		b.first = r.first
		if c.insert(list, b); b.list != nil {
			list.tail = b
		}
	}
	c.unpinLocked(b)
}

// forget evicts what is cached of a segment, but for records that share the
// tail block with later ones. Other shared blocks go, or nothing would free
// them once both segments had gone.
func (c *Cache) forget(list *cachedBlocks, seg *segment, r run, pages int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := list.after(r.end) - 1; i >= 0 && list.blocks[i].end > r.first; i-- {
		if b := list.blocks[i]; b.end <= r.end || b.first < r.end && b != list.tail {
			c.evict(b)
		}
	}
	for n := range pages {
		if b := c.pages[pageKey{seg, n}]; b != nil {
			c.evict(b)
		}
	}
}
