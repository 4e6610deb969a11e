package ledger

import (
	"crypto/sha256"
	"sync/atomic"
	"time"
)

// A key stands for an id or a token of any length.
type key [16]byte

func keyOf(s string) key {
	sum := sha256.Sum256([]byte(s))
	return key(sum[:len(key{})])
}

// An entry says which messages a key led to, and when. An abort has none.
type entry struct {
	first uint64
	time  int64
	count uint32
	round uint32 // how many checkpoints had begun when it was made
}

func (e entry) stored() Stored { return Stored{e.first, int(e.count)} }
func (e entry) end() uint64    { return e.first + uint64(e.count) }

func (e entry) expired(now int64, window time.Duration) bool { return now-e.time >= int64(window) }

// A table is a map that knows the order in which its entries arrived. No method
// takes longer as it grows, and it holds no pointer for the collector to follow.
type table struct {
	used     *atomic.Int64 // its counter in the Budget
	messages int           // the sum of the entries' counts
	untold   int64         // its cutoff in [Ledger.Untold]

	index  map[key]slot
	pages  [][]node
	free   slot // the first unused node; they are linked by newer
	cursor slot // where a scan goes on
}

// A slot is the place of a node. The nodes in use form a ring, in which slot 0
// lies between the newest and the oldest.
type slot uint32

type node struct {
	key key
	entry
	older, newer slot
}

const pageNodes = 1024

func (t *table) at(s slot) *node { return &t.pages[s/pageNodes][s%pageNodes] }

func (t *table) len() int { return len(t.index) }

// find returns an entry even if it has expired.
func (t *table) find(k key) (entry, bool) {
	if s, ok := t.index[k]; ok {
		return t.at(s).entry, true
	}
	return entry{}, false
}

func (t *table) get(k key, now int64, window time.Duration) (entry, bool) {
	e, ok := t.find(k)
	return e, ok && !e.expired(now, window)
}

func (t *table) oldest() (node, bool) {
	if t.len() == 0 {
		return node{}, false
	}
	return *t.at(t.at(0).newer), true
}

// put makes e the newest entry, in place of any that k had.
func (t *table) put(k key, e entry) {
	if t.index == nil {
		t.index, t.pages = make(map[key]slot), [][]node{make([]node, 1)}
	}
	t.remove(k)
	s := t.allocate()
	newest := t.at(0).older
	*t.at(s) = node{k, e, newest, 0}
	t.at(newest).newer, t.at(0).older = s, s
	t.index[k] = s
	t.messages += int(e.count)
	t.untold = min(t.untold, e.time) // the clock may have stepped back
	t.used.Add(1)
}

func (t *table) allocate() slot {
	if s := t.free; s != 0 {
		t.free = t.at(s).newer
		return s
	}
	last := len(t.pages) - 1
	if len(t.pages[last]) == pageNodes {
		t.pages, last = append(t.pages, make([]node, 0, pageNodes)), last+1
	}
	t.pages[last] = append(t.pages[last], node{})
	return slot(last*pageNodes + len(t.pages[last]) - 1)
}

func (t *table) remove(k key) (entry, bool) {
	s, ok := t.index[k]
	if !ok {
		return entry{}, false
	}
	n := t.at(s)
	if t.cursor == s {
		t.cursor = n.newer
	}
	t.at(n.older).newer, t.at(n.newer).older = n.newer, n.older
	n.newer, t.free = t.free, s
	delete(t.index, k)
	t.messages -= int(n.count)
	t.used.Add(-1)
	return n.entry, true
}

// clear empties the table, and gives up its memory.
func (t *table) clear() {
	t.used.Add(-int64(t.len()))
	*t = table{used: t.used, untold: t.untold}
}

// startScan makes the oldest entry the next that scan returns.
func (t *table) startScan() {
	if t.cursor = 0; t.len() > 0 {
		t.cursor = t.at(0).newer
	}
}

// scan returns the entries one by one. The table may change between two calls.
func (t *table) scan() (node, bool) {
	if t.cursor == 0 {
		return node{}, false
	}
	n := *t.at(t.cursor)
	t.cursor = n.newer
	return n, true
}
