package topic

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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
	Volume volume.Volume
	// ID names the volume. That with [broker.LocalVolume] must be opened first.
	ID string
	// Replicated says that the volume has copies on other nodes, and Foreign
	// that another node has filled it.
	Replicated, Foreign bool
	// OnEmpty is called when a set that disbands has lost a topic, and has no more.
	// It must not block.
	OnEmpty func()
	// Bequeath gives a topic's home the channels of a leftover part that is about to go.
	Bequeath func(topic string, channels []string) error

	Index     *Index
	Disk      *disk.Disk
	Reclaimer *Reclaimer
	Jobs      *job.Scheduler
	Logger    *slog.Logger
	Limits    *broker.Limits
	// Policies returns the node's, and whether they may be out of date.
	Policies func() (set *policy.Set, waiting bool)
	// Relaxed answers publishes before their fsync, unless a policy says otherwise.
	Relaxed bool
}

// A Set is the topics of one volume. It is safe for concurrent use.
type Set struct {
	cfg                Config
	disbanding, frozen atomic.Bool
	// refreshes has a pool of its own, as they may wait for the cluster.
	refreshes *job.Scheduler

	mu     sync.RWMutex
	topics map[string]*Topic
	closed bool
}

// Open opens the topics that a volume has, and makes them parts of the index's.
// The scheduler must not have started, or a job could move messages to a topic
// that is not yet there.
func Open(cfg Config) (*Set, error) {
	s := &Set{cfg: cfg, refreshes: cfg.Jobs.NewPool(), topics: make(map[string]*Topic)}
	if cfg.ID == broker.LocalVolume {
		cfg.Index.local = s
	}
	if err := job.Each(cfg.Jobs, cfg.Volume.Lanes(), func(lane volume.Lane) error {
		t, err := s.restore(lane)
		if err == nil {
			s.put(t)
		}
		return err
	}); err != nil {
		for _, t := range s.All() {
			t.discard()
		}
		return nil, err
	}
	_ = job.Each(cfg.Jobs, s.All(), func(t *Topic) error {
		defer cfg.Index.names.lock(t.name)()
		err := t.takePausesLocked()
		s.addLocked(t)
		cfg.Jobs.Report(errors.Join(err, t.whole.shareChannelsLocked())) // the topic's sweep shares them too
		return nil
	})
	return s, nil
}

func (s *Set) restore(lane volume.Lane) (*Topic, error) {
	t := newTopic(s, lane)
	if err := t.restore(); err != nil {
		t.abandon()
		return nil, fmt.Errorf("topic %s: %w", t.name, err)
	}
	return t, nil
}

// abandon discards a topic that was never listed. Its jobs may be running.
func (t *Topic) abandon() {
	t.admin.Lock()
	defer t.admin.Unlock()
	t.discard()
}

// put makes a topic one of the set's, unless that is closed.
func (s *Set) put(t *Topic) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.topics[t.name] = t
	}
	return !s.closed
}

// addLocked lists a topic in the set and in the index, unless the set is closed.
func (s *Set) addLocked(t *Topic) bool {
	t.admin.Lock()
	defer t.admin.Unlock()
	if !s.put(t) {
		return false
	}
	s.cfg.Index.addLocked(t)
	return true
}

func (s *Set) isClosed() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.closed
}

// end closes the set, and then calls f for each topic.
func (s *Set) end(f func(*Topic) error) error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	return job.Each(s.cfg.Jobs, s.All(), f)
}

// Close evicts the consumers and saves their progress, for a node that stops.
// The volume stays open.
func (s *Set) Close() error { return s.end((*Topic).close) }

// StopGranting ends the deliveries of a set that is about to leave.
func (s *Set) StopGranting() {
	for _, t := range s.durable() {
		for _, c := range t.channels.all() {
			c.SetGranting(false)
		}
	}
}

// Leave is Close for a node that goes on. Its consumers keep their other parts,
// what is in flight spends no attempt, and names that only this set has are withdrawn.
func (s *Set) Leave() error { return s.end((*Topic).leave) }

