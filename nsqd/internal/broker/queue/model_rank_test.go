package queue

import (
	"maps"
	"slices"
)

// A modelSubqueue is messages among which first deliveries are in order.
type modelSubqueue struct {
	key   Key
	level level
}

// A ranking is the model's account of whose turn it is.
type ranking struct {
	levelOf, saved map[uint64]level // saved is what the journal has

	passed   [levels]int                              // deliveries in a row that have passed over a level
	served   [levels]int                              // the count of deliveries at a level's last, if it has had one
	passedBy map[modelSubqueue]map[modelSubqueue]bool // for a subqueue that waits, those that have had a turn meanwhile
	count    int
}

func (r *ranking) forgetTurns() { *r = ranking{levelOf: r.levelOf, saved: r.saved} }

func (m *model) subqueueOf(seq uint64) modelSubqueue {
	switch {
	case m.rules.Order == Strict:
		return modelSubqueue{}
	case m.rules.Order == ByKey || m.rules.Fair:
		return modelSubqueue{modelKey(seq), m.rank.levelOf[seq]}
	}
	return modelSubqueue{level: m.rank.levelOf[seq]}
}

// waitingSubqueues returns the subqueues that have a message to offer, and forgets how
// long the others had waited.
func (m *model) waitingSubqueues(offered []uint64) (subqueues map[modelSubqueue]bool, waits [levels]bool) {
	subqueues = map[modelSubqueue]bool{}
	for _, seq := range offered {
		subqueue := m.subqueueOf(seq)
		subqueues[subqueue], waits[subqueue.level] = true, true
	}
	maps.DeleteFunc(m.rank.passedBy, func(subqueue modelSubqueue, _ map[modelSubqueue]bool) bool { return !subqueues[subqueue] })
	for lv := range levels {
		if !waits[lv] {
			m.rank.passed[lv] = 0
		}
	}
	return subqueues, waits
}

// checkTurn checks a delivery against priorities and fairness.
func (m *model) checkTurn(seq uint64, fresh, retries []uint64) {
	if m.rules.Order == Strict {
		return
	}
	r, subqueue := &m.rank, m.subqueueOf(seq)
	subqueues, waits := m.waitingSubqueues(slices.Concat(fresh, retries))
	r.count++
	if last := r.served[subqueue.level]; slices.Contains(waits[:subqueue.level], true) && last > 0 && r.count-last < maxPassed {
		m.Fatalf("%d passed a higher priority, %d deliveries after the last of its own", seq, r.count-last)
	}
	r.served[subqueue.level], r.passed[subqueue.level] = r.count, 0
	for lv := range levels {
		if !waits[lv] || lv == subqueue.level {
			continue
		}
		if r.passed[lv]++; r.passed[lv] > maxPassed {
			m.Fatalf("%d is the tenth delivery in a row to pass over level %d", seq, lv)
		}
	}

	if r.passedBy == nil {
		r.passedBy = map[modelSubqueue]map[modelSubqueue]bool{}
	}
	delete(r.passedBy, subqueue)
	for other := range subqueues {
		if !m.rules.Fair || other == subqueue || other.level != subqueue.level {
			continue
		}
		if r.passedBy[other][subqueue] {
			m.Fatalf("%d is the second turn of %v while %v waits", seq, subqueue, other)
		}
		if r.passedBy[other] == nil {
			r.passedBy[other] = map[modelSubqueue]bool{}
		}
		r.passedBy[other][subqueue] = true
	}
}

// checkLevels checks that q knows the priority of each of its messages, and of no other.
func (m *model) checkLevels(q *Queue) {
	ranked := 0
	for _, it := range everything(q) {
		got := q.priorities.of(it.Seq)
		if got != m.rank.levelOf[it.Seq] {
			m.Fatalf("%d has level %d, want %d", it.Seq, got, m.rank.levelOf[it.Seq])
		} else if got != normal {
			ranked++
		}
	}
	if got := q.priorities.high.Len() + q.priorities.low.Len(); got != ranked {
		m.Fatalf("%d priorities are kept, want %d", got, ranked)
	}
}

// checkIndex checks that the key index keeps nothing for finished messages, and counts its memory.
func (m *model) checkIndex() {
	k := m.q.keys
	if k == nil {
		return
	}
	used, bytes := map[*subqueue]bool{}, 0
	for seq, member := range k.members {
		if used[member.subqueue] = true; m.msgs[seq] == nil || k.subqueues[member.subqueue.id] != member.subqueue {
			m.Fatalf("%d is a member, though it or its subqueue is gone", seq)
		}
	}
	for _, sq := range k.subqueues {
		bytes += sq.bytes
	}
	if len(used) != len(k.subqueues) || k.known.Len() != len(k.members) || bytes != k.bytes {
		m.Fatalf("%d of %d subqueues are used, %d of %d members are known, and %d bytes count as %d",
			len(used), len(k.subqueues), k.known.Len(), len(k.members), bytes, k.bytes)
	}
}
