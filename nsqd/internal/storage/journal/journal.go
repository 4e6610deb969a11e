// Package journal keeps a small state in an append-only file of checksummed
// frames: a snapshot, and then deltas. What the frames mean is up to the caller.
//
// Invariant: after any crash, Open replays one whole snapshot and a prefix of
// the deltas that followed it, with all that a successful Replace or Sync
// covered. To keep that true, a File that has failed takes no more deltas until
// it has a new snapshot.
package journal

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A Kind says whose state a journal holds.
type Kind uint16

// The kinds of journal.
const (
	Channel Kind = 1
	Topic   Kind = 2
	Replica Kind = 3
)

// DamagedSuffix ends the name of the copy that Open keeps of a damaged journal.
const DamagedSuffix = ".damaged"

// slackBytes is how far the deltas may outgrow the snapshot before a new one is
// wanted. So snapshots at most double what is written, and small ones are rare.
const slackBytes = 256 << 10

// ErrNeedsReplace means that the journal has no sound snapshot to build on.
var ErrNeedsReplace = errors.New("journal: needs a new snapshot")

// A File is a journal. It is safe for concurrent use.
type File struct {
	fs   vfs.FS
	path string
	kind Kind

	// The locks are taken in this order. Only the last is never held over I/O.
	writing sync.Mutex // Append, Replace, Remove, Close
	syncing sync.Mutex // Sync, and whatever closes file
	mu      sync.Mutex
	state

	// Guarded by writing.
	closed   bool
	appended bool // by this process, since the snapshot
}

// state is guarded by File.mu.
type state struct {
	file        vfs.File // nil without a sound snapshot
	err         error    // the failure since the snapshot, if any
	snapshotEnd int64
	size        int64
	synced      int64
	nameSynced  bool
	// An earlier process wrote the bytes from synced to inherited. If its sync
	// failed, the kernel shows them but will never write them.
	inherited int64
}

// New returns a journal without a snapshot. It does no I/O until Replace.
func New(fsys vfs.FS, path string, kind Kind) *File {
	return &File{fs: fsys, path: path, kind: kind}
}

func (f *File) current() state {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

func (f *File) update(change func(*state)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.state)
}

func (f *File) fail(op string, err error) error {
	err = fmt.Errorf("journal: %s %s: %w", op, f.path, err)
	f.update(func(s *state) { s.err = err })
	return err
}

// detach closes the file and forgets all about it.
func (f *File) detach() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	return f.detachLocked()
}

func (f *File) detachLocked() error {
	old := f.current().file
	f.update(func(s *state) { *s = state{} })
	f.appended = false
	if old == nil {
		return nil
	}
	return old.Close()
}

// NeedsReplace reports whether the journal is absent, damaged or failed, or its
// deltas have outgrown its snapshot. Only in the last case does Append work.
func (f *File) NeedsReplace() bool {
	s := f.current()
	return s.file == nil || s.err != nil || s.size-s.snapshotEnd > s.snapshotEnd+slackBytes
}

// Size returns the journal's length in bytes, or 0 without a snapshot.
func (f *File) Size() int64 { return f.current().size }

// Append writes a delta to the operating system, and keeps no reference to it.
func (f *File) Append(frame []byte) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	s := f.current()
	switch {
	case s.err != nil:
		return fmt.Errorf("%w: %w", ErrNeedsReplace, s.err)
	case s.file == nil:
		return fmt.Errorf("%w: %s", ErrNeedsReplace, f.path)
	}
	if err := checkSize(frame); err != nil {
		return f.fail("append to", err)
	}
	buf := make([]byte, 0, frameHeaderSize+len(frame))
	buf = append(appendFrameHeader(buf, frame, s.size, s.size-s.synced), frame...)
	if _, err := s.file.WriteAt(buf, s.size); err != nil {
		return f.fail("append to", err)
	}
	f.appended = true
	f.update(func(s *state) { s.size += int64(len(buf)) })
	return nil
}

func checkSize(frame []byte) error {
	if len(frame) > MaxFrameBytes {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", len(frame), MaxFrameBytes)
	}
	return nil
}

