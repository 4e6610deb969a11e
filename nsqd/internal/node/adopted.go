package node

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/protocol"
)

// AdoptedDir is the folder, in the data directory, of the volumes that have come
// by a drain. One is filled in ID.incoming, served from ID, and leaves an empty
// ID.ended behind. Each step is one rename.
const AdoptedDir = "adopted"

const (
	incomingSuffix = ".incoming"
	endedSuffix    = ".ended"
	// maxEnded caps the ended volumes that are remembered, for senders that have
	// yet to hear that they were adopted. Those whose ids sort first are forgotten.
	maxEnded = 256
)

// Adopted is the node's volumes of one copy that other nodes have filled. They
// take no publishes, go first on ordered channels, and are deleted once nothing
// in them is needed. It is safe for concurrent use.
type Adopted struct {
	node *Node
	// base is the configuration of the local volume.
	base volume.Config

	// changing is held over I/O, by whoever changes the folder or open.
	changing job.Mutex
	closed   bool

	mu   sync.Mutex
	open map[string]*Movable
}

// Adopted returns the node's.
func (n *Node) Adopted() *Adopted { return &n.adopted }

// AdoptedIDs lists the adopted volumes that a start would serve.
func AdoptedIDs(fsys vfs.FS, dir string) ([]string, error) {
	names, err := fsys.List(filepath.Join(dir, AdoptedDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return checkAdoptedID(name) != nil }), err
}

func checkAdoptedID(id string) error {
	if !protocol.ValidName(id) || strings.ContainsAny(id, ".#") || id == broker.LocalVolume || replica.ID(id).Valid() {
		return fmt.Errorf("%w: %.80q can't name an adopted volume: want a name such as drained-1f, "+
			"and not the 16 hex digits of a replicated one", broker.ErrInvalid, id)
	}
	return nil
}

func (a *Adopted) path(names ...string) string {
	return filepath.Join(a.node.opts.Dir, AdoptedDir, filepath.Join(names...))
}

// list returns the names in the folder that have a suffix.
func (a *Adopted) list(suffix string) ([]string, error) {
	names, err := a.base.FS.List(a.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, suffix) }), err
}

// Dir returns the folder that is to have a volume's topics before [Adopted.Attach].
func (a *Adopted) Dir(id string) string { return a.path(id+incomingSuffix, TopicsDir) }

func (a *Adopted) load(n *Node, base volume.Config) error {
	a.node, a.base, a.open = n, base, make(map[string]*Movable)
	ids, err := AdoptedIDs(base.FS, n.opts.Dir)
	if err != nil {
		return err
	}
	a.changing.Lock()
	defer a.changing.Unlock()
	for _, id := range ids {
		if err := a.serveLocked(id); err != nil {
			return fmt.Errorf("volume %s: %w", id, err)
		}
	}
	return nil
}

// Stage opens the store that is to be filled for a new volume. It has whatever an
// earlier one with this id was left with.
func (a *Adopted) Stage(id string) (*store.Store, error) {
	if has, err := a.Has(id); err != nil {
		return nil, err
	} else if has {
		return nil, fmt.Errorf("%w: volume %s has been adopted already", broker.ErrInvalid, id)
	}
	cfg := a.base.Config
	// The sender says where segments end, and has let in every ledger entry.
	cfg.Dir, cfg.SegmentBytes, cfg.Budget = a.Dir(id), math.MaxInt32, &ledger.Budget{Max: math.MaxInt32}
	if err := cfg.FS.Mkdir(cfg.Dir); err != nil {
		return nil, err
	}
	return store.Open(cfg)
}

// Unstage deletes what Stage has made, whose store must be closed.
func (a *Adopted) Unstage(id string) error {
	if err := checkAdoptedID(id); err != nil {
		return err
	}
	return vfs.RemoveAll(a.base.FS, a.path(id+incomingSuffix))
}

// Tidy deletes the volumes that were being filled or deleted when the last run
// ended. It must come before any Stage.
func (a *Adopted) Tidy() error {
	a.changing.Lock()
	defer a.changing.Unlock()
	incoming, err := a.list(incomingSuffix)
	for _, name := range incoming {
		err = errors.Join(err, vfs.RemoveAll(a.base.FS, a.path(name)))
	}
	return errors.Join(err, a.emptyEndedLocked())
}

