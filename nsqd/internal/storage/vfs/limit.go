package vfs

import (
	"container/list"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Limit returns a view of fsys whose Files share at most maxOpen descriptors.
// A File holds one only while it has been used recently, and reopens on demand.
// When the process runs out of descriptors, idle ones are given up first.
//
// Files follow [FS.Rename], also of a directory above them. A File whose name
// was removed or replaced works only while it keeps its descriptor; after that
// Sync does nothing and the rest fails with [fs.ErrNotExist].
func Limit(fsys FS, maxOpen int) FS {
	l := &limitFS{FS: fsys, maxOpen: max(maxOpen, 1), named: map[string]*limitFile{}, below: map[string]int{}}
	l.changed.L = &l.mu
	return l
}

type limitFS struct {
	FS
	maxOpen int

	mu      sync.Mutex // never held during I/O
	changed sync.Cond  // a file is no longer busy, or a descriptor is idle or closed
	open    int        // descriptors held or being opened
	recent  list.List  // of the *limitFile that hold one, least recently used first
	named   map[string]*limitFile
	below   map[string]int // how many named files lie under each directory
}

// A limitFile's fields are guarded by its file system's mutex.
type limitFile struct {
	fs      *limitFS
	name    string        // empty once removed, replaced or closed
	twin    *limitFile    // the next File with the same name
	place   *list.Element // in fs.recent, while it holds a descriptor
	file    File
	lastErr error // from closing a descriptor; the next Sync reports it
	flag    int
	users   int32 // calls now using the descriptor
	busy    bool  // being opened, moved or closed
	closed  bool
}

func (l *limitFS) Open(name string, flag int) (File, error) {
	f := &limitFile{fs: l, flag: flag}
	l.mu.Lock()
	l.setName(f, filepath.Clean(name))
	l.mu.Unlock()
	if _, err := f.acquire(); err != nil {
		_ = f.Close() // it holds no descriptor
		return nil, err
	}
	f.release()
	return f, nil
}

func (l *limitFS) List(dir string) (names []string, err error) {
	err = l.withDescriptor(func() error {
		names, err = l.FS.List(dir)
		return err
	})
	return names, err
}

func (l *limitFS) SyncDir(dir string) error {
	return l.withDescriptor(func() error { return l.FS.SyncDir(dir) })
}

func (l *limitFS) Remove(name string) error {
	return l.move(filepath.Clean(name), "", func() error { return l.FS.Remove(name) })
}

func (l *limitFS) Rename(from, to string) error {
	return l.move(filepath.Clean(from), filepath.Clean(to), func() error { return l.FS.Rename(from, to) })
}

// move runs op, which renames from, or removes it if to is empty. Meanwhile
// the Files concerned cannot reopen, as they might find the wrong file.
func (l *limitFS) move(from, to string, op func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var files []*limitFile
	for {
		files = l.filesAt(l.filesAt(files[:0], from), to)
		if !slices.ContainsFunc(files, (*limitFile).pinned) {
			break
		}
		l.changed.Wait()
	}
	for _, f := range files {
		f.busy = true
	}
	if !canMoveOpenFiles {
		for _, f := range files {
			l.shed(f)
		}
	}
	l.mu.Unlock()
	err := op()
	l.mu.Lock()
	for _, f := range files {
		f.busy = false
		if err != nil || from == to {
			continue
		}
		if to != "" && within(f.name, from) {
			l.setName(f, to+f.name[len(from):])
		} else {
			l.setName(f, "")
		}
	}
	l.changed.Broadcast()
	return err
}

func (f *limitFile) pinned() bool { return f.busy || !canMoveOpenFiles && f.users > 0 }

func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == filepath.Separator)
}

// filesAt appends the Files that are named path, or lie under it.
func (l *limitFS) filesAt(files []*limitFile, path string) []*limitFile {
	add := func(f *limitFile) {
		for ; f != nil; f = f.twin {
			files = append(files, f)
		}
	}
	if l.below[path] == 0 {
		add(l.named[path])
		return files
	}
	for name, f := range l.named {
		if within(name, path) {
			add(f)
		}
	}
	return files
}

func (l *limitFS) setName(f *limitFile, name string) {
	if f.name != "" {
		head := l.named[f.name]
		link := &head
		for *link != f {
			link = &(*link).twin
		}
		*link, f.twin = f.twin, nil
		if l.named[f.name] = head; head == nil {
			delete(l.named, f.name)
		}
		l.countBelow(f.name, -1)
	}
	if f.name = name; name != "" {
		f.twin, l.named[name] = l.named[name], f
		l.countBelow(name, +1)
	}
}

