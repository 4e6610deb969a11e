package faultfs

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// SectorSize is the unit in which unsynced data is kept or lost.
const SectorSize = 512

// A node is a directory or a file, both as programs see it and as it is on disk.
type node struct {
	entries, syncedEntries map[string]*node

	data, syncedData []byte
	dirty            map[int]bool // sectors that the next Sync will write
}

func newDir() *node { return &node{entries: map[string]*node{}, syncedEntries: map[string]*node{}} }

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) used() int64 {
	total := int64(len(n.data))
	for _, child := range n.entries {
		total += child.used()
	}
	return total
}

func (n *node) touch(from, to int) {
	for s := from / SectorSize; from < to && s*SectorSize < to; s++ {
		n.dirty[s] = true
	}
}

func (n *node) resize(size int) {
	n.touch(min(size, len(n.data)), max(size, len(n.data)))
	n.data = resized(n.data, size)
}

func resized(b []byte, size int) []byte {
	if size <= len(b) {
		return b[:size]
	}
	return append(b, make([]byte, size-len(b))...)
}

// flush copies one sector of the file's data to its disk image, if both reach that far.
func (n *node) flush(sector int) {
	from := sector * SectorSize
	if from < len(n.data) && from < len(n.syncedData) {
		to := n.syncedData[from:min(from+SectorSize, len(n.syncedData))]
		clear(to[copy(to, n.data[from:]):])
	}
}

type file struct {
	fs       *FS
	node     *node
	name     string
	writable bool
	closed   bool
}

func (h *file) call(kind Kind, bytes int, do func(injected error) error) error {
	return h.fs.call(Op{Kind: kind, Name: h.name, Bytes: bytes}, func(injected error) error {
		if h.closed {
			return fs.ErrClosed
		}
		if !h.writable && (kind == Write || kind == Truncate) {
			return syscall.EBADF
		}
		return do(injected)
	})
}

func (h *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = h.call(Read, len(p), func(injected error) error {
		if injected == nil && off < int64(len(h.node.data)) {
			n = copy(p, h.node.data[off:])
		}
		return injected
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (h *file) WriteAt(p []byte, off int64) (n int, err error) {
	err = h.call(Write, len(p), func(err error) error {
		if end := off + int64(len(p)); err != nil {
			if end <= int64(len(h.node.data)) && off/SectorSize == (end-1)/SectorSize {
				return err // overwriting within one sector is atomic
			}
			p = p[:len(p)/2]
		}
		growth := off + int64(len(p)) - int64(len(h.node.data))
		if room := h.fs.room(); growth > room {
			p, err = p[:max(int64(len(p))-(growth-room), 0)], syscall.ENOSPC
		}
		if n = len(p); n > 0 {
			h.node.resize(max(int(off)+n, len(h.node.data)))
			h.node.touch(int(off), int(off)+copy(h.node.data[off:], p))
		}
		return err
	})
	return n, err
}

func (h *file) Size() (size int64, err error) {
	err = h.call(Size, 0, func(injected error) error {
		size = int64(len(h.node.data))
		return injected
	})
	return size, err
}

func (h *file) Truncate(size int64) error {
	return h.call(Truncate, 0, func(injected error) error {
		if injected == nil {
			h.node.resize(int(size))
		}
		return injected
	})
}

func (h *file) Sync() error {
	return h.call(Sync, 0, func(injected error) error {
		n := h.node
		if injected == nil {
			n.syncedData = resized(n.syncedData, len(n.data))
			for sector := range n.dirty {
				n.flush(sector)
			}
		} else if errors.Is(injected, ErrDropped) {
			clear(n.data[copy(n.data, n.syncedData):])
		}
		clear(n.dirty)
		return injected
	})
}

func (h *file) Close() error {
	h.fs.mu.Lock()
	defer h.fs.mu.Unlock()
	if h.closed {
		return fs.ErrClosed
	}
	h.closed = true
	h.fs.handles--
	return nil
}
