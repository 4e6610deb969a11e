package faultfs

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
)

// Kill returns what the next process finds after this one is killed: all that
// was written, of which the unsynced part is still unsynced. From then on every
// call to f fails. The result has f's capacity but none of its faults.
func (f *FS) Kill() *FS {
	f.CutAt(0)
	return f.Clone()
}

// Clone is Kill, but f goes on working.
func (f *FS) Clone() *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	copies := map[*node]*node{nil: nil}
	var clone func(*node) *node
	cloneAll := func(entries map[string]*node) map[string]*node {
		entries = maps.Clone(entries)
		for name, child := range entries {
			entries[name] = clone(child)
		}
		return entries
	}
	clone = func(n *node) *node {
		c, ok := copies[n]
		if !ok {
			c = &node{data: slices.Clone(n.data), syncedData: slices.Clone(n.syncedData), dirty: maps.Clone(n.dirty)}
			copies[n] = c
			c.entries, c.syncedEntries = cloneAll(n.entries), cloneAll(n.syncedEntries)
		}
		return c
	}
	next := withRoot(clone(f.root), f.capacity)
	for _, c := range f.pending {
		c = slices.Clone(c)
		for i, l := range c {
			c[i] = link{clone(l.dir), l.name, clone(l.node)}
		}
		next.pending = append(next.pending, c)
	}
	return next
}

// Crash is like Kill for a power cut: of what was not synced, the seed chooses
// which part is kept. Seed 0 keeps none of it. Crash may be called again with
// other seeds.
func (f *FS) Crash(seed uint64) *FS {
	next := f.Kill()
	rng := rand.New(rand.NewPCG(seed, 0))
	odds := []float64{0.1, 0.5, 0.9, 0.98}[rng.IntN(4)]
	keep := func() bool { return seed != 0 && rng.Float64() < odds }
	for _, c := range next.pending {
		if keep() {
			for _, l := range c {
				l.setIn(l.dir.syncedEntries)
			}
		}
	}
	next.pending = nil

	var keepSome func(*node)
	keepSome = func(n *node) {
		if n.isDir() {
			n.entries = maps.Clone(n.syncedEntries)
			for _, name := range slices.Sorted(maps.Keys(n.entries)) {
				keepSome(n.entries[name])
			}
			return
		}
		size := len(n.syncedData)
		if keep() {
			size = len(n.data)
		} else if size < len(n.data) && keep() {
			size += rng.IntN(len(n.data) - size)
		}
		n.syncedData = resized(n.syncedData, size)
		for _, sector := range slices.Sorted(maps.Keys(n.dirty)) {
			if keep() {
				n.flush(sector)
			}
		}
		n.data = slices.Clone(n.syncedData)
		clear(n.dirty)
	}
	keepSome(next.root)
	return next
}

// Files returns the path of every file, from "/", sorted. Like the methods
// below, it is not counted as a call and cannot be made to fail.
func (f *FS) Files() []string { return f.Holding(nil) }

// Holding is Files for those that have some bytes, in the cache or on disk.
func (f *FS) Holding(text []byte) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var names []string
	var walk func(string, *node)
	walk = func(name string, n *node) {
		if !n.isDir() && (bytes.Contains(n.data, text) || bytes.Contains(n.syncedData, text)) {
			names = append(names, name)
		}
		for base, child := range n.entries {
			walk(path.Join(name, base), child)
		}
	}
	walk("/", f.root)
	slices.Sort(names)
	return names
}

// Edit replaces a file's bytes, on disk too, by what edit makes of them. It
// panics if there is no such file.
func (f *FS) Edit(name string, edit func(data []byte) []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := f.lookup(name).node
	if n == nil || n.isDir() {
		panic(fmt.Sprintf("faultfs: no file %s", name))
	}
	n.data = edit(n.data)
	n.syncedData = slices.Clone(n.data)
	clear(n.dirty)
}

// FlipBit inverts one bit of the byte at offset.
func (f *FS) FlipBit(name string, offset int64, bit int) {
	f.Edit(name, func(data []byte) []byte {
		data[offset] ^= 1 << bit
		return data
	})
}

// Truncate sets a file's size.
func (f *FS) Truncate(name string, size int64) {
	f.Edit(name, func(data []byte) []byte { return resized(data, int(size)) })
}
