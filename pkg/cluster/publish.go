package cluster

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

// A publishState is all of a member that a publish may need: a queue of changes
// on their way to the view, and copies of a few of the view's answers.
//
// The member's main lock can be held for long, as when /nodes lists a large
// cluster. This one is held only to change one name or to copy one topic's
// channels, and nothing is locked under it. [Member.lock] empties the queue
// and [Member.unlock] refreshes the copies, so whoever has the main lock sees
// every change that was queued before.
type publishState struct {
	queued chan struct{} // the queue is not empty

	mu       sync.Mutex
	queue    []ownChange
	removing map[string]int             // by topic, the removals that channels does not show yet
	channels map[string]map[string]bool // by topic, those listed and not ephemeral
	lookupds map[string]bool            // the HTTP addresses of the live ones
	hosts    []Host
	known    bool // the daemon has had the cluster's policies
	synced   bool // it has had another member's since it started or was frozen
	current  bool // the daemon has policies that were found current
	hasPeers bool
	awakeAt  time.Time // when the member last ran
}

// An ownChange is a topic or channel that the daemon has made, deleted or withdrawn.
type ownChange struct {
	topic, channel     string
	removed, withdrawn bool
	at                 time.Time
}

func newPublishState() *publishState {
	return &publishState{queued: make(chan struct{}, 1), removing: map[string]int{}, channels: map[string]map[string]bool{}}
}

func (s *publishState) enqueue(c ownChange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, c)
	if c.removed {
		s.removing[c.topic]++
	}
	notify(s.queued)
}

func (s *publishState) takeQueue() (changes []ownChange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, s.queue = s.queue, nil
	return changes
}

func (s *publishState) finishRemoval(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.removing[topic]--; s.removing[topic] == 0 {
		delete(s.removing, topic)
	}
}

func (s *publishState) setChannel(topic, channel string, listed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch set := s.channels[topic]; {
	case listed && set == nil:
		s.channels[topic] = map[string]bool{channel: true}
	case listed:
		set[channel] = true
	default:
		if delete(set, channel); len(set) == 0 {
			delete(s.channels, topic)
		}
	}
}

// channelsOf returns a topic's channels, and whether a queued removal may be
// about to unlist some of them.
func (s *publishState) channelsOf(topic string) (channels []string, stale bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	channels = slices.Collect(maps.Keys(s.channels[topic]))
	return channels, len(channels) > 0 && s.removing[topic] > 0
}

// lock takes the member's main lock, and applies the daemon's queued changes.
func (m *Member) lock() {
	m.mu.Lock()
	changes := m.publish.takeQueue()
	if len(changes) == 0 {
		return
	}
	for _, c := range changes {
		if c.withdrawn {
			m.view.Withdraw(c.topic, c.channel, c.at)
		} else if c.removed {
			m.view.Release(view.SelfSlot, c.topic, c.channel, c.at)
		} else if err := m.view.Hold(view.SelfSlot, c.topic, c.channel, c.at); err != nil {
			m.reportFull.Do(func() {
				m.log.Error("GOSSIP: cannot announce a name; further ones are not logged", "topic", c.topic, "channel", c.channel, "err", err)
			})
		}
	}
	m.refreshLocked()
	for _, c := range changes {
		if c.removed {
			m.publish.finishRemoval(c.topic)
		}
	}
	notify(m.changed)
}

// unlock refreshes what publishes read, and releases the member's main lock.
func (m *Member) unlock() {
	m.refreshLocked()
	m.mu.Unlock()
}

func (m *Member) refreshLocked() {
	s, news := m.publish, m.view.TakeNews(time.Now())
	for name, listed := range news.Channels {
		s.setChannel(name[0], name[1], listed)
	}
	var lookupds map[string]bool
	var hosts []Host
	if news.Profiles {
		close(m.profilesChanged)
		m.profilesChanged = make(chan struct{})
		hosts, lookupds = m.listHostsLocked(), map[string]bool{}
		for name := range m.peers {
			if p := m.view.Profile(name); p.Role == Lookupd {
				lookupds[p.Node.HTTPAddress()] = true
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known, s.synced = !m.wait.first, m.wait.synced
	s.current, s.hasPeers, s.awakeAt = m.wait.applied, len(m.peers) > 0, m.wait.awakeAt
	if news.Profiles {
		s.hosts, s.lookupds = hosts, lookupds
	}
}

// Add announces that this daemon holds a topic and, unless it is empty, a
// channel of it. It never waits, and fails only for an invalid name. A name
// past the member's limit is logged.
func (m *Member) Add(topic, channel string) error {
	err := view.CheckNames(topic, channel)
	if err == nil {
		m.publish.enqueue(ownChange{topic: topic, channel: channel, at: time.Now()})
	}
	return err
}

// Remove announces that this daemon has deleted a channel or, if that is
// empty, a topic with all its channels. The names go unless another node
// holds them. It never waits.
func (m *Member) Remove(topic, channel string) {
	m.publish.enqueue(ownChange{topic: topic, channel: channel, removed: true, at: time.Now()})
}

// Withdraw is [Member.Remove] for a name that nobody has deleted, as when its
// volume gets another leader. The cluster keeps the name.
func (m *Member) Withdraw(topic, channel string) {
	m.publish.enqueue(ownChange{topic: topic, channel: channel, withdrawn: true, at: time.Now()})
}

// Channels returns, sorted, the non-ephemeral channels that the cluster knows
// for a topic.
//
// It waits for the view only while a [Member.Remove] in that same topic is
// queued: the view alone knows whether another node still holds the channel.
func (m *Member) Channels(topic string) []string {
	channels, stale := m.publish.channelsOf(topic)
	if stale {
		m.applyQueue()
		channels, _ = m.publish.channelsOf(topic)
	}
	slices.Sort(channels)
	return channels
}

func (m *Member) applyQueue() {
	m.lock()
	m.unlock()
}

// HasLookupd reports whether the lookupd with a [Node.HTTPAddress] is a live
// peer. It never waits.
func (m *Member) HasLookupd(address string) bool {
	m.publish.mu.Lock()
	defer m.publish.mu.Unlock()
	return m.publish.lookupds[address]
}

// PoliciesKnown is false while a daemon that joins a cluster has never had its
// policies, or has lost them with its saved state. It never waits.
func (m *Member) PoliciesKnown() bool {
	m.publish.mu.Lock()
	defer m.publish.mu.Unlock()
	return m.publish.known
}

// Current reports whether the policies last given to OnPolicies are known to
// be the cluster's latest. While they are not, nothing may be destroyed on
// their word. It never waits.
func (m *Member) Current() bool {
	s := m.publish
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current && !s.frozenLocked()
}

// Synced is false from a start or a freeze until OnPolicies has been given the
// policies of some other member that keeps or knows them. Unlike [Member.Current]
// it needs no word from a node that is lost. It never waits.
func (m *Member) Synced() bool {
	s := m.publish
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced && !s.frozenLocked()
}

// frozenLocked is for callers that run after a freeze, before the member has begun to wait.
func (s *publishState) frozenLocked() bool { return s.hasPeers && wasFrozen(s.awakeAt, time.Now()) }
