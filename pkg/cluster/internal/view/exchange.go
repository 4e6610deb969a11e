package view

import (
	"encoding/binary"
	"slices"
	"time"
)

// replyChanges is the number of changes after which a reply takes in no
// further record. The rest waits for another request.
const replyChanges = 50_000

// A Request says what its sender has.
type Request struct {
	Versions map[string]uint64 `json:"versions,omitempty"` // of the records that it wants
	Sums     []uint64          `json:"sums,omitempty"`     // of its first buckets; the very first holds the policies
	Survey   bool              `json:"survey,omitempty"`   // it wants the version of every record
}

// A Reply holds what the sender of a request lacks.
type Reply struct {
	Updates  []Update          `json:"updates,omitempty"`
	Entries  []Entry           `json:"entries,omitempty"`
	Versions map[string]uint64 `json:"versions,omitempty"`
	Digest   Digest            `json:"digest"`
}

// Sums returns the digest of each bucket of entries, for [Request.Sums].
func (v *View) Sums() []uint64 { return slices.Clone(v.table.sums[:]) }

// Answer returns what the sender of a request lacks.
func (v *View) Answer(req Request) Reply {
	reply := Reply{Entries: v.table.differing(req.Sums), Digest: v.Digest()}
	if req.Survey {
		reply.Versions = v.versions()
	}
	changes := 0
	for member, version := range req.Versions {
		if u, ok := v.since(member, version); ok {
			reply.Updates = append(reply.Updates, u)
			if changes += len(u.Changes); changes >= replyChanges {
				break
			}
		}
	}
	return reply
}

// LastChanges returns the last n changes to the member's own record. It keeps
// at least 2,048.
func (v *View) LastChanges(n int) []Change { return v.log[len(v.log)-n:] }

// TakeRefusal returns, once, why [View.Merge] last refused an entry.
func (v *View) TakeRefusal() (err error) {
	err, v.refusal = v.refusal, nil
	return err
}

// RefusedAt returns when [View.Merge] last refused an entry.
func (v *View) RefusedAt() time.Time { return v.refusedAt }

// since returns what a peer lacks that has a member's record at version.
func (v *View) since(member string, version uint64) (Update, bool) {
	r := v.records[member]
	if r == nil || r.version <= version {
		return Update{}, false
	}
	if behind := r.version - version; r == v.own && version > 0 && behind <= uint64(len(v.log)) {
		return Update{Member: member, From: version, To: r.version, Changes: v.log[len(v.log)-int(behind):]}, true
	}
	return r.whole(member), true
}

// Receive applies as much of an update as is new. One that would leave a gap
// is ignored.
func (v *View) Receive(u Update, now time.Time) {
	r := v.records[u.Member]
	if r == nil || r == v.own || u.To <= r.version || u.From > r.version {
		return
	}
	changes := u.Changes
	switch {
	case u.From == 0:
		*r = record{}
		v.noteProfiles()
	case u.To-u.From == uint64(len(changes)):
		changes = changes[r.version-u.From:]
	default:
		return
	}
	for _, c := range changes {
		v.applyChange(r, c, now)
	}
	r.version = u.To
}

// A Digest sums up a view. Members whose digests are equal have nothing to
// tell each other.
type Digest struct {
	Records  uint64 `json:"records"`
	Names    uint64 `json:"names"`
	Policies uint64 `json:"policies"`
}

// Digest sums up the view.
func (v *View) Digest() Digest {
	d := Digest{Names: v.table.namesSum(), Policies: v.table.sums[policyBucket]}
	var buf [96]byte
	for member, r := range v.records {
		d.Records ^= hashOf(binary.BigEndian.AppendUint64(buf[:0], r.version), member)
	}
	return d
}

func (v *View) versions() map[string]uint64 {
	out := make(map[string]uint64, len(v.records))
	for member, r := range v.records {
		out[member] = r.version
	}
	return out
}
