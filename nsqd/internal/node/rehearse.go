package node

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// Rehearse opens a data directory as a start would, for reading: it writes only to
// memory. It returns every copy of a replicated volume, and serves those that
// wanted accepts as if it led them, with all that their Raft logs have.
func Rehearse(fsys vfs.FS, dir string, wanted func(replica.Stored) bool) (*Node, []replica.Stored, error) {
	o := DefaultOptions()
	o.FS, o.Dir, o.Offline = vfs.Overlay(fsys), dir, true
	n, err := Open(o)
	if err != nil {
		return nil, nil, err
	}
	a := &n.adopted
	copies, err := replica.Replay(replica.Config{
		FS: a.base.FS, Dir: dir, Logger: o.Logger, Jobs: n.jobs, Disk: a.base.Disk, Cache: a.base.Cache,
		SegmentBytes: o.SegmentBytes, MaxLedgerEntries: o.MaxLedgerEntries,
	})
	a.changing.Lock()
	for _, c := range copies {
		if wanted(c) && err == nil {
			if err = a.serveFromLocked(string(c.ID), filepath.Join(dir, c.Dir(), replica.StoreDir)); err != nil {
				err = fmt.Errorf("volume %s: %w", c.ID, err)
			}
		}
	}
	a.changing.Unlock()
	if err != nil {
		return nil, nil, errors.Join(err, n.Close())
	}
	return n, copies, nil
}
