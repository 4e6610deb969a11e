package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMessageFields(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		a, b := node.Subscribe(t, topic, "a", 1), node.Subscribe(t, topic, "b", 1)
		const body = "\x00\xff\r\n binary"
		a.Pub(topic, body)

		first := a.Message()
		expectMatch(t, first.ID, `^[0-9a-f]{16}$`)
		expectRecent(t, "the publish time", first.Time)
		if first.Attempts != 1 || first.Body != body {
			t.Errorf("got %+v, want attempt 1 of %q", first, body)
		}
		if other := b.Message(); other != first {
			t.Errorf("channels got %+v and %+v", first, other)
		}

		a.Req(first, 0)
		expectRedelivery(t, a, first)
		a.Fin(first)
		a.Pub(topic, body)
		if next := a.Message(); next.ID <= first.ID {
			t.Errorf("id %s follows %s", next.ID, first.ID)
		}
	})
}

// expectRedelivery expects m again, with one more attempt.
func expectRedelivery(t *testing.T, c *rig.Conn, m rig.Message) {
	t.Helper()
	m.Attempts++
	if got := c.Message(); got != m {
		t.Fatalf("got %+v, want %+v", got, m)
	}
}

func TestReadyIsACeiling(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		node.Publish(t, topic, rig.Bodies(10)...)
		c := node.Dial(t)
		c.Send("SUB " + topic + " c")
		c.Expect("OK")
		c.ExpectQuiet()

		c.Send("RDY 2")
		first, second := c.Message(), c.Message()
		c.ExpectQuiet()
		c.Fin(first)
		third := c.Message()
		c.Req(second, time.Hour)
		c.Message()

		c.Send("RDY 1")
		c.Fin(third)
		c.ExpectQuiet()
		node.AwaitChannel(t, topic, "c", rig.Object{"depth": 6, "in_flight_count": 1, "deferred_count": 1})
	})
}

func TestConsumersShareAChannel(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic, bodies := plain(t, kit), rig.Name(t), rig.Bodies(6)
		var consumers []*rig.Conn
		for range 3 {
			consumers = append(consumers, node.Subscribe(t, topic, "c", 2))
		}
		node.Publish(t, topic, bodies...)
		var got []string
		for _, c := range consumers {
			got = append(got, c.Message().Body, c.Message().Body)
		}
		rig.ExpectSame(t, got, bodies)
	})
}

func TestTimeout(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		quitter, patient := node.Dial(t), node.Subscribe(t, topic, "c", 0)
		quitter.Identify(rig.Object{"msg_timeout": 1000})
		quitter.Sub(topic, "c", 1)
		since := time.Now()
		node.Publish(t, topic, "m")
		m := quitter.Message()

		// Not even a disconnect brings it back early.
		quitter.Close()
		node.AwaitChannel(t, topic, "c", rig.Object{"client_count": 1})
		patient.Send("RDY 1")
		again := patient.Message()
		expectWaited(t, since, time.Second)
		if again.ID != m.ID || again.Attempts < 2 {
			t.Errorf("got %+v after %+v", again, m)
		}
		node.AwaitChannel(t, topic, "c", rig.Object{"timeout_count": again.Attempts - 1, "requeue_count": 0, "message_count": 1})
	})
}

func TestTimeoutFreesTheSlot(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := hasty(t, kit), rig.Name(t)
		node.Publish(t, topic, "m")
		c := node.Subscribe(t, topic, "c", 1)
		// On a stalled machine, an attempt may time out before it is sent.
		if first, again := c.Message(), c.Message(); again.ID != first.ID || again.Attempts <= first.Attempts {
			t.Errorf("got %+v after %+v", again, first)
		}
	})
}

func TestTouch(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, timeout := plain(t, kit), time.Second
		rig.Eventually(t, func() error {
			c, topic := node.Dial(t), rig.Name(t)
			c.Identify(rig.Object{"msg_timeout": timeout.Milliseconds()})
			c.Sub(topic, "c", 1)
			published := time.Now()
			node.Publish(t, topic, "m")
			m := c.Message()
			time.Sleep(3 * clockSlack)

			touched := time.Now()
			c.Write("TOUCH " + m.ID + "\nFIN " + rig.UnknownID + "\n")
			if code := c.Reply().Code(); code != "E_FIN_FAILED" || time.Since(published) > timeout-clockSlack {
				timeout *= 2 // a slow machine gets longer
				return fmt.Errorf("could not touch the message in time; got %s", code)
			}
			expectRedelivery(t, c, m)
			expectWaited(t, touched, timeout)
			return nil
		})
	})
}

func TestTouchIsCapped(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := hasty(t, kit), rig.Name(t)
		node.Publish(t, topic, "m")
		c := node.Subscribe(t, topic, "c", 1)
		m := c.Message()
		rig.Until(t, "a message times out though it is touched", func() bool {
			c.Send("TOUCH " + m.ID)
			return node.Channel(t, topic, "c").Int("timeout_count") > 0
		})
	})
}

func TestDelays(t *testing.T) {
	const delay = 200 * time.Millisecond
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		c := node.Subscribe(t, topic, "c", 1)

		since := time.Now()
		rig.Must(t, node.Producer(t, nil).DeferredPublish(topic, delay, []byte("TCP")))
		c.Drain(1)
		expectWaited(t, since, delay)

		since = time.Now()
		node.Post(t, "/pub?defer=200&topic="+topic, "HTTP").Is("OK")
		m := c.Message()
		expectWaited(t, since, delay)

		since = time.Now()
		c.Req(m, delay)
		expectRedelivery(t, c, m)
		expectWaited(t, since, delay)
	})
}

func TestRequeueDelayIsClamped(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := hasty(t, kit), rig.Name(t)
		node.Publish(t, topic, "m")
		c := node.Subscribe(t, topic, "c", 1)
		rig.Until(t, "a message is requeued before it times out", func() bool {
			c.Req(c.Message(), 24*time.Hour)
			c.Send("FIN " + rig.UnknownID)
			for c.Reply().Code() != "E_FIN_FAILED" { // skips E_REQ_FAILED
			}
			return node.Channel(t, topic, "c").Int("requeue_count") > 0
		})
		node.AwaitChannel(t, topic, "c", rig.Object{"deferred_count": 0})
	})
}
