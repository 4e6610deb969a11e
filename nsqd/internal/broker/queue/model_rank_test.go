package queue

import (
	"maps"
	"slices"
)

// A modelLane is messages among which first deliveries are in order.
type modelLane struct {
	key   Key
	level level
}

// A ranking is the model's account of whose turn it is.
type ranking struct {
	levelOf, saved map[uint64]level // saved is what the journal has

	passed   [levels]int                      // deliveries in a row that have passed over a level
	served   [levels]int                      // the count of deliveries at a level's last, if it has had one
	passedBy map[modelLane]map[modelLane]bool // for a lane that waits, those that have had a turn meanwhile
	count    int
}

func (r *ranking) forgetTurns() { *r = ranking{levelOf: r.levelOf, saved: r.saved} }

func (m *model) laneOf(seq uint64) modelLane {
	switch {
	case m.rules.Order == Strict:
		return modelLane{}
	case m.rules.Order == ByKey || m.rules.Fair:
		return modelLane{modelKey(seq), m.rank.levelOf[seq]}
	}
	return modelLane{level: m.rank.levelOf[seq]}
}

// waitingLanes returns the lanes that have a message to offer, and forgets how
// long the others had waited.
func (m *model) waitingLanes(offered []uint64) (lanes map[modelLane]bool, waits [levels]bool) {
	lanes = map[modelLane]bool{}
	for _, seq := range offered {
		lane := m.laneOf(seq)
		lanes[lane], waits[lane.level] = true, true
	}
	maps.DeleteFunc(m.rank.passedBy, func(lane modelLane, _ map[modelLane]bool) bool { return !lanes[lane] })
	for lv := range levels {
		if !waits[lv] {
			m.rank.passed[lv] = 0
		}
	}
	return lanes, waits
}

// checkTurn checks a delivery against priorities and fairness.
func (m *model) checkTurn(seq uint64, fresh, retries []uint64) {
	if m.rules.Order == Strict {
		return
	}
	r, lane := &m.rank, m.laneOf(seq)
	lanes, waits := m.waitingLanes(slices.Concat(fresh, retries))
	r.count++
	if last := r.served[lane.level]; slices.Contains(waits[:lane.level], true) && last > 0 && r.count-last < maxPassed {
		m.Fatalf("%d passed a higher priority, %d deliveries after the last of its own", seq, r.count-last)
	}
	r.served[lane.level], r.passed[lane.level] = r.count, 0
	for lv := range levels {
		if !waits[lv] || lv == lane.level {
			continue
		}
		if r.passed[lv]++; r.passed[lv] > maxPassed {
			m.Fatalf("%d is the tenth delivery in a row to pass over level %d", seq, lv)
		}
	}

	if r.passedBy == nil {
		r.passedBy = map[modelLane]map[modelLane]bool{}
	}
	delete(r.passedBy, lane)
	for other := range lanes {
		if !m.rules.Fair || other == lane || other.level != lane.level {
			continue
		}
		if r.passedBy[other][lane] {
			m.Fatalf("%d is the second turn of %v while %v waits", seq, lane, other)
		}
		if r.passedBy[other] == nil {
			r.passedBy[other] = map[modelLane]bool{}
		}
		r.passedBy[other][lane] = true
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
	used, bytes := map[*lane]bool{}, 0
	for seq, member := range k.members {
		if used[member.lane] = true; m.msgs[seq] == nil || k.lanes[member.lane.id] != member.lane {
			m.Fatalf("%d is a member, though it or its lane is gone", seq)
		}
	}
	for _, l := range k.lanes {
		bytes += l.bytes
	}
	if len(used) != len(k.lanes) || k.known.Len() != len(k.members) || bytes != k.bytes {
		m.Fatalf("%d of %d lanes are used, %d of %d members are known, and %d bytes count as %d",
			len(used), len(k.lanes), k.known.Len(), len(k.members), bytes, k.bytes)
	}
}
