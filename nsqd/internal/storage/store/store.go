// Package store keeps a folder of topics, and changes it only by applying ops.
// It alone moves a topic's release mark, and it keeps the catalog of what
// exists. It has no clock, no policy and no consumer: a channel is to it a
// journal of frames that it does not read. By itself it only indexes keys.
//
// Invariants:
//   - An applied op survives the end of the process. All but Append, Prepare,
//     Abort, Progress and Expire, which wait for a sync, survive power loss too.
//   - The release mark only rises, and never passes [Topic.End]. A Release is
//     not saved at once, since the channels' cursors tell it again at a start.
//   - Before a message is freed, all that says it is not needed is durable.
//   - The catalog names only files that are durable. A crash can hide a loss for
//     a moment, but never feigns one.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/protocol"
)

var (
	// ErrClosed means that the topic has been closed or deleted.
	ErrClosed = errors.New("the node is stopping, or the topic or channel is being deleted")
	// ErrSuperseded means that an op is meant for a log or a journal that the
	// topic no longer has. That is to be expected when ops are applied again.
	ErrSuperseded = errors.New("the op does not fit what is stored")
)

// Config places a store.
type Config struct {
	FS vfs.FS
	// Dir is made if need be. Its parent must exist.
	Dir          string
	SegmentBytes int64
	Logger       *slog.Logger
	Cache        *diskqueue.Cache
	Budget       *ledger.Budget
	// OnDamage, unless nil, is called when anything is found damaged or missing,
	// before that has any effect. It must not use the store.
	OnDamage func()
	// Jobs lends goroutines to work on many files, and to index keys.
	Jobs *job.Scheduler
}

// A Store is safe for concurrent use, but the caller must order the ops that
// create and delete a topic with that topic's others.
type Store struct {
	cfg     Config
	catalog catalog

	mu      sync.Mutex
	topics  map[string]*Topic
	missing []MissingFile
}

// Open recovers the topics in a folder.
func Open(cfg Config) (*Store, error) {
	s := &Store{cfg: cfg, topics: make(map[string]*Topic)}
	if err := s.load(); err != nil {
		s.Discard()
		return nil, err
	}
	return s, nil
}

func (s *Store) load() error {
	fsys, dir := s.cfg.FS, s.cfg.Dir
	if err := fsys.Mkdir(dir); err != nil {
		return err
	}
	// A process that was killed may have left a topic's deletion unsynced.
	if err := errors.Join(fsys.SyncDir(filepath.Dir(dir)), fsys.SyncDir(dir)); err != nil {
		return err
	}
	files, err := fsys.List(dir)
	if err != nil {
		return err
	}
	if err := s.catalog.open(fsys, filepath.Join(dir, CatalogName), s.cfg.Logger); err != nil {
		return err
	}
	names := s.catalog.topics()
	for _, file := range files {
		if name, ok := topicDirs.name(file); ok {
			names = append(names, name)
		} else if strings.HasPrefix(file, deletedPrefix) {
			if err := vfs.RemoveAll(fsys, filepath.Join(dir, file)); err != nil {
				return err
			}
		}
	}
	slices.Sort(names)
	return job.Each(s.cfg.Jobs, slices.Compact(names), func(name string) error {
		if err := s.loadTopic(name); err != nil {
			return fmt.Errorf("topic %s: %w", name, err)
		}
		return nil
	})
}

func (s *Store) topicDir(name string) string { return filepath.Join(s.cfg.Dir, topicDirs.file(name)) }

// loadTopic opens a topic that has a directory, or should have one.
func (s *Store) loadTopic(name string) error {
	files, err := s.cfg.FS.List(s.topicDir(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	files = slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, vfs.TempSuffix) })
	lost := s.reportMissing(name, files)
	if len(files) == 0 {
		// Unless the catalog named it, a crash came before anything was promised.
		return errors.Join(s.catalog.remove(name), vfs.RemoveAll(s.cfg.FS, s.topicDir(name)))
	}
	t, err := s.openTopic(name, 0)
	if err != nil {
		return err
	}
	if err := t.load(files, lost); err != nil {
		t.discard()
		return err
	}
	s.add(t)
	return nil
}

