package node

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/protocol"
)

// AdoptedMark is the file that marks a volume of one copy as having come, whole,
// by a drain. The node serves each folder of [replica.VolumesDir] that has it.
const AdoptedMark = "adopted"

// Adopted is the node's volumes of one copy that other nodes have filled. They
// take no publishes, go first on ordered channels, and are deleted once nothing
// in them is needed. It is safe for concurrent use.
type Adopted struct {
	node *Node
	// base is the configuration of the local volume.
	base volume.Config

	// mu is held over I/O.
	mu     sync.Mutex
	open   map[string]*adoptedVolume
	closed bool
}

type adoptedVolume struct {
	served
	local *volume.Local
}

// Adopted returns the node's.
func (n *Node) Adopted() *Adopted { return &n.adopted }

func (a *Adopted) root() string { return filepath.Join(a.node.opts.Dir, replica.VolumesDir) }

// Dir returns the folder that is to have a volume's topics before [Adopted.Attach].
func (a *Adopted) Dir(id string) string { return filepath.Join(a.root(), id, TopicsDir) }

func (a *Adopted) markOf(id string) string { return filepath.Join(a.root(), id, AdoptedMark) }

// load serves the volumes that are marked.
func (a *Adopted) load(n *Node, base volume.Config) error {
	a.node, a.base, a.open = n, base, make(map[string]*adoptedVolume)
	ids, err := base.FS.List(a.root())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range slices.DeleteFunc(ids, func(id string) bool { return checkAdoptedID(id) != nil }) {
		if _, err = vfs.ReadFile(base.FS, a.markOf(id)); err == nil {
			err = a.serveLocked(id)
		} else if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return fmt.Errorf("volume %s: %w", id, err)
		}
	}
	return nil
}

func checkAdoptedID(id string) error {
	if !protocol.ValidName(id) || id[0] == '.' || id == broker.LocalVolume || replica.ID(id).Valid() {
		return fmt.Errorf("%w: %.80q can't name an adopted volume: want a name such as drained-1f, "+
			"and not the 16 hex digits of a replicated one", broker.ErrInvalid, id)
	}
	return nil
}

// Attach marks the volume in Dir(id), whose files must be durable, and serves it
// from now on, after restarts too. It does nothing if that is so already. The id is
// any valid name but those of the local and of replicated volumes.
func (a *Adopted) Attach(id string) error {
	if err := checkAdoptedID(id); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return broker.ErrClosed
	} else if a.open[id] != nil {
		return nil
	}
	fsys := a.base.FS
	if _, err := fsys.List(a.Dir(id)); err != nil {
		return err
	}
	if err := errors.Join(fsys.SyncDir(a.root()), fsys.SyncDir(a.node.opts.Dir)); err != nil {
		return err
	}
	if err := vfs.WriteFile(fsys, a.markOf(id), nil); err != nil {
		return err
	}
	if err := a.serveLocked(id); err != nil {
		return errors.Join(err, a.unmark(id))
	}
	return nil
}

func (a *Adopted) serveLocked(id string) (err error) {
	cfg, stored := a.node.volumes.config(id), a.base
	if a.node.opts.Offline {
		cfg.Jobs.Stop()
	}
	stored.Dir, stored.Jobs, stored.Logger = a.Dir(id), cfg.Jobs, cfg.Logger
	v := &adoptedVolume{served: served{orphan: func() bool { return true }}}
	v.dissolve = func() error { return a.dissolve(id, v) }
	if v.local, err = volume.Open(stored); err != nil {
		cfg.Jobs.Stop()
		return err
	}
	cfg.Volume, cfg.Foreign = v.local, true
	if err := a.node.volumes.serve(cfg, &v.served); err != nil {
		v.local.Discard()
		return err
	}
	a.open[id] = v
	return nil
}

// IDs returns those of the volumes that are attached, sorted.
func (a *Adopted) IDs() (ids []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id := range a.open {
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

// Detach stops serving a volume, and leaves its files durable and unchanging. What
// was in flight spends no attempt. The mark stays, so the next start serves it
// again unless it is deleted.
func (a *Adopted) Detach(id string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.detachLocked(id)
}

func (a *Adopted) detachLocked(id string) error {
	v := a.open[id]
	if v == nil {
		return nil
	}
	delete(a.open, id)
	return errors.Join(a.node.volumes.leave(id), v.local.Close())
}

// Delete detaches a volume, if need be, and deletes its files.
func (a *Adopted) Delete(id string) error {
	if err := checkAdoptedID(id); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.deleteLocked(id)
}

func (a *Adopted) deleteLocked(id string) error {
	closeErr := a.detachLocked(id)
	// The mark goes first, so that a crash leaves no half volume to be served.
	if err := a.unmark(id); err != nil {
		return errors.Join(closeErr, err)
	}
	return errors.Join(closeErr, vfs.RemoveAll(a.base.FS, filepath.Join(a.root(), id)))
}

func (a *Adopted) unmark(id string) error {
	if err := a.base.FS.Remove(a.markOf(id)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return a.base.FS.SyncDir(filepath.Join(a.root(), id))
}

func (a *Adopted) dissolve(id string, v *adoptedVolume) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open[id] != v {
		return nil
	}
	a.node.opts.Logger.Info("an adopted volume is empty, and is deleted", "volume", id)
	return a.deleteLocked(id)
}

// close is for a node that stops.
func (a *Adopted) close() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, v := range a.open {
		v.jobs.Stop()
		err = errors.Join(err, v.topics.Close(), v.local.Close())
	}
	a.open, a.closed = nil, true
	return err
}
