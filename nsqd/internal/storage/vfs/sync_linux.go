package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// syncData is fdatasync: it covers a file's bytes and size, but not its times.
func syncData(f *os.File) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	syncErr := error(syscall.EINTR)
	err = conn.Control(func(fd uintptr) {
		for errors.Is(syncErr, syscall.EINTR) {
			syncErr = syscall.Fdatasync(int(fd))
		}
	})
	if err == nil && syncErr != nil {
		return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: syncErr}
	}
	return err
}
