package queue

import (
	"cmp"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// maxKeyBytes is the memory in which a queue sorts by key the messages that wait
// for a first delivery. While that is used up, later messages stay unsorted, and
// wait behind those that are sorted.
const maxKeyBytes = 32 << 20

// A Key is what messages share to be ordered, or to share turns. The zero Key is none.
type Key struct {
	Hash  uint64
	Keyed bool
}

// A member is a message that is found by its sequence: the oldest fresh one of
// a subqueue, or one that has been delivered.
type member struct {
	subqueue *subqueue
	role     role
}

// A keyIndex sorts messages into subqueues by key, and has the subqueues take turns. It
// is derived from the queue and the log, and never journaled. It is nil unless
// the rules need keys, and is told of a change once the ready sets have had it.
//
// Invariants:
//   - A ready message is in one of urgent, ahead and a subqueue. So is a busy one
//     under ByKey, unless it is known to have no key.
//   - The fresh messages in a subqueue are older than those of that subqueue in ahead.
type keyIndex struct {
	ready      *readySets
	priorities *priorities
	byKey      bool
	fair       bool

	// The messages whose keys are not known; see learn.go.
	urgent seqset.Set // nothing may go until they are
	ahead  seqset.Set // the other fresh ones, among sequences that are not fresh
	pause  pause

	subqueues map[uint64]*subqueue
	members   map[uint64]member
	known     seqset.Set // the sequences in members
	crowded   bool       // the maps have been large, and do not shrink
	rounds    [levels]round
	suspects  seqset.Set // those that may go

	bytes, limit int // of the subqueues that have fresh messages
	full         bool
}

// resetKeys forgets all keys, and begins an index if the rules need one. Its
// work does not depend on how many messages are fresh.
func (q *Queue) resetKeys() {
	q.keys = nil
	if q.rules.Order == Strict || q.rules.Order == Unordered && !q.rules.Fair {
		return
	}
	k := &keyIndex{
		ready: &q.ready, priorities: &q.priorities, byKey: q.rules.Order == ByKey, fair: q.rules.Fair,
		limit: cmp.Or(q.rules.keyBytes, maxKeyBytes), urgent: *q.ready.suspect.Clone(),
	}
	q.keys = k
	k.ahead.Add(0, q.cursor)
	for lv := range levels {
		k.urgent.Union(&q.ready.retry[lv])
	}
	if !k.byKey {
		return
	}
	k.urgent.Union(&q.dying)
	k.urgent.Union(&q.notes.deferredRetries)
	for l, mask := range q.leases.between(0, q.cursor) {
		for first, end := range mask.runs(l.base) {
			k.urgent.Add(first, end)
		}
	}
}

// subqueueID names the subqueue for the messages of a key and level.
func (k *keyIndex) subqueueID(key Key, lv level) (id uint64, ordered bool) {
	switch {
	case !key.Keyed:
		return uint64(lv), false
	case k.byKey:
		return key.Hash<<3 | 1<<2, true
	}
	return key.Hash<<3 | 1<<2 | uint64(lv), false
}

// subqueue returns a subqueue, which it makes if need be. The caller must put a message in.
func (k *keyIndex) subqueue(id uint64, ordered bool) *subqueue {
	sq := k.subqueues[id]
	if sq == nil {
		if k.subqueues == nil {
			k.subqueues, k.members = make(map[uint64]*subqueue), make(map[uint64]member)
		}
		sq = &subqueue{id: id, ordered: ordered}
		k.subqueues[id] = sq
	}
	return sq
}

// move records that a message has a new role.
func (k *keyIndex) move(seq uint64, r role) {
	if k == nil || r == roleNone {
		return
	}
	m, known := k.members[seq]
	switch {
	case r == roleFresh:
		if k.forget(seq, seq+1); k.bytes > 0 {
			k.urgent.Add(seq, seq+1) // a subqueue may have later messages of its key
		} else {
			k.ahead.Add(seq, seq+1)
		}
	case known && r == roleBusy && m.role == roleBusy && !m.subqueue.ordered:
		k.recast(seq, m, roleNone) // it is deferred or dying, and blocks nothing
	case known:
		k.recast(seq, m, r)
	case r != roleBusy || k.byKey:
		k.urgent.Add(seq, seq+1)
	}
}

// forget records that a range is finished.
func (k *keyIndex) forget(first, end uint64) {
	if k == nil {
		return
	}
	for seq := range members(k.known.Ranges(first, end)) {
		if m, ok := k.members[seq]; ok {
			k.recast(seq, m, roleNone)
		}
	}
	k.urgent.Remove(first, end)
	k.ahead.Remove(first, end)
}

// addFresh puts a run of fresh messages in their subqueue.
func (k *keyIndex) addFresh(sq *subqueue, first, end uint64) {
	if oldest, _ := sq.fresh.Min(); sq.anchored && first < oldest {
		k.unlist(oldest)
		sq.anchored = false
	}
	sq.fresh.Add(first, end)
	k.review(sq)
}

// recast gives a member, or a message that becomes one, a role other than fresh.
func (k *keyIndex) recast(seq uint64, m member, r role) {
	sq := m.subqueue
	if oldest, ok := sq.retry.Min(); ok && sq.ordered {
		k.suspects.Remove(oldest, oldest+1) // until review offers it again
	}
	switch {
	case m.role == roleFresh:
		sq.fresh.Remove(seq, seq+1)
		sq.anchored = false
	case sq.retry.Has(seq):
		sq.retry.Remove(seq, seq+1)
	case m.role != roleNone:
		sq.others--
		k.suspects.Remove(seq, seq+1)
	}
	switch {
	case r == roleRetry || r == roleSuspect && sq.ordered:
		sq.retry.Add(seq, seq+1)
	case r == roleSuspect:
		k.suspects.Add(seq, seq+1)
		sq.others++
	case r == roleBusy:
		sq.others++
	}
	if r == roleNone {
		k.unlist(seq)
	} else {
		k.list(seq, member{sq, r})
	}
	k.review(sq)
}

func (k *keyIndex) list(seq uint64, m member) {
	k.members[seq] = m
	k.known.Add(seq, seq+1)
	k.crowded = k.crowded || len(k.members) > 4*keyBatch
}

func (k *keyIndex) unlist(seq uint64) {
	delete(k.members, seq)
	k.known.Remove(seq, seq+1)
}

// review follows every change of a subqueue. It counts its memory, has it offer
// what it can, and ends it once it is empty.
func (k *keyIndex) review(sq *subqueue) {
	if !sq.anchored {
		if oldest, ok := k.ready.fresh.trim(&sq.fresh); ok {
			k.list(oldest, member{sq, roleFresh})
			sq.anchored = true
		}
	}
	k.bytes -= sq.bytes
	if sq.bytes = 0; sq.anchored {
		sq.bytes = subqueueBytes + sq.fresh.Bytes()
	} else {
		sq.fresh = seqset.Set{}
	}
	k.bytes += sq.bytes
	// It stays full until there is room enough to be worth a read.
	k.full = k.bytes >= k.limit || k.full && k.bytes > k.limit-k.limit/16

	k.offer(sq)
	if !sq.anchored && sq.retry.Len() == 0 && sq.others == 0 {
		if delete(k.subqueues, sq.id); len(k.subqueues) == 0 && k.crowded {
			k.subqueues, k.members, k.crowded = nil, nil, false
		}
	}
}

// offer puts a subqueue in the line for its next message, if that may go now.
func (k *keyIndex) offer(sq *subqueue) {
	seq, retry := sq.retry.Min()
	if !retry {
		seq, _ = sq.fresh.Min()
	}
	switch round := &k.rounds[k.priorities.of(seq)]; {
	case !retry && !sq.anchored, sq.ordered && sq.others > 0:
		sq.join(nil)
	case retry && sq.ordered && k.members[seq].role == roleSuspect:
		k.suspects.Add(seq, seq+1)
		sq.join(nil)
	case k.fair:
		sq.join(round)
	default:
		sq.join(round)
		round.rank(sq, seq, retry)
	}
}

// KeysFull reports whether any messages wait unsorted for want of memory.
func (q *Queue) KeysFull() bool {
	if k := q.keys; k != nil && k.full {
		_, unsorted := k.oldestAhead()
		return unsorted
	}
	return false
}
