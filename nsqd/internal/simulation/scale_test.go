package simulation

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// undisturbed runs f on a broker to which nothing happens.
func undisturbed(t *testing.T, f func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, false, fault{at: math.MaxInt})
		defer w.halt(killed, 0)
		w.start()
		f(w)
	})
}

func TestTimersAreOnTimeAmongManyChannels(t *testing.T) {
	t.Parallel()
	undisturbed(t, func(w *world) {
		const delay, slack = time.Second, 2 * time.Millisecond
		deferred := &broker.PublishOptions{Defer: delay}
		var quiet []route
		for i := range 600 {
			quiet = append(quiet, route{"quiet", fmt.Sprint("c", i)})
		}
		busy, fresh := route{"busy", "c"}, route{"fresh", "c"}
		w.create(append(quiet, busy)...)

		w.publish(1, 0, deferred, "quiet", quiet...)
		w.create(fresh)
		w.publish(1, 0, deferred, "fresh", fresh)
		for range 100 {
			w.publish(5, 0, &broker.PublishOptions{Defer: slack}, "busy", busy)
			w.wait((delay - slack) / 100)
			w.consume(busy, all, w.finish)
		}

		expectDepths := func(want int64) {
			for _, topic := range []string{"quiet", "fresh"} {
				for _, c := range w.broker.Stats(broker.StatsFilter{Topic: topic})[0].Channels {
					if c.Depth != want || c.Deferred != 1-want {
						w.failf("%s/%s has %d ready and %d deferred, want %d ready", topic, c.Name, c.Depth, c.Deferred, want)
					}
				}
			}
		}
		expectDepths(0)
		w.wait(2 * slack)
		expectDepths(1)
	})
}

func TestThousandsOfRollovers(t *testing.T) {
	t.Parallel()
	undisturbed(t, func(w *world) {
		const rollovers = 2000
		r, before, finished := route{"t", "c"}, w.fs.Used(), 0
		w.create(r)
		for range rollovers {
			w.publish(1, segmentBytes/2, nil, "t", r)
			w.consume(r, all, func(k *node.Consumer, d delivery) { finished++; w.finish(k, d) })
			w.wait(10 * time.Millisecond)
		}
		w.wait(5 * time.Second)

		removed := 0
		for _, op := range w.ops {
			if op.Kind == faultfs.Remove && strings.HasSuffix(op.Name, ".seg") {
				removed++
			}
		}
		if grown := w.fs.Used() - before; finished != rollovers || removed < rollovers-1 || grown > 64<<10 || w.log.hasError() {
			w.failf("%d messages finished, %d segments removed, and %d bytes left", finished, removed, grown)
		}
	})
}
