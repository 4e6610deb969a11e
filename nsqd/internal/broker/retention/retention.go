// Package retention decides which of a topic's segments to seal, free or thin,
// and when to look again. It does no I/O and reads no clock.
package retention

import (
	"cmp"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

const (
	// The active segment is sealed, to be freed or thinned, once the topic has
	// been quiet for quietAfter, if it has quietBytes or more.
	quietAfter = 2 * time.Second
	quietBytes = 64 << 10

	// FloodBytes is the size at which a segment is sealed if its consumers keep
	// up. The kernel then reuses the same few pages of its cache, which costs
	// far less than finding fresh ones.
	FloodBytes = 16 << 20

	// A segment is thinned once no more than one message in sparseRatio has
	// been needed for sparseFor: long enough for a consumer to pass through.
	sparseRatio = 8
	sparseFor   = 3 * time.Second
	// One is thinned at a time, so that the topic's other changes get their turn.
	thinEvery = 100 * time.Millisecond
)

// A Segment is one of a topic's, with what its channels need of it.
type Segment struct {
	diskqueue.Segment
	// Needed is at least the number of its messages below the horizon that some
	// channel has not finished, and zero only if there are none.
	Needed int
}

func (s Segment) sparse() bool { return s.Needed*sparseRatio <= s.Count }

// A Topic is all that a plan depends on.
type Topic struct {
	Segments []Segment // oldest first
	// Horizon is the sequence from which on any message may yet be needed.
	Horizon uint64
	// Flowing says that new messages go to channels at once.
	Flowing bool
	// LastPublish is on the steady clock.
	LastPublish int64

	Retention, SegmentAge, MaxAge time.Duration
}

// A Plan is what to do now.
type Plan struct {
	// Seal comes alone: seal the active segment, and plan again.
	Seal bool
	// Free has the segments that nobody needs, and Thin at most one that is
	// worth rewriting with only the messages that are needed.
	Free, Thin []Segment
	// Again, unless zero, is how soon time alone will bring more work.
	Again time.Duration
}

// A Planner makes the plans of one topic. The zero value is usable.
type Planner struct {
	sparseSince map[uint64]int64 // by segment, on the steady clock
}

// Plan takes the steady time now, and the wall clock's.
func (p *Planner) Plan(t *Topic, now, wall int64) (plan Plan) {
	if n := len(t.Segments); n > 0 && plan.sealIsDue(t, t.Segments[n-1], now, wall) {
		return Plan{Seal: true}
	}
	var sparseSince map[uint64]int64
	for _, s := range t.Segments {
		if !s.Sealed || s.End > t.Horizon {
			break
		}
		switch {
		case !s.sparse() || !plan.hasPassed(wall, s.Newest, t.Retention):
		case s.Needed == 0:
			plan.Free = append(plan.Free, s)
		default:
			if sparseSince == nil {
				sparseSince = make(map[uint64]int64)
			}
			sparseSince[s.First] = cmp.Or(p.sparseSince[s.First], now)
			if plan.hasPassed(now, sparseSince[s.First], sparseFor) && plan.Thin == nil {
				plan.Thin = []Segment{s}
				plan.lookAgainIn(thinEvery)
			}
		}
	}
	p.sparseSince = sparseSince
	return plan
}

// sealIsDue reports whether s is active, and either old or about to be freed
// for the most part.
func (p *Plan) sealIsDue(t *Topic, s Segment, now, wall int64) bool {
	if s.Sealed || s.Count == 0 {
		return false
	}
	age := t.SegmentAge
	if t.MaxAge > 0 {
		age = min(age, max(t.MaxAge, t.Retention))
	}
	return age > 0 && p.hasPassed(wall, s.Oldest, age) ||
		s.Bytes >= FloodBytes && t.Retention == 0 && t.Flowing && s.Needed*2 <= s.Count ||
		s.Bytes >= quietBytes && s.End <= t.Horizon && s.sparse() &&
			p.hasPassed(now, t.LastPublish, quietAfter) && p.hasPassed(wall, s.Newest, t.Retention)
}

// hasPassed reports whether d has passed since a time on now's clock. If not,
// the plan looks again when it has. A zero duration has always passed, even if
// the clock has stepped back.
func (p *Plan) hasPassed(now, since int64, d time.Duration) bool {
	wait := time.Duration(job.Later(since, d) - now)
	if wait <= 0 || d == 0 {
		return true
	}
	p.lookAgainIn(wait)
	return false
}

func (p *Plan) lookAgainIn(d time.Duration) { p.Again = min(cmp.Or(p.Again, d), d) }
