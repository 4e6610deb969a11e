package conformance

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

// memoryKeys are in the order of the text format.
var memoryKeys = []string{
	"heap_objects", "heap_idle_bytes", "heap_in_use_bytes", "heap_released_bytes",
	"gc_pause_usec_100", "gc_pause_usec_99", "gc_pause_usec_95", "next_gc_bytes", "gc_total_runs",
}

var noLatency = rig.Object{"count": 0, "percentiles": nil}

// busy starts an nsqd whose counters differ from one another. Its one channel,
// t/c, has one consumer, and the topic one producer.
func busy(t *testing.T, kit rig.Kit, flags ...string) (node *rig.Daemon, producer, consumer *rig.Conn) {
	t.Helper()
	node = kit.NSQD(t, flags...)
	producer, consumer = node.Dial(t), node.Dial(t)
	producer.Identify(rig.Object{"client_id": "p", "hostname": "p.example", "user_agent": "writer/1"})
	producer.SendBody("MPUB t", rig.Batch(slices.Repeat([]string{"abc"}, 10)...))
	producer.Expect("OK")

	consumer.Identify(rig.Object{"client_id": "c", "hostname": "c.example", "user_agent": "reader/1"})
	consumer.Sub("t", "c", 1)
	consumer.Drain(3)
	for range 2 {
		consumer.Req(consumer.Message(), time.Hour)
	}
	consumer.Message()
	consumer.Sync()
	node.AwaitChannel(t, "t", "c", rig.Object{"message_count": 10, "depth": 4})
	return node, producer, consumer
}

func TestStatsJSON(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, producer, consumer := busy(t, kit)
		memory := rig.Object{}
		for _, key := range memoryKeys {
			memory[key] = rig.AnyNumber
		}
		stats := node.Stats(t, "")
		stats.Expect(t, rig.Object{
			"version": "1.3.0", "health": "OK", "memory": memory,
			"producers": []rig.Object{{
				"client_id": "p", "hostname": "p.example", "user_agent": "writer/1", "state": 0,
				"remote_address": producer.LocalAddr(), "pub_counts": []rig.Object{{"topic": "t", "count": 10}},
			}},
			"topics": []rig.Object{{
				"topic_name": "t", "paused": false, "depth": 0, "backend_depth": 0,
				"message_count": 10, "message_bytes": 30, "e2e_processing_latency": noLatency,
				"channels": []rig.Object{{
					"channel_name": "c", "paused": false, "depth": 4, "backend_depth": 0,
					"in_flight_count": 1, "deferred_count": 2, "message_count": 10, "requeue_count": 2,
					"timeout_count": 0, "client_count": 1, "e2e_processing_latency": noLatency,
					"clients": []rig.Object{{
						"client_id": "c", "hostname": "c.example", "user_agent": "reader/1", "version": "V2",
						"remote_address": consumer.LocalAddr(), "connect_ts": rig.AnyNumber, "state": 3,
						"ready_count": 1, "in_flight_count": 1, "message_count": 6, "finish_count": 3, "requeue_count": 2,
						"sample_rate": 0, "deflate": false, "snappy": false, "tls": false,
						"tls_version": "", "tls_cipher_suite": "", "tls_negotiated_protocol": "", "tls_negotiated_protocol_is_mutual": false,
						"authed": rig.Absent, "auth_identity": rig.Absent, "auth_identity_url": rig.Absent, "pub_counts": rig.Absent,
					}},
				}},
			}},
		})
		expectRecent(t, "start_time", time.Unix(stats.Int("start_time"), 0))
		expectRecent(t, "connect_ts", time.Unix(stats.List("producers")[0].Int("connect_ts"), 0))

		producer.Close()
		consumer.Close()
		node.Await(t, "/stats?format=json", rig.Object{"producers": nil})
		node.AwaitChannel(t, "t", "c", rig.Object{"clients": []rig.Object{}, "in_flight_count": 1})

		anonymous := node.Subscribe(t, "t", "c", 0)
		ip, _, _ := net.SplitHostPort(anonymous.LocalAddr())
		node.AwaitChannel(t, "t", "c", onlyClient(rig.Object{"client_id": ip, "hostname": ip}))
	})
}

