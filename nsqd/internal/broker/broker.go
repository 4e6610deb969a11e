// Package broker runs a node's topics and channels. It joins each channel's
// state machine (package queue) to its topic's log (package diskqueue), and
// owns their timers, their recovery and the freeing of their space. It knows
// no protocol, and trusts its callers to have checked names and sizes.
//
// Invariants:
//   - A publish returns only once its record is with the operating system,
//     and in fsync mode only once it is durable.
//   - A channel's intake cursor is at most its topic's release mark.
//   - A segment goes only when no channel, present or restored, needs it.
//   - No message is dropped or refused for space while finished ones are worth
//     freeing; see leastSavings.
//   - A move makes its copy durable before it lets go of the original.
//
// Locks are taken from the outside in: a topic's name, Topic.admin, Topic.mu,
// Channel.saving, Channel.mu. Whoever moves messages between topics holds none
// of those while it publishes.
package broker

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
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// Logs and journals hold at most one in descriptorShare of the process's
	// descriptors, and at most maxOpenFiles.
	descriptorShare = 4
	maxOpenFiles    = 8192
	// cacheBytes caps the memory that all logs together use for reading.
	cacheBytes = 8 << 20
	// parallelism caps the topics opened, closed or changed at once, and the
	// fsyncs run in the background at once.
	parallelism = 16
	// newTopicBytes is the disk space that a new topic is taken to need.
	newTopicBytes = 4 << 10
)

// A Broker is one node's topics. It is safe for concurrent use.
type Broker struct {
	opts   Options
	fs     vfs.FS
	dir    string
	logger *slog.Logger
	store  *diskqueue.Store
	budget ledger.Budget
	sched  scheduler
	health health
	space  space
	inbox  inbox
	names  nameLocks
	syncs  chan struct{} // holds a token for each background fsync

	waitLogJob job

	policies atomic.Pointer[policy.Set]
	settled  atomic.Bool
	draining atomic.Bool
	stopping atomic.Bool
	holderID atomic.Uint64

	mu      sync.RWMutex
	topics  map[string]*Topic
	making  map[string]bool // topics that count against MaxTopics, but are not yet listed
	missing []MissingFile
	closed  bool
}

// Open recovers the topics in o.Dir, which must exist.
func Open(o Options) (*Broker, error) {
	standalone := o.Directory == nil
	if standalone {
		o.Directory = alone{}
	}
	b := &Broker{
		opts:   o,
		fs:     vfs.Limit(o.FS, min(vfs.DescriptorLimit()/descriptorShare, maxOpenFiles)),
		dir:    filepath.Join(o.Dir, TopicsDir),
		logger: o.Logger,
		store:  diskqueue.NewStore(diskqueue.StoreOptions{CacheBytes: cacheBytes, Logger: o.Logger}),
		syncs:  make(chan struct{}, parallelism),
		topics: make(map[string]*Topic),
		making: make(map[string]bool),
	}
	b.budget.Max = int64(o.MaxLedgerEntries)
	b.sched.start, b.sched.base, b.sched.failed = time.Now(), o.Now().UnixNano(), b.failed
	b.policies.Store(o.Policies)
	b.settled.Store(standalone)
	b.waitLogJob.init(&b.sched, b.logWaiting)
	b.holderID.Store(rand.Uint64()) // so that no receipt outlives a restart

	// No job may run, and move messages to a topic, before all are there.
	b.sched.running.Lock()
	err := b.restore()
	b.sched.stopped = err != nil || o.Offline
	b.sched.running.Unlock()
	if err != nil {
		for _, t := range b.all() {
			t.discard()
		}
		return nil, err
	}
	b.waitLogJob.within(waitLogAfter)
	return b, nil
}

