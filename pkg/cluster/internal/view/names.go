package view

import (
	"fmt"
	"slices"
	"time"
)

// This file holds the rules by which names come and go.

// CheckNames fails unless topic is a valid name, and channel is valid or empty.
func CheckNames(topic, channel string) error {
	if !validPair(topic, channel) {
		return fmt.Errorf("topic %q or channel %q is not a valid name", topic, channel)
	}
	return nil
}

// Hold notes that one of this member's slots has a topic and, unless it is
// empty, a channel of it. Repeating it changes nothing, except after a purge.
func (v *View) Hold(n uint64, topic, channel string, now time.Time) error {
	if err := CheckNames(topic, channel); err != nil {
		return err
	}
	s := v.own.slots[n]
	if s == nil {
		return nil
	}
	for _, sub := range slices.Compact([]string{"", channel}) {
		if h, ok := s.find(topic, sub); ok && h.since > v.table.purge(topic, sub).Stamp {
			continue
		}
		c := Change{
			Op: opHold, Slot: n, Topic: topic, Channel: sub,
			Stamp: v.nextStamp(Entry{Kind: kindName, Topic: topic, Sub: sub}, now),
			Quiet: ephemeral(topic, sub) || v.isGossipingNode(n),
		}
		if !v.commit(c, now) {
			return errFull(maxHoldings, "topics and channels for one member")
		}
	}
	return nil
}

// isGossipingNode reports whether a slot is the V1 registration of a node that also
// gossips. Such a node speaks for itself, and its echo may lag.
func (v *View) isGossipingNode(n uint64) bool {
	if n == SelfSlot {
		return false
	}
	node := v.own.slots[n].Node
	return slices.ContainsFunc(v.listed(), func(l listed) bool {
		return l.member != "" && l.Node.TCPPort == node.TCPPort && l.Node.BroadcastAddress == node.BroadcastAddress
	})
}

// Release notes that a slot has given up a channel, or a topic with all its
// channels. A V1 node leaves the topic's name behind, as in NSQ. One that also
// gossips leaves those that its slot did not write: V1 can't tell a deletion from
// a withdrawal.
func (v *View) Release(n uint64, topic, channel string, now time.Time) {
	s := v.own.slots[n]
	if s == nil {
		return
	}
	named, held := s.find(topic, channel)
	gone := []*holding{{channel: channel, quiet: named.quiet}}
	if channel == "" {
		gone = append(gone, s.topics[topic]...)
	}
	if held {
		v.commit(Change{Op: opRelease, Slot: n, Topic: topic, Channel: channel}, now)
	}
	echo := v.isGossipingNode(n)
	for _, h := range gone {
		if n == SelfSlot || h.channel != "" && (!echo || !h.quiet) {
			v.markDeleted(s, topic, h.channel, now)
		}
	}
}

// markDeleted marks as deleted a name that s has given up. It writes even over a
// deletion, which may be older than this member's own last word on the name.
func (v *View) markDeleted(s *slot, topic, channel string, now time.Time) {
	if _, named := v.table.get(kindName, topic, channel); !named {
		return
	}
	e := Entry{Kind: kindName, Topic: topic, Sub: channel, Deleted: true, By: s.Node.TCPAddress(), Lifetime: markerLifetime}
	_, _ = v.Write(e, now) // it replaces an entry, so there is room
}

// Reassert writes again the deleted names that this member still holds.
func (v *View) Reassert(now time.Time) {
	if !v.contested {
		return
	}
	v.contested = false
	for n := range v.own.slots {
		v.reassertSlot(n, now)
	}
}

// reassertSlot is reassert for one slot. What a purge covers waits out its grace.
func (v *View) reassertSlot(n uint64, now time.Time) {
	s := v.own.slots[n]
	if s == nil || v.isGossipingNode(n) {
		return
	}
	address := s.Node.TCPAddress()
	for topic, list := range s.topics {
		for _, h := range list {
			last, named := v.table.get(kindName, topic, h.channel)
			switch {
			case ephemeral(topic, h.channel) || named && !last.Deleted:
			case n != SelfSlot && last.By == address: // this connection lags behind its node
			case v.table.purge(topic, h.channel).younger(grace, now):
				v.contested = true
			default:
				// In a full table the name stays listed while it is held.
				_, _ = v.Write(Entry{Kind: kindName, Topic: topic, Sub: h.channel}, now)
			}
		}
	}
}

// Close drops a slot. The names that its node never gave up stay.
func (v *View) Close(n uint64, now time.Time) {
	if v.contested {
		v.reassertSlot(n, now)
	}
	v.commit(Change{Op: opClose, Slot: n}, now)
}

// Create writes a name that no node holds yet. An ephemeral one lasts for an
// hour, or until a node gives it up.
func (v *View) Create(topic, channel string, now time.Time) error {
	if err := CheckNames(topic, channel); err != nil {
		return err
	}
	for _, sub := range slices.Compact([]string{"", channel}) {
		e := Entry{Kind: kindName, Topic: topic, Sub: sub}
		if ephemeral(topic, sub) {
			e.Lifetime = time.Hour
		}
		if _, err := v.Write(e, now); err != nil {
			return err
		}
	}
	return nil
}

// Purge deletes a channel, or a topic with all its channels, even those that
// this member has not heard of yet.
func (v *View) Purge(topic, channel string, now time.Time) error {
	if !validPair(topic, channel) {
		return nil
	}
	_, err := v.Write(Entry{Kind: kindPurge, Topic: topic, Sub: channel, Lifetime: markerLifetime}, now)
	return err
}

// Tombstone hides the node with an HTTP address from lookups of a topic.
func (v *View) Tombstone(topic, address string, lifetime time.Duration, now time.Time) error {
	if lifetime <= 0 || !slices.ContainsFunc(v.listed(), func(l listed) bool {
		return len(l.topics[topic]) > 0 && l.Node.HTTPAddress() == address
	}) {
		return nil
	}
	_, err := v.Write(Entry{Kind: kindTombstone, Topic: topic, Sub: address, Lifetime: lifetime}, now)
	return err
}
