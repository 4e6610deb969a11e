package relay_test

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

func TestConsumerKeepsItsConnectionThroughAFailover(t *testing.T) {
	for name, fail := range failovers {
		for door := range 4 {
			if door == 0 && name != "stopped" {
				continue
			}
			t.Run(name+" "+string(rune('a'+door)), func(t *testing.T) {
				withHome(t, func(c *cluster) {
					for _, body := range []string{"1", "2", "3"} {
						c.must(c.nodes[3].publish(topic, body, nil).Err)
					}
					k := c.subscribe(c.nodes[door], 1)
					k.want(time.Second, "1")
					time.Sleep(time.Second)
					k.take(1, time.Second)
					fail(c)
					k.want(3*time.Second, "2")

					c.nodes[0].kill()
					c.network.Heal()
					if c.start(c.nodes[0]); door == 0 {
						return
					}
					k.take(1, time.Second)
					time.Sleep(10 * time.Second)
					if _, here := c.nodes[0].Home(topic); !here {
						c.Fatal("the founder has not got the lead back")
					}
					k.want(time.Second, "3")
				})
			})
		}
	}
}

func TestAnswersCrossADoor(t *testing.T) {
	withHome(t, func(c *cluster) {
		k, other := c.subscribe(c.nodes[3], 1), c.subscribe(c.nodes[2], 0)
		c.must(c.nodes[1].publish(topic, "x", nil).Err)
		id := k.take(1, time.Second)[0].ID
		if other.Touch(id) || other.Requeue(id, 0) || len(other.Finish([]protocol.ID{id}, nil)) != 1 || !other.InFlight(id) || other.InFlight(id+1) {
			c.Error("another consumer has answered for the message")
		}
		if !k.Touch(id) || !k.Requeue(id, time.Second) || len(k.take(1, time.Second/2)) > 0 {
			c.Error("the message was not deferred")
		}
		if got := k.take(1, time.Second); len(got) != 1 || got[0].Attempts != 2 {
			c.Errorf("got %s", describe(got))
		}
	})
}

func TestSlowConsumerHoldsUpNoOther(t *testing.T) {
	withHome(t, func(c *cluster) {
		const count, size = 80, 64 << 10
		door := c.nodes[3]
		slow := c.subscribe(door, count)
		for range count {
			c.must(door.publish(topic, strings.Repeat("x", size), nil).Err)
		}
		other := c.subscribe(door, count)
		got := other.take(count, time.Second)
		if len(got) < count-(2<<20)/size {
			c.Errorf("the other has got %d messages", len(got))
		}
		slow.Close()
		got = append(got, other.take(count, time.Second)...)
		for _, m := range got {
			if m.Attempts != 1 || len(got) != count {
				c.Fatalf("got %d messages, one with attempt %d", len(got), m.Attempts)
			}
		}
	})
}

func TestNothingIsDeliveredPastALoweredReadyCount(t *testing.T) {
	withHome(t, func(c *cluster) {
		k := c.subscribe(c.nodes[3], 5)
		for range 5 {
			c.must(c.nodes[3].publish(topic, "x", nil).Err)
		}
		k.SetReady(2)
		if got, stats := k.take(5, time.Second), c.stats(); len(got) != 2 || stats.InFlight != 2 || stats.Depth != 3 {
			c.Errorf("got %s and %+v", describe(got), stats)
		}
	})
}

func TestKickAndDeletionReachADoor(t *testing.T) {
	withHome(t, func(c *cluster) {
		kicked, deleted := c.subscribe(c.nodes[3], 1), c.subscribe(c.nodes[2], 1)
		atHome, err := c.nodes[0].Topic(topic)
		c.must(err)
		ch, err := atHome.Channel(channel)
		c.must(err)
		_, err = ch.Kick("client of d")
		c.must(err)
		if time.Sleep(time.Second); !kicked.evicted.Load() || deleted.evicted.Load() {
			c.Error("the wrong consumer was evicted")
		}
		c.must(atHome.DeleteChannel(channel))
		if time.Sleep(time.Second); !deleted.evicted.Load() || len(c.nodes[0].Stats(broker.StatsFilter{})[0].Channels) > 0 {
			c.Error("the channel is still in use")
		}
	})
}

func TestOlderMessagesDrainWhereTheyAre(t *testing.T) {
	withCluster(t, func(c *cluster) {
		door := c.nodes[3]
		k := c.subscribe(door, 1)
		old, err := door.Topic(topic)
		c.must(err)
		_, err = old.CreateChannel("audit")
		c.must(err)
		for _, body := range []string{"old 1", "old 2"} {
			c.must(door.publish(topic, body, nil).Err)
		}
		c.setScope(c.home, c.nodes...)
		time.Sleep(time.Second)
		c.must(door.publish(topic, "new", nil).Err)
		k.want(time.Second, "old 1", "old 2", "new")

		audit, err := old.Channel("audit")
		c.must(err)
		_, err = audit.Empty()
		c.must(err)
		if time.Sleep(time.Minute); door.HasLeftovers(topic) || len(c.nodes[0].Stats(broker.StatsFilter{})[0].Channels) != 2 {
			c.Errorf("the door has %+v", door.Stats(broker.StatsFilter{}))
		}
		c.must(door.publish(topic, "last", nil).Err)
		k.want(time.Second, "last")
	})
}