func (s *Store) noteDamage() {
	if s.cfg.OnDamage != nil {
		s.cfg.OnDamage()
	}
}

func (s *Store) add(t *Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.topics[t.name] = t
}

// Topic returns a topic, or nil.
func (s *Store) Topic(name string) *Topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topics[name]
}

// Topics returns the topics, sorted by name.
func (s *Store) Topics() []*Topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.topics), func(a, b *Topic) int { return strings.Compare(a.name, b.name) })
}

// Apply carries out an op on the named topic.
func (s *Store) Apply(topic string, o op.Op) error {
	t := s.Topic(topic)
	switch o := o.(type) {
	case op.CreateTopic:
		if t != nil && t.log.IDBase() == o.Log {
			return nil
		}
		// A crash may have left the topic's files without their identity.
		if err := s.Apply(topic, op.DeleteTopic{}); err != nil {
			return err
		}
		return s.createTopic(topic, o.Log)
	case op.DeleteTopic:
		if t == nil {
			return nil
		}
		return s.deleteTopic(t)
	case op.Barrier:
		return nil
	}
	if t == nil {
		return fmt.Errorf("%w: there is no topic %s", ErrSuperseded, topic)
	}
	return t.Apply(o)
}

// createTopic costs no sync: the topic's first one makes it durable.
func (s *Store) createTopic(name string, log uint64) error {
	if !protocol.IsEphemeral(name) {
		if err := s.cfg.FS.Mkdir(s.topicDir(name)); err != nil {
			return err
		}
	}
	t, err := s.openTopic(name, log)
	if err != nil {
		_ = s.cfg.FS.Remove(s.topicDir(name)) // only if it is empty; so does the next start
		return err
	}
	s.add(t)
	return nil
}

// deleteTopic takes the topic's directory out of use in one step. If it can't,
// the store has the topic again, as a new value.
func (s *Store) deleteTopic(t *Topic) error {
	t.discard()
	fsys, trash := s.cfg.FS, filepath.Join(s.cfg.Dir, fmt.Sprintf("%s%016x", deletedPrefix, rand.Uint64()))
	if !t.ephemeral {
		err := s.catalog.remove(t.name)
		if err == nil {
			err = fsys.Rename(t.dir, trash)
		}
		if err != nil {
			// If its files can't be opened either, it stays closed, for the
			// deletion to be repeated.
			if loadErr := s.loadTopic(t.name); loadErr != nil {
				return errors.Join(err, loadErr)
			}
			s.forget(t)
			return err
		}
	}
	s.forget(t)
	if t.ephemeral {
		return nil
	}
	if err := s.SyncDeletions(); err != nil {
		return err
	}
	return vfs.RemoveAll(fsys, trash)
}

// SyncDeletions makes durable those deletions of topics that failed at their last step.
func (s *Store) SyncDeletions() error { return s.cfg.FS.SyncDir(s.cfg.Dir) }

// forget unlists a discarded topic, unless another has taken its place.
func (s *Store) forget(t *Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[t.name] == t {
		delete(s.topics, t.name)
	}
}

// Checkpoint makes durable every op that has been applied, with no help from the
// channels' cursors. After a crash, only later ones need be applied again.
func (s *Store) Checkpoint() error {
	return job.Each(s.cfg.Jobs, s.Topics(), (*Topic).CheckpointWhole)
}

// Close makes everything durable, and closes the files.
func (s *Store) Close() error {
	return errors.Join(job.Each(s.cfg.Jobs, s.Topics(), (*Topic).close), s.catalog.close())
}

// Discard closes the files without writing.
func (s *Store) Discard() {
	for _, t := range s.Topics() {
		t.discard()
	}
	_ = s.catalog.close() // what it loses is added again at the next start
}
