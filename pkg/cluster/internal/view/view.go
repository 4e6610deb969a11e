// Package view is one member's copy of the cluster's state: which nodes exist,
// which topics and channels they hold, and which policies are set. It does no
// I/O, takes no locks and reads no clock.
//
// A record belongs to one member, which alone changes it, numbering each
// change. Its slots describe the member and the nodes registered with it over
// NSQ's V1 protocol, with the topics and channels that each holds. It is
// dropped when its member dies.
//
// An Entry belongs to nobody and outlives its writer: a name, a purge, a
// tombstone, a policy or a node on the roll. Of two entries for one key the one with the later
// stamp wins.
//
// Invariants:
//
//   - Members that have seen the same entries hold the same entries, in
//     whatever order they saw them.
//   - Whoever gives up a channel marks its name deleted, and whoever still
//     holds it writes it again. So the last word on a channel that nobody
//     holds is always a deletion.
//   - Losing a member deletes no entry.
package view

import (
	"fmt"
	"reflect"
	"slices"
	"time"
)

// logLength is how many of its own changes a member keeps, at least. A peer
// that is further behind gets the whole record.
const logLength = 2048

// A View is one member's copy of the cluster's state.
type View struct {
	name     string
	clock    clock
	table    table
	own      *record
	log      []Change           // the last changes to own
	records  map[string]*record // of the live members, own included
	joined   map[string]time.Time
	lastSlot uint64 // of those that Register has given out

	restoredNames map[Name]restoredName // for topics that this member holds

	leads     map[string]lead      // by volume
	withdrawn map[string]time.Time // when some member last withdrew a topic

	// These are for TakeNews.
	changedChannels []Name
	profilesChanged bool
	unnamed         map[Name]bool // channels that some record holds, and no entry names

	roster    []listed // cache of listed; nil when stale
	contested bool     // a name that this member holds may be marked deleted
	refusal   error    // why an entry was last refused, until someone reports it
	refusedAt time.Time
}

// New returns the view of a member that knows of no other.
func New(member string, self Profile, now time.Time) *View {
	v := &View{
		name:          member,
		restoredNames: map[Name]restoredName{},
		withdrawn:     map[string]time.Time{},
		unnamed:       map[Name]bool{},
		table:         table{byTopic: map[string][]*Entry{}},
		records:       map[string]*record{},
		joined:        map[string]time.Time{},
	}
	v.Join(member, now)
	v.own = v.records[member]
	self.Since = stampAt(now)
	v.commit(Change{Op: opProfile, Profile: &self}, now)
	return v
}

// Member returns the name of the member whose view this is.
func (v *View) Member() string { return v.name }

// Version returns the version of a member's record, or 0 if none has arrived.
func (v *View) Version(member string) uint64 {
	if r := v.records[member]; r != nil {
		return r.version
	}
	return 0
}

// OwnVersion returns the version of the member's own record.
func (v *View) OwnVersion() uint64 { return v.own.version }

// Profile returns what a member that has joined says of itself. It is zero
// until the record arrives.
func (v *View) Profile(member string) Profile { return v.records[member].self() }

// JoinedAt returns the time that [View.Join] was given.
func (v *View) JoinedAt(member string) time.Time { return v.joined[member] }

// Register adds a slot for a V1 node to the member's own record.
func (v *View) Register(node Node, now time.Time) (slot uint64, err error) {
	v.lastSlot++
	p := Profile{Role: NSQD, Node: node, Since: v.clock.next(now)}
	if !v.commit(Change{Op: opProfile, Slot: v.lastSlot, Profile: &p}, now) {
		return 0, errFull(maxSlots, "nodes for one member")
	}
	return v.lastSlot, nil
}

// Describe changes the profile in one of the member's own slots.
func (v *View) Describe(n uint64, edit func(*Profile), now time.Time) {
	if s := v.own.slots[n]; s != nil {
		p := s.Profile
		if edit(&p); !reflect.DeepEqual(p, s.Profile) {
			v.commit(Change{Op: opProfile, Slot: n, Profile: &p}, now)
		}
	}
}