// Attach adopts the volume in Dir(id), whose files must be durable, and serves it
// from now on, after restarts too. It does nothing if that is so already. After
// an error only [Adopted.Has] can tell whether it has been adopted.
func (a *Adopted) Attach(id string) error {
	if err := checkAdoptedID(id); err != nil {
		return err
	}
	a.changing.Lock()
	defer a.changing.Unlock()
	fsys, incoming := a.base.FS, a.path(id+incomingSuffix)
	if a.closed {
		return broker.ErrClosed
	} else if a.get(id) != nil {
		return nil
	}
	if _, err := fsys.List(a.path(id)); errors.Is(err, fs.ErrNotExist) {
		if err := fsys.Rename(incoming, a.path(id)); err != nil {
			return err
		}
	}
	err := a.sync()
	if err == nil {
		err = a.serveLocked(id)
	}
	if err != nil {
		return errors.Join(err, fsys.Rename(a.path(id), incoming))
	}
	return nil
}

func (a *Adopted) sync() error {
	return errors.Join(a.base.FS.SyncDir(a.path()), a.base.FS.SyncDir(a.node.opts.Dir))
}

// Has reports whether a volume has been adopted, even if it has ended since. A
// power cut does not change the answer.
func (a *Adopted) Has(id string) (bool, error) {
	if err := checkAdoptedID(id); err != nil {
		return false, err
	}
	a.changing.Lock()
	defer a.changing.Unlock()
	if a.closed {
		return false, broker.ErrClosed
	}
	names, err := a.list("")
	if err != nil || len(names) == 0 {
		return false, err
	}
	if err = a.sync(); err == nil && slices.Contains(names, id) && a.get(id) == nil {
		err = a.serveLocked(id) // an Attach could neither finish nor be undone
	}
	return slices.Contains(names, id) || slices.Contains(names, id+endedSuffix), err
}

func (a *Adopted) serveLocked(id string) error { return a.serveFromLocked(id, a.path(id, TopicsDir)) }

func (a *Adopted) serveFromLocked(id, dir string) error {
	cfg, stored := a.node.volumes.config(id), a.base
	if a.node.opts.Offline {
		cfg.Jobs.Stop()
	}
	stored.Dir, stored.Jobs, stored.Logger = dir, cfg.Jobs, cfg.Logger
	local, err := volume.Open(stored)
	if err != nil {
		cfg.Jobs.Stop()
		return err
	}
	v := &served{orphan: func() bool { return true }, dissolve: func() error { return a.dissolve(id, local) }}
	cfg.Volume, cfg.Foreign = local, true
	if err := a.node.volumes.serve(cfg, v); err != nil {
		local.Discard()
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open[id] = &Movable{ID: id, Set: v.topics, volume: local, jobs: v.jobs}
	return nil
}

func (a *Adopted) get(id string) *Movable {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.open[id]
}

// all returns the volumes that are attached, sorted by id.
func (a *Adopted) all() []*Movable {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(maps.Values(a.open), func(x, y *Movable) int { return strings.Compare(x.ID, y.ID) })
}

// IDs returns those of the volumes that are attached, sorted.
func (a *Adopted) IDs() (ids []string) {
	for _, v := range a.all() {
		ids = append(ids, v.ID)
	}
	return ids
}

func (a *Adopted) detachLocked(id string) error {
	a.mu.Lock()
	v := a.open[id]
	delete(a.open, id)
	a.mu.Unlock()
	if v == nil {
		return nil
	}
	return errors.Join(a.node.volumes.leave(id), v.volume.Close())
}

// dissolve ends a volume that has no topic left.
func (a *Adopted) dissolve(id string, local *volume.Local) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	if v := a.get(id); v == nil || v.volume != local {
		return nil
	}
	a.node.opts.Logger.Info("an adopted volume is empty, and is deleted", "volume", id)
	closeErr := a.detachLocked(id)
	err := a.base.FS.Rename(a.path(id), a.path(id+endedSuffix))
	if err == nil {
		err = a.emptyEndedLocked()
	}
	return errors.Join(closeErr, err)
}

func (a *Adopted) emptyEndedLocked() error {
	ended, err := a.list(endedSuffix)
	if err != nil || len(ended) == 0 {
		return err
	}
	if err := a.sync(); err != nil { // or a crash could bring back half a volume
		return err
	}
	for i, name := range ended {
		if i >= len(ended)-maxEnded {
			name = filepath.Join(name, TopicsDir)
		}
		err = errors.Join(err, vfs.RemoveAll(a.base.FS, a.path(name)))
	}
	return err
}

// close is for a node that stops.
func (a *Adopted) close() (err error) {
	a.changing.Lock()
	defer a.changing.Unlock()
	for _, v := range a.all() {
		v.jobs.Stop()
		err = errors.Join(err, v.Close(), v.volume.Close())
	}
	a.closed = true
	return err
}
