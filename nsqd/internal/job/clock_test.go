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
