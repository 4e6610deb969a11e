package legacy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// Options configures [TakeOver].
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// SegmentBytes and MinFreeBytes are the broker's.
	SegmentBytes, MinFreeBytes int64

	batchMessages int // tests lower it from maxBatchMessages
}

// TakeOver makes o.Dir Millrace's, in today's format, before the broker opens it.
// Whatever stock NSQ left there is added to Millrace's data and set aside.
// After any error, or a crash, another call goes on from where this one was.
func TakeOver(ctx context.Context, o Options) error {
	dir := directory{o.FS, o.Dir}
	found, err := dir.format()
	if err != nil {
		return err
	}
	if found == unguarded {
		if err := claim(dir, o); err != nil {
			return err
		}
	}
	// This also makes durable whatever a killed process left.
	if err := UpgradeFormat(o.FS, o.Dir); err != nil {
		return err
	}
	names, err := dir.list()
	if err != nil || !slices.Contains(names, importingDir) {
		return err
	}
	staging := dir.sub(importingDir)
	if err := dir.move(stockFiles(names), staging); err != nil {
		return err
	}
	if err := importAll(ctx, staging, o); err != nil {
		return err
	}
	originals, err := dir.unused(originalsDir)
	if err != nil {
		return err
	}
	if err := o.FS.Rename(staging.path, dir.join(originals)); err != nil {
		return err
	}
	if err := dir.sync(); err != nil {
		return err
	}
	o.Logger.Info("NSQ's files are set aside, and may be deleted", "directory", dir.join(originals))
	return nil
}

// claim puts the guard in place. If NSQ has been here, it first checks that an
// import can work, and saves NSQ's catalog for it.
func claim(dir directory, o Options) error {
	names, err := dir.list()
	if err != nil {
		return err
	}
	if slices.Contains(names, catalogName) || len(stockFiles(names)) > 0 {
		saved, err := readCatalog(dir, names)
		if err != nil {
			return err
		}
		if err := checkRoom(dir, o.MinFreeBytes); err != nil {
			return err
		}
		if err := stage(dir, saved); err != nil {
			return err
		}
	}
	return dir.write(catalogName, []byte(guard))
}

// readCatalog returns NSQ's catalog, checked; an empty one if there is none.
func readCatalog(dir directory, names []string) ([]byte, error) {
	files := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !oldCatalogName.MatchString(name) })
	if slices.Contains(names, catalogName) {
		files = []string{catalogName}
	}
	if len(files) == 0 {
		return []byte("{}"), nil
	} else if len(files) > 1 {
		return nil, fmt.Errorf("several nodes' catalogs are here (%q): rename this node's to %s", files, catalogName)
	}
	data, err := dir.read(files[0])
	if err != nil {
		return nil, err
	}
	if _, err := parseCatalog(data); err != nil {
		return nil, fmt.Errorf("%s is not NSQ's list of topics (remove it to go by the queue files alone): %w", dir.join(files[0]), err)
	}
	return data, nil
}

func checkRoom(dir directory, reserve int64) error {
	sources, err := findSources(dir, slog.New(slog.DiscardHandler)) // the import will warn
	if err != nil {
		return err
	}
	need := reserve
	for _, s := range sources {
		need += s.room()
	}
	free, err := dir.fs.Free(dir.path)
	if err == nil && free < need {
		err = fmt.Errorf("importing NSQ's files needs about %d free bytes (--min-free-bytes included), and there are %d: "+
			"make room, or let stock nsqd deliver some of the backlog; nothing has been changed", need, free)
	}
	return err
}

// stage prepares the directory into which NSQ's files will move.
func stage(dir directory, catalog []byte) error {
	staging, err := dir.make(importingDir)
	if err != nil {
		return err
	}
	names, err := staging.list()
	if err != nil {
		return err
	}
	if len(stockFiles(names)) > 0 {
		return fmt.Errorf("%s holds queue files of an unfinished takeover, but NSQ has used the directory since: move it away", staging.path)
	}
	if err := dir.fs.Remove(staging.join(progressName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return staging.write(catalogName, catalog)
}
