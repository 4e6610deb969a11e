package volume

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
)

// Config configures a [Local].
type Config struct {
	store.Config
	Disk *disk.Disk
	// What nobody waits for is synced within SyncTimeout, or once SyncEvery
	// messages of a topic are unsynced.
	SyncEvery   int
	SyncTimeout time.Duration
	// OnSync, unless nil, is told how long each sync of messages took.
	OnSync func(time.Duration)
}

// A Local is a [Volume] of one copy.
//
// A publish goes straight to its topic's own segment, and whoever waits for it
// runs the fsync, for all who wait with them. While several topics are waited
// for, small publishes are also copied to a write-ahead log that they share, so
// that one fsync serves them all. A checkpoint later syncs the topics and drops
// the copies; a start puts back any that a power cut has taken from a segment.
type Local struct {
	cfg   Config
	store *store.Store
	wal   wal
	// syncs runs what SyncTimeout promises, which must not wait for long sweeps.
	syncs *job.Scheduler

	// These tell whether one topic is being waited for, or several.
	waiting    atomic.Int64 // publishes that are written, and not yet durable
	lastWaiter atomic.Pointer[localLane]

	mu    sync.Mutex
	lanes map[string]*localLane
}

// Open recovers a volume of one copy.
func Open(cfg Config) (*Local, error) {
	s, err := store.Open(cfg.Config)
	if err != nil {
		return nil, err
	}
	v := &Local{cfg: cfg, store: s, syncs: cfg.Jobs.NewPool(), lanes: make(map[string]*localLane)}
	for _, t := range s.Topics() {
		// A process that was killed has left its last writes unsynced.
		v.addLane(t).scheduleCheckpoint()
	}
	if err := v.wal.open(v, filepath.Join(cfg.Dir, WALName)); err != nil {
		s.Discard()
		return nil, fmt.Errorf("replay %s: %w", v.wal.dir, err)
	}
	return v, nil
}

// Lanes implements [Volume].
func (v *Local) Lanes() (lanes []Lane) {
	for _, t := range v.store.Topics() {
		lanes = append(lanes, v.lane(t.Name()))
	}
	return lanes
}

// Lane implements [Volume].
func (v *Local) Lane(topic string) (Lane, bool) {
	l := v.lane(topic)
	return l, l != nil
}

func (v *Local) lane(topic string) *localLane {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.lanes[topic]
}

// Room implements [Volume]: there is no other copy.
func (*Local) Room(int64) error { return nil }

// AwaitRoom implements [Volume].
func (*Local) AwaitRoom(int64) error { return nil }

// AwaitPurge implements [Volume]. Applying the op has done it all.
func (*Local) AwaitPurge() error { return nil }

func (v *Local) addLane(t *store.Topic) *localLane {
	l := newLane(v, t)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.lanes[t.Name()] = l
	return l
}

// CreateTopic implements [Volume].
func (v *Local) CreateTopic(topic string, o op.CreateTopic) (Lane, error) {
	if err := v.store.Apply(topic, o); err != nil {
		return nil, err
	}
	return v.addLane(v.store.Topic(topic)), nil
}

// DeleteTopic implements [Volume].
func (v *Local) DeleteTopic(topic string) error {
	if l := v.lane(topic); l != nil {
		if v.wal.has(l) {
			v.jobs().Report(l.syncLast()) // it matters only if the deletion fails
		}
		l.close()
	}
	err := v.store.Apply(topic, op.DeleteTopic{})
	if t := v.store.Topic(topic); t != nil {
		v.addLane(t).scheduleCheckpoint()
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.lanes, topic)
	return err
}

// Store returns what the volume's ops have made, for reading.
func (v *Local) Store() *store.Store { return v.store }

// Close makes everything durable, and closes the files. The scheduler must
// have stopped.
func (v *Local) Close() error {
	err := job.Each(v.jobs(), v.store.Topics(), func(t *store.Topic) error { return v.lane(t.Name()).syncLast() })
	err = errors.Join(err, v.wal.close())
	v.closeLanes()
	return errors.Join(err, v.store.Close())
}

// Discard closes the files without writing.
func (v *Local) Discard() {
	v.closeLanes()
	v.wal.discard()
	v.store.Discard()
}

func (v *Local) closeLanes() {
	for _, t := range v.store.Topics() {
		v.lane(t.Name()).close()
	}
}

// syncDelay leaves an fsync the last quarter of SyncTimeout to finish in.
func (v *Local) syncDelay() time.Duration { return v.cfg.SyncTimeout / 4 * 3 }

// timed runs a sync of messages.
func (v *Local) timed(sync func() error) error {
	start := time.Now()
	err := sync()
	if v.cfg.OnSync != nil {
		v.cfg.OnSync(time.Since(start))
	}
	return err
}

func (v *Local) jobs() *job.Scheduler { return v.cfg.Jobs }
