package field

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestKillLosesNothingThatGotOK(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t, "--max-bytes-per-file=16384")
	node.Create(t, "t", "c")
	holder := node.Subscribe(t, "t", "c", 10)

	producer, answered := node.Producer(t, nil), make(chan []string, 1)
	go func() {
		var bodies []string
		for {
			body := fmt.Sprint("message ", len(bodies))
			if producer.Publish("t", []byte(body)) != nil {
				answered <- bodies
				return
			}
			bodies = append(bodies, body)
		}
	}()
	for range 10 {
		holder.Message()
	}
	rig.Until(t, "there is a backlog", func() bool { return node.Channel(t, "t", "c").Int("depth") >= 500 })
	node.Kill()
	bodies := <-answered

	node.Restart(t)
	node.Consume(t, "t", "c", nil).Await(t, bodies...)
}

const (
	delay = 2 * time.Second
	// clockSlack allows for two processes reading the clock a moment apart.
	clockSlack = 250 * time.Millisecond
)

func expectNotEarly(t *testing.T, m rig.Message, start time.Time) {
	t.Helper()
	if waited := time.Since(start); waited < delay-clockSlack {
		t.Fatalf("%q came after %v of its %v", m.Body, waited, delay)
	}
}

func TestDelaysOutliveRestarts(t *testing.T) {
	t.Parallel()
	for _, clean := range []bool{true, false} {
		t.Run(fmt.Sprint("clean=", clean), func(t *testing.T) {
			t.Parallel()
			node := rig.Millrace.NSQD(t)
			node.Publish(t, "t", "requeued")
			c := node.Subscribe(t, "t", "c", 1)
			m, start := c.Message(), time.Now()
			c.Send("RDY 0")
			c.Req(m, delay)
			c.Sync()
			rig.Must(t, node.Producer(t, nil).DeferredPublish("t", delay, []byte("deferred")))
			if clean {
				node.Stop(t)
			} else {
				// Its answer shows that the REQ has been written.
				node.Post(t, "/channel/unpause?topic=t&channel=c", "").OK()
			}

			node.Restart(t)
			c = node.Subscribe(t, "t", "c", 2)
			for attempts := map[string]int{"requeued": 2, "deferred": 1}; len(attempts) > 0; {
				m := c.Message()
				expectNotEarly(t, m, start)
				if m.Attempts != attempts[m.Body] {
					t.Fatalf("got %+v, want attempts %v", m, attempts)
				}
				delete(attempts, m.Body)
			}
		})
	}
}

func TestDeferredBacklogWithoutAChannelIsNotEarly(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t, "--mem-queue-size=10")
	bodies, start := rig.Bodies(200), time.Now()
	publisher := node.Dial(t)
	for _, body := range bodies {
		publisher.SendBody(fmt.Sprint("DPUB t ", delay.Milliseconds()), body)
		publisher.Expect("OK")
	}
	c := node.Subscribe(t, "t", "c", len(bodies))
	var got []string
	for range bodies {
		m := c.Message()
		expectNotEarly(t, m, start)
		got = append(got, m.Body)
	}
	rig.ExpectSame(t, got, bodies)
}

func TestSIGTERMUnderLoad(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	bodies := rig.Bodies(2000)
	node.Publish(t, "t", bodies...)
	node.Subscribe(t, "t", "c", 10).Message() // it never answers
	busy := rig.NewConsumer(t, "t", "c", nil, func(*nsq.Message) error {
		time.Sleep(time.Millisecond)
		return nil
	})
	rig.Must(t, busy.ConnectToNSQD(node.TCP))
	rig.Until(t, "the consumer is busy", func() bool { return len(busy.Bodies()) > 0 })
	producer := node.Dial(t)
	producer.Pub("other", "the producer is idle from here on")

	timed(t, "exit after SIGTERM", func() { node.Stop(t) })
	producer.ExpectClosed()
	busy.Stop()

	node.Restart(t)
	rest := node.Consume(t, "t", "c", nil)
	rig.Until(t, "every message has been handled", func() bool {
		handled := slices.Concat(busy.Bodies(), rest.Bodies())
		slices.Sort(handled)
		return slices.Equal(slices.Compact(handled), bodies)
	})
}
