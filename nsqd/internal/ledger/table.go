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
}

func (e entry) stored() Stored { return Stored{e.first, int(e.count)} }
func (e entry) end() uint64    { return e.first + uint64(e.count) }

// A table is a map whose entries expire in the order of their arrival.
type table struct {
	used    *atomic.Int64 // its counter in the Budget
	entries map[key]entry
	arrived []arrival
}

type arrival struct {
	key  key
	time int64
}

func (t *table) get(k key, now int64, window time.Duration) (entry, bool) {
	e, ok := t.entries[k]
	return e, ok && now-e.time < int64(window)
}

func (t *table) put(k key, e entry) {
	if t.entries == nil {
		t.entries = make(map[key]entry)
	}
	if _, ok := t.entries[k]; !ok {
		t.used.Add(1)
	}
	t.entries[k] = e
	t.arrived = append(t.arrived, arrival{k, e.time})
}

func (t *table) remove(k key) {
	if _, ok := t.entries[k]; ok {
		t.used.Add(-1)
		delete(t.entries, k)
	}
}

func (t *table) clear() {
	t.used.Add(-int64(len(t.entries)))
	t.entries, t.arrived = nil, nil
}

// expire removes the entries older than window, telling gone of each, and
// returns when the next one expires, or 0.
func (t *table) expire(now int64, window time.Duration, gone func(key, entry)) int64 {
	for ; len(t.arrived) > 0; t.arrived = t.arrived[1:] {
		a := t.arrived[0]
		e, ok := t.entries[a.key]
		if !ok || e.time != a.time {
			continue
		}
		if age := now - e.time; age < int64(window) {
			return now + min(int64(window)-age, int64(24*time.Hour))
		}
		t.remove(a.key)
		if gone != nil {
			gone(a.key, e)
		}
	}
	t.clear()
	return 0
}
