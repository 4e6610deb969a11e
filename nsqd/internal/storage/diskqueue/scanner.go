package diskqueue

import (
	"bytes"
	"errors"
	"io"
)

// scanBytes is how much a scanner reads at a time.
const scanBytes = 256 << 10

// A scanner finds the valid records in part of a segment file, passing over
// whatever lies between them.
type scanner struct {
	file   io.ReaderAt // not needed if the window already covers offset to limit
	salt   uint32
	offset int64  // where to look next
	limit  int64  // where to stop
	seq    uint64 // the end of the last record; any that starts lower is invalid

	window   []byte // the file's bytes from windowAt on
	windowAt int64
}

// A gap is a stretch of a file that holds no valid record.
type gap struct {
	offset, length int64
	first          uint64 // the lowest sequence that it could have held
}

// next returns the next record, or nil at the limit, and the gap before that,
// which is normally empty. The record lies where the gap ends, and is valid
// until the scanner is used again.
func (s *scanner) next() (record, gap, error) {
	g := gap{offset: s.offset, first: s.seq}
	for s.limit-s.offset >= recordHeaderLen {
		b, err := s.view(s.offset, recordHeaderLen)
		if err != nil {
			return nil, g, err
		}
		r := record(b)
		if !r.headerValid(s.salt, s.offset) || r.first() < s.seq {
			s.offset += nextCandidate(b)
			continue
		}
		n := r.len()
		if n > s.limit-s.offset {
			break
		}
		if b, err = s.view(s.offset, n); err != nil {
			return nil, g, err
		}
		s.offset += n
		if r = b[:n]; r.payloadValid() {
			g.length, s.seq = s.offset-n-g.offset, r.end()
			return r, g, nil
		}
	}
	s.offset, g.length = s.limit, s.limit-g.offset
	return nil, g, nil
}

// nextCandidate returns how far into b the next header could start.
func nextCandidate(b []byte) int64 {
	if i := bytes.IndexByte(b[atKind+1:], kindMessages); i >= 0 {
		return int64(i + 1)
	}
	return int64(len(b) - atKind)
}

// view returns at least n bytes from offset on. They must lie below the limit.
func (s *scanner) view(offset, n int64) ([]byte, error) {
	if at := offset - s.windowAt; at >= 0 && at+n <= int64(len(s.window)) {
		return s.window[at:], nil
	}
	size := min(max(n, scanBytes), s.limit-offset)
	if int64(cap(s.window)) < size {
		s.window = make([]byte, size)
	}
	got, err := readAt(s.file, s.window[:size], offset)
	s.window, s.windowAt = got, offset
	if err == nil && int64(len(got)) < n {
		err = io.ErrUnexpectedEOF
	}
	return got, err
}

// hasBlankSector reports whether g shows what a power cut leaves of a write
// that never reached the disk: zeros, up to the end of a sector.
func (s *scanner) hasBlankSector(g gap) (bool, error) { return s.hasSector(g, true) }

// isBlank reports whether the file has only zeros from g on.
func (s *scanner) isBlank(g gap) (bool, error) {
	written, err := s.hasSector(g, false)
	return !written && err == nil, err
}

// hasSector reports whether some sector of g is blank, or else whether some is not.
func (s *scanner) hasSector(g gap, blank bool) (bool, error) {
	for at := g.offset; at < g.offset+g.length; {
		n := min(sectorLen-at%sectorLen, s.limit-at)
		b, err := s.view(at, n)
		if err != nil {
			return false, err
		}
		if bytes.Equal(b[:n], zeros[:n]) == blank {
			return true, nil
		}
		at += n
	}
	return false, nil
}

// readAt fills as much of b as the file has, and returns that part.
func readAt(f io.ReaderAt, b []byte, offset int64) ([]byte, error) {
	n, err := f.ReadAt(b, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return b[:n], err
}
