package conformance

import (
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestBacklogGoesToTheFirstChannel(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic, backlog := strict(t, kit), rig.Name(t), rig.Bodies(8)
		node.Publish(t, topic, backlog...)
		node.AwaitTopic(t, topic, rig.Object{"depth": 8, "backend_depth": 3, "channels": []rig.Object{}})

		node.Create(t, topic, "first")
		node.AwaitChannel(t, topic, "first", rig.Object{"depth": 8, "backend_depth": 3, "message_count": 8})
		node.AwaitTopic(t, topic, rig.Object{"depth": 0, "backend_depth": 0})
		later := node.Subscribe(t, topic, "later", 1)
		node.Publish(t, topic, "news")
		rig.ExpectSame(t, later.Drain(1), []string{"news"})
		later.ExpectQuiet()
		rig.ExpectSame(t, node.Subscribe(t, topic, "first", 1).Drain(9), append(backlog, "news"))

		for _, channel := range []string{"first", "later"} {
			node.Post(t, "/channel/delete"+on(topic, channel), "").Is("")
		}
		node.Publish(t, topic, "kept again")
		node.AwaitTopic(t, topic, rig.Object{"depth": 1})
		rig.ExpectSame(t, node.Subscribe(t, topic, "first", 1).Drain(1), []string{"kept again"})
	})
}

func TestPauseAndEmptyTopic(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		act := func(action string) { node.Post(t, "/topic/"+action+"?topic="+topic, "").Is("") }
		node.Create(t, topic, "c")
		node.Publish(t, topic, "before")
		node.AwaitChannel(t, topic, "c", rig.Object{"depth": 1})

		act("pause")
		act("pause")
		node.Publish(t, topic, "emptied", "too")
		node.AwaitTopic(t, topic, rig.Object{"paused": true, "depth": 2})
		act("empty")
		node.Publish(t, topic, "during")
		node.AwaitTopic(t, topic, rig.Object{"depth": 1, "message_count": 4})

		c := node.Subscribe(t, topic, "c", 1)
		rig.ExpectSame(t, c.Drain(1), []string{"before"})
		c.ExpectQuiet()
		late := node.Subscribe(t, topic, "late", 1)

		act("unpause")
		act("unpause")
		rig.ExpectSame(t, append(c.Drain(1), late.Drain(1)...), []string{"during", "during"})
		node.AwaitTopic(t, topic, rig.Object{"paused": false, "depth": 0})
	})
}

func TestPauseChannel(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		act := func(action string) { node.Post(t, "/channel/"+action+on(topic, "c"), "").Is("") }
		node.Publish(t, topic, "a", "b")
		c := node.Subscribe(t, topic, "c", 2)
		first, second := c.Message(), c.Message()

		act("pause")
		act("pause")
		node.Subscribe(t, topic, "c", 0)
		c.Send("TOUCH " + first.ID)
		c.Fin(first)
		c.Req(second, 0)
		c.ExpectQuiet()
		node.Publish(t, topic, "c")
		node.AwaitChannel(t, topic, "c", rig.Object{"paused": true, "depth": 2, "in_flight_count": 0})

		act("unpause")
		act("unpause")
		rig.ExpectSame(t, c.Drain(2), []string{second.Body, "c"})
		node.AwaitChannel(t, topic, "c", rig.Object{"paused": false, "depth": 0})
	})
}

// threeWays leaves channel "c" with one message waiting, one deferred and one in
// flight, and returns the last and its holder.
func threeWays(t *testing.T, node *rig.Daemon, topic string) (*rig.Conn, rig.Message) {
	t.Helper()
	node.Publish(t, topic, "a", "b", "c")
	c := node.Subscribe(t, topic, "c", 1)
	c.Req(c.Message(), time.Hour)
	m := c.Message()
	node.AwaitChannel(t, topic, "c", rig.Object{"depth": 1, "deferred_count": 1, "in_flight_count": 1})
	return c, m
}

func TestEmptyChannel(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		c, m := threeWays(t, node, topic)
		node.Post(t, "/channel/empty"+on(topic, "c"), "").Is("")
		node.AwaitChannel(t, topic, "c", rig.Object{
			"depth": 0, "deferred_count": 0, "in_flight_count": 0, "message_count": 3, "requeue_count": 1,
			"clients": []rig.Object{{"in_flight_count": 0}},
		})
		c.Fin(m)
		c.ExpectError("E_FIN_FAILED")
		c.Pub(topic, "after")
		rig.ExpectSame(t, c.Drain(1), []string{"after"})
	})
}

