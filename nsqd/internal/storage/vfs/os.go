package vfs

import (
	"errors"
	"os"
	"slices"
)

// Messages are private to the daemon's user, as they are in NSQ.
const (
	fileMode = 0o600
	dirMode  = 0o700
)

// usualDescriptorLimit stands in where the system states no limit.
const usualDescriptorLimit = 1024

// OS returns the operating system's file system.
func OS() FS { return osFS{} }

type osFS struct{}

func (osFS) Open(name string, flag int) (File, error) {
	f, err := os.OpenFile(name, flag, fileMode)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (osFS) List(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	names, err := f.Readdirnames(0)
	slices.Sort(names)
	return names, errors.Join(err, f.Close())
}

func (osFS) Mkdir(dir string) error         { return os.MkdirAll(dir, dirMode) }
func (osFS) Rename(from, to string) error   { return os.Rename(from, to) }
func (osFS) Remove(name string) error       { return os.Remove(name) }
func (osFS) SyncDir(dir string) error       { return syncDir(dir) }
func (osFS) Free(dir string) (int64, error) { return freeBytes(dir) }

type osFile struct{ *os.File }

func (f osFile) Sync() error { return syncData(f.File) }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
