package topic

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/pkg/policy"
)

// An Index finds a node's topics by name, whichever of its sets have them. It is
// safe for concurrent use.
type Index struct {
	directory broker.Directory
	limits    *broker.Limits
	jobs      *job.Scheduler
	// local is the set of the node's own volume of one copy, which is opened first.
	local *Set
	// names lets one goroutine at a time make or delete a part of a given topic,
	// or change all of its parts. Methods named xLocked need it.
	names      keyLocks
	deadTopics deadTopicRemover

	mu     sync.RWMutex
	wholes map[string]*Whole
	making int // topics that count against MaxTopics, but are not yet listed
}

// NewIndex returns an Index that tells a directory of the names in it.
func NewIndex(directory broker.Directory, limits *broker.Limits, jobs *job.Scheduler) *Index {
	x := &Index{directory: directory, limits: limits, jobs: jobs, wholes: make(map[string]*Whole)}
	x.deadTopics.init(x)
	return x
}

func (x *Index) get(name string) *Whole {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.wholes[name]
}

// Topic returns a topic that exists.
func (x *Index) Topic(name string) (*Whole, error) {
	if x.local.isClosed() {
		return nil, broker.ErrClosed
	}
	if w := x.get(name); w != nil {
		return w, nil
	}
	return nil, broker.ErrTopicNotFound
}

// All returns the topics, sorted by name.
func (x *Index) All() []*Whole {
	x.mu.RLock()
	wholes := slices.Collect(maps.Values(x.wholes))
	x.mu.RUnlock()
	slices.SortFunc(wholes, func(a, b *Whole) int { return strings.Compare(a.name, b.name) })
	return wholes
}

// Parts returns every part of every topic.
func (x *Index) Parts() (parts []*Topic) {
	for _, w := range x.All() {
		parts = append(parts, w.Parts()...)
	}
	return parts
}

// With calls f on a topic, and again if f finds it closed. If no set has the
// topic, it is made in the local one, which needs no other node. Publishes that
// belong elsewhere will make a part there, and this one then goes.
func (x *Index) With(name string, f func(*Whole) error) error {
	for range deletionRaces {
		w, err := x.Topic(name)
		if errors.Is(err, broker.ErrTopicNotFound) {
			if _, err = x.local.create(name); err == nil {
				continue
			}
		} else if err == nil {
			err = f(w)
		}
		if !errors.Is(err, broker.ErrClosed) {
			return err
		}
		x.names.lock(name)() // wait for the deletion to end
	}
	return broker.ErrClosed
}

// A Placement says where a topic's publishes go.
type Placement struct {
	// Replicated ones go to the node's own volume of three copies, unless they have a Home.
	Replicated bool
	Home       policy.Home
}

// Placement returns what a set of policies says of a topic. It is cheap enough to
// ask before each publish.
func (x *Index) Placement(name string, set *policy.Set) Placement {
	if !set.Replicates() {
		return Placement{}
	}
	w := x.get(name)
	if w != nil {
		if known := w.placement.Load(); known != nil && known.set == set {
			return known.Placement
		}
	}
	p := Placement{set.Topic(name, false).Replicated(), set.Home(name)}
	if w != nil {
		w.placement.Store(&knownPlacement{p, set})
	}
	return p
}

// reserveLocked takes one of MaxTopics for a topic that is about to get a part,
// unless it has others. Release gives that back, once the part is listed or not.
func (x *Index) reserveLocked(name string) (release func(), err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.wholes[name] != nil {
		return func() {}, nil
	}
	if limit := x.limits.MaxTopics; limit > 0 && len(x.wholes)+x.making >= limit {
		return nil, fmt.Errorf("%w: the node has %d topics (--max-topics)", broker.ErrLimit, limit)
	}
	x.making++
	return func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.making--
	}, nil
}

// addLocked lists a part, in place of any that its set had. It runs under the
// part's admin.
func (x *Index) addLocked(t *Topic) {
	w := x.get(t.name)
	if w == nil {
		w = &Whole{index: x, name: t.name, channels: make(map[string]*WholeChannel)}
		x.directory.Added(t.name, "")
	}
	w.add(t)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.wholes[t.name] = w
}

// A farewell is [broker.Directory]'s Removed or Withdrawn.
type farewell func(topic, channel string)

// removeLocked undoes addLocked, and tells of the names that no other part has.
func (x *Index) removeLocked(t *Topic, tell farewell) {
	w := t.whole
	if w.remove(t, tell); len(w.list()) == 0 {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.wholes, t.name)
	}
}

// siblings yields the other parts of t's topic. It takes no lock of any of them.
func (t *Topic) siblings(yield func(*Topic) bool) {
	if w := t.set.cfg.Index.get(t.name); w != nil {
		for _, other := range w.list() {
			if other.set != t.set && !yield(other) {
				return
			}
		}
	}
}
