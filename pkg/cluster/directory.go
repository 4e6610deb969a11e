package cluster

import (
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

// SetDraining announces whether this daemon is draining.
func (m *Member) SetDraining(draining bool) {
	m.editProfile(view.SelfSlot, func(p *view.Profile) { p.Node.Draining = draining })
}

func (m *Member) editProfile(slot uint64, edit func(*view.Profile)) {
	m.edit(func(v *view.View, now time.Time) { v.Describe(slot, edit, now) })
}

// CreateName lists a topic and, unless it is empty, a channel, whether or not
// any node holds them. A node that later creates the topic gets the channel.
func (m *Member) CreateName(topic, channel string) error {
	return m.try(func(v *view.View, now time.Time) error { return v.Create(topic, channel, now) })
}

// DeleteName unlists a channel or, if that is empty, a topic with all its
// channels. What a node still holds five seconds later is listed again. An
// invalid name is ignored.
func (m *Member) DeleteName(topic, channel string) error {
	return m.try(func(v *view.View, now time.Time) error { return v.Purge(topic, channel, now) })
}

// Tombstone hides the node with the given [Node.HTTPAddress] from lookups of
// a topic, for lifetime or until the node gives the topic up. It does nothing
// if no such node holds the topic.
func (m *Member) Tombstone(topic, node string, lifetime time.Duration) error {
	return m.try(func(v *view.View, now time.Time) error { return v.Tombstone(topic, node, lifetime, now) })
}

// Lookup returns a topic's channels and the nodes that clients should read it
// from, both sorted and never nil, and reports whether the topic is known.
func (m *Member) Lookup(topic string) (channels []string, producers []Node, found bool) {
	m.lock()
	defer m.unlock()
	return m.view.Lookup(topic, m.policySetLocked().Home(topic).Volume, time.Now())
}

// Topics returns the known topics, sorted and never nil.
func (m *Member) Topics() []string {
	m.lock()
	defer m.unlock()
	return m.view.Topics(time.Now())
}

// Nodes returns every live nsqd once, sorted by address.
func (m *Member) Nodes() []Listing {
	m.lock()
	defer m.unlock()
	return m.view.Nodes(time.Now())
}

// A Registration is an nsqd that a member speaks for, as a lookupd does for
// its V1 connections. It is safe for concurrent use.
type Registration struct {
	m    *Member
	slot uint64
}

// Register lists a node until its registration is closed.
func (m *Member) Register(node Node) (*Registration, error) {
	r := &Registration{m: m}
	err := m.try(func(v *view.View, now time.Time) (err error) {
		r.slot, err = v.Register(node, now)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Add is [Member.Add] for the registered node.
func (r *Registration) Add(topic, channel string) error {
	return r.m.try(func(v *view.View, now time.Time) error { return v.Hold(r.slot, topic, channel, now) })
}

// Remove is [Member.Remove] for the registered node, except that a topic's
// name stays until [Member.DeleteName].
func (r *Registration) Remove(topic, channel string) {
	r.m.edit(func(v *view.View, now time.Time) { v.Release(r.slot, topic, channel, now) })
}

// SetActive shows or hides the node. It starts out shown.
func (r *Registration) SetActive(active bool) {
	r.m.editProfile(r.slot, func(p *view.Profile) { p.Inactive = !active })
}

// Close unlists the node. The names that it held stay, unless ephemeral.
func (r *Registration) Close() {
	r.m.edit(func(v *view.View, now time.Time) { v.Close(r.slot, now) })
}