func TestDelete(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, what := range []string{"topic", "channel"} {
			t.Run(what, func(t *testing.T) {
				node, topic := plain(t, kit), rig.Name(t)
				consumer, producer := node.Subscribe(t, topic, "c", 0), node.Dial(t)
				producer.Pub(topic, "deleted")
				node.AwaitChannel(t, topic, "c", rig.Object{"depth": 1})

				node.Post(t, "/"+what+"/delete"+on(topic, "c"), "").Is("")
				consumer.ExpectClosed()
				node.Channel(t, topic, "c").Expect(t, nil)
				if kept := node.Topic(t, topic) != nil; kept != (what == "channel") {
					t.Errorf("topic kept = %v", kept)
				}

				producer.Pub(topic, "new")
				rig.ExpectSame(t, node.Subscribe(t, topic, "c", 1).Drain(1), []string{"new"})
				node.AwaitChannel(t, topic, "c", rig.Object{"message_count": 1, "depth": 0})
			})
		}
	})
}

func TestEphemeralChannel(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		const channel, unused = "c#ephemeral", "unused#ephemeral"
		node, topic, bodies := strict(t, kit), rig.Name(t), rig.Bodies(8)
		node.Create(t, topic, unused)
		first, second := node.Subscribe(t, topic, channel, 0), node.Subscribe(t, topic, channel, 0)
		for i, body := range bodies {
			node.Publish(t, topic, body)
			node.AwaitChannel(t, topic, channel, rig.Object{"message_count": i + 1})
		}
		node.AwaitChannel(t, topic, channel, rig.Object{"depth": 5, "backend_depth": 0})

		first.Close()
		node.AwaitChannel(t, topic, channel, rig.Object{"client_count": 1})
		second.Send("RDY 1")
		rig.ExpectSame(t, second.Drain(5), bodies[:5])
		second.ExpectQuiet()

		second.Close()
		node.AwaitTopic(t, topic, rig.Object{"channels": []rig.Object{{"channel_name": unused}}})
	})
}

func TestEphemeralTopic(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic, bodies := strict(t, kit), rig.Name(t)+"#ephemeral", rig.Bodies(8)
		producer := node.Dial(t)
		for _, body := range bodies {
			producer.Pub(topic, body)
		}
		node.AwaitTopic(t, topic, rig.Object{"message_count": 8, "depth": 5, "backend_depth": 0})

		c := node.Subscribe(t, topic, "c#ephemeral", 1)
		rig.ExpectSame(t, c.Drain(5), bodies[:5])
		c.Close()
		node.AwaitTopic(t, topic, nil)

		other := rig.Name(t) + "#ephemeral"
		node.Create(t, other, "durable")
		node.Post(t, "/channel/delete"+on(other, "durable"), "").OK()
		node.AwaitTopic(t, other, nil)
	})
}

func TestRestart(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := kit.NSQD(t)
		node.Create(t, "gone#ephemeral", "c")
		node.Create(t, "paused", "gone#ephemeral", "paused")
		node.Post(t, "/topic/pause?topic=paused", "").OK()
		node.Post(t, "/channel/pause"+on("paused", "paused"), "").OK()
		node.Publish(t, "paused", "held back")

		node.Publish(t, "t", "finished")
		c := node.Subscribe(t, "t", "c", 1)
		c.Drain(1)
		c.Pub("t", "in flight")
		m := c.Message()

		node.Stop(t)
		c.ExpectClosed()
		node.Restart(t)
		node.Await(t, "/stats?format=json", rig.Object{"topics": []rig.Object{
			{"topic_name": "paused", "paused": true, "depth": 1, "message_count": 0,
				"channels": []rig.Object{{"channel_name": "paused", "paused": true, "depth": 0}}},
			{"topic_name": "t", "paused": false, "depth": 0, "message_count": 0,
				"channels": []rig.Object{{"channel_name": "c", "paused": false, "depth": 1, "message_count": 0}}},
		}})
		expectRedelivery(t, node.Subscribe(t, "t", "c", 1), m)
	})
}
