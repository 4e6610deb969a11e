package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestIdentifyDefaults(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		plain(t, kit).Dial(t).Identify(rig.Object{"short_id": "ignored", "long_id": 1}).Expect(t, rig.Object{
			"version": "1.3.0", "max_rdy_count": 2500, "max_msg_timeout": 900000, "msg_timeout": 60000,
			"tls_v1": false, "snappy": false, "deflate": false, "deflate_level": 6, "max_deflate_level": 6,
			"sample_rate": 0, "auth_required": false, "output_buffer_size": 16384, "output_buffer_timeout": 250,
		})
	})
}

func TestIdentifyIgnoresOtherUsesOfMillracesFields(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		c := plain(t, kit).Dial(t)
		c.Identify(rig.Object{"metadata": rig.Object{"team": "billing"}, "keep_open": "yes"})
		roundTrip(t, c)
	})
}

func TestIdentifyRanges(t *testing.T) {
	cases := []struct {
		field     string
		good, bad []int
		echoed    bool
	}{
		{"heartbeat_interval", []int{30000, 60000}, []int{-2, 999, 60001}, false},
		{"output_buffer_size", []int{64, 65536}, []int{-2, 63, 65537}, true},
		{"output_buffer_timeout", []int{25, 30000}, []int{-2, 24, 30001}, true},
		{"msg_timeout", []int{1000, 900000}, []int{-1, 999, 900001}, true},
		{"sample_rate", []int{1, 99}, []int{-1, 100}, true},
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, tc := range cases {
			t.Run(tc.field, func(t *testing.T) {
				node := plain(t, kit)
				for _, value := range tc.good {
					fields := rig.Object{tc.field: value}
					if reply := node.Dial(t).Identify(fields); tc.echoed {
						reply.Expect(t, fields)
					}
				}
				for _, value := range tc.bad {
					expectIdentifyFails(t, node, rig.Object{tc.field: value},
						fmt.Sprintf("E_BAD_BODY IDENTIFY %s (%d) is invalid", strings.ReplaceAll(tc.field, "_", " "), value))
				}
				expectIdentifyFails(t, node, rig.Object{tc.field: "text"}, "E_BAD_BODY IDENTIFY failed to decode JSON body")
			})
		}
	})
}

func expectIdentifyFails(t *testing.T, node *rig.Daemon, fields rig.Object, want string) {
	t.Helper()
	c := node.Dial(t)
	c.SendBody("IDENTIFY", fields.String())
	expectFatal(t, c, want)
}

func TestIdentifyNegotiation(t *testing.T) {
	cases := []struct {
		name      string
		node      func(*testing.T, rig.Kit) *rig.Daemon
		ask, want rig.Object
	}{
		{"no buffer", plain, rig.Object{"output_buffer_size": -1}, rig.Object{"output_buffer_size": 1, "output_buffer_timeout": 0}},
		{"no flush timer", plain, rig.Object{"output_buffer_timeout": -1}, rig.Object{"output_buffer_timeout": 0}},
		{"zero is the default", plain, rig.Object{"msg_timeout": 0, "output_buffer_size": 0}, rig.Object{"msg_timeout": 60000, "output_buffer_size": 16384}},
		{"deflate level", plain, rig.Object{"deflate": true, "deflate_level": 2}, rig.Object{"deflate": true, "deflate_level": 2}},
		{"deflate level capped", plain, rig.Object{"deflate": true, "deflate_level": 9}, rig.Object{"deflate_level": 6}},
		{"deflate level negative", plain, rig.Object{"deflate": true, "deflate_level": -1}, rig.Object{"deflate_level": 6}},
		{"level without deflate", plain, rig.Object{"deflate_level": 2}, rig.Object{"deflate": false, "deflate_level": 6}},
		{"upgrades unavailable", strict, rig.Object{"tls_v1": true, "snappy": true, "deflate": true}, rig.Object{"tls_v1": false, "snappy": false, "deflate": false}},
		{"count from flags", strict, nil, rig.Object{"max_rdy_count": maxRdyCount}},
		{"timeouts from flags", hasty, nil, rig.Object{"msg_timeout": 500, "max_msg_timeout": 1000}},
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, tc := range cases {
			t.Run(tc.name, func(t *testing.T) { tc.node(t, kit).Dial(t).Identify(tc.ask).Expect(t, tc.want) })
		}
		expectIdentifyFails(t, plain(t, kit), rig.Object{"feature_negotiation": true, "snappy": true, "deflate": true}, "E_IDENTIFY_FAILED cannot enable both deflate and snappy compression")
	})
}