func (l *limitFS) countBelow(name string, delta int) {
	for {
		i := strings.LastIndexByte(name, filepath.Separator)
		if i <= 0 {
			return
		}
		name = name[:i]
		if l.below[name] += delta; l.below[name] == 0 {
			delete(l.below, name)
		}
	}
}

// withDescriptor runs op, which needs a descriptor, giving up idle ones for as
// long as it fails for want of one.
func (l *limitFS) withDescriptor(op func() error) error {
	for {
		err := op()
		if !OutOfDescriptors(err) {
			return err
		}
		l.mu.Lock()
		freed := l.shedIdle()
		l.mu.Unlock()
		if !freed {
			return err
		}
	}
}

// shedIdle closes the least recently used idle descriptor, if there is one.
func (l *limitFS) shedIdle() bool {
	for e := l.recent.Front(); e != nil; e = e.Next() {
		if f := e.Value.(*limitFile); f.users == 0 && !f.busy {
			f.busy = true
			l.shed(f)
			f.busy = false
			l.changed.Broadcast()
			return true
		}
	}
	return false
}

// shed closes the descriptor of f, which the caller has marked busy. It drops
// the mutex meanwhile.
func (l *limitFS) shed(f *limitFile) {
	file := f.file
	if file == nil {
		return
	}
	l.recent.Remove(f.place)
	f.file, f.place = nil, nil
	l.mu.Unlock()
	err := file.Close()
	l.mu.Lock()
	l.open--
	if err != nil {
		f.lastErr = err
	}
}

// errUnlinked is what a File says when it cannot reopen because its name is gone.
var errUnlinked = pathError("reopen", "a removed file", fs.ErrNotExist)

// acquire returns f's descriptor, which stays open until release.
func (f *limitFile) acquire() (File, error) {
	l := f.fs
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		switch {
		case f.closed:
			return nil, fs.ErrClosed
		case f.file != nil && (canMoveOpenFiles || !f.busy):
			f.users++
			l.recent.MoveToBack(f.place)
			return f.file, nil
		case f.busy:
			l.changed.Wait()
		case f.name == "":
			return nil, errUnlinked
		case l.open < l.maxOpen:
			if err := f.reopen(); err != nil {
				return nil, err
			}
		case !l.shedIdle():
			l.changed.Wait()
		}
	}
}

// reopen gets f a descriptor. It drops the mutex meanwhile.
func (f *limitFile) reopen() error {
	l := f.fs
	f.busy = true
	l.open++
	l.mu.Unlock()
	var file File
	err := l.withDescriptor(func() (err error) {
		file, err = l.FS.Open(f.name, f.flag)
		return err
	})
	l.mu.Lock()
	f.busy = false
	l.changed.Broadcast()
	if err != nil {
		l.open--
		return err
	}
	f.file, f.place = file, l.recent.PushBack(f)
	f.flag &^= os.O_CREATE | os.O_EXCL | os.O_TRUNC
	return nil
}

func (f *limitFile) release() {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.users--; f.users == 0 {
		f.fs.changed.Broadcast()
	}
}

// use runs op on f's descriptor.
func use[T any](f *limitFile, op func(File) (T, error)) (T, error) {
	file, err := f.acquire()
	if err != nil {
		var zero T
		return zero, err
	}
	defer f.release()
	return op(file)
}

func (f *limitFile) ReadAt(p []byte, off int64) (int, error) {
	return use(f, func(file File) (int, error) { return file.ReadAt(p, off) })
}

func (f *limitFile) WriteAt(p []byte, off int64) (int, error) {
	return use(f, func(file File) (int, error) { return file.WriteAt(p, off) })
}

func (f *limitFile) Size() (int64, error) { return use(f, File.Size) }

func (f *limitFile) Truncate(size int64) error {
	_, err := use(f, func(file File) (struct{}, error) { return struct{}{}, file.Truncate(size) })
	return err
}

func (f *limitFile) Sync() error {
	_, err := use(f, func(file File) (struct{}, error) { return struct{}{}, file.Sync() })
	if errors.Is(err, errUnlinked) {
		return nil
	}
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.lastErr != nil {
		err, f.lastErr = f.lastErr, nil
	}
	return err
}

func (f *limitFile) Close() error {
	l := f.fs
	l.mu.Lock()
	defer l.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	for f.busy || f.users > 0 {
		l.changed.Wait()
	}
	f.busy = true
	l.shed(f)
	f.busy = false
	l.setName(f, "")
	l.changed.Broadcast()
	return f.lastErr
}