// Join makes room for a member's record.
func (v *View) Join(member string, now time.Time) {
	if v.records[member] == nil {
		v.records[member], v.joined[member] = &record{}, now
	}
}

// Part drops a member's record.
func (v *View) Part(member string) {
	delete(v.records, member)
	delete(v.joined, member)
	v.noteProfiles()
}

// Merge takes in an entry from a peer, unless it reports that it is refused.
// Such a one will be offered again, since the digests go on differing.
func (v *View) Merge(e Entry, now time.Time) bool {
	err := v.Admit(e, now)
	if err != nil {
		v.refusal, v.refusedAt = err, now
	}
	return err == nil
}

// Admit takes in an entry from a peer, or says why it cannot.
func (v *View) Admit(e Entry, now time.Time) error {
	if old, _ := v.table.get(e.Kind, e.Topic, e.Sub); e.Stamp > old.Stamp && e.Stamp.tooFarAhead(now) {
		return fmt.Errorf("an entry for %q is dated %s, more than %v ahead of this clock",
			e.Topic, e.Stamp.time().UTC().Format(time.RFC3339), maxSkew)
	}
	v.clock.observe(e.Stamp)
	return v.store(e, now)
}

func (v *View) store(e Entry, now time.Time) error {
	old, _ := v.table.get(e.Kind, e.Topic, e.Sub)
	changed, err := v.table.merge(e, now)
	if changed && e.Kind == kindName && old.Deleted && !e.Deleted && !ephemeral(e.Topic, e.Sub) && v.own.holds(e.Topic, "") {
		v.restoredNames[Name{e.Topic, e.Sub}] = restoredName{old.seen, now}
	}
	if changed && (e.Kind == kindPurge || e.Kind == kindName && e.Deleted) {
		v.contested = true
	}
	return err
}

// nextStamp returns a stamp that beats all that is known about e's key.
func (v *View) nextStamp(e Entry, now time.Time) Stamp {
	old, _ := v.table.get(e.Kind, e.Topic, e.Sub)
	at := max(v.clock.next(now), old.Stamp+1)
	if e.Kind == kindName {
		at = max(at, v.table.purge(e.Topic, e.Sub).Stamp+1)
	}
	return at
}

// Write stamps e, stores it and queues it for the peers.
func (v *View) Write(e Entry, now time.Time) (Entry, error) {
	e.Stamp = v.nextStamp(e, now)
	if err := v.store(e, now); err != nil {
		return e, err
	}
	v.append(Change{Op: opEntry, Entry: &e})
	return e, nil
}

// commit changes the member's own record, and reports whether it could.
func (v *View) commit(c Change, now time.Time) bool {
	if !v.applyChange(v.own, c, now) {
		return false
	}
	v.append(c)
	return true
}

func (v *View) append(c Change) {
	if len(v.log) == 2*logLength {
		v.log = slices.Clone(v.log[logLength:]) // updates in flight share the old array
	}
	v.log = append(v.log, c)
	v.own.version++
}

// applyChange applies a change to any record, with its effect on the entries.
func (v *View) applyChange(r *record, c Change, now time.Time) bool {
	if c.Op == opEntry && c.Entry != nil {
		v.Merge(*c.Entry, now)
		return true
	}
	v.noteChannels(r, c)
	if !r.apply(c) {
		return false
	}
	switch {
	case c.Op == opProfile || c.Op == opClose:
		v.noteProfiles()
	case c.Op == opRelease && c.Quiet && c.Channel == "":
		v.withdrawn[c.Topic] = now
	case c.Op == opHold && !c.Quiet:
		v.Merge(Entry{Kind: kindName, Topic: c.Topic, Sub: c.Channel, Stamp: c.Stamp}, now)
	case c.Op == opHold && !c.Stamp.tooFarAhead(now):
		v.clock.observe(c.Stamp)
	}
	return true
}
