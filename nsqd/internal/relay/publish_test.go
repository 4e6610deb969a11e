package relay_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
)

func TestEveryNodeIsADoor(t *testing.T) {
	withHome(t, func(c *cluster) {
		k := c.subscribe(c.nodes[3], 1)
		first := c.nodes[1].publish(topic, "once", &broker.PublishOptions{Dedup: "\xff id"})
		for _, m := range c.nodes {
			if p := m.publish(topic, "twice", &broker.PublishOptions{Dedup: "\xff id"}); p.Err != nil || !p.Duplicate || p.ID != first.ID {
				c.Errorf("on %s got %+v, after %+v", m.name, p, first)
			}
			c.must(m.publish(topic, m.name, nil).Err)
		}
		c.must(c.nodes[1].publish(topic, "staged", &broker.PublishOptions{Prepare: "t"}).Err)
		c.must(c.nodes[3].publish(topic, "", &broker.PublishOptions{Commit: "t"}).Err)
		if depth := c.stats(); depth.Depth+depth.InFlight != 6 {
			c.Errorf("the nodes count %+v", depth)
		}
		k.want(time.Second, "once", "a", "b", "c", "d", "staged")
	})
}

func TestOptionsAndRefusalsCrossADoor(t *testing.T) {
	withHome(t, func(c *cluster) {
		door := c.nodes[3]
		nowhere := &broker.PublishOptions{ToPattern: regexp.MustCompile("^x")}
		here := &broker.PublishOptions{Keys: []string{"k"}, Headers: map[string][]string{"h": {"1", "2"}}, To: []string{channel}, Defer: time.Second}
		batch := []broker.Publish{{Options: here}, {Options: nowhere}, {}}
		for i := range batch {
			batch[i].Count, batch[i].Body = 1, fmt.Append(nil, i)
		}
		for _, fatal := range []bool{true, false} {
			c.must(door.Submit(topic, batch, func(err error) bool { return fatal || !errors.Is(err, broker.ErrNoRoute) }).Wait())
			if batch[0].Err != nil || !errors.Is(batch[1].Err, broker.ErrNoRoute) {
				c.Fatalf("got %+v", batch)
			}
		}
		if err := door.PublishAtomic(topic, batch); !errors.Is(err, broker.ErrNoRoute) {
			c.Errorf("got %v", err)
		}
		if err := door.publish(topic, "", &broker.PublishOptions{Commit: "none"}).Err; !errors.Is(err, broker.ErrNoTransaction) {
			c.Errorf("got %v", err)
		}
		got := c.subscribe(door, 9).take(9, 2*time.Second)
		if len(got) != 3 || string(got[0].Body) != "2" || !slices.Equal(got[2].Meta().Headers["h"], []string{"1", "2"}) {
			c.Errorf("got %s", describe(got))
		}
	})
}

// failovers are the ways in which the first node loses the lead.
var failovers = map[string]func(*cluster){
	"killed":  func(c *cluster) { c.nodes[0].kill() },
	"silent":  func(c *cluster) { c.network.Isolate("a") },
	"stopped": func(c *cluster) { c.nodes[0].HandOver(context.Background()) },
}

func TestRepeatablePublishesRideOutAFailover(t *testing.T) {
	for name, fail := range failovers {
		t.Run(name, func(t *testing.T) {
			withHome(t, func(c *cluster) {
				var want []string
				var producing sync.WaitGroup
				producing.Go(func() {
					for i := range 40 {
						want = append(want, fmt.Sprint(i))
						if err := c.nodes[1+i%3].publish(topic, want[i], &broker.PublishOptions{Dedup: want[i]}).Err; err != nil {
							c.Errorf("publish %d: %v", i, err)
						}
					}
				})
				time.Sleep(52500 * time.Microsecond)
				fail(c)
				producing.Wait()
				k := c.subscribe(c.nodes[3], 1)
				if k.want(time.Second, want...); len(k.take(1, time.Second)) > 0 {
					c.Error("a message was stored twice")
				}
			})
		})
	}
}