func TestStatsFilters(t *testing.T) {
	topic := func(name string, channels ...string) rig.Object {
		list := []rig.Object{}
		for _, channel := range channels {
			list = append(list, rig.Object{"channel_name": channel})
		}
		return rig.Object{"topic_name": name, "channels": list}
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := kit.NSQD(t)
		node.Stats(t, "").Expect(t, rig.Object{"topics": []rig.Object{}, "producers": nil})
		expectMatch(t, node.Get(t, "/stats").OK(), `\nTopics: None\n\nProducers: None\n$`)

		node.Create(t, "b", "y", "x")
		node.Create(t, "a")
		node.Subscribe(t, "a", "x", 0)
		node.Dial(t).Pub("b", "m")
		withoutClients := rig.Object{"producers": nil, "topics": []rig.Object{{"channels": []rig.Object{{"clients": nil, "client_count": 1}}}}}
		for query, want := range map[string]rig.Object{
			"":                              {"topics": []rig.Object{topic("a", "x"), topic("b", "x", "y")}},
			"topic=b":                       {"topics": []rig.Object{topic("b", "x", "y")}},
			"topic=b&channel=x":             {"topics": []rig.Object{topic("b", "x")}},
			"channel=y":                     {"topics": []rig.Object{topic("b", "y")}},
			"channel=absent":                {"topics": []rig.Object{}},
			"topic=absent":                  {"topics": nil, "producers": nil},
			"topic=a":                       {"producers": []rig.Object{{"pub_counts": rig.Absent}}},
			"topic=a&include_clients=false": withoutClients,
			"topic=a&include_clients=0":     withoutClients,
			"include_mem=false":             {"memory": rig.Absent},
			"include_mem=0":                 {"memory": rig.Absent},
			"include_mem=no":                {"memory": rig.Object{}},
		} {
			if err := node.Stats(t, query).Match(want); err != nil {
				t.Errorf("%s: %v", query, err)
			}
		}
	})
}

func TestStatsText(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, producer, consumer := busy(t, kit)
		node.Create(t, "u", "d")
		node.Post(t, "/topic/pause?topic=u", "").OK()
		node.Post(t, "/channel/pause"+on("u", "d"), "").OK()

		var memory strings.Builder
		for _, key := range memoryKeys {
			fmt.Fprintf(&memory, "   %-25s\t<number>\n", key)
		}
		// Lines without percentiles end in a space, which <none> stands for.
		layout := fmt.Sprintf(`nsqd v1.3.0 (built w/<any>)
start_time <time>
uptime <duration>

Health: OK

Memory:
%s
Topics:
   [t              ] depth: 0     be-depth: 0     msgs: 10       e2e%%:<none>
      [c                        ] depth: 4     be-depth: 0     inflt: 1    def: 2    re-q: 2     timeout: 0     msgs: 10       e2e%%:<none>
        [V2 %-21s] state: 3 inflt: 1    rdy: 1    fin: 3        re-q: 2        msgs: 6        connected: <duration>

*P [u              ] depth: 0     be-depth: 0     msgs: 0        e2e%%:<none>
   *P [d                        ] depth: 0     be-depth: 0     inflt: 0    def: 0    re-q: 0     timeout: 0     msgs: 0        e2e%%:<none>

Producers:
   [V2 %-21s] msgs: 10       topics: t=10 connected: <duration>
`, &memory, fmt.Sprintf("c.example:%d reader/1", rig.Port(consumer.LocalAddr())), fmt.Sprintf("p.example:%d writer/1", rig.Port(producer.LocalAddr())))

		pattern := strings.NewReplacer(
			"<any>", `.+`, "<number>", `\d+`, "<none>", ` `, "<duration>", `[\d.hmµs]+`, "<time>", `\d{4}-\d\d-\d\dT[\d:Z+-]+`,
		).Replace(regexp.QuoteMeta(layout))
		expectMatch(t, node.Get(t, "/stats?format=text").OK(), "^"+pattern+"$")
	})
}

func TestLatencyPercentiles(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, _, _ := busy(t, kit, "--e2e-processing-latency-percentile=0.5,1.0", "--e2e-processing-latency-percentile=0.99")
		want := rig.Object{"e2e_processing_latency": rig.Object{
			"count": 3, "percentiles": []rig.Object{{"quantile": 1}, {"quantile": 0.99}, {"quantile": 0.5}},
		}}
		for _, stats := range []rig.Object{node.AwaitTopic(t, "t", want), node.AwaitChannel(t, "t", "c", want)} {
			for _, p := range stats.Object("e2e_processing_latency").List("percentiles") {
				if d := time.Duration(p.Int("value")); d < time.Microsecond || d > time.Hour {
					t.Errorf("%v is no latency in nanoseconds", p)
				}
			}
		}
		expectMatch(t, node.Get(t, "/stats").OK(), `(?m)e2e%: (\d+\.\d[num]?s, ){2}\d+\.\d[num]?s$`)

		node.Create(t, "bare")
		node.Topic(t, "bare").Expect(t, rig.Object{"e2e_processing_latency": noLatency})
	})
}
