package queue

import "github.com/millrace/millrace/nsqd/internal/storage/seqset"

// MaxLookAhead is the most messages that ByKey passes over because an earlier
// one has their key. Later messages then wait, whatever their key.
const MaxLookAhead = 16384

// A role is how a message bears on the order of its key.
type role uint8

const (
	roleNone    role = iota // finished, or published with a delay and not yet due
	roleBusy                // in flight, dying or a deferred retry: it blocks its key
	roleRetry               // ready, and ahead of the fresh ones
	roleSuspect             // as roleRetry, but it goes alone
	roleFresh
)

func (n note) role() role {
	switch {
	case n.attempts == 0:
		return roleNone
	case n.due != 0 || n.cause != 0:
		return roleBusy
	case n.suspect:
		return roleSuspect
	}
	return roleRetry
}

// A lane is the known messages of one key, or one message without a key.
type lane struct {
	key   uint64
	keyed bool
	busy  int
	ready readySets
}

// head returns the message that the lane offers, and the set of heads that it
// belongs in, or nil if there is none.
func (l *lane) head(heads *readySets) (uint64, *seqset.Set) {
	if l.busy > 0 {
		return 0, nil
	}
	if seq, set := l.ready.oldestRetry(); set == &l.ready.suspect {
		return seq, &heads.suspect
	} else if set != nil {
		return seq, &heads.retry
	}
	if seq, ok := l.ready.fresh.Min(); ok {
		return seq, &heads.fresh
	}
	return 0, nil
}

type member struct {
	lane *lane
	role role
}

// A keyOrder decides what ByKey may deliver. It is derived from the queue and
// the log, and never journaled. A nil *keyOrder, as under the other orders,
// restricts nothing.
//
// Invariant: a message with a role is in one of urgent, ahead and known.
type keyOrder struct {
	urgent seqset.Set // delivered before, key not yet known: nothing may go until it is
	ahead  seqset.Set // fresh, key not yet known
	known  seqset.Set // the sequences in members

	members map[uint64]member
	lanes   map[uint64]*lane
	heads   readySets // of every lane
	fresh   int       // members in roleFresh
}

func newKeyOrder(q *Queue) *keyOrder {
	k := &keyOrder{ahead: *q.ready.fresh.Clone(), urgent: *q.ready.retry.Clone()}
	for seq, n := range q.notes.between(0, q.cursor) {
		if n.role() != roleNone {
			k.urgent.Add(seq, seq+1)
		}
	}
	for l, mask := range q.leases.between(0, q.cursor) {
		for first, end := range mask.runs(l.base) {
			k.urgent.Add(first, end)
		}
	}
	return k
}

// A Key orders the messages that share it. The zero Key is none.
type Key struct {
	Hash  uint64
	Keyed bool
}

// keyBatch is the most keys that a queue asks for at once. It asks for more
// once fewer than half as many messages are known to be free to go.
const keyBatch = 1024

// room returns how many more messages may be passed over.
func (k *keyOrder) room() int { return MaxLookAhead - (k.fresh - k.heads.fresh.Len()) }

// unknownBefore reports whether seq must wait for the key of an older message.
func (k *keyOrder) unknownBefore(seq uint64) bool {
	if k == nil {
		return false
	}
	oldest, ok := k.ahead.Min()
	return ok && oldest < seq && k.room() > 0
}

// wanted returns the set whose keys to learn next, and how many of them.
func (k *keyOrder) wanted() (*seqset.Set, int) {
	if k == nil {
		return nil, 0
	}
	if k.urgent.Len() > 0 {
		return &k.urgent, keyBatch
	}
	if head, _ := k.heads.fresh.Min(); k.heads.fresh.Len() >= keyBatch/2 && !k.unknownBefore(head) {
		return nil, 0
	}
	return &k.ahead, max(min(k.ahead.Len(), k.room(), keyBatch), 0)
}

