package tcp

import "time"

const (
	// gatherPause is how long a pacer waits for a batch to form.
	gatherPause = time.Millisecond
	// A batch up to maxTrickle is small enough to be worth gathering, and a
	// pause that gathers minGathered was worth its delay.
	maxTrickle  = 16
	minGathered = 8
	// Pausing starts after minStreak quick small batches. Each pause that fails
	// doubles that number, maxBackoff times at most.
	minStreak  = 4
	maxBackoff = 8
	// A pause needs spare RDY for roomFactor batches like the last one.
	roomFactor = 4
)

// A pacer decides when to pause, so that a fast trickle of messages
// shares system calls and wake-ups. It never delays a lone message. Where a
// pause gathers little, because the traffic waits on itself as request and
// reply do, it tries ever more rarely.
type pacer struct {
	last    time.Duration // when the previous batch was handled
	streak  int
	backoff int
	paused  bool // since the previous batch
}

// pause records a batch of n, and reports whether to wait gatherPause before
// the next. spare returns the consumer's unused RDY, and is seldom called.
func (p *pacer) pause(now time.Duration, n int, spare func() int) bool {
	quick := now-p.last < gatherPause
	p.last = now
	switch {
	case p.paused && n >= minGathered:
		p.backoff = 0
	case p.paused:
		p.backoff = min(p.backoff+1, maxBackoff)
		p.paused = false
		return false
	case n == 0:
		return false
	case !quick || n > maxTrickle:
		p.streak = 0
		return false
	default:
		if p.streak++; p.streak < minStreak<<p.backoff {
			return false
		}
	}
	p.streak = 0
	p.paused = spare() >= roomFactor*max(n, maxTrickle)
	return p.paused
}
