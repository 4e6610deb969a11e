// Package legacy takes over a data directory that stock NSQ wrote, and writes
// Millrace's data back in NSQ's format. Callers hold the directory's lock.
//
// The file nsqd.dat says whose directory it is. While it is NSQ's catalog, the
// queue files beside it are whole. Once it is the guard, a text that stock nsqd
// cannot parse, stock nsqd refuses to start. The guard also gives the
// directory's format.
//
// Invariants, which hold after a crash or a power cut at any point:
//   - The guard is in place before the first of NSQ's files moves, and stays
//     until the last file of an export is durable.
//   - An import's saved progress is never ahead of what the broker has synced,
//     and is at most one batch behind.
//   - Neither direction changes or deletes the files that it reads.
package legacy

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// The directories that this package makes in a data directory.
const (
	importingDir = "nsq-importing"      // NSQ's files, during a takeover
	originalsDir = "nsq-originals"      // the same, afterwards
	leftoversDir = "nsq-leftovers"      // queue files that were in an export's way
	exportedDir  = "millrace-originals" // Millrace's files, after an export in place
)

// A directory is a data directory, or one within it.
type directory struct {
	fs   vfs.FS
	path string
}

func (d directory) join(name string) string   { return filepath.Join(d.path, name) }
func (d directory) sub(name string) directory { return directory{d.fs, d.join(name)} }
func (d directory) list() ([]string, error)   { return d.fs.List(d.path) }
func (d directory) sync() error               { return d.fs.SyncDir(d.path) }

func (d directory) read(name string) ([]byte, error) { return vfs.ReadFile(d.fs, d.join(name)) }

func (d directory) write(name string, data []byte) error {
	return vfs.WriteFile(d.fs, d.join(name), data)
}

// make durably makes a directory in d.
func (d directory) make(name string) (directory, error) {
	if err := d.fs.Mkdir(d.join(name)); err != nil {
		return directory{}, err
	}
	return d.sub(name), d.sync()
}

// move durably moves files from d.
func (d directory) move(names []string, to directory) error {
	for _, name := range names {
		if err := d.fs.Rename(d.join(name), to.join(name)); err != nil {
			return err
		}
	}
	if err := to.sync(); err != nil {
		return err
	}
	return d.sync()
}

// unused returns name, with a number added if d holds that name already.
func (d directory) unused(name string) (string, error) {
	names, err := d.list()
	free := name
	for n := 2; slices.Contains(names, free); n++ {
		free = fmt.Sprintf("%s-%d", name, n)
	}
	return free, err
}

// setAside moves files into a new directory in d, and returns its path.
func (d directory) setAside(names []string, as string) (string, error) {
	as, err := d.unused(as)
	if err != nil {
		return "", err
	}
	aside, err := d.make(as)
	if err != nil {
		return "", err
	}
	return aside.path, d.move(names, aside)
}

// stockFiles returns those names that are NSQ's, but for nsqd.dat.
func stockFiles(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !queueFileName.MatchString(name) && !oldCatalogName.MatchString(name)
	})
}