// WantsKeys reports whether WantedKeys would return any.
func (q *Queue) WantsKeys() bool {
	_, n := q.keys.wanted()
	return n > 0
}

// WantedKeys returns the next messages whose keys ByKey needs, in order. Until
// SetKey has had them, Take delivers nothing that could overtake one.
func (q *Queue) WantedKeys() (runs []Run) {
	set, n := q.keys.wanted()
	if n == 0 {
		return nil
	}
	for first, end := range set.All() {
		count := int(min(end-first, uint64(n)))
		runs = append(runs, Run{First: first, Count: count})
		if n -= count; n == 0 {
			break
		}
	}
	return runs
}

// SetKey gives the key of the messages in [first, end). The queue keeps it for
// those that it wants, or soon would.
func (q *Queue) SetKey(first, end uint64, key Key) {
	k := q.keys
	if k == nil {
		return
	}
	for seq := range members(k.urgent.Ranges(first, end)) {
		r := roleBusy
		if q.ready.retry.Has(seq) {
			r = roleRetry
		} else if q.ready.suspect.Has(seq) {
			r = roleSuspect
		}
		k.learn(seq, r, key)
	}
	k.urgent.Remove(first, end)
	for range keyBatch {
		seq, ok := k.ahead.Min()
		if !ok || seq < first || seq >= end || k.room() <= 0 {
			return
		}
		if head, _ := k.heads.fresh.Min(); k.heads.fresh.Len() >= 2*keyBatch && head < seq {
			return
		}
		k.learn(seq, roleFresh, key)
		k.ahead.Remove(seq, seq+1)
	}
}

// learn puts a message in the lane of its key.
func (k *keyOrder) learn(seq uint64, r role, key Key) {
	if k.members == nil {
		k.members, k.lanes = make(map[uint64]member), make(map[uint64]*lane)
	}
	l := k.lanes[key.Hash]
	if l == nil || !key.Keyed {
		l = &lane{key: key.Hash, keyed: key.Keyed}
		if key.Keyed {
			k.lanes[key.Hash] = l
		}
	}
	k.known.Add(seq, seq+1)
	k.recast(seq, member{lane: l}, r)
}

// move records that a message has a new role.
func (k *keyOrder) move(seq uint64, r role) {
	if k == nil || r == roleNone {
		return
	}
	if m, ok := k.members[seq]; ok {
		k.recast(seq, m, r)
	} else if r == roleFresh {
		k.ahead.Add(seq, seq+1)
	} else {
		k.urgent.Add(seq, seq+1)
	}
}

// forget records that a range is finished.
func (k *keyOrder) forget(first, end uint64) {
	if k == nil {
		return
	}
	for seq := range members(k.known.Ranges(first, end)) {
		k.recast(seq, k.members[seq], roleNone)
	}
	k.known.Remove(first, end)
	k.urgent.Remove(first, end)
	k.ahead.Remove(first, end)
}

// recast changes a member's role, and with it the head of its lane.
func (k *keyOrder) recast(seq uint64, m member, r role) {
	l := m.lane
	if head, set := l.head(&k.heads); set != nil {
		set.Remove(head, head+1)
	}
	switch m.role {
	case roleBusy:
		l.busy--
	case roleRetry, roleSuspect:
		l.ready.of(m.role).Remove(seq, seq+1)
	case roleFresh:
		l.ready.fresh.Remove(seq, seq+1)
		k.fresh--
	}
	switch r {
	case roleBusy:
		l.busy++
	case roleRetry, roleSuspect:
		l.ready.of(r).Add(seq, seq+1)
	case roleFresh:
		l.ready.fresh.Add(seq, seq+1)
		k.fresh++
	}
	if r == roleNone {
		delete(k.members, seq)
	} else {
		k.members[seq] = member{l, r}
	}
	if head, set := l.head(&k.heads); set != nil {
		set.Add(head, head+1)
	} else if l.busy == 0 && l.keyed {
		delete(k.lanes, l.key)
	}
}
