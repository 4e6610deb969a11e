package job

import (
	"math"
	"time"
)

// A Clock tells two times, both in Unix nanoseconds. The steady one starts at
// the wall clock's time and never steps, so deadlines hold whatever happens to
// that. The wall clock stamps messages and ages them.
type Clock struct {
	wall  func() time.Time
	start time.Time
	base  int64
}

// NewClock returns a Clock that reads the wall clock from wall.
func NewClock(wall func() time.Time) *Clock {
	start, now := readTogether(wall)
	return &Clock{wall: wall, start: start, base: now.UnixNano()}
}

// together is how far apart two readings of one moment may be.
const together = time.Millisecond

// readTogether reads the monotonic clock and wall at one moment. A thread that is
// suspended between the two would shift every time converted by them, so it tries again.
func readTogether(wall func() time.Time) (monotonic, now time.Time) {
	const tries = 3
	for range tries {
		if monotonic, now = time.Now(), wall(); time.Since(monotonic) < together {
			break
		}
	}
	return monotonic, now
}

// Now reads the steady clock.
func (c *Clock) Now() int64 { return c.base + int64(time.Since(c.start)) }

// Wall reads the wall clock.
func (c *Clock) Wall() int64 { return c.wall().UnixNano() }

// ToWall converts a steady time for people and other nodes. Zero stays zero.
func (c *Clock) ToWall(steady int64) time.Time {
	if steady == 0 {
		return time.Time{}
	}
	monotonic, now := readTogether(c.wall)
	return now.Add(time.Duration(steady-c.base) - monotonic.Sub(c.start))
}

// FromWall undoes ToWall, for a time that Unix nanoseconds can hold. One time has
// one result unless the wall clock steps, so messages that share it keep their order.
func (c *Clock) FromWall(t time.Time) int64 {
	monotonic, now := readTogether(c.wall)
	stepped := time.Duration(now.UnixNano()-c.base) - monotonic.Sub(c.start)
	return Later(t.UnixNano(), -stepped.Round(2*together))
}

// Until returns how long it is until t by the wall clock. It saturates where
// t.UnixNano would overflow.
func (c *Clock) Until(t time.Time) time.Duration { return t.Sub(c.wall()) }

// Later returns t+d, or the end of time if that is sooner.
func Later(t int64, d time.Duration) int64 {
	if int64(d) > math.MaxInt64-t {
		return math.MaxInt64
	}
	return t + int64(d)
}