func TestFailureSaysWhetherItMayHaveBeenStored(t *testing.T) {
	withHome(t, func(c *cluster) {
		door := c.nodes[3]
		c.must(door.publish(topic, "first", nil).Err)
		c.network.Cut("a", "d")
		for _, want := range []error{broker.ErrUnknownOutcome, broker.ErrNoLeader} {
			start := time.Now()
			err := door.publish(topic, want.Error(), nil).Err
			if doubt := errors.Is(err, broker.ErrUnknownOutcome); !errors.Is(err, want) || doubt != errors.Is(want, broker.ErrUnknownOutcome) ||
				time.Since(start) > 6*time.Second {
				c.Errorf("got %v after %v, want %v", err, time.Since(start), want)
			}
		}
		c.network.Heal()
		c.must(door.publish(topic, "last", nil).Err)
		c.subscribe(door, 1).want(time.Second, "first", broker.ErrUnknownOutcome.Error(), "last")
	})
}

func TestNothingIsStoredBehindALostPublish(t *testing.T) {
	withHome(t, func(c *cluster) {
		producer, one := c.nodes[0].Producer(), func() []broker.Publish { return []broker.Publish{{Count: 1, Body: []byte("x")}} }
		c.network.Isolate("a")
		lost := producer.Submit(topic, one(), nil)
		time.Sleep(4 * time.Second)
		c.network.Heal()
		next := one()
		if producer.Submit(topic, next, nil); lost.Wait() == nil || next[0].Err == nil {
			c.Errorf("got %v, and then %v", lost.Wait(), next[0].Err)
		}
		if time.Sleep(10 * time.Second); c.stats().Depth != 0 {
			c.Error("a message has been stored")
		}
	})
}

func TestNodesThatDisagreeStoreNothing(t *testing.T) {
	withHome(t, func(c *cluster) {
		other, err := c.nodes[1].OwnVolume(context.Background())
		c.must(err)
		c.setScope(other, c.nodes[3])
		if err := c.nodes[3].publish(topic, "x", nil).Err; !errors.Is(err, broker.ErrNoLeader) || !strings.Contains(err.Error(), "agree") {
			c.Errorf("got %v", err)
		}
		if depth := c.stats().Depth; depth != 0 {
			c.Errorf("%d messages are stored", depth)
		}
	})
}

func TestRepliesFindTheNodeThatAsked(t *testing.T) {
	withHome(t, func(c *cluster) {
		asker, worker := c.nodes[3], c.nodes[1]
		k := c.subscribe(worker, 9)
		byID := func(m broker.Message) error {
			return worker.publish(topic, "answer", &broker.PublishOptions{Reply: &m.ID}).Err
		}
		byCorr := func(m broker.Message) error {
			return worker.publish(node.Inbox, "answer", &broker.PublishOptions{Corr: broker.Header(m.Meta().Headers, broker.HeaderCorr)}).Err
		}
		for _, reply := range []func(broker.Message) error{byID, byCorr} {
			var working sync.WaitGroup
			working.Go(func() {
				if err := reply(k.take(1, time.Second)[0]); err != nil {
					c.Error(err)
				}
			})
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			if got, err := asker.Request(ctx, topic, []byte("question"), nil, func() {}); string(got) != "answer" {
				c.Errorf("got %q, %v", got, err)
			}
			cancel()
			working.Wait()
		}
		replies := c.subscribeTo(asker, "replies#ephemeral", 1)
		c.must(asker.publish(topic, "question", &broker.PublishOptions{ReplyTo: "replies#ephemeral"}).Err)
		c.must(byID(k.take(1, time.Second)[0]))
		replies.want(time.Second, "answer")
	})
}

func TestDeposedLeaderDeniesNoTransaction(t *testing.T) {
	withHome(t, func(c *cluster) {
		c.must(c.nodes[0].publish(topic, "first", nil).Err)
		c.network.Isolate("a")
		// It can't know yet what its successor will prepare.
		if err := c.nodes[0].publish(topic, "", &broker.PublishOptions{Commit: "t"}).Err; !errors.Is(err, broker.ErrNoLeader) {
			c.Errorf("while it is cut off: got %v", err)
		}
		c.network.Heal()
		if err := c.nodes[0].publish(topic, "", &broker.PublishOptions{Commit: "t"}).Err; !errors.Is(err, broker.ErrNoTransaction) {
			c.Errorf("afterwards: got %v", err)
		}
	})
}
