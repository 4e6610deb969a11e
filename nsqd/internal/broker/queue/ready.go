package queue

import "github.com/millrace/millrace/nsqd/internal/storage/seqset"

// A role is how a message bears on the order of deliveries.
type role uint8

const (
	roleNone    role = iota // finished, or published with a delay and not yet due
	roleBusy                // in flight, dying or a deferred retry: under an order it blocks others
	roleRetry               // ready, and under an order ahead of the fresh ones
	roleSuspect             // as roleRetry, but it goes alone
	roleFresh               // ready for its first delivery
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

// readySets holds messages that can be delivered, order permitting.
type readySets struct {
	fresh, retry byLevel
	suspect      seqset.Set // retries that must go alone, whatever their level; see suspect.go
}

func (r *readySets) len() int { return r.fresh.len() + r.retry.len() + r.suspect.Len() }

// of returns the set for messages in a role that is ready.
func (r *readySets) of(role role, lv level) *seqset.Set {
	switch role {
	case roleFresh:
		return &r.fresh[lv]
	case roleRetry:
		return &r.retry[lv]
	}
	return &r.suspect
}

// role returns that of a message which has one.
func (r *readySets) role(seq uint64, lv level) role {
	for _, role := range [...]role{roleFresh, roleRetry, roleSuspect} {
		if r.of(role, lv).Has(seq) {
			return role
		}
	}
	return roleBusy
}

func (r *readySets) count(first, end uint64) int {
	n := r.suspect.Count(first, end)
	for lv := range levels {
		n += r.fresh[lv].Count(first, end) + r.retry[lv].Count(first, end)
	}
	return n
}

func (r *readySets) remove(first, end uint64) {
	r.fresh.remove(first, end)
	r.retry.remove(first, end)
	r.suspect.Remove(first, end)
}

// next returns the first run of any of the sets at or after from.
func (r *readySets) next(from uint64) (first, end uint64, ok bool) {
	return firstRun(from, &r.fresh[high], &r.fresh[normal], &r.fresh[low], &r.retry[high], &r.retry[normal], &r.retry[low], &r.suspect)
}

// byLevel is a set of messages, divided by their level.
type byLevel [levels]seqset.Set

func (b *byLevel) len() int { return b[high].Len() + b[normal].Len() + b[low].Len() }

func (b *byLevel) remove(first, end uint64) {
	for lv := range b {
		b[lv].Remove(first, end)
	}
}

// next returns the first run of one level at or after from.
func (b *byLevel) next(from uint64) (first, end uint64, ok bool) {
	return firstRun(from, &b[high], &b[normal], &b[low])
}

// min returns the oldest member and its level, if there is one.
func (b *byLevel) min() (oldest uint64, its level, ok bool) {
	for lv := range levels {
		if seq, found := b[lv].Min(); found && (!ok || seq < oldest) {
			oldest, its, ok = seq, lv, true
		}
	}
	return oldest, its, ok
}

// trim removes from the start of set what is not in b, and returns the oldest
// member that is left, if any is.
func (b *byLevel) trim(set *seqset.Set) (uint64, bool) {
	for {
		seq, ok := set.Min()
		if !ok || b[normal].Has(seq) || b[high].Has(seq) || b[low].Has(seq) {
			return seq, ok
		}
		next, _, ok := b.next(seq)
		if !ok {
			next = seqset.Limit
		}
		set.Remove(seq, next)
	}
}

// firstRun returns the first run at or after from, among disjoint sets.
func firstRun(from uint64, sets ...*seqset.Set) (first, end uint64, ok bool) {
	for _, set := range sets {
		if set.Len() == 0 {
			continue
		}
		if f, e, found := set.Next(from); found && (!ok || f < first) {
			first, end, ok = f, e, true
		}
	}
	return first, end, ok
}
