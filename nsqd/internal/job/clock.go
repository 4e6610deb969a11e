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
	return &Clock{wall: wall, start: time.Now(), base: wall().UnixNano()}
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
	return c.wall().Add(time.Duration(steady - c.Now()))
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
