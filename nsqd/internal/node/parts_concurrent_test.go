package node_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/protocol"
)

// A connection reads on one goroutine, and only when woken, and finishes on another.
type connection struct {
	woken   chan struct{}
	evicted atomic.Bool
	// most is the most that it has had unanswered.
	unanswered, most atomic.Int64
}

func (c *connection) Wake() {
	select {
	case c.woken <- struct{}{}:
	default:
	}
}
func (c *connection) Evict()                  { c.evicted.Store(true) }
func (c *connection) Info() broker.ClientInfo { return broker.ClientInfo{} }

// A tally counts deliveries by body.
type tally struct {
	mu    sync.Mutex
	count map[string]int
}

func (y *tally) add(body []byte) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.count[string(body)]++
}

func (y *tally) totals() (bodies, deliveries int) {
	y.mu.Lock()
	defer y.mu.Unlock()
	for _, n := range y.count {
		deliveries += n
	}
	return len(y.count), deliveries
}

// connect consumes t/x until the test ends, and takes delay over each message.
func connect(t *testing.T, n *node.Node, ready int, delay time.Duration, got *tally) *connection {
	c := &connection{woken: make(chan struct{}, 1)}
	k, err := n.Subscribe("t", "x", broker.ConsumerOptions{Peer: c})
	must(t, err)
	ids := make(chan protocol.ID, 1000)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		defer close(ids)
		for {
			select {
			case <-t.Context().Done():
				return
			case <-c.woken:
			}
			for again := true; again; {
				again, _ = k.Deliver(func(m *broker.Message) error { // fails only if this does
					got.add(m.Body)
					c.most.Store(max(c.most.Load(), c.unanswered.Add(1)))
					ids <- m.ID
					return nil
				})
			}
		}
	})
	running.Go(func() {
		for id := range ids {
			time.Sleep(delay)
			c.unanswered.Add(-1)
			k.Finish([]protocol.ID{id}, nil)
		}
	})
	k.SetReady(ready)
	return c
}

func TestPartsKeepToTheReadyCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const each = 300
		s, got := newScript(t), &tally{count: map[string]int{}}
		s.run("option SyncEvery=2500")
		publish := func(prefix string) {
			for i := range each {
				if err := s.publish("t", nil, fmt.Sprint(prefix, i)).Err; err != nil {
					t.Error(err)
				}
			}
		}
		for _, id := range []string{"a", "b"} {
			s.run("create t/x")
			publish(id)
			s.run("set-aside " + id)
		}
		s.run("create t/x; attach a; attach b")
		connections := map[int]*connection{1: connect(t, s.Node, 1, 0, got), 7: connect(t, s.Node, 7, 0, got)}
		publish("c")
		synctest.Wait()
		if bodies, deliveries := got.totals(); bodies != 3*each || deliveries != bodies {
			t.Errorf("%d deliveries of %d messages, want %d of each", deliveries, bodies, 3*each)
		}
		for ready, c := range connections {
			if most := c.most.Load(); most > int64(ready) {
				t.Errorf("%d in flight with RDY %d", most, ready)
			}
		}
	})
}

// TestPartsComeAndGo has two nodes consume without a break, while a third keeps
// stopping, and the policy keeps moving their publishes from one part to another.
func TestPartsComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rounds, each = 4, 30
		s, got := newScript(t), &tally{count: map[string]int{}}
		s.run(`nodes a b c; everywhere t {"replicas":3}; create t/x; on b; create t/x; on c; create t/x`)
		var (
			workers     sync.WaitGroup
			stored      atomic.Int64
			connections []*connection
		)
		publish := func(m *machine, body string) {
			if m.publish("t", &broker.PublishOptions{Dedup: body}, body).Err == nil {
				stored.Add(1)
			}
		}
		for _, name := range []string{"b", "c"} {
			m := s.network.machines[name]
			connections = append(connections, connect(t, m.Node, 2, 100*time.Millisecond, got))
			workers.Go(func() {
				for i := range rounds * each {
					publish(m, fmt.Sprint(name, i))
					m.Stats(broker.StatsFilter{Clients: true})
					time.Sleep(500 * time.Millisecond)
				}
			})
		}
		for round := range rounds {
			s.run("on a")
			for i := range each {
				publish(s.machine, fmt.Sprint("a", round, "-", i))
			}
			s.run(fmt.Sprintf(`down a; on b; policy t {"replicas":%d}; sleep 2s; on a; sleep 13s`, 1+round%2*2))
		}
		workers.Wait()
		s.run("down a; sleep 1m")

		const want = 3 * rounds * each
		if bodies, _ := got.totals(); bodies != want || stored.Load() != want {
			t.Errorf("of %d messages, %d were stored and %d arrived", want, stored.Load(), bodies)
		}
		for _, c := range connections {
			if c.evicted.Load() {
				t.Error("a connection was closed")
			}
		}
		s.run("on b; stat t/x Depth=0 InFlight=0; deleted; on c; stat t/x Depth=0 InFlight=0; deleted")
	})
}
