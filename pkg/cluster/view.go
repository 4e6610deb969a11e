package cluster

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"
)

// logLength is how many of its own changes a member keeps, at least. A peer
// that is further behind gets the whole record.
const logLength = 2048

// A view is one member's copy of the cluster's state. It does no I/O and
// takes no locks; time is an argument.
type view struct {
	name    string
	clock   clock
	table   table
	own     *record
	log     []change           // the last changes to own
	records map[string]*record // of the live members, own included
	joined  map[string]time.Time

	comebacks map[name]comeback // for topics that this member holds

	roster    []listed // cache of listed; nil when stale
	contested bool     // a name that this member holds may be marked deleted
	refusal   error    // why an entry was last refused, until someone reports it
	refusedAt time.Time
}

func newView(member string, self profile, now time.Time) *view {
	v := &view{
		name:      member,
		comebacks: map[name]comeback{},
		table:     table{byTopic: map[string][]*entry{}},
		records:   map[string]*record{},
		joined:    map[string]time.Time{},
	}
	v.join(member, now)
	v.own = v.records[member]
	self.Since = stampAt(now)
	v.commit(change{Op: opProfile, Profile: &self}, now)
	return v
}

// join makes room for a member's record.
func (v *view) join(member string, now time.Time) {
	if v.records[member] == nil {
		v.records[member], v.joined[member] = &record{}, now
	}
}

// part drops a member's record.
func (v *view) part(member string) {
	delete(v.records, member)
	delete(v.joined, member)
	v.roster = nil
}

// merge takes in an entry from a peer, unless it reports that it is refused.
// Such a one will be offered again, since the digests go on differing.
func (v *view) merge(e entry, now time.Time) bool {
	err := v.admit(e, now)
	if err != nil {
		v.refusal, v.refusedAt = err, now
	}
	return err == nil
}

func (v *view) admit(e entry, now time.Time) error {
	if old, _ := v.table.get(e.Kind, e.Topic, e.Sub); e.Stamp > old.Stamp && e.Stamp.tooFarAhead(now) {
		return fmt.Errorf("an entry for %q is dated %s, more than %v ahead of this clock",
			e.Topic, e.Stamp.time().UTC().Format(time.RFC3339), maxSkew)
	}
	v.clock.observe(e.Stamp)
	return v.store(e, now)
}

func (v *view) store(e entry, now time.Time) error {
	old, _ := v.table.get(e.Kind, e.Topic, e.Sub)
	changed, err := v.table.merge(e, now)
	if changed && e.Kind == kindName && old.Deleted && !e.Deleted && !ephemeral(e.Topic, e.Sub) && v.own.holds(e.Topic, "") {
		v.comebacks[name{e.Topic, e.Sub}] = comeback{old.seen, now}
	}
	if changed && (e.Kind == kindPurge || e.Kind == kindName && e.Deleted) {
		v.contested = true
	}
	return err
}

// nextStamp returns a stamp that beats all that is known about e's key.
func (v *view) nextStamp(e entry, now time.Time) stamp {
	old, _ := v.table.get(e.Kind, e.Topic, e.Sub)
	at := max(v.clock.next(now), old.Stamp+1)
	if e.Kind == kindName {
		at = max(at, v.table.purge(e.Topic, e.Sub).Stamp+1)
	}
	return at
}

// write stamps e, stores it and queues it for the peers.
func (v *view) write(e entry, now time.Time) (entry, error) {
	e.Stamp = v.nextStamp(e, now)
	if err := v.store(e, now); err != nil {
		return e, err
	}
	v.append(change{Op: opEntry, Entry: &e})
	return e, nil
}

// commit changes the member's own record, and reports whether it could.
func (v *view) commit(c change, now time.Time) bool {
	if !v.play(v.own, c, now) {
		return false
	}
	v.append(c)
	return true
}

func (v *view) append(c change) {
	if len(v.log) == 2*logLength {
		v.log = slices.Clone(v.log[logLength:]) // updates in flight share the old array
	}
	v.log = append(v.log, c)
	v.own.version++
}

// play applies a change to any record, with its effect on the entries.
func (v *view) play(r *record, c change, now time.Time) bool {
	if c.Op == opEntry && c.Entry != nil {
		v.merge(*c.Entry, now)
		return true
	}
	if !r.apply(c) {
		return false
	}
	switch {
	case c.Op == opProfile || c.Op == opClose:
		v.roster = nil
	case c.Op == opHold && !c.Quiet:
		v.merge(entry{Kind: kindName, Topic: c.Topic, Sub: c.Channel, Stamp: c.Stamp}, now)
	case c.Op == opHold && !c.Stamp.tooFarAhead(now):
		v.clock.observe(c.Stamp)
	}
	return true
}

// since returns what a peer lacks that has a member's record at version.
func (v *view) since(member string, version uint64) (update, bool) {
	r := v.records[member]
	if r == nil || r.version <= version {
		return update{}, false
	}
	if behind := r.version - version; r == v.own && version > 0 && behind <= uint64(len(v.log)) {
		return update{Member: member, From: version, To: r.version, Changes: v.log[len(v.log)-int(behind):]}, true
	}
	return r.whole(member), true
}

// receive applies as much of an update as is new. One that would leave a gap
// is ignored.
func (v *view) receive(u update, now time.Time) {
	r := v.records[u.Member]
	if r == nil || r == v.own || u.To <= r.version || u.From > r.version {
		return
	}
	changes := u.Changes
	switch {
	case u.From == 0:
		*r, v.roster = record{}, nil
	case u.To-u.From == uint64(len(changes)):
		changes = changes[r.version-u.From:]
	default:
		return
	}
	for _, c := range changes {
		v.play(r, c, now)
	}
	r.version = u.To
}

// A digest sums up a view. Members whose digests are equal have nothing to
// tell each other.
type digest struct {
	Records  uint64 `json:"records"`
	Names    uint64 `json:"names"`
	Policies uint64 `json:"policies"`
}

func (v *view) digest() digest {
	d := digest{Names: v.table.namesSum(), Policies: v.table.sums[policyBucket]}
	var buf [96]byte
	for member, r := range v.records {
		d.Records ^= hashOf(binary.BigEndian.AppendUint64(buf[:0], r.version), member)
	}
	return d
}

func (v *view) versions() map[string]uint64 {
	out := make(map[string]uint64, len(v.records))
	for member, r := range v.records {
		out[member] = r.version
	}
	return out
}
