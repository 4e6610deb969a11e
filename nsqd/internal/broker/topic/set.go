package topic

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// newTopicBytes is the disk space that a new topic is taken to need.
	newTopicBytes = 4 << 10
	// A topic made before the first sync with the cluster keeps its log for the
	// channels that the sync may bring: until the policies are current, and for
	// provisionalFor at most if the Directory can't name them even then.
	provisionalFor = 10 * time.Minute
	// deletionRaces caps the times that an operation starts over because what
	// it had found was deleted under it.
	deletionRaces = 8
)

// Config is what the topics of a set share.
type Config struct {
	Volume    volume.Volume
	Disk      *disk.Disk
	Reclaimer *Reclaimer
	Jobs      *job.Scheduler
	Logger    *slog.Logger
	Limits    *broker.Limits
	Directory broker.Directory
	// Policies returns the node's, and whether they may be out of date.
	Policies func() (set *policy.Set, waiting bool)
	// Relaxed answers publishes before their fsync, unless a policy says otherwise.
	Relaxed bool
}

// A Set is the topics of one volume. It is safe for concurrent use.
type Set struct {
	cfg Config
	// names lets one goroutine at a time create or delete a given topic.
	names      keyLocks
	deadTopics deadTopicRemover

	mu     sync.RWMutex
	topics map[string]*Topic
	making int // topics that count against MaxTopics, but are not yet listed
	closed bool
}

// Open opens the topics that a volume has. The scheduler must not have
// started, or a job could move messages to a topic that is not yet there.
func Open(cfg Config) (*Set, error) {
	s := &Set{cfg: cfg, topics: make(map[string]*Topic)}
	s.deadTopics.init(s)
	if err := job.Each(cfg.Jobs, cfg.Volume.Lanes(), s.restore); err != nil {
		for _, t := range s.All() {
			t.discard()
		}
		return nil, err
	}
	return s, nil
}

func (s *Set) restore(lane volume.Lane) error {
	t := newTopic(s, lane)
	if err := t.restore(); err != nil {
		t.discard()
		return fmt.Errorf("topic %s: %w", t.name, err)
	}
	s.add(t)
	return nil
}

// add lists a topic and tells the directory, unless the set is closed.
func (s *Set) add(t *Topic) bool {
	t.admin.Lock()
	defer t.admin.Unlock()
	s.mu.Lock()
	closed := s.closed
	if !closed {
		s.topics[t.name] = t
	}
	s.mu.Unlock()
	if closed {
		return false
	}
	s.cfg.Directory.Added(t.name, "")
	for _, c := range t.channels.all() {
		s.cfg.Directory.Added(t.name, c.Name())
	}
	return true
}

// Close evicts the consumers and saves their progress. The volume stays open.
func (s *Set) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.deadTopics.job.End()
	return job.Each(s.cfg.Jobs, s.All(), (*Topic).close)
}

// All returns the topics, sorted by name.
func (s *Set) All() []*Topic {
	s.mu.RLock()
	topics := slices.Collect(maps.Values(s.topics))
	s.mu.RUnlock()
	slices.SortFunc(topics, func(x, y *Topic) int { return strings.Compare(x.name, y.name) })
	return topics
}

// Topic returns a topic that exists.
func (s *Set) Topic(name string) (*Topic, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return nil, broker.ErrClosed
	}
	if t, ok := s.topics[name]; ok {
		return t, nil
	}
	return nil, broker.ErrTopicNotFound
}

// With calls f on a topic, made if need be, and again if f finds it closed.
func (s *Set) With(name string, f func(*Topic) error) error {
	for range deletionRaces {
		t, err := s.Topic(name)
		if errors.Is(err, broker.ErrTopicNotFound) {
			t, err = s.create(name)
		}
		if err != nil {
			return err
		}
		if err := f(t); !errors.Is(err, broker.ErrClosed) {
			return err
		}
		s.names.lock(name)() // wait for the deletion to end
	}
	return broker.ErrClosed
}

func (s *Set) create(name string) (*Topic, error) {
	defer s.names.lock(name)()
	if t, err := s.Topic(name); !errors.Is(err, broker.ErrTopicNotFound) {
		return t, err
	}
	if err := s.reserve(); err != nil {
		return nil, err
	}
	t, err := s.build(name)
	listed := err == nil && s.add(t)
	s.mu.Lock()
	s.making--
	s.mu.Unlock()
	if err != nil {
		return nil, err
	} else if !listed {
		return nil, errors.Join(broker.ErrClosed, t.close())
	}
	t.logger.Info("topic created")
	// Policies or the cluster may have changed while it was not yet listed.
	return t, t.refresh()
}

// reserve takes one of MaxTopics for a topic that is about to be made.
func (s *Set) reserve() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit := s.cfg.Limits.MaxTopics; limit > 0 && len(s.topics)+s.making >= limit {
		return fmt.Errorf("%w: the node has %d topics (--max-topics)", broker.ErrLimit, limit)
	}
	s.making++
	return nil
}

// build makes a topic with the channels that the cluster knows for it.
func (s *Set) build(name string) (*Topic, error) {
	expected, settled := s.cfg.Directory.Channels(name)
	flags := op.Flags{Expected: expected}
	if !protocol.IsEphemeral(name) {
		if err := s.cfg.Reclaimer.claim(newTopicBytes); err != nil {
			return nil, err
		}
		if !settled {
			flags.ProvisionalUntil = job.Later(s.cfg.Jobs.Wall(), provisionalFor)
		}
	}
	lane, err := s.cfg.Volume.CreateTopic(name, op.CreateTopic{Log: diskqueue.NewIDBase()})
	if err == nil {
		t := newTopic(s, lane)
		if err = t.create(flags); err == nil {
			return t, nil
		}
		t.discard()
		err = errors.Join(err, s.cfg.Volume.DeleteTopic(name))
	}
	return nil, fmt.Errorf("create topic %s: %w", name, s.cfg.Disk.Explain(err))
}

// Delete deletes a topic, its channels and its files.
func (s *Set) Delete(name string) error {
	return s.deleteIf(name, func(*Topic) bool { return true })
}

// deleteIf asks doomed while no channel can be added to the topic.
func (s *Set) deleteIf(name string, doomed func(*Topic) bool) error {
	defer s.names.lock(name)()
	t, err := s.Topic(name)
	if err != nil {
		return err
	}
	t.admin.Lock()
	defer t.admin.Unlock()
	if !doomed(t) {
		return nil
	}
	t.discard()
	err = s.cfg.Volume.DeleteTopic(name)
	if lane, ok := s.cfg.Volume.Lane(name); ok {
		// Its files are all still there, so it stays. If they can't be opened
		// either, it stays closed, for the deletion to be repeated.
		if lane.Topic().Err() == nil {
			err = errors.Join(err, s.restore(lane))
		}
		return err
	}
	s.mu.Lock()
	delete(s.topics, name)
	s.mu.Unlock()
	s.cfg.Directory.Removed(name, "")
	t.logger.Info("topic deleted")
	return err
}

// Refresh brings every topic up to date with the policies and the cluster.
func (s *Set) Refresh() {
	_ = job.Each(s.cfg.Jobs, s.All(), func(t *Topic) error {
		s.cfg.Jobs.Report(t.refresh()) // the topic's sweep tries again
		return nil
	})
}
