package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/klauspost/compress/gzip"
)

// A file is one open archive file.
//
// Compressed, it gains one whole gzip member at each sync and nothing between
// them, so a process that is killed leaves a file that reads to its end.
type file struct {
	layout   *layout
	series   series
	revision int
	opened   time.Time
	size     int64 // uncompressed
	out      *os.File

	zip    *gzip.Writer // nil unless compressed
	member bytes.Buffer // what zip has produced since the last sync
	dirty  bool
}

// openFile opens the first usable file of a series, from a revision on.
func openFile(l *layout, s series, revision int, now time.Time) (*file, error) {
	for ; ; revision++ {
		f := &file{layout: l, series: s, revision: revision, opened: now}
		switch err := f.open(); {
		case err == nil:
			return f, nil
		case !errors.Is(err, errTaken):
			return nil, err
		}
	}
}

// errTaken means that a revision belongs to an earlier file.
var errTaken = errors.New("the revision is taken")

func (f *file) open() (err error) {
	l, name := f.layout, f.series.name(f.revision)
	if l.staged() {
		if _, err := os.Lstat(filepath.Join(l.outputDir, name)); err == nil {
			return errTaken
		}
	}
	if l.gzip {
		if f.zip, err = gzip.NewWriterLevel(&f.member, l.gzipLevel); err != nil {
			return err
		}
	}
	path := filepath.Join(l.workDir, name)
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	flag := os.O_RDWR | os.O_CREATE | os.O_APPEND
	if l.gzip || l.rotateInterval > 0 {
		flag |= os.O_EXCL
	}
	if f.out, err = os.OpenFile(path, flag, 0o666); errors.Is(err, fs.ErrExist) {
		return errTaken
	} else if err != nil {
		return err
	}
	if err = f.resume(); err == nil {
		err = syncDir(filepath.Dir(path))
	}
	if err != nil {
		f.out.Close()
	}
	return err
}

// resume prepares to go on after what the file already holds. It ends a line
// that a crash cut short, which would otherwise spoil the next message.
func (f *file) resume() error {
	info, err := f.out.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	if f.size = info.Size(); f.full() {
		return errTaken
	}
	var last [1]byte
	if _, err := f.out.ReadAt(last[:], f.size-1); err != nil || last[0] == '\n' {
		return err
	}
	return f.writeLine(nil)
}

func (f *file) full() bool { return f.layout.rotateSize > 0 && f.size > f.layout.rotateSize }

// over reports whether it is time for the next file, given the current series.
func (f *file) over(s series, now time.Time) bool {
	interval := f.layout.rotateInterval
	return s != f.series || f.full() || interval > 0 && now.Sub(f.opened) >= interval
}

func (f *file) writeLine(body []byte) (err error) {
	line := append(body[:len(body):len(body)], '\n')
	f.size += int64(len(line))
	f.dirty = true
	if f.zip != nil {
		_, err = f.zip.Write(line)
	} else {
		_, err = f.out.Write(line)
	}
	return err
}

// sync puts all that was written on the disk.
func (f *file) sync() error {
	if !f.dirty {
		return nil
	}
	if f.zip != nil {
		if err := f.zip.Close(); err != nil {
			return err
		}
		if _, err := f.member.WriteTo(f.out); err != nil {
			return err
		}
		f.zip.Reset(&f.member)
	}
	f.dirty = false
	return f.out.Sync()
}

// close syncs and closes the file, and returns its final path.
func (f *file) close() (string, error) {
	if f.zip != nil && f.size == 0 {
		f.dirty = true // an empty gzip file has one empty member
	}
	if err := errors.Join(f.sync(), f.out.Close()); err != nil || !f.layout.staged() {
		return f.out.Name(), err
	}
	for ; ; f.revision++ {
		path := filepath.Join(f.layout.outputDir, f.series.name(f.revision))
		if err := makeDir(filepath.Dir(path)); err != nil {
			return "", err
		}
		// Unlike a rename, a link never replaces a file.
		if err := os.Link(f.out.Name(), path); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return "", err
		}
		if err := syncDir(filepath.Dir(path)); err != nil {
			return "", err
		}
		return path, os.Remove(f.out.Name())
	}
}

// makeDir is a durable os.MkdirAll.
func makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o770); err != nil {
		return err
	}
	return syncDir(parent)
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" { // which cannot sync a directory
		return nil
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := d.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil // some network file systems have no such operation
}
