// Package faultfs is a file system for tests. It lives in memory, can fail any
// call, and can lose power.
//
// It promises only what package vfs does. When the power goes, each unsynced
// sector, size and directory change is kept or lost on its own. A failed Sync
// behaves as on Linux: the data stays readable but counts as clean, so it
// reaches the disk only if it is written again.
package faultfs

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// ErrPowerCut is the result of every call once the power is off.
var ErrPowerCut = errors.New("power cut")

// ErrDropped is an EIO. A Sync that is made to fail with it also drops the
// unsynced data from the cache, so that reads find what is on disk, or zeros.
var ErrDropped = fmt.Errorf("%w, and the pages are dropped", syscall.EIO)

// A Kind is a kind of call.
type Kind string

// There is a Kind for each method of [vfs.FS] and [vfs.File], except Close.
const (
	Open     Kind = "open"
	List     Kind = "list"
	Mkdir    Kind = "mkdir"
	Rename   Kind = "rename"
	Remove   Kind = "remove"
	SyncDir  Kind = "syncdir"
	Free     Kind = "free"
	Read     Kind = "read"
	Write    Kind = "write"
	Size     Kind = "size"
	Truncate Kind = "truncate"
	Sync     Kind = "sync"
)

// An Op is a call that is about to be made.
type Op struct {
	N     int // how many calls came before it
	Kind  Kind
	Name  string // for a file's methods, the name that it was opened by
	Bytes int    // of a Read or Write
}

// An FS is a [vfs.FS] whose failures a test controls.
type FS struct {
	mu       sync.Mutex
	root     *node
	pending  []change // to directories, not yet synced, oldest first
	fault    func(Op) error
	capacity int64
	ops      int
	cutAt    int
	counts   map[Kind]int
	handles  int
}

// New returns an empty file system. Its root is "/", and is its working directory.
func New() *FS { return withRoot(newDir(), math.MaxInt64) }

func withRoot(root *node, capacity int64) *FS {
	return &FS{root: root, capacity: capacity, cutAt: math.MaxInt, counts: map[Kind]int{}}
}

// SetFault has fault consulted before every call; nil ends that. If it returns
// an error the call fails with it, a Write after writing half of its bytes,
// unless it only overwrites part of one sector. fault runs without any lock, so
// it may block to hold a call up.
func (f *FS) SetFault(fault func(Op) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = fault
}

// Fail makes all calls of the given kinds fail with err, until SetFault(nil).
func (f *FS) Fail(err error, kinds ...Kind) {
	f.SetFault(func(op Op) error {
		if slices.Contains(kinds, op.Kind) {
			return err
		}
		return nil
	})
}

// SetCapacity limits the sum of the files' sizes. A write that would pass the
// limit is cut short with ENOSPC.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// CutAt lets calls through until [FS.Ops] reaches n. All later ones do nothing
// and return [ErrPowerCut]. Go on with [FS.Crash] or [FS.Kill].
func (f *FS) CutAt(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cutAt = n
}

// Ops returns how many calls of the given kinds were made; without any, of all kinds.
func (f *FS) Ops(kinds ...Kind) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(kinds) == 0 {
		return f.ops
	}
	n := 0
	for _, kind := range kinds {
		n += f.counts[kind]
	}
	return n
}

// Handles returns how many files are open.
func (f *FS) Handles() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.handles
}

// Used returns the sum of the files' sizes.
func (f *FS) Used() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.root.used()
}

// call counts a call and runs do under the lock, unless the power is off. It
// hands do the injected error, if any.
func (f *FS) call(op Op, do func(injected error) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	op.N = f.ops
	f.ops++
	f.counts[op.Kind]++
	var err error
	if fault := f.fault; fault != nil && op.N < f.cutAt {
		f.mu.Unlock()
		err = fault(op)
		f.mu.Lock()
	}
	if op.N >= f.cutAt {
		err = ErrPowerCut
	} else {
		err = do(err)
	}
	if err != nil {
		return &fs.PathError{Op: string(op.Kind), Path: op.Name, Err: err}
	}
	return nil
}

// try is call for the calls that do nothing when they fail.
func (f *FS) try(kind Kind, name string, do func() error) error {
	return f.call(Op{Kind: kind, Name: name}, func(injected error) error {
		if injected != nil {
			return injected
		}
		return do()
	})
}

// A link is a name in a directory, and what it stands for.
type link struct {
	dir  *node // nil for the root, or if the directory does not exist
	name string
	node *node // nil if there is no such entry
}

