package diskqueue

import (
	"errors"
	"io/fs"
	"os"
)

// A region is a page's worth of a segment's index, or its points in memory.
type region struct {
	points
	bound point // what follows the last point; only seq and offset are set
}

// at returns point i, or the bound if i is one past the last.
func (r region) at(i int) point {
	if i == r.len() {
		return r.bound
	}
	return r.points.at(i)
}

// pageBound returns what follows page n.
func (s *segment) pageBound(n int) point {
	switch {
	case n+1 < len(s.pages):
		return s.pages[n+1].head
	case len(s.tail) > 0:
		return s.tail.at(0)
	}
	return point{seq: s.end, offset: s.size}
}

// findPage returns the last page whose head has been reached, or false if the
// points in memory are the place to look.
func (s *segment) findPage(reached func(point) bool) (int, bool) {
	if len(s.pages) == 0 || len(s.tail) > 0 && reached(s.tail.at(0)) {
		return 0, false
	}
	return lastOf(len(s.pages), func(i int) bool { return reached(s.pages[i].head) }), true
}

// lookup finds the last point of s that has been reached, or else the first,
// and calls use with its region and its place there. Both functions may be
// called with l.mu held.
func (l *Log) lookup(s *segment, reached func(point) bool, use func(r region, i int)) error {
	search := func(r region) { use(r, lastOf(r.len(), func(i int) bool { return reached(r.at(i)) })) }
	l.mu.Lock()
	n, paged := s.findPage(reached)
	if !paged {
		defer l.mu.Unlock()
		search(region{s.tail, point{seq: s.end, offset: s.size}})
		return nil
	}
	p, bound, bad := s.pages[n], s.pageBound(n), s.badIndex
	l.mu.Unlock()

	key := pageKey{s, n}
	b := l.cache.pinPage(key)
	if b == nil {
		var err error
		if !bad {
			b, err = l.readPage(s, p)
		}
		if bad || errors.Is(err, errCorrupt) || errors.Is(err, fs.ErrNotExist) {
			b, err = l.rebuildPage(s, p.head, bound)
		}
		if err != nil {
			return err
		}
		l.cache.addPage(key, b)
	}
	defer l.cache.unpin(b)
	search(region{b.data, bound})
	return nil
}

func (l *Log) readPage(s *segment, p page) (*block, error) {
	f, err := l.fs.Open(l.path(s.first, indexSuffix), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	b := l.cache.newBlock(int(p.length))
	b.data, err = readAt(f, b.data[:p.length], p.position)
	if err == nil && (len(b.data) != int(p.length) || checksum(b.data) != p.sum) {
		err = errCorrupt
	}
	if err != nil {
		l.cache.unpin(b)
		return nil, err
	}
	return b, nil
}

// rebuildPage makes the points from head to bound out of the segment itself.
// It removes the index file, so that the next start makes a sound one.
func (l *Log) rebuildPage(s *segment, head, bound point) (*block, error) {
	f, err := l.file(s)
	if err != nil {
		return nil, err
	}
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	// Starting from head keeps damaged records there inside the first stretch.
	scratch := segment{tail: points(nil).append(head), nextPoint: head.offset + pointSpacing}
	sc := scanner{file: f, salt: l.salt, offset: head.offset, limit: min(bound.offset, size), seq: head.seq}
	for {
		r, g, err := sc.next()
		if err != nil {
			return nil, err
		}
		if r == nil {
			break
		}
		scratch.add(r, g.offset+g.length)
	}

	l.mu.Lock()
	known := s.badIndex
	s.badIndex = true
	l.mu.Unlock()
	if path := l.path(s.first, indexSuffix); !known && !s.retired() {
		l.cache.logger.Warn("index is damaged or missing; no message is lost, and it will be rebuilt", "file", path)
		_ = l.fs.Remove(path) // if it stays, this happens again
	}
	b := l.cache.newBlock(len(scratch.tail))
	b.data = append(b.data, scratch.tail...)
	return b, nil
}
