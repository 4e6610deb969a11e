package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// Overlay returns a view of base that keeps every change in memory and only
// ever reads base, which must not change meanwhile. Recovery can so be tried
// without being done. Memory use follows what is written, not the files' sizes.
// Directories cannot be renamed.
func Overlay(base FS) FS { return &overlay{base: base, nodes: make(map[string]*layer)} }

type overlay struct {
	base FS

	mu    sync.Mutex        // guards the layers too
	nodes map[string]*layer // by clean path; nil for what was removed
}

// A layer is a directory, or a file: a prefix of one in base, under patches.
type layer struct {
	dir        bool
	origin     string
	kept, size int64   // kept bytes of origin still show
	patches    []patch // oldest first
}

type patch struct {
	offset int64
	data   []byte
}

func (o *overlay) find(name string) (*layer, error) {
	if l, known := o.nodes[name]; l != nil {
		return l, nil
	} else if known {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	l := &layer{dir: true}
	if _, err := o.base.List(name); err != nil {
		f, err := o.base.Open(name, os.O_RDONLY)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		size, err := f.Size()
		if err != nil {
			return nil, err
		}
		l = &layer{origin: name, kept: size, size: size}
	}
	o.nodes[name] = l
	return l, nil
}

func (o *overlay) Open(name string, flag int) (File, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	name = filepath.Clean(name)
	l, err := o.find(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && flag&os.O_CREATE != 0:
		l = new(layer)
		o.nodes[name] = l
	case err != nil:
		return nil, err
	case l.dir || flag&os.O_EXCL != 0:
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrExist}
	case flag&os.O_TRUNC != 0:
		*l = layer{}
	}
	f := &overlayFile{mu: &o.mu, layer: l}
	if l.kept > 0 {
		if f.under, err = o.base.Open(l.origin, os.O_RDONLY); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (o *overlay) List(dir string) ([]string, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.list(filepath.Clean(dir))
}

func (o *overlay) list(dir string) ([]string, error) {
	if _, err := o.find(dir); err != nil {
		return nil, err
	}
	names, err := o.base.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for name := range o.nodes {
		if name != dir && filepath.Dir(name) == dir {
			names = append(names, filepath.Base(name))
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		l, known := o.nodes[filepath.Join(dir, name)]
		return known && l == nil
	}), nil
}

func (o *overlay) Mkdir(dir string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for dir = filepath.Clean(dir); ; dir = filepath.Dir(dir) {
		if _, err := o.find(dir); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		o.nodes[dir] = &layer{dir: true}
	}
}

func (o *overlay) Rename(from, to string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	from = filepath.Clean(from)
	l, err := o.find(from)
	if err != nil {
		return err
	} else if l.dir {
		return &fs.PathError{Op: "rename", Path: from, Err: errors.ErrUnsupported}
	}
	o.nodes[from] = nil
	o.nodes[filepath.Clean(to)] = l
	return nil
}

func (o *overlay) Remove(name string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	name = filepath.Clean(name)
	l, err := o.find(name)
	if err != nil {
		return err
	}
	if l.dir {
		if names, err := o.list(name); err != nil {
			return err
		} else if len(names) > 0 {
			return &fs.PathError{Op: "remove", Path: name, Err: fs.ErrExist}
		}
	}
	o.nodes[name] = nil
	return nil
}

func (o *overlay) SyncDir(string) error       { return nil }
func (o *overlay) Free(string) (int64, error) { return Unlimited, nil }

type overlayFile struct {
	mu *sync.Mutex
	*layer
	under File // nil if nothing of base shows
}

func (f *overlayFile) ReadAt(p []byte, offset int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if rest := max(f.size-offset, 0); rest < int64(len(p)) {
		p, err = p[:rest], io.EOF
	}
	shown := min(max(f.kept-offset, 0), int64(len(p)))
	if shown > 0 {
		if n, err := f.under.ReadAt(p[:shown], offset); int64(n) < shown {
			return 0, err
		}
	}
	clear(p[shown:])
	for _, w := range f.patches {
		if at := max(offset, w.offset); at < min(offset+int64(len(p)), w.offset+int64(len(w.data))) {
			copy(p[at-offset:], w.data[at-w.offset:])
		}
	}
	return len(p), err
}

func (f *overlayFile) WriteAt(p []byte, offset int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.patches = append(f.patches, patch{offset, bytes.Clone(p)})
	f.size = max(f.size, offset+int64(len(p)))
	return len(p), nil
}

func (f *overlayFile) Truncate(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.size, f.kept = size, min(f.kept, size)
	for i, w := range f.patches {
		f.patches[i].data = w.data[:min(max(size-w.offset, 0), int64(len(w.data)))]
	}
	return nil
}

func (f *overlayFile) Size() (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.size, nil
}

func (f *overlayFile) Sync() error { return nil }

func (f *overlayFile) Close() error {
	if f.under == nil {
		return nil
	}
	return f.under.Close()
}