// Disband has each topic deleted once nothing in it is needed, with its names
// left to a set of the node's own. It reports whether all have gone.
func (s *Set) Disband() (empty bool) {
	first, topics := !s.disbanding.Swap(true), s.All()
	for _, t := range topics {
		if first {
			t.sweeper.job.Within(0)
		}
	}
	return len(topics) == 0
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
		s.cfg.Index.names.lock(name)() // wait for the deletion to end
	}
	return broker.ErrClosed
}

func (s *Set) create(name string) (*Topic, error) {
	defer s.cfg.Index.names.lock(name)()
	if t, err := s.Topic(name); !errors.Is(err, broker.ErrTopicNotFound) {
		return t, err
	}
	release, err := s.cfg.Index.reserveLocked(name)
	if err != nil {
		return nil, err
	}
	t, err := s.buildLocked(name)
	listed := err == nil && s.addLocked(t)
	release()
	if err != nil {
		return nil, err
	} else if !listed {
		return nil, errors.Join(broker.ErrClosed, t.close())
	}
	t.logger.Info("topic created")
	// Policies or the cluster may have changed while it was not yet listed.
	return t, errors.Join(t.refresh(), t.whole.shareChannelsLocked())
}

// buildLocked makes a topic with the channels that are known for it.
func (s *Set) buildLocked(name string) (*Topic, error) {
	if w := s.cfg.Index.get(name); w != nil {
		for _, t := range w.list() {
			if !t.set.cfg.Foreign {
				t.publisher.flush() // so that an ordered channel has these first
			}
		}
	}
	flags := s.firstFlagsLocked(name)
	if protocol.IsEphemeral(name) {
		flags.ProvisionalUntil = 0
	} else if s.frozen.Load() {
		return nil, broker.ErrFrozen
	} else if err := s.cfg.Reclaimer.claim(newTopicBytes); err != nil {
		return nil, err
	}
	lane, err := s.cfg.Volume.CreateTopic(name, op.CreateTopic{Log: diskqueue.NewIDBase()})
	if err == nil {
		t := newTopic(s, lane)
		if err = t.create(flags); err == nil {
			return t, nil
		}
		t.abandon()
		err = errors.Join(err, s.cfg.Volume.DeleteTopic(name))
	}
	return nil, fmt.Errorf("create topic %s: %w", name, s.cfg.Disk.Explain(err))
}

// deleteIf deletes a topic that has one part, if doomed says so while no channel
// can be added to it.
func (s *Set) deleteIf(name string, doomed func(*Topic) bool) error {
	x := s.cfg.Index
	defer x.names.lock(name)()
	t, err := s.Topic(name)
	if err != nil {
		return err
	}
	return t.deleteLocked(x.directory.Removed, func() bool { return doomed(t) })
}

// deleteLocked deletes a part, its channels and its files, if doomed says so under admin.
func (t *Topic) deleteLocked(tell farewell, doomed func() bool) error {
	t.admin.Lock()
	defer t.admin.Unlock()
	if err := t.frozenErr(); err != nil || !doomed() {
		return err
	}
	return t.eraseLocked(tell)
}

// eraseLocked is deleteLocked for a caller that holds admin, and has decided.
func (t *Topic) eraseLocked(tell farewell) error {
	s := t.set
	t.discard()
	err := s.cfg.Volume.DeleteTopic(t.name)
	if lane, ok := s.cfg.Volume.Lane(t.name); ok {
		// Its files are all still there, so it stays. If they can't be opened
		// either, it stays closed, for the deletion to be repeated.
		if lane.Topic().Err() != nil {
			return err
		}
		again, restoreErr := s.restore(lane)
		if restoreErr == nil && !s.addLocked(again) {
			restoreErr = again.close()
		}
		return errors.Join(err, restoreErr)
	}
	s.cfg.Index.removeLocked(t, tell)
	s.mu.Lock()
	delete(s.topics, t.name)
	empty := len(s.topics) == 0
	s.mu.Unlock()
	if empty && s.disbanding.Load() {
		s.cfg.OnEmpty()
	}
	t.logger.Info("topic deleted")
	return err
}

// Refresh brings every topic up to date with the policies and the cluster.
func (s *Set) Refresh() {
	_ = job.Each(s.refreshes, s.All(), func(t *Topic) error {
		s.cfg.Jobs.Report(t.refresh()) // the topic's sweep tries again
		return nil
	})
}
