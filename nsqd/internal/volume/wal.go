package volume

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// WALName is the directory of the write-ahead log, in a volume's folder.
const WALName = "wal"

const (
	// A larger publish costs more to write twice than to sync alone.
	maxCopyBytes = 128 << 10
	// No copy is made while maxGroupBytes wait for one fsync, or the log has
	// maxWALBytes, or the disk has less than that to spare.
	maxGroupBytes = 2 << 20
	maxWALBytes   = 64 << 20
	// A checkpoint follows a copy within checkpointAfter, or at checkpointBytes.
	checkpointAfter = 5 * time.Second
	checkpointBytes = maxWALBytes / 2

	walCacheBytes = 512 << 10
)

var errWALFailed = errors.New("the write-ahead log has failed")

// A wal is the write-ahead log. Each of its messages is a group of ops. It is
// only ever a short cut: whatever it refuses or fails to sync is synced in its
// topic's own log instead.
type wal struct {
	volume        *Local
	dir           string
	cache         *diskqueue.Cache
	checkpointJob job.Job

	// checkpointing lets one checkpoint run at a time.
	checkpointing job.Mutex
	// turn holds a token while log is in use.
	turn     chan struct{}
	log      *diskqueue.Log // nil until it is needed
	gatherer gatherer

	mu     sync.Mutex
	next   *group // the one that is being filled
	spare  []byte
	bytes  int64
	failed bool // until a checkpoint has made the log needless
	// lanes has those with copies, and for each the last round in which it made one.
	lanes map[*localLane]uint64
	round uint64
}

func (w *wal) takeTurn() { w.turn <- struct{}{} }
func (w *wal) endTurn()  { <-w.turn }

