package conformance

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

// A collector plays statsd.
type collector struct {
	conn    net.PacketConn
	values  map[string]int64 // by "key|kind": counters summed, gauges as last sent
	pushes  map[string]int   // how often each was sent
	largest int              // datagram
}

func newCollector(t *testing.T) *collector {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &collector{conn: conn, values: map[string]int64{}, pushes: map[string]int{}}
}

func (c *collector) flag() string { return "--statsd-address=" + c.conn.LocalAddr().String() }

var statsdLine = regexp.MustCompile(`^(\S+):(-?\d+)\|([cg])\n$`)

// await reads datagrams until check accepts what they add up to.
func (c *collector) await(t *testing.T, check func() error) {
	t.Helper()
	rig.Must(t, c.conn.SetReadDeadline(time.Now().Add(rig.Patience)))
	datagram := make([]byte, 1<<16)
	for unmet := check(); unmet != nil; unmet = check() {
		n, _, err := c.conn.ReadFrom(datagram)
		if err != nil {
			t.Fatalf("%v: %v\nhave %v", err, unmet, c.values)
		}
		c.largest = max(c.largest, n)
		for line := range strings.Lines(string(datagram[:n])) {
			parts := statsdLine.FindStringSubmatch(line)
			if parts == nil {
				t.Fatalf("malformed line %q", line)
			}
			name := parts[1] + "|" + parts[3]
			value, err := strconv.ParseInt(parts[2], 10, 64)
			rig.Must(t, err)
			if parts[3] == "c" {
				value += c.values[name]
			}
			c.values[name] = value
			c.pushes[name]++
		}
	}
}

// anyValue, for a metric, accepts whatever is sent.
const anyValue = -1

// awaitPushes waits until each metric has been sent so many times, and has its value.
func (c *collector) awaitPushes(t *testing.T, pushes int, prefix string, want map[string]int64) {
	t.Helper()
	c.await(t, func() error {
		for name, value := range want {
			if name = prefix + name; c.pushes[name] < pushes || value != anyValue && c.values[name] != value {
				return fmt.Errorf("%s is %d after %d pushes, want %d", name, c.values[name], c.pushes[name], value)
			}
		}
		return nil
	})
}

// briefInterval is about the shortest that stock NSQ survives.
const briefInterval = "--statsd-interval=1100ms"

func TestStatsd(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		statsd := newCollector(t)
		node, _, _ := busy(t, kit, statsd.flag(), briefInterval, "--e2e-processing-latency-percentile=0.99")
		node.Create(t, "e#ephemeral")
		want := map[string]int64{
			"topic.t.message_count|c": 10, "topic.t.message_bytes|c": 30,
			"topic.t.depth|g": 0, "topic.t.backend_depth|g": 0, "topic.t.e2e_processing_latency_99|g": anyValue,

			"topic.t.channel.c.message_count|c": 10, "topic.t.channel.c.requeue_count|c": 2, "topic.t.channel.c.timeout_count|c": 0,
			"topic.t.channel.c.depth|g": 4, "topic.t.channel.c.backend_depth|g": 0, "topic.t.channel.c.in_flight_count|g": 1,
			"topic.t.channel.c.deferred_count|g": 2, "topic.t.channel.c.clients|g": 1,
			"topic.t.channel.c.e2e_processing_latency_99|g": anyValue,

			"topic.e#ephemeral.depth|g": 0, "mem.gc_runs|c": anyValue,
		}
		for _, key := range memoryKeys[:len(memoryKeys)-1] {
			want["mem."+key+"|g"] = anyValue
		}
		// Two pushes show that counters are sent as changes.
		statsd.awaitPushes(t, 2, "nsq."+strings.NewReplacer(".", "_", ":", "_").Replace(node.HTTP)+".", want)
		if statsd.largest > 508 {
			t.Errorf("a datagram had %d bytes", statsd.largest)
		}
	})
}

func TestStatsdOptions(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		statsd := newCollector(t)
		node := kit.NSQD(t, statsd.flag(), briefInterval,
			"--statsd-prefix=own", "--statsd-mem-stats=false", "--statsd-exclude-ephemeral", "--statsd-udp-packet-size=100")
		node.Create(t, "e#ephemeral", "c")
		node.Create(t, "t", "a#ephemeral", "c")
		statsd.awaitPushes(t, 2, "own.", map[string]int64{"topic.t.channel.c.depth|g": 0})
		for name := range statsd.values {
			if strings.Contains(name, "ephemeral") || strings.Contains(name, "mem.") {
				t.Errorf("%s was sent", name)
			}
		}
		if statsd.largest > 100 {
			t.Errorf("a datagram had %d bytes", statsd.largest)
		}
	})
}
