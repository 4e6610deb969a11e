package view

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxEntries bounds names, purges and tombstones together. Past it, a
	// new name is listed only while a node holds it.
	maxEntries = 250_000
	// maxPolicies bounds the policies in force.
	maxPolicies = 10_000
	// maxDeletedPolicies is how many deletions of policies are remembered,
	// however old. A node that misses more can bring a policy back.
	maxDeletedPolicies = 100_000
	// maxPolicyBytes bounds the JSON of all policies together. Each write
	// compiles them all again.
	maxPolicyBytes = 2 << 20
	// maxKeyBytes bounds each part of an entry's key.
	maxKeyBytes = 300
	// markerLifetime is how long the deletion of a name is remembered. A
	// node that stays away for longer can bring the name back.
	markerLifetime = 7 * 24 * time.Hour
	// grace is how long a purge overrules the nodes that still hold the
	// name: time enough for an admin tool to delete it on them too.
	grace = 5 * time.Second
	// buckets is the number of separately hashed parts of a table.
	buckets = 256
	// policyBucket holds the policies and nothing else.
	policyBucket = 0
)

// ErrFull means that the cluster's state has reached a limit.
var ErrFull = errors.New("the cluster's state is at its limit")

func errFull(limit int, what string) error { return fmt.Errorf("%w of %d %s", ErrFull, limit, what) }

// A kind says what an entry is. Unknown kinds are kept and passed on.
type kind uint8

const (
	kindName      kind = iota // a topic, or with Sub a channel, exists
	kindPurge                 // an operator deleted a topic, or with Sub a channel
	kindTombstone             // the node at Sub is hidden for Lifetime
	kindPolicy                // Value holds the fields for the globs Topic and Sub
	kindRoll                  // the node with the identity Sub is at By; see roll.go
)

// An Entry is one last-writer-wins value.
type Entry struct {
	Kind     kind          `json:"k,omitempty"`
	Deleted  bool          `json:"d,omitempty"`
	Topic    string        `json:"t"`
	Sub      string        `json:"s,omitempty"`
	Stamp    Stamp         `json:"at"`
	Lifetime time.Duration `json:"l,omitempty"` // 0 is for ever
	Value    string        `json:"v,omitempty"`
	By       string        `json:"b,omitempty"` // the TCP address of the node that gave a name up

	seen Stamp // Stamp, or the time of arrival if that was earlier
}

func compareKeys(a *Entry, b Entry) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Sub, b.Sub))
}

func (e Entry) valid() bool {
	if e.Kind == kindName && !validPair(e.Topic, e.Sub) {
		return false
	}
	return e.Stamp > 0 && e.Lifetime >= 0 && max(len(e.Topic), len(e.Sub)) <= maxKeyBytes
}

func validPair(topic, channel string) bool {
	return protocol.ValidName(topic) && (channel == "" || protocol.ValidName(channel))
}

// beats orders any two entries for a key the same way on every member.
func (e Entry) beats(old Entry) bool {
	switch {
	case e.Stamp != old.Stamp:
		return e.Stamp > old.Stamp
	case e.Deleted != old.Deleted:
		return e.Deleted
	}
	return e.hash() > old.hash()
}

// voids reports whether e is a purge that covers the name n of its topic.
func (e Entry) voids(n Entry) bool {
	return e.Kind == kindPurge && n.Kind == kindName && n.Stamp <= e.Stamp && (e.Sub == "" || e.Sub == n.Sub)
}

func (e Entry) expired(now time.Time) bool {
	return e.Lifetime > 0 && now.Sub(e.Stamp.time()) >= e.Lifetime
}

// younger reports whether e is less than d old. The writer's clock, if it
// runs ahead, does not stretch that.
func (e Entry) younger(d time.Duration, now time.Time) bool {
	return now.Sub(e.seen.time()) < d
}

func (e Entry) hash() uint64 {
	b := strconv.AppendBool(append(make([]byte, 0, 192), byte(e.Kind)), e.Deleted)
	b = binary.BigEndian.AppendUint64(b, uint64(e.Stamp))
	b = binary.BigEndian.AppendUint64(b, uint64(e.Lifetime))
	return hashOf(b, e.Topic, e.Sub, e.Value, e.By)
}

func (e Entry) bucket() int {
	if e.Kind == kindPolicy {
		return policyBucket
	}
	return 1 + int(hashOf(nil, e.Topic)%(buckets-1))
}

// Hash returns the same hash of some texts on every member.
func Hash(texts ...string) uint64 { return hashOf(nil, texts...) }

