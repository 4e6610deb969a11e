//go:build unix

package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"
)

// canMoveOpenFiles says whether an open file can be renamed or removed.
const canMoveOpenFiles = true

var (
	descriptorErrors = []error{syscall.EMFILE, syscall.ENFILE}
	roomErrors       = []error{syscall.ENOSPC, syscall.EDQUOT}
	memoryErrors     = []error{syscall.ENOMEM}
)

// Lock claims dir for this process, until the result is closed or the process
// ends. It is a flock on the directory itself, so it excludes stock nsqd too.
func Lock(dir string) (io.Closer, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return f, nil
}

// DescriptorLimit returns how many descriptors the process may have open.
func DescriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return usualDescriptorLimit
	}
	return int(min(limit.Cur, math.MaxInt32))
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	err = f.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil // some network file systems have no such operation
	}
	return errors.Join(err, f.Close())
}

func freeBytes(dir string) (int64, error) {
	var st syscall.Statfs_t
	if err := syscall.Statfs(dir, &st); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return available(&st), nil
}

func available(st *syscall.Statfs_t) int64 {
	if st.Blocks == 0 {
		return Unlimited
	}
	// FreeBSD's count is negative once root has used some of its reserve.
	return max(int64(st.Bavail), 0) * blockSize(st) //nolint:unconvert // the type differs by system
}
