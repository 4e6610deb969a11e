package queue

import (
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// This file has how a queue learns keys. They come with their messages while it
// has all the earlier ones. Otherwise, as after a start, it asks for them.

const (
	// keyBatch is the most keys that a queue asks for at once.
	keyBatch = 1024

	// shortPause is how long deliveries wait for the keys of a backlog, and MaxPause
	// how long if only one key is known, as in a flood. After that the keys that
	// are known take turns, while the rest are read.
	shortPause = int64(500 * time.Millisecond)
	MaxPause   = int64(3 * time.Second)
)

// A pause holds deliveries back until the keys of a backlog are known, so that
// a key at its end loses no turns to a flood at its start. Later messages do
// not prolong it.
type pause struct {
	end   uint64 // of the backlog
	began int64  // 0 if there is no backlog
}

// oldestAhead returns the oldest fresh message that is in no subqueue, urgent ones aside.
func (k *keyIndex) oldestAhead() (uint64, bool) { return k.ready.fresh.trim(&k.ahead) }

// takesMore reports whether more fresh messages should be sorted into subqueues.
// Without fairness or priorities, it is enough that some subqueues are free to go.
func (k *keyIndex) takesMore(enough int) bool {
	return !k.full && (k.fair || !k.priorities.empty() || k.rounds[normal].len < enough)
}

// holds reports whether deliveries must wait for keys.
func (k *keyIndex) holds(now int64, cursor uint64) bool {
	oldest, unknown := k.oldestAhead()
	if !unknown {
		k.pause = pause{}
	} else if k.pause.began == 0 {
		k.pause = pause{end: cursor, began: now}
	}
	longest := shortPause
	if len(k.subqueues) <= 1 {
		longest = MaxPause
	}
	return k.urgent.Len() > 0 || oldest < k.pause.end && now-k.pause.began < longest && k.takesMore(keyBatch/2)
}

// WantsKeys reports whether WantedKeys would return any.
func (q *Queue) WantsKeys() bool {
	k := q.keys
	if k == nil {
		return false
	}
	_, unknown := k.oldestAhead()
	return k.urgent.Len() > 0 || unknown && k.takesMore(keyBatch/2)
}

// WantedKeys returns the next messages whose keys the rules need, in order.
// Until SetKey has had them, Take may deliver nothing.
func (q *Queue) WantedKeys() (runs []Run) {
	if !q.WantsKeys() {
		return nil
	}
	next := q.keys.urgent.Next
	if q.keys.urgent.Len() == 0 {
		next = q.keys.nextAhead
	}
	for from, left := uint64(0), keyBatch; left > 0; {
		first, end, ok := next(from)
		if !ok {
			break
		}
		count := int(min(end-first, uint64(left)))
		runs = append(runs, Run{First: first, Count: count})
		from, left = end, left-count
	}
	return runs
}

// nextAhead returns the first run at or after from that is in ahead, is fresh
// and has one level.
func (k *keyIndex) nextAhead(from uint64) (first, end uint64, ok bool) {
	for {
		aheadFirst, aheadEnd, ok := k.ahead.Next(from)
		if !ok {
			return 0, 0, false
		}
		if first, end, ok = k.ready.fresh.next(aheadFirst); !ok || first < aheadEnd {
			return first, min(end, aheadEnd), ok
		}
		from = first
	}
}

// SetKey gives the key of the messages in [first, end). The queue keeps it for
// those that it wants, or soon would.
func (q *Queue) SetKey(first, end uint64, key Key) {
	k := q.keys
	if k == nil {
		return
	}
	for seq := range members(k.urgent.Ranges(first, end)) {
		k.learnUrgent(seq, key)
	}
	k.urgent.Remove(first, end)
	for k.takesMore(2 * keyBatch) {
		oldest, ok := k.oldestAhead()
		if !ok || oldest < first || oldest >= end {
			return
		}
		_, stop, _ := k.nextAhead(oldest)
		stop = min(stop, end)
		k.ahead.Remove(oldest, stop)
		k.addFresh(k.subqueue(k.subqueueID(key, k.priorities.of(oldest))), oldest, stop)
	}
}

// learnUrgent puts a message in its subqueue, whatever memory that takes. But a
// fresh one that no message in the subqueue would overtake can wait in ahead.
func (k *keyIndex) learnUrgent(seq uint64, key Key) {
	lv := k.priorities.of(seq)
	id, ordered := k.subqueueID(key, lv)
	if r := k.ready.role(seq, lv); r != roleFresh {
		k.recast(seq, member{subqueue: k.subqueue(id, ordered)}, r)
	} else if sq := k.subqueues[id]; sq != nil && hasAfter(&sq.fresh, seq) {
		k.addFresh(sq, seq, seq+1)
	} else {
		k.ahead.Add(seq, seq+1)
	}
}

func hasAfter(set *seqset.Set, seq uint64) bool {
	last, ok := set.Max()
	return ok && last > seq
}
