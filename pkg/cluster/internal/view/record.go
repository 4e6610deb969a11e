package view

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/replication"
)

const (
	// maxHoldings bounds the topics and channels in one record, those of a
	// lookupd's V1 nodes included. Past it, new ones are refused.
	maxHoldings = 500_000
	// maxSlots bounds the nodes in one record.
	maxSlots = 10_000
	// SelfSlot is the member itself; its V1 nodes have the other numbers.
	SelfSlot = 0
)

// An op is what a change does. Unknown ones are skipped.
type op uint8

const (
	opHold    op = iota // the slot holds Topic, or its Channel, since Stamp
	opRelease           // it no longer does; a topic takes its channels along
	opProfile           // the slot is described by Profile
	opClose             // the slot is gone
	opEntry             // the member wrote Entry; the record only carries it
)

// A Change takes a record from one version to the next.
type Change struct {
	Op      op       `json:"o,omitempty"`
	Slot    uint64   `json:"n,omitempty"`
	Topic   string   `json:"t,omitempty"`
	Channel string   `json:"c,omitempty"`
	Stamp   Stamp    `json:"at,omitempty"`
	Quiet   bool     `json:"q,omitempty"` // the change says nothing of the name itself
	Profile *Profile `json:"p,omitempty"`
	Entry   *Entry   `json:"e,omitempty"`
}

// An Update is a run of changes to one member's record. From version 0, it
// is the whole record.
type Update struct {
	Member  string   `json:"member"`
	From    uint64   `json:"from"`
	To      uint64   `json:"to"`
	Changes []Change `json:"changes"`
}

// A Profile describes the daemon in a slot.
type Profile struct {
	Role     Role  `json:"role"`
	Node     Node  `json:"node"`
	Since    Stamp `json:"since"`              // when it started, or connected
	Inactive bool  `json:"inactive,omitempty"` // a V1 node that has stopped pinging
	// Seeds is the key of the member's seed list, if it first started from that.
	Seeds string `json:"seeds,omitempty"`
	// Tokens is a digest of the member's tokens. It must not leave the gossip.
	Tokens string `json:"tokens,omitempty"`

	// Capabilities and Copies are set by the daemon, and never changed in place.
	Capabilities []string           `json:"capabilities,omitempty"`
	Copies       []replication.Copy `json:"copies,omitempty"`
}

// A holding is a topic (with no channel) or a channel on one node.
type holding struct {
	channel string
	since   Stamp
	quiet   bool
}

// A slot is one daemon in a record.
type slot struct {
	Profile
	topics map[string][]*holding // sorted by channel, so the topic itself is first
}

func (s *slot) search(topic, channel string) (int, bool) {
	return slices.BinarySearchFunc(s.topics[topic], channel, func(h *holding, c string) int {
		return cmp.Compare(h.channel, c)
	})
}

func (s *slot) find(topic, channel string) (holding, bool) {
	if i, ok := s.search(topic, channel); ok {
		return *s.topics[topic][i], true
	}
	return holding{}, false
}

// A record is what one member says of itself. The zero value is version 0.
type record struct {
	version  uint64
	slots    map[uint64]*slot
	holdings int
}

// self returns the member's own profile, which is zero in an empty record.
func (r *record) self() Profile {
	if s := r.slots[SelfSlot]; s != nil {
		return s.Profile
	}
	return Profile{}
}

// holds reports whether any slot has a topic or, unless it is empty, its channel.
func (r *record) holds(topic, channel string) bool {
	for _, s := range r.slots {
		if _, ok := s.find(topic, channel); ok {
			return true
		}
	}
	return false
}

// apply makes one change, and reports whether it made sense.
func (r *record) apply(c Change) bool {
	s := r.slots[c.Slot]
	switch {
	case c.Op == opProfile && c.Profile != nil && s != nil:
		s.Profile = *c.Profile
	case c.Op == opProfile && c.Profile != nil && len(r.slots) < maxSlots:
		if r.slots == nil {
			r.slots = map[uint64]*slot{}
		}
		r.slots[c.Slot] = &slot{Profile: *c.Profile, topics: map[string][]*holding{}}
	case s == nil:
		return false
	case c.Op == opHold:
		return r.hold(s, c)
	case c.Op == opRelease:
		r.release(s, c.Topic, c.Channel)
	case c.Op == opClose:
		for topic := range s.topics {
			r.release(s, topic, "")
		}
		delete(r.slots, c.Slot)
	default:
		return false
	}
	return true
}

func (r *record) hold(s *slot, c Change) bool {
	list := s.topics[c.Topic]
	if !validPair(c.Topic, c.Channel) || c.Channel != "" && len(list) == 0 {
		return false
	}
	h := &holding{channel: c.Channel, since: c.Stamp, quiet: c.Quiet}
	i, found := s.search(c.Topic, c.Channel)
	switch {
	case found:
		list[i] = h
	case r.holdings >= maxHoldings:
		return false
	default:
		s.topics[c.Topic] = slices.Insert(list, i, h)
		r.holdings++
	}
	return true
}

func (r *record) release(s *slot, topic, channel string) {
	if channel == "" {
		r.holdings -= len(s.topics[topic])
		delete(s.topics, topic)
	} else if i, ok := s.search(topic, channel); ok {
		s.topics[topic] = slices.Delete(s.topics[topic], i, i+1)
		r.holdings--
	}
}

// whole returns the update that builds the record from nothing.
func (r *record) whole(member string) Update {
	changes := make([]Change, 0, len(r.slots)+r.holdings)
	for n, s := range r.slots {
		changes = append(changes, Change{Op: opProfile, Slot: n, Profile: new(s.Profile)})
		for topic, list := range s.topics {
			for _, h := range list {
				changes = append(changes, Change{Slot: n, Topic: topic, Channel: h.channel, Stamp: h.since, Quiet: h.quiet})
			}
		}
	}
	return Update{Member: member, To: r.version, Changes: changes}
}

func ephemeral(topic, channel string) bool {
	return protocol.IsEphemeral(topic) || protocol.IsEphemeral(channel)
}
