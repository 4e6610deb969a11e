package job

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestSuspensionBetweenTwoClocksShiftsNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		suspend := true
		c := NewClock(func() time.Time {
			if suspend {
				suspend = false
				time.Sleep(time.Second)
				defer time.Sleep(time.Second)
			}
			return time.Now()
		})
		if c.Now() != c.Wall() {
			t.Errorf("the steady clock starts %v from the wall clock", time.Duration(c.Now()-c.Wall()))
		}
		due, want := Later(c.Now(), time.Hour), time.Now().Add(time.Hour)
		suspend = true
		if got := c.ToWall(due); !got.Equal(want) {
			t.Errorf("ToWall is %v off", got.Sub(want))
		}
	})
}

func TestFromWallGivesOneTimeOneResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delay, step time.Duration
		c := NewClock(func() time.Time {
			time.Sleep(delay)
			return time.Now().Add(step)
		})
		at := time.Now().Add(time.Hour)
		for _, step = range []time.Duration{0, time.Minute} {
			for _, delay = range []time.Duration{0, time.Microsecond, together - 1} {
				if got, want := c.FromWall(at), at.Add(-step).UnixNano(); got != want {
					t.Errorf("after a step of %v, a reading of %v is %v off", step, delay, time.Duration(got-want))
				}
			}
		}
	})
}
