package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

// canMoveOpenFiles says whether an open file can be renamed or removed.
const canMoveOpenFiles = false

var (
	descriptorErrors = []error{syscall.EMFILE, windows.ERROR_TOO_MANY_OPEN_FILES}
	roomErrors       = []error{syscall.ENOSPC, windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL}
	memoryErrors     = []error{windows.ERROR_NOT_ENOUGH_MEMORY, windows.ERROR_NO_SYSTEM_RESOURCES}
)

// Lock claims dir for this process, until the result is closed or the process
// ends. Windows cannot lock a directory, so the lock is on a file in it.
func Lock(dir string) (io.Closer, error) {
	f, err := os.OpenFile(filepath.Join(dir, "nsqd.lock"), os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err = windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if err == nil {
		return f, nil
	}
	_ = f.Close()
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		err = ErrLocked
	}
	return nil, fmt.Errorf("lock %s: %w", dir, err)
}

// syncDir does nothing: Windows cannot flush a directory, and NTFS journals it.
func syncDir(string) error { return nil }

func freeBytes(dir string) (int64, error) {
	path, err := windows.UTF16PtrFromString(dir)
	var free uint64
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(path, &free, nil, nil)
	}
	if err != nil {
		return 0, &fs.PathError{Op: "free", Path: dir, Err: err}
	}
	return int64(free), nil
}

// DescriptorLimit returns how many descriptors the process should have open.
func DescriptorLimit() int { return usualDescriptorLimit }
