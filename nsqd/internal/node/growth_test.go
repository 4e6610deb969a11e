package node_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
)

// allocated returns the bytes that f allocates for the numbers in [from, to). It
// counts the whole process's, so its callers are not parallel.
func allocated(from, to int, f func(i int)) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i := from; i < to; i++ {
		f(i)
	}
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestMakingAChannelCopiesNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newMachine(t)
		must(t, n.start())
		topic, err := n.CreateTopic("t")
		must(t, err)
		create := func(i int) {
			_, err := topic.CreateChannel(fmt.Sprint("c", i, "#ephemeral"))
			must(t, err)
		}
		first := allocated(0, 500, create)
		allocated(500, 2500, create)
		if last := allocated(2500, 3000, create); last > 2*first {
			t.Errorf("the first 500 channels allocated %d bytes, and the last 500 %d", first, last)
		}
	})
}

func TestDeletingAChannelListsNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newMachine(t)
		must(t, n.start())
		topic, err := n.CreateTopic("t")
		must(t, err)
		for i := range 501 {
			_, err := topic.CreateChannel(fmt.Sprint("c", i))
			must(t, err)
		}
		remove := func(i int) { must(t, topic.DeleteChannel(fmt.Sprint("c", i))) }
		first := allocated(0, 50, remove)
		allocated(50, 450, remove)
		if last := allocated(450, 500, remove); first > 3*last {
			t.Errorf("deleting the first 50 channels allocated %d bytes, and the last 50 %d", first, last)
		}
	})
}
