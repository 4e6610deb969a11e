// Package vfs is the one seam between nsqd and its disk.
//
// Invariant: a file's bytes survive power loss only after [File.Sync], and its
// name only after [FS.SyncDir] on the directory that holds it. Until then any
// part of a change may be kept, in any order. Package faultfs enforces exactly
// that, so code that passes on it assumes nothing more.
package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// An FS is a tree of files. It is safe for concurrent use. Its errors match
// [fs.ErrNotExist] and [fs.ErrExist] where those of package os would.
type FS interface {
	// Open takes the flags of [os.OpenFile], except O_APPEND.
	Open(name string, flag int) (File, error)
	// List returns the names in dir, sorted.
	List(dir string) ([]string, error)
	// Mkdir makes dir and any missing parents. It is no error if dir exists.
	Mkdir(dir string) error
	// Rename moves a file or a directory, atomically replacing a file at to.
	Rename(from, to string) error
	// Remove deletes a file or an empty directory.
	Remove(name string) error
	// SyncDir makes the creations, renames and removals in dir durable.
	SyncDir(dir string) error
	// Free returns how many more bytes the volume that holds dir can take,
	// or [Unlimited].
	Free(dir string) (int64, error)
}

// A File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the file's bytes and size durable. After it has failed, a
	// later success says nothing about what was written before the failure.
	Sync() error
}

// Unlimited is the free space of a volume that states no size, such as ramfs.
const Unlimited = math.MaxInt64

// TempSuffix ends the name of the file that [WriteFile] fills before renaming
// it. A crash can leave one behind; the next WriteFile reuses it.
const TempSuffix = ".tmp"

// ErrLocked means that another process holds the lock on a directory.
var ErrLocked = errors.New("in use by another process")

// ReadFile returns the whole of a file.
func ReadFile(fsys FS, name string) ([]byte, error) {
	f, err := fsys.Open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // nothing was written
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// WriteFile replaces a file atomically and durably. Calls for the same name
// must not overlap.
func WriteFile(fsys FS, name string, data []byte) error {
	temp := name + TempSuffix
	f, err := fsys.Open(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = fsys.Rename(temp, name)
	}
	if err != nil {
		_ = fsys.Remove(temp) // the first error is the one that matters
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

// RemoveAll deletes name and all below it. It is no error if name is absent.
// The removal is durable once the caller has synced name's parent.
func RemoveAll(fsys FS, name string) error {
	err := fsys.Remove(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	children, listErr := fsys.List(name)
	if listErr != nil {
		return fmt.Errorf("%w (%w)", err, listErr)
	}
	for _, child := range children {
		if err := RemoveAll(fsys, filepath.Join(name, child)); err != nil {
			return err
		}
	}
	return fsys.Remove(name)
}

// Transient reports whether err means that descriptors, memory or space have
// run out. That is not damage: the same call may succeed later.
func Transient(err error) bool {
	return OutOfDescriptors(err) || OutOfSpace(err) || isAny(err, memoryErrors)
}

// OutOfSpace reports whether err means that the volume or a quota is full, so
// that removing files may help.
func OutOfSpace(err error) bool { return isAny(err, roomErrors) }

// OutOfDescriptors reports whether err means that a file could not be opened
// for want of a descriptor. Under [Limit], any method of a File may fail so,
// and has then done nothing.
func OutOfDescriptors(err error) bool { return isAny(err, descriptorErrors) }

func isAny(err error, targets []error) bool {
	return err != nil && slices.ContainsFunc(targets, func(t error) bool { return errors.Is(err, t) })
}
