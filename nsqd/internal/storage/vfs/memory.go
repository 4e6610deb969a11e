package vfs

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// Memory returns an empty file system that lives in memory and has no size
// limit. Its root is "/", which is also its working directory.
func Memory() FS { return &memFS{root: memNode{children: map[string]*memNode{}}} }

type memFS struct {
	mu   sync.Mutex // guards every node's children
	root memNode
}

// pageSize is the unit in which a file grows, so that growing copies little.
const pageSize = 32 << 10

// A memNode is a directory if it has a children map, and otherwise a [File].
type memNode struct {
	children map[string]*memNode

	mu    sync.RWMutex
	pages [][]byte // all but the last are pageSize long
	size  int64
}

// Split returns the elements of a path, from the root down. File systems that
// live in memory use it, so that they agree on what a name means.
func Split(name string) []string {
	return strings.FieldsFunc(filepath.ToSlash(filepath.Join("/", name)), func(r rune) bool { return r == '/' })
}

// find returns the node at name, or nil, with its directory and its name there.
func (m *memFS) find(op, name string) (dir, node *memNode, base string, err error) {
	node = &m.root
	for _, base = range Split(name) {
		if node == nil || node.children == nil {
			return nil, nil, "", pathError(op, name, fs.ErrNotExist)
		}
		dir, node = node, node.children[base]
	}
	return dir, node, base, nil
}

func pathError(op, name string, err error) error { return &fs.PathError{Op: op, Path: name, Err: err} }

func (m *memFS) Open(name string, flag int) (File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, node, base, err := m.find("open", name)
	switch {
	case err != nil:
		return nil, err
	case node == nil && flag&os.O_CREATE == 0:
		return nil, pathError("open", name, fs.ErrNotExist)
	case node == nil:
		node = new(memNode)
		dir.children[base] = node
	case flag&os.O_EXCL != 0:
		return nil, pathError("open", name, fs.ErrExist)
	case node.children != nil:
		return nil, pathError("open", name, syscall.EISDIR)
	case flag&os.O_TRUNC != 0:
		return node, node.Truncate(0)
	}
	return node, nil
}

func (m *memFS) List(dir string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, node, _, _ := m.find("list", dir)
	if node == nil {
		return nil, pathError("list", dir, fs.ErrNotExist)
	}
	if node.children == nil {
		return nil, pathError("list", dir, syscall.ENOTDIR)
	}
	return slices.Sorted(maps.Keys(node.children)), nil
}

func (m *memFS) Mkdir(dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	node := &m.root
	for _, base := range Split(dir) {
		if node.children[base] == nil {
			node.children[base] = &memNode{children: map[string]*memNode{}}
		}
		if node = node.children[base]; node.children == nil {
			return pathError("mkdir", dir, syscall.ENOTDIR)
		}
	}
	return nil
}

func (m *memFS) Rename(from, to string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	fromDir, node, fromBase, _ := m.find("rename", from)
	toDir, old, toBase, _ := m.find("rename", to)
	if node == nil || fromDir == nil || toDir == nil {
		return pathError("rename", from, fs.ErrNotExist)
	}
	if old != nil && old.children != nil {
		return pathError("rename", to, fs.ErrExist)
	}
	delete(fromDir.children, fromBase)
	toDir.children[toBase] = node
	return nil
}

func (m *memFS) Remove(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir, node, base, _ := m.find("remove", name)
	if node == nil {
		return pathError("remove", name, fs.ErrNotExist)
	}
	if len(node.children) > 0 {
		return pathError("remove", name, syscall.ENOTEMPTY)
	}
	if dir != nil {
		delete(dir.children, base)
	}
	return nil
}

func (*memFS) SyncDir(string) error       { return nil }
func (*memFS) Free(string) (int64, error) { return Unlimited, nil }

func (n *memNode) ReadAt(p []byte, off int64) (int, error) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	done := 0
	for done < len(p) {
		at := off + int64(done)
		if at >= n.size {
			return done, io.EOF
		}
		done += copy(p[done:], n.pages[at/pageSize][at%pageSize:])
	}
	return done, nil
}

func (n *memNode) WriteAt(p []byte, off int64) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.grow(off + int64(len(p)))
	for done := 0; done < len(p); {
		at := off + int64(done)
		done += copy(n.pages[at/pageSize][at%pageSize:], p[done:])
	}
	return len(p), nil
}

// grow pads the file with zeros until it is size bytes long.
func (n *memNode) grow(size int64) {
	for n.size < size {
		if n.size%pageSize == 0 {
			// Only the first page starts small: a file that filled it is busy.
			n.pages = append(n.pages, make([]byte, 0, min(n.size, pageSize)))
		}
		more := min(size-n.size, pageSize-n.size%pageSize)
		last := &n.pages[len(n.pages)-1]
		*last = append(*last, make([]byte, more)...)
		n.size += more
	}
}

func (n *memNode) Truncate(size int64) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.grow(size)
	keep := int((size + pageSize - 1) / pageSize)
	n.pages, n.size = slices.Delete(n.pages, keep, len(n.pages)), size
	if rest := size % pageSize; rest > 0 {
		n.pages[keep-1] = n.pages[keep-1][:rest]
	}
	return nil
}

func (n *memNode) Size() (int64, error) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.size, nil
}

func (*memNode) Sync() error  { return nil }
func (*memNode) Close() error { return nil }