func (f *FS) lookup(name string) link {
	at := link{node: f.root}
	for _, part := range vfs.Split(name) {
		if at.node == nil || !at.node.isDir() {
			return link{}
		}
		at = link{at.node, part, at.node.entries[part]}
	}
	return at
}

func (f *FS) lookupDir(name string) (*node, error) {
	switch n := f.lookup(name).node; {
	case n == nil:
		return nil, syscall.ENOENT
	case !n.isDir():
		return nil, syscall.ENOTDIR
	default:
		return n, nil
	}
}

// A change sets some links, atomically.
type change []link

func (f *FS) relink(c ...link) {
	for _, l := range c {
		l.setIn(l.dir.entries)
	}
	f.pending = append(f.pending, c)
}

func (l link) setIn(entries map[string]*node) {
	if l.node == nil {
		delete(entries, l.name)
	} else {
		entries[l.name] = l.node
	}
}

// Open implements [vfs.FS].
func (f *FS) Open(name string, flag int) (opened vfs.File, err error) {
	err = f.try(Open, name, func() error {
		at := f.lookup(name)
		if at.node == nil {
			if at.dir == nil || flag&os.O_CREATE == 0 {
				return syscall.ENOENT
			}
			at.node = &node{dirty: map[int]bool{}}
			f.relink(at)
		} else if flag&os.O_EXCL != 0 {
			return syscall.EEXIST
		}
		if at.node.isDir() {
			return syscall.EISDIR
		}
		if flag&os.O_TRUNC != 0 {
			at.node.resize(0)
		}
		f.handles++
		opened = &file{fs: f, node: at.node, name: name, writable: flag&(os.O_WRONLY|os.O_RDWR) != 0}
		return nil
	})
	return opened, err
}

// List implements [vfs.FS].
func (f *FS) List(dir string) (names []string, err error) {
	err = f.try(List, dir, func() error {
		n, err := f.lookupDir(dir)
		if err == nil {
			names = slices.Sorted(maps.Keys(n.entries))
		}
		return err
	})
	return names, err
}

// Mkdir implements [vfs.FS].
func (f *FS) Mkdir(dir string) error {
	return f.try(Mkdir, dir, func() error {
		at := f.root
		for _, part := range vfs.Split(dir) {
			if at.entries[part] == nil {
				f.relink(link{at, part, newDir()})
			}
			if at = at.entries[part]; !at.isDir() {
				return syscall.ENOTDIR
			}
		}
		return nil
	})
}

// Rename implements [vfs.FS].
func (f *FS) Rename(from, to string) error {
	return f.try(Rename, from, func() error {
		src, dst := f.lookup(from), f.lookup(to)
		if src.node == nil || src.dir == nil || dst.dir == nil {
			return syscall.ENOENT
		}
		if dst.node != nil && dst.node.isDir() {
			return syscall.EEXIST
		}
		src.node, dst.node = nil, src.node
		f.relink(src, dst)
		return nil
	})
}

// Remove implements [vfs.FS].
func (f *FS) Remove(name string) error {
	return f.try(Remove, name, func() error {
		at := f.lookup(name)
		switch {
		case at.node == nil:
			return syscall.ENOENT
		case len(at.node.entries) > 0 || at.dir == nil:
			return syscall.ENOTEMPTY
		}
		f.relink(link{at.dir, at.name, nil})
		return nil
	})
}

// SyncDir implements [vfs.FS].
func (f *FS) SyncDir(dir string) error {
	return f.try(SyncDir, dir, func() error {
		n, err := f.lookupDir(dir)
		if err != nil {
			return err
		}
		// A rename between directories takes the other's earlier changes along.
		involved := map[*node]bool{n: true}
		var now, later []change
		for _, c := range slices.Backward(f.pending) {
			if first, last := c[0].dir, c[len(c)-1].dir; involved[first] || involved[last] {
				involved[first], involved[last] = true, true
				now = append(now, c)
			} else {
				later = append(later, c)
			}
		}
		for _, c := range slices.Backward(now) {
			for _, l := range c {
				l.setIn(l.dir.syncedEntries)
			}
		}
		slices.Reverse(later)
		f.pending = later
		return nil
	})
}

// Free implements [vfs.FS].
func (f *FS) Free(dir string) (free int64, err error) {
	err = f.try(Free, dir, func() error {
		free = f.room()
		return nil
	})
	return free, err
}

func (f *FS) room() int64 {
	if f.capacity == math.MaxInt64 {
		return f.capacity
	}
	return max(f.capacity-f.root.used(), 0)
}
