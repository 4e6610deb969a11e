package topic

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/pkg/policy"
)

// A Whole is all that a node has under one topic's name: a part, which is a
// [Topic], in each of one or more sets. It is safe for concurrent use. Once it has
// lost its last part, its errors are [broker.ErrClosed].
type Whole struct {
	index     *Index
	name      string
	members   atomic.Pointer[members] // replaced under the name's lock
	placement atomic.Pointer[knownPlacement]

	// mu guards channels, and orders what the directory is told of them.
	mu       sync.Mutex
	channels map[string]*WholeChannel
}

// members is a topic's parts at one moment.
type members struct {
	parts []*Topic // as they joined
	// gone has the counters of those that have left, or is nil.
	gone *broker.TopicStats
}

// A knownPlacement is what one set of policies says of a topic.
type knownPlacement struct {
	Placement
	set *policy.Set
}

func (w *Whole) load() members {
	if m := w.members.Load(); m != nil {
		return *m
	}
	return members{}
}

// Name returns the topic's name.
func (w *Whole) Name() string { return w.name }

func (w *Whole) list() []*Topic { return w.load().parts }

func (m members) ranked() []*Topic {
	if len(m.parts) == 1 {
		return m.parts
	}
	return slices.SortedStableFunc(slices.Values(m.parts), func(a, b *Topic) int { return cmp.Compare(a.rank(), b.rank()) })
}

// Parts returns the parts in the order in which they drain, so that the one which
// takes new publishes is the last. The caller must not change the list.
func (w *Whole) Parts() []*Topic { return w.load().ranked() }

// Hold calls f with the parts, of which there is at least one, while none comes
// or goes. It must not move messages, or make or delete a channel.
func (w *Whole) Hold(f func([]*Topic) error) error {
	defer w.index.names.lock(w.name)()
	parts := w.Parts()
	if len(parts) == 0 {
		return broker.ErrClosed
	}
	return f(parts)
}

// add runs under the name's lock and the part's admin, as remove does.
func (w *Whole) add(t *Topic) {
	w.mu.Lock()
	defer w.mu.Unlock()
	m := w.load()
	m.parts = append(slices.DeleteFunc(slices.Clone(m.parts), func(old *Topic) bool { return old.set == t.set }), t)
	w.members.Store(&m)
	t.whole = w
	for _, c := range t.channels.all() {
		w.joinLocked(c)
	}
	w.tendSoon()
}

func (w *Whole) remove(t *Topic, tell farewell) {
	w.mu.Lock()
	defer w.mu.Unlock()
	m, gone := w.load(), t.counters()
	if m.gone != nil {
		gone.AddCounters(m.gone)
	}
	m.parts, m.gone = slices.DeleteFunc(slices.Clone(m.parts), func(part *Topic) bool { return part == t }), &gone
	w.members.Store(&m)
	if len(m.parts) == 0 {
		tell(w.name, "")
		tell = func(string, string) {} // that stands for its channels too
	}
	for _, c := range t.channels.all() {
		w.forgetLocked(c.Name(), tell)
	}
}

// tendSoon has several parts compare their channels, and see whether they are needed.
func (w *Whole) tendSoon() {
	if parts := w.list(); len(parts) > 1 {
		for _, t := range parts {
			t.sweeper.job.Within(0)
		}
	}
}

// addChannel lists a new channel of a part.
func (w *Whole) addChannel(c *Channel) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.topic.channels.insert(c)
	w.joinLocked(c)
	w.tendSoon()
}

func (w *Whole) joinLocked(c *Channel) {
	whole := w.channels[c.Name()]
	if whole == nil {
		w.index.directory.Added(w.name, c.Name())
	}
	if whole == nil || whole.Ended() {
		whole = newWholeChannel(w, c.Name())
		w.channels[c.Name()] = whole
	}
	whole.Add(c.Channel)
}

// removeChannel undoes addChannel, for one that has been deleted.
func (w *Whole) removeChannel(c *Channel) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.topic.channels.remove(c)
	w.forgetLocked(c.Name(), w.index.directory.Removed)
}

// forgetLocked drops a channel's name, unless some part has it.
func (w *Whole) forgetLocked(name string, tell farewell) {
	c := w.channels[name]
	if c == nil || slices.ContainsFunc(w.list(), func(t *Topic) bool { return t.channels.get(name) != nil }) {
		return
	}
	c.stopTimer()
	delete(w.channels, name)
	tell(w.name, name)
}

// Channel returns a channel that exists.
func (w *Whole) Channel(name string) (*WholeChannel, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.channels[name]; c != nil {
		return c, nil
	}
	return nil, broker.ErrChannelNotFound
}

// allChannels returns the channels by name.
func (w *Whole) allChannels() []*WholeChannel {
	w.mu.Lock()
	channels := slices.Collect(maps.Values(w.channels))
	w.mu.Unlock()
	slices.SortFunc(channels, func(a, b *WholeChannel) int { return strings.Compare(a.name, b.name) })
	return channels
}

func (w *Whole) channelNames() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.channels))
}

// CreateChannel returns a channel, made in every part that lacks it, whose
// existence is durable.
func (w *Whole) CreateChannel(name string) (*WholeChannel, error) {
	lacks := func(t *Topic) bool {
		c := t.channels.get(name)
		return c == nil || c.Closed()
	}
	if c, err := w.Channel(name); err == nil && !slices.ContainsFunc(w.list(), lacks) {
		return c, nil
	}
	var c *WholeChannel
	err := w.Hold(func(parts []*Topic) (err error) {
		for _, t := range slices.Backward(parts) {
			// A part that is closed is about to leave.
			if _, err := t.createChannel(name); err != nil && !errors.Is(err, broker.ErrClosed) {
				return err
			}
		}
		if c, err = w.Channel(name); err != nil || c.Ended() {
			return broker.ErrClosed
		}
		return nil
	})
	return c, err
}

// Revive adds a channel whose name has come back to the cluster. If the topic
// has missed it since it was made, it starts at the oldest message.
func (w *Whole) Revive(channel string, missed bool) error {
	return w.Hold(func(parts []*Topic) (err error) {
		for _, t := range parts {
			err = errors.Join(err, t.administer(func() error { return t.channels.add([]string{channel}, missed) }))
		}
		return err
	})
}

// deleteChannelIf asks doomed while the channel can't be replaced by another.
func (w *Whole) deleteChannelIf(name string, doomed func(*WholeChannel) bool) error {
	var emptied *Topic
	if err := w.Hold(func(parts []*Topic) error {
		c, err := w.Channel(name)
		if err != nil || !doomed(c) {
			return err
		}
		for _, t := range parts {
			if err = errors.Join(err, t.channels.delete(name)); t.Ephemeral() {
				emptied = t
			}
		}
		return err
	}); err != nil || emptied == nil {
		return err
	}
	return emptied.deleteIfUnused(0)
}

// shareChannelsLocked gives every part the channels that any has.
func (w *Whole) shareChannelsLocked() (err error) {
	parts := w.list()
	if len(parts) < 2 {
		return nil
	}
	names := w.channelNames()
	for _, t := range parts {
		if t.channels.count() < len(names) {
			// A part that is closed is about to leave.
			if addErr := t.administer(func() error { return t.channels.add(names, false) }); !errors.Is(addErr, broker.ErrClosed) {
				err = errors.Join(err, addErr)
			}
		}
	}
	return err
}

func (t *Topic) rank() delivery.Rank { return t.channels.source.Rank() }
