package broker_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
)

// It is not parallel, as it counts the whole process's allocations.
func TestMakingAChannelCopiesNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		must(t, n.start())
		topic, err := n.CreateTopic("t")
		must(t, err)
		allocated := func(from, to int) uint64 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for i := from; i < to; i++ {
				_, err := topic.CreateChannel(fmt.Sprint("c", i, "#ephemeral"))
				must(t, err)
			}
			runtime.ReadMemStats(&after)
			return after.TotalAlloc - before.TotalAlloc
		}
		first := allocated(0, 500)
		allocated(500, 2500)
		if last := allocated(2500, 3000); last > 2*first {
			t.Errorf("the first 500 channels allocated %d bytes, and the last 500 %d", first, last)
		}
	})
}
