package client

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"
)

// A member is a node that a pool knows. The pool's mu guards it.
type member struct {
	listing
	address string // for TCP; also its name in the hash

	// link is closed when an answer is late. patient never is: it has the
	// publishes that can go nowhere else, which a new connection would only
	// repeat, or let overtake each other.
	link, patient *link
	restUntil     time.Time // after a failure
	credit        int64     // for byWeight
}

func (m *member) hangUp(cause error) {
	for _, l := range []*link{m.link, m.patient} {
		if l != nil {
			l.fail(cause)
		}
	}
}

// reluctance ranks members for a publish. Even the worst is tried in the end,
// since what the pool knows of it may be out of date.
//
// For a publish that stays with its node, a failure is no reason to go elsewhere.
func (m *member) reluctance(now time.Time, stays bool) int {
	switch {
	case m.Draining:
		return 2
	case !stays && now.Before(m.restUntil):
		return 1
	}
	return 0
}

// fittest appends to dst the members that may take pub and have the least reluctance.
func fittest(dst, members []*member, now time.Time, pub *publish) []*member {
	least := math.MaxInt
	for _, m := range members {
		r := m.reluctance(now, pub.stays)
		if r > least || !pub.mayGoTo(m) {
			continue
		}
		if r < least {
			least, dst = r, dst[:0]
		}
		dst = append(dst, m)
	}
	return dst
}

// byWeight is smooth weighted round robin: over a cycle, each member is chosen
// as often as its weight, and its turns are spread out.
func byWeight(members []*member) *member {
	best, total := members[0], int64(0)
	for _, m := range members {
		m.credit += m.Weight
		total += m.Weight
		if m.credit > best.credit {
			best = m
		}
	}
	best.credit -= total
	return best
}

// byKey is weighted rendezvous hashing. Members are sorted by address, so the
// lowest address wins a tie.
func byKey(members []*member, key string) *member {
	best, most := members[0], 0.0
	for _, m := range members {
		if s := score(m.address, m.Weight, key); s > most {
			best, most = m, s
		}
	}
	return best
}

// score is specified in docs/client.md. Producers in other languages, and older
// ones, must agree with it, so it can never change.
func score(address string, weight int64, key string) float64 {
	sum := sha256.Sum256([]byte(address + "\n" + key))
	u := (float64(binary.BigEndian.Uint64(sum[:])>>12) + 0.5) / (1 << 52)
	return -float64(weight) / math.Log(u)
}
