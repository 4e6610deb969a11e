// Package volume commits ops: it has a store apply each topic's in order, and
// says when they are durable.
//
// A publish goes straight to its topic's own segment, and whoever waits for it
// runs the fsync, for all who wait with them. While several topics are waited
// for, small publishes are also copied to a write-ahead log that they share, so
// that one fsync serves them all. A checkpoint later syncs the topics and drops
// the copies; a start puts back any that a power cut has taken from a segment.
//
// Invariant: when a publish is reported durable, so are all that were written
// to its topic's log before it.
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

// ErrInDoubt means that a publish may or may not have been stored.
var ErrInDoubt = errors.New("the disk failed while the message was being stored")

// Config configures a volume.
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

// A Volume is a store of one copy. It is safe for concurrent use.
type Volume struct {
	cfg   Config
	store *store.Store
	wal   wal

	// These tell whether one topic is being waited for, or several.
	waiting    atomic.Int64 // publishes that are written, and not yet durable
	lastWaiter atomic.Pointer[Lane]

	mu    sync.Mutex
	lanes map[string]*Lane
}

// Open recovers a volume.
func Open(cfg Config) (*Volume, error) {
	s, err := store.Open(cfg.Config)
	if err != nil {
		return nil, err
	}
	v := &Volume{cfg: cfg, store: s, lanes: make(map[string]*Lane)}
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

// Lanes returns the lanes of the volume's topics, sorted by name.
func (v *Volume) Lanes() (lanes []*Lane) {
	for _, t := range v.store.Topics() {
		lanes = append(lanes, v.Lane(t.Name()))
	}
	return lanes
}

// Lane returns the lane of a topic, or nil.
func (v *Volume) Lane(topic string) *Lane {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.lanes[topic]
}

func (v *Volume) addLane(t *store.Topic) *Lane {
	l := newLane(v, t)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.lanes[t.Name()] = l
	return l
}

// CreateTopic makes a topic that the volume lacks. Its first sync makes it durable.
func (v *Volume) CreateTopic(topic string, o op.CreateTopic) (*Lane, error) {
	if err := v.store.Apply(topic, o); err != nil {
		return nil, err
	}
	return v.addLane(v.store.Topic(topic)), nil
}

// DeleteTopic durably deletes a topic, and closes its lane. After an error the
// topic may still be there, in a new lane.
func (v *Volume) DeleteTopic(topic string) error {
	if l := v.Lane(topic); l != nil {
		if v.wal.has(l) {
			_ = l.Sync() // it matters only if the deletion fails, and is reported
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

// MissingFiles returns the files that Open should have found, and did not.
func (v *Volume) MissingFiles() []store.MissingFile { return v.store.MissingFiles() }

// Close makes everything durable, and closes the files. The scheduler must
// have stopped.
func (v *Volume) Close() error {
	err := v.wal.close()
	v.closeLanes()
	return errors.Join(err, v.store.Close())
}

// Discard closes the files without writing.
func (v *Volume) Discard() {
	v.closeLanes()
	v.wal.discard()
	v.store.Discard()
}

func (v *Volume) closeLanes() {
	for _, l := range v.Lanes() {
		l.close()
	}
}

// syncDelay leaves an fsync the last quarter of SyncTimeout to finish in.
func (v *Volume) syncDelay() time.Duration { return v.cfg.SyncTimeout / 4 * 3 }

// timed runs a sync of messages.
func (v *Volume) timed(sync func() error) error {
	start := time.Now()
	err := sync()
	if v.cfg.OnSync != nil {
		v.cfg.OnSync(time.Since(start))
	}
	return err
}

func (v *Volume) jobs() *job.Scheduler { return v.cfg.Jobs }