// hashOf hashes b and the texts. Digests add such hashes up, so FNV's result
// is stirred once more: it is nearly linear in its last bytes.
func hashOf(b []byte, texts ...string) uint64 {
	for _, s := range texts {
		b = append(append(b, s...), 0)
	}
	h := fnv.New64a()
	_, _ = h.Write(b)
	x := h.Sum64()
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

// A table is a set of entries with a running digest.
type table struct {
	byTopic  map[string][]*Entry // each sorted by compareKeys; pointers keep insertions cheap
	sums     [buckets]uint64
	policies int
	deleted  int   // policies
	horizon  Stamp // deletions of policies up to this have been forgotten
	others   int
	bytes    int    // of all values
	edits    uint64 // rises with every change

	changedNames []Name // since View.TakeNews last took them
}

func (t *table) get(k kind, topic, sub string) (Entry, bool) {
	list := t.byTopic[topic]
	if i, ok := slices.BinarySearchFunc(list, Entry{Kind: k, Sub: sub}, compareKeys); ok {
		return *list[i], true
	}
	return Entry{}, false
}

// purge returns the latest purge that covers a name, or the zero entry.
func (t *table) purge(topic, channel string) Entry {
	whole, _ := t.get(kindPurge, topic, "")
	if part, _ := t.get(kindPurge, topic, channel); part.Stamp > whole.Stamp {
		return part
	}
	return whole
}

// merge adds e unless the table knows better, and reports whether it did.
func (t *table) merge(e Entry, now time.Time) (bool, error) {
	if !e.valid() || e.expired(now) || e.Kind == kindName && t.purge(e.Topic, e.Sub).voids(e) {
		return false, nil
	}
	e.seen = min(e.Stamp, stampAt(now))
	list := t.byTopic[e.Topic]
	i, found := slices.BinarySearchFunc(list, e, compareKeys)
	growth := len(e.Value)
	if found {
		growth -= len(list[i].Value)
	}
	switch {
	case found && !e.beats(*list[i]):
		return false, nil
	case t.bytes+growth > maxPolicyBytes:
		return false, errFull(maxPolicyBytes, "bytes of policies")
	case e.Kind == kindPolicy && !e.Deleted && (!found || list[i].Deleted) && t.policies >= maxPolicies:
		return false, errFull(maxPolicies, "policies")
	case found:
		t.count(*list[i], -1)
		*list[i] = e
	case t.forgotten(e):
		return false, nil
	case e.Kind != kindPolicy && t.others >= maxEntries && (e.Kind != kindPurge || !slices.ContainsFunc(list, func(n *Entry) bool { return e.voids(*n) })):
		return false, errFull(maxEntries, "names, recently deleted ones included")
	default:
		t.byTopic[e.Topic] = slices.Insert(list, i, new(e))
	}
	t.count(e, +1)
	if e.Kind == kindPurge {
		t.drop(e.Topic, e.voids)
	}
	return true, nil
}

// drop removes the entries of a topic for which gone is true.
func (t *table) drop(topic string, gone func(Entry) bool) {
	list := t.byTopic[topic]
	kept := slices.DeleteFunc(list, func(e *Entry) bool {
		if !gone(*e) {
			return false
		}
		t.count(*e, -1)
		return true
	})
	if len(kept) == 0 {
		delete(t.byTopic, topic)
	} else if len(kept) < len(list) {
		t.byTopic[topic] = kept
	}
}

func (t *table) forgotten(e Entry) bool {
	return e.Kind == kindPolicy && e.Deleted && e.Stamp <= t.horizon
}

// sweep frees the expired entries, and the oldest deletions of policies if
// there are too many.
func (t *table) sweep(now time.Time) {
	if excess := t.deleted - maxDeletedPolicies; excess > 0 {
		var stamps []Stamp
		for e := range t.all() {
			if e.Kind == kindPolicy && e.Deleted {
				stamps = append(stamps, e.Stamp)
			}
		}
		slices.Sort(stamps)
		t.horizon = max(t.horizon, stamps[excess-1])
	}
	for topic := range t.byTopic {
		t.drop(topic, func(e Entry) bool { return e.expired(now) || t.forgotten(e) })
	}
}

// count books the arrival (+1) or departure (-1) of e.
func (t *table) count(e Entry, sign int) {
	t.sums[e.bucket()] ^= e.hash()
	t.edits++
	if e.Kind == kindName {
		t.changedNames = append(t.changedNames, Name{e.Topic, e.Sub})
	}
	t.bytes += sign * len(e.Value)
	switch {
	case e.Kind != kindPolicy:
		t.others += sign
	case e.Deleted:
		t.deleted += sign
	default:
		t.policies += sign
	}
}

// namesSum is the digest of everything but the policies.
func (t *table) namesSum() (sum uint64) {
	for _, s := range t.sums[policyBucket+1:] {
		sum ^= s
	}
	return sum
}

func (t *table) all() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, list := range t.byTopic {
			for _, e := range list {
				if !yield(*e) {
					return
				}
			}
		}
	}
}

// differing returns the entries in each bucket whose sum is not the one in
// theirs. Buckets past the end of theirs are not compared.
func (t *table) differing(theirs []uint64) []Entry {
	if len(theirs) > buckets || slices.Equal(theirs, t.sums[:len(theirs)]) {
		return nil
	}
	var out []Entry
	for e := range t.all() {
		if b := e.bucket(); b < len(theirs) && theirs[b] != t.sums[b] {
			out = append(out, e)
		}
	}
	return out
}
