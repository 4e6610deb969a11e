package stats

import (
	"crypto/tls"
	"encoding/json"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/version"
)

// newSource has the topic a, whose channel c holds three messages, the topic b
// with no channel, and one producer.
func newSource(t *testing.T) *Source {
	t.Helper()
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Logger = vfs.Memory(), "data", slog.New(slog.DiscardHandler)
	b, err := node.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	a, err := b.CreateTopic("a")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := a.CreateChannel("c"); err != nil {
		t.Fatal(err)
	}
	for _, topic := range []string{"a", "a", "a", "b"} {
		if err := b.PublishAtomic(topic, []broker.Publish{{Count: 1, Body: []byte("hi")}}); err != nil {
			t.Fatal(err)
		}
	}
	producer := broker.ClientStats{ClientInfo: broker.ClientInfo{
		Published: map[string]uint64{"b": 1, "a": 3},
		TLS:       &tls.ConnectionState{Version: tls.VersionTLS13, CipherSuite: tls.TLS_AES_128_GCM_SHA256},
	}}
	return &Source{Broker: b, Started: time.Now(), MemQueueSize: 2,
		Producers: func() []broker.ClientStats { return []broker.ClientStats{producer} }}
}

func TestJSON(t *testing.T) {
	for _, tc := range []struct {
		name        string
		filter      Filter
		percentiles []float64
		has, lacks  []string
	}{
		{name: "everything", filter: Filter{Clients: true, Memory: true},
			has: []string{`"version":"1.3.0","health":"OK"`, `"channel_name":"c","depth":3,"backend_depth":1`, `"clients":[]`,
				`"topic_name":"b","channels":[],"depth":1,"backend_depth":0,"message_count":1,"message_bytes":2`,
				`"first_seq":1,"last_seq":3`, `"memory":{"heap_objects":`, `{"count":0,"percentiles":null}`, `"draining":false`,
				`"pub_counts":[{"topic":"a","count":3},{"topic":"b","count":1}]`,
				`"tls":true,"tls_cipher_suite":"TLS_AES_128_GCM_SHA256","tls_version":"TLS1.3"`},
			lacks: []string{`"dead":`, `"dead_topic"`, `"authed"`, `"global_msg_count"`}},
		{name: "no clients or memory",
			has: []string{`"client_count":0,"clients":null`, `"producers":null`}, lacks: []string{`"memory"`}},
		{name: "one topic", filter: Filter{Topic: "b", Clients: true},
			has: []string{`"pub_counts":[{"topic":"b","count":1}]`}, lacks: []string{`"topic_name":"a"`}},
		{name: "unknown topic", filter: Filter{Topic: "z", Clients: true}, has: []string{`"topics":null,"producers":null`}},
		{name: "a channel hides other topics", filter: Filter{Channel: "c"}, has: []string{`"topic_name":"a"`}, lacks: []string{`"topic_name":"b"`}},
		{name: "unknown channel", filter: Filter{Topic: "a", Channel: "z"}, has: []string{`"topics":[]`}},
		{name: "percentiles", filter: Filter{Topic: "a"}, percentiles: []float64{0.99},
			has: []string{`{"count":0,"percentiles":[{"quantile":0.99,"value":0}]}`}, lacks: []string{`"percentiles":null`}},
		{name: "no percentiles without a channel", filter: Filter{Topic: "b"}, percentiles: []float64{0.99}, has: []string{`"percentiles":null`}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newSource(t)
			s.Percentiles = tc.percentiles
			encoded, err := json.Marshal(s.Report(tc.filter))
			if err != nil {
				t.Fatal(err)
			}
			for _, want := range tc.has {
				if !strings.Contains(string(encoded), want) {
					t.Errorf("no %s in %s", want, encoded)
				}
			}
			for _, unwanted := range tc.lacks {
				if strings.Contains(string(encoded), unwanted) {
					t.Errorf("%s in %s", unwanted, encoded)
				}
			}
		})
	}
}

func TestText(t *testing.T) {
	start := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	head := version.Daemon("nsqd") + "\nstart_time 2026-01-02T03:04:05Z\nuptime 1m30.5s\n\nHealth: OK\n"
	r := &Report{Health: "OK", started: start, taken: start.Add(90500 * time.Millisecond)}
	if got, want := r.Text(), head+"\nTopics: None\n\nProducers: None\n"; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}

	consumer := Client{Version: "V2", Hostname: "h", RemoteAddress: "[::1]:7", UserAgent: "go\nforged", ConnectTime: start.Unix(),
		State: 3, InFlight: 1, Ready: 2, Finished: 3, Requeued: 4, Messages: 5}
	producer := consumer
	producer.UserAgent, producer.Published = "go", []PubCount{{"a", 1}, {"b", 2}}
	r.Producers = []Client{producer}
	r.Topics = []Topic{
		{Name: "a", Messages: 9, Latency: Latency{Percentiles: []Percentile{{1, 2500 * time.Millisecond}, {.9, 1500 * time.Microsecond}, {.5, 1200}, {.1, 0}}},
			Channels: []Channel{{Name: "c", Paused: true, Depth: 1, BackendDepth: 2, InFlight: 3, Deferred: 4, Requeued: 5, TimedOut: 6, Messages: 7, Clients: []Client{consumer}}}},
		{Name: "b", Paused: true, Depth: 1},
	}
	want := head + strings.Join([]string{
		"",
		"Topics:",
		"   [a              ] depth: 0     be-depth: 0     msgs: 9        e2e%: 2.5s, 1.5ms, 1.2us, 0.0ns",
		"   *P [c                        ] depth: 1     be-depth: 2     inflt: 3    def: 4    re-q: 5     timeout: 6     msgs: 7        e2e%: ",
		"        [V2 h:7 go\ufffdforged        ] state: 3 inflt: 1    rdy: 2    fin: 3        re-q: 4        msgs: 5        connected: 1m30s",
		"",
		"*P [b              ] depth: 1     be-depth: 0     msgs: 0        e2e%: ",
		"",
		"Producers:",
		"   [V2 h:7 go               ] msgs: 3        topics: a=1,b=2 connected: 1m30s",
		"",
	}, "\n")
	if got := r.Text(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}

	r.Memory = &Memory{HeapObjects: 1, GCTotalRuns: 2}
	for _, want := range []string{"OK\n\nMemory:\n   heap_objects             \t1\n", "   gc_total_runs            \t2\n\nTopics:"} {
		if !strings.Contains(r.Text(), want) {
			t.Errorf("no %q in\n%s", want, r.Text())
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../../docs/http-api.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, v := range []any{Report{}, Topic{}, Channel{}, Client{}, Memory{}} {
		for field := range reflect.TypeOf(v).Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.IsExported() && !strings.Contains(string(doc), "`"+key+"`") {
				t.Errorf("docs/http-api.md does not mention %s", key)
			}
		}
	}
}
