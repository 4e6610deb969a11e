package volume

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
)

const (
	syncTime = 200 * time.Microsecond
	playTime = time.Second
)

// A slowLog has publishes share syncs as a lane does.
type slowLog struct {
	syncing  job.Mutex
	gatherer gatherer
	mu       sync.Mutex
	next     *group
}

func (l *slowLog) publish() {
	l.mu.Lock()
	if l.next == nil {
		l.next = newGroup(nil)
	}
	g := l.next
	l.gatherer.join()
	l.mu.Unlock()
	_ = g.once(func() error {
		l.syncing.Lock()
		defer l.syncing.Unlock()
		return l.gatherer.run(func() error {
			l.mu.Lock()
			l.next = nil
			l.mu.Unlock()
			time.Sleep(syncTime)
			return nil
		})
	})
}

// meanWaits plays publishers that each take some time to send again, and returns
// how long each waited for an answer.
func meanWaits(t *testing.T, roundTrips ...time.Duration) []time.Duration {
	waits := make([]time.Duration, len(roundTrips))
	synctest.Test(t, func(*testing.T) {
		var (
			log        slowLog
			publishers sync.WaitGroup
		)
		for i, roundTrip := range roundTrips {
			publishers.Go(func() {
				var n time.Duration
				time.Sleep(time.Duration(i) * time.Microsecond)
				start := time.Now()
				for ; time.Since(start) < playTime; n++ {
					time.Sleep(roundTrip)
					log.publish()
				}
				waits[i] = time.Since(start)/n - roundTrip
			})
		}
		publishers.Wait()
	})
	return waits
}

func TestLonePublisherWaitsForOneSync(t *testing.T) {
	if got := meanWaits(t, syncTime/4)[0]; got != syncTime {
		t.Errorf("waited %v", got)
	}
}

func TestPublishAfterABurstWaitsForOneSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			log   slowLog
			burst sync.WaitGroup
		)
		for range 8 {
			burst.Go(log.publish)
		}
		burst.Wait()
		time.Sleep(time.Second)
		start := time.Now()
		if log.publish(); time.Since(start) != syncTime {
			t.Errorf("waited %v", time.Since(start))
		}
	})
}

func TestNearPublishersShareEverySync(t *testing.T) {
	const near = syncTime / 10
	if waits := meanWaits(t, near, near, 2*near, 3*near); slices.Max(waits) > syncTime+3*near {
		t.Errorf("waited %v", waits)
	}
}

func TestFarPublisherDoesNotSetThePace(t *testing.T) {
	for _, far := range []time.Duration{3 * syncTime, 10 * syncTime, 100 * syncTime} {
		if waits := meanWaits(t, syncTime/10, far); waits[0] > syncTime*3/2 || waits[1] > 2*syncTime {
			t.Errorf("with a round trip of %v, they waited %v", far, waits)
		}
	}
}

func TestSteadyStreamIsNotHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			log       slowLog
			publishes sync.WaitGroup
			waits     = make([]time.Duration, 5000)
		)
		for i := range waits {
			time.Sleep(syncTime / 7)
			publishes.Go(func() {
				start := time.Now()
				log.publish()
				waits[i] = time.Since(start)
			})
		}
		publishes.Wait()
		slices.Sort(waits)
		if median, longest := waits[len(waits)/2], waits[len(waits)-1]; median > 2*syncTime || longest > (maxAwaited+2)*syncTime {
			t.Errorf("the median wait was %v, and the longest %v", median, longest)
		}
	})
}