// Sync makes durable all that was appended or replayed before the call. It does
// not hold up Append, and does no I/O if there is nothing new.
func (f *File) Sync() error {
	f.syncing.Lock()
	defer f.syncing.Unlock()
	s := f.current()
	if s.err != nil {
		return fmt.Errorf("%w: %w", ErrNeedsReplace, s.err)
	}
	if s.file == nil {
		return nil
	}
	if s.synced < s.inherited {
		doubtful := io.NewSectionReader(s.file, s.synced, s.inherited-s.synced)
		if _, err := io.CopyN(io.NewOffsetWriter(s.file, s.synced), doubtful, doubtful.Size()); err != nil {
			return f.fail("sync", err)
		}
	}
	if s.synced < s.size {
		if err := s.file.Sync(); err != nil {
			return f.fail("sync", err)
		}
	}
	if !s.nameSynced { // the last process may have died in Replace
		if err := f.fs.SyncDir(filepath.Dir(f.path)); err != nil {
			return f.fail("sync", err)
		}
	}
	f.update(func(now *state) { now.synced, now.nameSynced = s.size, true })
	return nil
}

// Replace atomically and durably makes frames the whole of the journal. After
// an error, a restart finds either the old journal or the new one.
func (f *File) Replace(frames iter.Seq[[]byte]) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if f.closed {
		return fmt.Errorf("journal: replace %s: %w", f.path, fs.ErrClosed)
	}
	temp := f.path + vfs.TempSuffix
	size, err := f.writeSnapshot(temp, frames)
	f.syncing.Lock() // a Sync now waits for the outcome
	defer f.syncing.Unlock()
	if err == nil {
		err = f.installLocked(temp, size)
	}
	if err != nil {
		_ = f.fs.Remove(temp) // it only wastes space, and Open tries again
		return f.fail("replace", err)
	}
	return nil
}

func (f *File) writeSnapshot(name string, frames iter.Seq[[]byte]) (size int64, err error) {
	file, err := f.fs.Open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	size = fileHeaderSize
	w := bufio.NewWriter(io.NewOffsetWriter(file, size))
	for frame := range frames {
		if err := checkSize(frame); err != nil {
			return 0, err
		}
		_, _ = w.Write(appendFrameHeader(w.AvailableBuffer(), frame, size, 0)) // the error sticks
		if _, err := w.Write(frame); err != nil {
			return 0, err
		}
		size += frameHeaderSize + int64(len(frame))
	}
	if err := w.Flush(); err != nil {
		return 0, err
	}
	if _, err := file.WriteAt(fileHeader{version, f.kind, size}.append(nil), 0); err != nil {
		return 0, err
	}
	return size, file.Sync()
}

// installLocked gives a synced snapshot the journal's name. Both files are closed for
// the rename, as Windows needs.
func (f *File) installLocked(temp string, size int64) error {
	_ = f.detachLocked() // the old file's fate no longer matters
	if err := f.fs.Rename(temp, f.path); err != nil {
		return err
	}
	if err := f.fs.SyncDir(filepath.Dir(f.path)); err != nil {
		return err
	}
	file, err := f.fs.Open(f.path, os.O_RDWR)
	if err != nil {
		return err
	}
	f.update(func(s *state) {
		*s = state{file: file, snapshotEnd: size, size: size, synced: size, nameSynced: true}
	})
	return nil
}

// Remove durably deletes the journal, and any damaged copy of it. The File is
// then as New made it.
func (f *File) Remove() error {
	f.writing.Lock()
	defer f.writing.Unlock()
	_ = f.detach() // its contents no longer matter
	for _, name := range []string{f.path, f.path + vfs.TempSuffix, f.path + DamagedSuffix} {
		if err := f.fs.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("journal: remove %s: %w", name, err)
		}
	}
	if err := f.fs.SyncDir(filepath.Dir(f.path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("journal: remove %s: %w", f.path, err)
	}
	return nil
}

// Close syncs what this File appended, and closes it.
func (f *File) Close() error {
	f.writing.Lock()
	defer f.writing.Unlock()
	var err error
	if f.appended {
		err = f.Sync()
	}
	f.closed = true
	return errors.Join(err, f.detach())
}