func (b *Broker) restore() error {
	if err := b.fs.Mkdir(b.dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := b.fs.SyncDir(b.opts.Dir); err != nil {
		return err
	}
	files, err := b.fs.List(b.dir)
	if err != nil {
		return err
	}
	marked := make(map[string]bool) // has every topic
	for _, file := range files {
		if name, ok := markerFiles.name(file); ok {
			marked[name] = true
		} else if name, ok := topicDirs.name(file); ok && !marked[name] {
			marked[name] = false
		} else if strings.HasPrefix(file, deletedPrefix) {
			if err := vfs.RemoveAll(b.fs, filepath.Join(b.dir, file)); err != nil {
				return err
			}
		}
	}
	return each(slices.Sorted(maps.Keys(marked)), func(name string) error {
		if err := b.restoreTopic(name, marked[name]); err != nil {
			return fmt.Errorf("topic %s: %w", name, err)
		}
		return nil
	})
}

// each calls f for all items, several at once, and returns the first error.
func each[T any](items []T, f func(T) error) error {
	var g errgroup.Group
	g.SetLimit(parallelism)
	for _, item := range items {
		g.Go(func() error { return f(item) })
	}
	return g.Wait()
}

// Close evicts the consumers and makes everything durable, so that the next
// start repeats nothing that was finished.
func (b *Broker) Close() error {
	b.mu.Lock()
	wasClosed := b.closed
	b.closed = true
	b.mu.Unlock()
	if wasClosed {
		return nil
	}
	b.waitLogJob.end()
	b.sched.stop()
	return each(b.all(), (*Topic).close)
}

// wall reads the clock that stamps records, in Unix nanoseconds.
func (b *Broker) wall() int64 { return b.opts.Now().UnixNano() }

// all returns the topics, sorted by name.
func (b *Broker) all() []*Topic {
	b.mu.RLock()
	topics := slices.Collect(maps.Values(b.topics))
	b.mu.RUnlock()
	slices.SortFunc(topics, func(x, y *Topic) int { return strings.Compare(x.name, y.name) })
	return topics
}

// Topic returns a topic that exists.
func (b *Broker) Topic(name string) (*Topic, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.closed {
		return nil, ErrClosed
	}
	if t, ok := b.topics[name]; ok {
		return t, nil
	}
	return nil, ErrTopicNotFound
}

// CreateTopic returns a topic, made if need be, whose existence is durable.
func (b *Broker) CreateTopic(name string) (t *Topic, err error) {
	err = b.withTopic(name, func(found *Topic) error {
		t = found
		return t.syncLog()
	})
	return t, err
}

// deletionRaces caps the times that an operation starts over because what it
// had found was deleted under it.
const deletionRaces = 8

// withTopic calls f on a topic, made if need be.
func (b *Broker) withTopic(name string, f func(*Topic) error) (err error) {
	for range deletionRaces {
		t, err := b.Topic(name)
		if errors.Is(err, ErrTopicNotFound) {
			t, err = b.makeTopic(name)
		}
		if err != nil {
			return err
		}
		if err := f(t); !errors.Is(err, ErrClosed) {
			return err
		}
		b.names.lock(name)() // wait for the deletion to end
	}
	return ErrClosed
}

func (b *Broker) makeTopic(name string) (*Topic, error) {
	defer b.names.lock(name)()
	if t, err := b.Topic(name); !errors.Is(err, ErrTopicNotFound) {
		return t, err
	}
	if err := b.reserve(name); err != nil {
		return nil, err
	}
	defer b.unreserve(name)
	if !protocol.IsEphemeral(name) {
		if err := b.claimSpace(newTopicBytes); err != nil {
			return nil, err
		}
	}
	t, err := b.newTopic(name)
	if err != nil {
		return nil, fmt.Errorf("create topic %s: %w", name, err)
	}
	if !b.add(t) {
		return nil, errors.Join(ErrClosed, t.close())
	}
	t.logger.Info("topic created")
	// Policies or the cluster may have changed while it was not yet listed.
	return t, t.refresh()
}

// reserve takes one of MaxTopics for a topic that is about to be made.
func (b *Broker) reserve(name string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if limit := b.opts.MaxTopics; limit > 0 && len(b.topics)+len(b.making) >= limit {
		return fmt.Errorf("%w: the node has %d topics (--max-topics)", ErrLimit, limit)
	}
	b.making[name] = true
	return nil
}

func (b *Broker) unreserve(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.making, name)
}

func (b *Broker) add(t *Topic) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	b.topics[t.name] = t
	delete(b.making, t.name)
	t.announce()
	return true
}

// DeleteTopic deletes a topic, its channels and its files.
func (b *Broker) DeleteTopic(name string) error {
	return b.deleteTopicIf(name, func(*Topic) bool { return true })
}

// deleteTopicIf asks doomed while no channel can be added to the topic.
func (b *Broker) deleteTopicIf(name string, doomed func(*Topic) bool) error {
	defer b.names.lock(name)()
	t, err := b.Topic(name)
	if err != nil {
		return err
	}
	t.admin.Lock()
	defer t.admin.Unlock()
	if !doomed(t) {
		return nil
	}
	t.discard()
	trash, err := t.unlink()
	if trash == "" && err != nil {
		// Its files are all still there, so it stays. If they can't be opened
		// either, it stays closed, for the deletion to be repeated.
		if restoreErr := b.restoreTopic(name, false); restoreErr != nil {
			return errors.Join(err, restoreErr)
		}
		b.forget(t)
		return err
	}
	b.forget(t)
	b.opts.Directory.Removed(name, "")
	t.logger.Info("topic deleted")
	if trash != "" && err == nil {
		err = vfs.RemoveAll(b.fs, trash)
	}
	return err
}

// forget unlists a discarded topic, unless another has taken its place.
func (b *Broker) forget(t *Topic) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.topics[t.name] == t {
		delete(b.topics, t.name)
	}
}

// SetPolicies puts a new set of policies in force on every topic.
func (b *Broker) SetPolicies(set *policy.Set) {
	b.policies.Store(set)
	b.refreshAll()
}

// currentPolicies returns the policies, and whether they may be out of date.
func (b *Broker) currentPolicies() (waiting bool, set *policy.Set) {
	// This comes first, or a stale set could pass for current.
	waiting = !b.settled.Load() || b.opts.Current != nil && !b.opts.Current()
	return waiting, b.policies.Load()
}

// Settle tells the broker that its Directory has heard from the cluster, and
// that its policies are current. Until then, a broker that has a Directory
// takes no step that a policy decides and that could not be undone.
func (b *Broker) Settle() {
	b.settled.Store(true)
	b.refreshAll()
}

func (b *Broker) refreshAll() {
	_ = each(b.all(), func(t *Topic) error {
		if err := t.refresh(); err != nil {
			b.failed(err) // the topic's sweep tries again
		}
		return nil
	})
}

// SetDraining says whether to refuse new messages. Commits, aborts and replies
// still go through, as they end work that is already here.
func (b *Broker) SetDraining(on bool) { b.draining.Store(on) }