func TestIdentifyWithoutNegotiation(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		c := node.Dial(t)
		c.SendBody("IDENTIFY", `{"snappy":true,"sample_rate":7,"client_id":"me"}`)
		c.Expect("OK")
		c.Sub(topic, "c", 0)
		node.AwaitChannel(t, topic, "c", onlyClient(rig.Object{"snappy": false, "sample_rate": 7, "client_id": "me", "hostname": ""}))
	})
}

// A stalled machine may make any one client answer too late, so it is enough
// that one of several outlives two intervals.
func TestHeartbeats(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := plain(t, kit)
		silent, since := node.Dial(t), time.Now()
		silent.Identify(rig.Object{"heartbeat_interval": 1000})
		silentFor := make(chan time.Duration, 1)
		go func() {
			for {
				if _, err := silent.TryFrame(); err != nil {
					silentFor <- time.Since(since)
					return
				}
				if time.Since(since) > rig.Patience {
					close(silentFor)
					return
				}
			}
		}()

		rig.Eventually(t, func() error {
			c, since := node.Dial(t), time.Now()
			c.Identify(rig.Object{"heartbeat_interval": 1000})
			const beats = 3
			for range beats {
				if f, err := c.TryFrame(); f != (rig.Frame{Type: rig.FrameResponse, Data: rig.Heartbeat}) {
					return errors.Join(fmt.Errorf("got %+v, want a heartbeat", f), err)
				}
				if err := c.TryWrite("NOP\n"); err != nil {
					return err
				}
			}
			expectWaited(t, since, beats*time.Second)
			return nil
		})

		if d, closed := <-silentFor; !closed || d < 2*time.Second-clockSlack {
			t.Errorf("a silent client: closed %v, after %v; want closed after two intervals", closed, d)
		}
	})
}

func TestHeartbeatsOff(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		c, topic := plain(t, kit).Dial(t), rig.Name(t)
		c.Identify(rig.Object{"heartbeat_interval": -1})
		c.Pub(topic, "publishing is allowed")
		c.Send("SUB " + topic + " c")
		expectFatal(t, c, "E_INVALID cannot SUB with heartbeats disabled")
	})
}

// sampled returns how many of n messages reach a consumer that has sent an
// IDENTIFY with each of the rates.
func sampled(t *testing.T, kit rig.Kit, n int, rates ...int) int64 {
	node, topic := plain(t, kit), rig.Name(t)
	c := node.Dial(t)
	for _, rate := range rates {
		c.Identify(rig.Object{"sample_rate": rate})
	}
	c.Sub(topic, "c", 2500)
	node.Publish(t, topic, slices.Repeat([]string{"m"}, n)...)
	node.AwaitChannel(t, topic, "c", rig.Object{"message_count": n, "depth": 0})
	// A message may be in flight for a moment before sampling passes over it.
	var channel rig.Object
	rig.Until(t, "all that is in flight has been sent", func() bool {
		c.Sync()
		channel = node.Channel(t, topic, "c")
		return channel.Int("in_flight_count") == channel.List("clients")[0].Int("message_count")
	})
	channel.Expect(t, rig.Object{"requeue_count": 0, "timeout_count": 0, "deferred_count": 0})
	return channel.Int("in_flight_count")
}

func TestSampling(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		// The bounds are ten standard deviations from the mean.
		if n := sampled(t, kit, 1000, 30); n < 150 || n > 460 {
			t.Errorf("30%% of 1000 messages were %d", n)
		}
	})
}
