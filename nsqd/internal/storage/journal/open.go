package journal

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A Condition is how Open found a journal.
type Condition uint8

const (
	// Absent means that there is no such file.
	Absent Condition = iota
	// Whole means that all was replayed, except a tail that a crash tore.
	Whole
	// Truncated means that a delta is damaged. Those before it were replayed.
	Truncated
	// Unreadable means that the header or the snapshot is damaged. Whatever
	// was replayed must be discarded.
	Unreadable
)

func (c Condition) String() string {
	return [...]string{"absent", "whole", "truncated", "unreadable"}[c]
}

const (
	sectorSize  = 512      // the least that a power cut keeps or loses
	readerBytes = 64 << 10 // the most that is read ahead
)

// Open reads a journal, and gives its frames to replay, which must not keep
// them. Unless the journal is Whole, it needs a Replace. A damaged one is first
// copied to its name plus DamagedSuffix, if there is room.
//
// A newer format, another kind, a failed read and an error from replay are all
// errors, and leave the file untouched.
func Open(fsys vfs.FS, path string, kind Kind, replay func(frame []byte) error) (*File, Condition, error) {
	f := New(fsys, path, kind)
	cond, err := f.load(replay)
	if err != nil {
		return nil, cond, fmt.Errorf("journal: open %s: %w", path, err)
	}
	_ = fsys.Remove(path + vfs.TempSuffix) // left by a crash in Replace, if there at all
	return f, cond, nil
}

// Read is Open for a journal that is in use. It changes nothing.
func Read(fsys vfs.FS, path string, kind Kind, replay func(frame []byte) error) (Condition, error) {
	file, err := fsys.Open(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return Absent, nil
	} else if err != nil {
		return Unreadable, err
	}
	defer file.Close()
	s := scanner{file: file}
	if s.size, err = file.Size(); err != nil {
		return Unreadable, err
	}
	return s.scan(kind, replay)
}

func (f *File) load(replay func([]byte) error) (Condition, error) {
	file, err := f.fs.Open(f.path, os.O_RDWR)
	if errors.Is(err, fs.ErrNotExist) {
		return Absent, nil
	} else if err != nil {
		return Unreadable, err
	}
	defer func() {
		if f.file == nil {
			_ = file.Close() // nothing was written that matters
		}
	}()
	s := scanner{file: file}
	if s.size, err = file.Size(); err != nil {
		return Unreadable, err
	}
	cond, err := s.scan(f.kind, replay)
	if err != nil {
		return cond, err
	}
	if cond != Whole {
		f.keepAside(io.NewSectionReader(file, 0, s.size))
		return cond, nil
	}
	// The cut is synced, or a crash could bring old frames back behind new
	// ones. If it fails, a Replace does as well.
	if s.offset == s.size || file.Truncate(s.offset) == nil && file.Sync() == nil {
		f.state = state{file: file, snapshotEnd: s.snapshotEnd, size: s.offset, synced: max(s.synced, s.snapshotEnd), inherited: s.offset}
	}
	return Whole, nil
}

// keepAside copies a damaged journal if it can: a full disk must not stop a start.
func (f *File) keepAside(contents io.Reader) {
	name := f.path + DamagedSuffix
	file, err := f.fs.Open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return
	}
	_, err = io.Copy(io.NewOffsetWriter(file, 0), contents)
	if errors.Join(err, file.Sync(), file.Close()) != nil {
		_ = f.fs.Remove(name) // a part would mislead
	}
}

// A scanner reads a journal from its start.
type scanner struct {
	file        vfs.File
	size        int64
	snapshotEnd int64
	offset      int64 // the end of the last good frame
	synced      int64 // how much was durable when that frame was written
}

func (s *scanner) reader(from int64) *bufio.Reader {
	rest := s.size - from
	return bufio.NewReaderSize(io.NewSectionReader(s.file, from, rest), int(min(rest, readerBytes)))
}

func (s *scanner) scan(kind Kind, replay func([]byte) error) (Condition, error) {
	if s.size < fileHeaderSize {
		return Unreadable, nil
	}
	r := s.reader(0)
	buf, err := read(r, nil, fileHeaderSize)
	if err != nil {
		return Unreadable, err
	}
	h, ok := parseFileHeader(buf)
	switch {
	case ok && h.version > version:
		return Unreadable, fmt.Errorf("its format version %d is newer than this program's %d", h.version, version)
	case ok && h.kind != kind:
		return Unreadable, fmt.Errorf("it is of kind %d, not %d", h.kind, kind)
	case !ok || h.snapshotEnd < fileHeaderSize || h.snapshotEnd > s.size:
		return Unreadable, nil
	}
	s.snapshotEnd, s.offset = h.snapshotEnd, fileHeaderSize

	for s.size-s.offset >= frameHeaderSize {
		if buf, err = read(r, buf, frameHeaderSize); err != nil {
			return Unreadable, err
		}
		h, ok := parseFrameHeader(buf, s.offset)
		end := s.offset + frameHeaderSize
		if !ok {
			return s.judge(end)
		}
		if end += h.size; end > s.size {
			break
		}
		if buf, err = read(r, buf, int(h.size)); err != nil {
			return Unreadable, err
		}
		if checksum(buf) != h.checksum {
			return s.judge(end)
		}
		if err := replay(buf); err != nil {
			return Unreadable, fmt.Errorf("frame at byte %d: %w", s.offset, err)
		}
		s.synced, s.offset = s.offset-h.unsynced, end
	}
	if s.offset < s.snapshotEnd {
		return Unreadable, nil
	}
	return Whole, nil
}

// read reads n bytes, into buf if it has room.
func read(r io.Reader, buf []byte, n int) ([]byte, error) {
	buf = slices.Grow(buf[:0], n)[:n]
	_, err := io.ReadFull(r, buf)
	return buf, err
}

// judge tells damage from a torn tail, given that the bytes from s.offset to
// end fail their checksum. A power cut leaves zeros up to the end of a sector,
// and only in what was not yet synced.
func (s *scanner) judge(end int64) (Condition, error) {
	if s.offset < s.snapshotEnd {
		return Unreadable, nil
	}
	if hole, err := s.hasHole(end); !hole {
		return Truncated, err
	}
	if synced, err := s.wasSynced(); synced || err != nil {
		return Truncated, err
	}
	return Whole, nil
}

// hasHole reports whether any sector from s.offset to end holds only zeros past
// s.offset.
func (s *scanner) hasHole(end int64) (bool, error) {
	var zeros [sectorSize]byte
	r := s.reader(s.offset)
	for at := s.offset; at < end; {
		n := int(min(sectorSize-at%sectorSize, s.size-at))
		b, err := r.Peek(n)
		if err != nil {
			return false, err
		}
		if bytes.Equal(b, zeros[:n]) {
			return true, nil
		}
		_, _ = r.Discard(n) // they are buffered
		at += int64(n)
	}
	return false, nil
}

// wasSynced reports whether a later frame says that the one at s.offset was durable.
func (s *scanner) wasSynced() (bool, error) {
	r := s.reader(s.offset)
	for at := s.offset; at+frameHeaderSize <= s.size; at++ {
		b, err := r.Peek(frameHeaderSize)
		if err != nil {
			return false, err
		}
		if h, ok := parseFrameHeader(b, at); ok && at-h.unsynced > s.offset {
			return true, nil
		}
		_, _ = r.Discard(1) // it is buffered
	}
	return false, nil
}
