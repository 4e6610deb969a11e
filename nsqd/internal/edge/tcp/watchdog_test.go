package tcp

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

const (
	everySecond = `{"heartbeat_interval":1000}`
	noHeartbeat = `{"heartbeat_interval":-1}`
)

func TestTimeouts(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name  string
		run   func(n *testNode, c *client)
		ended time.Duration
	}{
		{"no magic, no heartbeat", func(_ *testNode, c *client) { c.send(" ") }, time.Minute},
		{"silence", func(_ *testNode, c *client) {
			c.send(protocol.MagicV2)
			c.expect(protocol.Heartbeat)
		}, time.Minute},
		{"any command counts", func(_ *testNode, c *client) {
			c.send(protocol.MagicV2, identify(everySecond))
			c.expect("OK")
			for range 5 {
				c.expect(protocol.Heartbeat)
				time.Sleep(time.Millisecond)
				c.send("NOP\n")
			}
			c.expect(protocol.Heartbeat, protocol.Heartbeat)
		}, 7001 * time.Millisecond},
		{"the last IDENTIFY counts", func(_ *testNode, c *client) {
			c.send(protocol.MagicV2, identify(noHeartbeat), identify(everySecond))
			c.expect("OK", "OK", protocol.Heartbeat)
		}, 2 * time.Second},
		{"trickling gains no time", func(_ *testNode, c *client) {
			c.send(protocol.MagicV2, identify(everySecond), "PUB t\n", size(9))
			c.expect("OK", protocol.Heartbeat)
			c.send("x")
			c.expect("E_BAD_MESSAGE")
		}, 2 * time.Second},
		{"without heartbeats only a begun command is timed", func(_ *testNode, c *client) {
			c.send(protocol.MagicV2, identify(noHeartbeat))
			c.expect("OK")
			time.Sleep(time.Hour)
			c.send("PU")
		}, time.Hour + time.Minute},
		{"a blocked write", func(n *testNode, c *client) {
			c.send(protocol.MagicV2, identify(everySecond))
			c.expect("OK")
			time.Sleep(1900 * time.Millisecond) // the heartbeat is not read
			c.send("NOP\n")
			n.running.Wait()
		}, 2 * time.Second},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, start := newNode(t, nil), time.Now()
				c := n.connect(t)
				tc.run(n, c)
				c.expectEOF()
				if got := time.Since(start); got != tc.ended {
					t.Errorf("closed after %v, want %v", got, tc.ended)
				}
			})
		})
	}
}

func TestIdleConsumerHoldsNothing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, nil)
		c := n.dial(t, sub, "RDY 10\n")
		c.expect("OK")
		for range 2 { // the pump must also start again
			start := time.Now()
			n.dial(t, pub("t", "x")).expect("OK")
			c.send("FIN ", c.receive().id, "\n")
			if waited := time.Since(start); waited != 0 {
				t.Errorf("a lone message waited %v", waited)
			}
			time.Sleep(2 * pumpLifetime)
			synctest.Wait()
			for _, conn := range n.connections() {
				if conn.pump.running || conn.inbox.buf != nil {
					t.Error("an idle connection has a second goroutine or a buffer")
				}
			}
		}
	})
}