// open replays the log that a crash has left, if any.
func (w *wal) open(v *Local, dir string) error {
	w.volume, w.dir, w.turn, w.lanes = v, dir, make(chan struct{}, 1), make(map[*localLane]uint64)
	w.cache = diskqueue.NewCache(diskqueue.CacheOptions{Bytes: walCacheBytes, Logger: v.cfg.Logger})
	w.checkpointJob.InitDisk(v.jobs(), w.checkpoint)
	if _, err := v.cfg.FS.List(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := w.openLog(); err != nil {
		return err
	}
	err := w.read(func(topic string, o *op.Append) error {
		l := v.lane(topic)
		if l == nil || o.Log != l.topic.Log().IDBase() || o.End() <= l.topic.Log().Durable() {
			return nil // it has been deleted or synced since, and maybe freed
		}
		w.lanes[l], o.Release = w.round, false // the topic's owner knows better by now
		return l.topic.Apply(o)
	})
	if err != nil {
		w.discard()
		return err
	}
	w.failed = true // nothing may follow a tail that is not known to be on disk
	w.checkpointJob.Within(0)
	return nil
}

func (w *wal) openLog() (err error) {
	if w.log != nil {
		return nil
	}
	if err := w.volume.cfg.FS.Mkdir(w.dir); err != nil {
		return err
	}
	w.log, err = w.cache.Open(w.volume.cfg.FS, w.dir, diskqueue.Options{SegmentBytes: maxWALBytes})
	return err
}

// read visits the log's ops in order.
func (w *wal) read(visit func(topic string, o *op.Append) error) error {
	reader := w.log.NewReader()
	defer reader.Release()
	for first, end := range w.log.Ranges(0, w.log.End()) {
		for seq := first; seq < end; seq++ {
			m, err := reader.Get(seq)
			if errors.Is(err, diskqueue.ErrMissing) {
				continue // the log has reported its damage
			} else if err != nil {
				return err
			}
			if err := op.Each(bytes.Clone(m.Body), func(topic string, o op.Op) error {
				if o, ok := o.(*op.Append); ok {
					return visit(topic, o)
				}
				return op.ErrMalformed
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

// add copies an op to the next group and returns that, or else nil.
func (w *wal) add(l *localLane, o *op.Append) *group {
	if o.Size() > maxCopyBytes || !w.volume.cfg.Disk.HasSpare(maxWALBytes) {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed || w.bytes >= maxWALBytes || w.next != nil && len(w.next.ops) >= maxGroupBytes {
		return nil
	}
	if w.next == nil {
		w.next, w.spare = newGroup(w.spare), nil
		w.checkpointJob.Within(checkpointAfter)
	}
	w.next.ops = op.Encode(w.next.ops, l.topic.Name(), o)
	w.lanes[l] = w.round
	w.gatherer.join()
	return w.next
}

// has reports whether the log may hold copies from a lane.
func (w *wal) has(l *localLane) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, ok := w.lanes[l]
	return ok
}

// commit returns once a group is durable. Its first caller does the work, when
// the group before is done; until then the group grows.
func (w *wal) commit(g *group) error {
	return g.once(func() error {
		w.takeTurn()
		defer w.endTurn()
		return w.gatherer.run(func() error { return w.commitNow(g) })
	})
}

func (w *wal) commitNow(g *group) error {
	w.mu.Lock()
	current, failed := w.next == g, w.failed
	if current {
		w.next = nil
	}
	w.mu.Unlock()
	err := errWALFailed
	if current && !failed {
		err = w.write(g.ops)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.bytes += int64(len(g.ops))
	w.failed = w.failed || current && err != nil
	if w.failed || w.bytes >= checkpointBytes {
		w.checkpointJob.Within(0)
	} else {
		w.checkpointJob.Within(checkpointAfter)
	}
	w.spare, g.ops = g.ops[:0], nil
	return err
}

func (w *wal) write(ops []byte) error {
	err := w.openLog()
	if err == nil {
		_, err = w.log.Append([]diskqueue.Entry{{Count: 1, Body: ops}})
	}
	if err == nil {
		err = w.volume.timed(w.log.Sync)
	}
	w.volume.jobs().Report(err)
	return err
}

// copiesFor returns a lane's batches.
func (w *wal) copiesFor(l *localLane) (copies []diskqueue.Batch, err error) {
	if !w.has(l) {
		return nil, nil
	}
	w.takeTurn()
	defer w.endTurn()
	keep := func(topic string, o *op.Append) error {
		if topic == l.topic.Name() && o.Log == l.topic.Log().IDBase() {
			copies = append(copies, o.Batch)
		}
		return nil
	}
	if w.log != nil {
		err = w.read(keep)
	}
	return copies, err
}

// checkpoint syncs the topics that have copies, and then drops those.
func (w *wal) checkpoint() error {
	w.checkpointing.Lock()
	defer w.checkpointing.Unlock()
	w.takeTurn()
	var sealed []uint64
	if w.log != nil {
		_ = w.log.Roll() // fails only if it is closed
		for _, s := range w.log.Segments() {
			sealed = append(sealed, s.First)
		}
	}
	w.mu.Lock()
	lanes, round, bytes, failed := slices.Collect(maps.Keys(w.lanes)), w.round, w.bytes, w.failed
	w.round++
	w.mu.Unlock()
	w.endTurn()

	if err := job.Each(w.volume.jobs(), lanes, (*localLane).checkpoint); err != nil && slices.ContainsFunc(lanes, (*localLane).inDoubt) {
		return err
	}
	if err := w.drop(sealed, failed); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.lanes, func(_ *localLane, last uint64) bool { return last <= round })
	if w.bytes -= bytes; failed {
		w.failed, w.next, w.bytes = false, nil, 0
	}
	if len(w.lanes) == 0 {
		w.spare = nil
	}
	return nil
}

// purge leaves no byte of the copies so far in any file.
func (w *wal) purge() error {
	if err := w.checkpoint(); err != nil {
		return err
	}
	w.takeTurn()
	defer w.endTurn()
	if w.log == nil {
		return nil
	}
	return w.log.DropDamaged()
}

// inDoubt reports whether a lane that has failed its checkpoint may still need its copies.
func (l *localLane) inDoubt() bool {
	err := l.topic.Err()
	return !errors.Is(err, store.ErrClosed) && (err != nil || l.topic.Sync() != nil)
}

// drop removes some segments, or with all the whole log.
func (w *wal) drop(sealed []uint64, all bool) error {
	w.takeTurn()
	log := w.log
	if all {
		defer w.endTurn()
		w.discard()
		return w.removeFiles()
	}
	w.endTurn()
	if log == nil {
		return nil
	}
	return log.Remove(sealed...)
}

func (w *wal) removeFiles() error {
	// Without its metadata, the log misses no segment that a crash finds gone.
	fsys := w.volume.cfg.FS
	err := fsys.Remove(filepath.Join(w.dir, diskqueue.MetaName))
	if err == nil {
		err = fsys.SyncDir(w.dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := vfs.RemoveAll(fsys, w.dir); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(w.dir))
}

// close leaves no log behind, unless a topic can't be synced.
func (w *wal) close() error {
	defer w.discard()
	w.checkpointJob.End()
	w.mu.Lock()
	w.failed = true
	w.mu.Unlock()
	w.takeTurn()
	unused := w.log == nil
	w.endTurn()
	if unused {
		return nil
	}
	return w.checkpoint()
}

func (w *wal) discard() {
	if w.log != nil {
		w.log.Discard()
		w.log = nil
	}
}
