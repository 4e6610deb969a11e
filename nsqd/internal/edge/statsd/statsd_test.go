package statsd

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node/stats"
)

func TestPrefix(t *testing.T) {
	for pattern, want := range map[string]string{
		"nsq.%s":  "nsq.a_example_4151.",
		"nsq.%s.": "nsq.a_example_4151.",
		"%d":      "%d.",
		"":        "",
	} {
		if got := Prefix(pattern, "a.example", 4151); got != want {
			t.Errorf("Prefix(%q) = %q, want %q", pattern, got, want)
		}
	}
}

func report(messages uint64) *stats.Report {
	latency := stats.Latency{Percentiles: []stats.Percentile{{Quantile: 0.99, Value: 1500}}}
	return &stats.Report{Topics: []stats.Topic{
		{Name: "t", Messages: messages, MessageBytes: 20, Depth: 3, BackendDepth: 4, Latency: latency, Channels: []stats.Channel{
			{Name: "c", Messages: 5, Requeued: 6, TimedOut: 7, Depth: 8, BackendDepth: 9, InFlight: 10, Deferred: 11, ClientCount: 12, Latency: latency},
			{Name: "c#ephemeral"},
		}},
		{Name: "t#ephemeral"},
	}}
}

func TestLinesArePackedWhole(t *testing.T) {
	const want = `p.topic.t.message_count:2|c
p.topic.t.message_bytes:20|c
p.topic.t.depth:3|g
p.topic.t.backend_depth:4|g
p.topic.t.e2e_processing_latency_99:1500|g
p.topic.t.channel.c.message_count:5|c
p.topic.t.channel.c.requeue_count:6|c
p.topic.t.channel.c.timeout_count:7|c
p.topic.t.channel.c.depth:8|g
p.topic.t.channel.c.backend_depth:9|g
p.topic.t.channel.c.in_flight_count:10|g
p.topic.t.channel.c.deferred_count:11|g
p.topic.t.channel.c.clients:12|g
p.topic.t.channel.c.e2e_processing_latency_99:1500|g
`
	for _, size := range []int{1, 100, 508} {
		e := encoder{options: Options{Prefix: "p.", PacketSize: size, ExcludeEphemeral: true}}
		packets := e.encode(report(2))
		if got := string(bytes.Join(packets, nil)); got != want {
			t.Fatalf("size %d: got\n%s", size, got)
		}
		for _, p := range packets {
			if !bytes.HasSuffix(p, []byte("\n")) || len(p) > size && bytes.Count(p, []byte("\n")) > 1 {
				t.Errorf("size %d: bad datagram %q", size, p)
			}
		}
	}
}

func TestCountersAreChanges(t *testing.T) {
	e := encoder{options: Options{PacketSize: 1}}
	for _, step := range []struct {
		name  string
		total uint64
		want  string
	}{
		{"first push", 10, "10"},
		{"growth", 15, "5"},
		{"no change", 15, "0"},
		{"topic made again", 2, "2"},
	} {
		if got, want := string(e.encode(report(step.total))[0]), "topic.t.message_count:"+step.want+"|c\n"; got != want {
			t.Errorf("%s: got %q, want %q", step.name, got, want)
		}
	}
}

func TestRunPushesAtAShortInterval(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	source := func(f stats.Filter) *stats.Report {
		r := report(1)
		if f.Memory {
			r.Memory = &stats.Memory{HeapObjects: 42}
		}
		return r
	}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		Run(ctx, source, Options{Address: server.LocalAddr().String(), Interval: 10 * time.Millisecond,
			PacketSize: 4096, Memory: true, Logger: slog.New(slog.DiscardHandler)})
	})

	if err := server.SetReadDeadline(time.Now().Add(30 * time.Second)); err != nil {
		t.Fatal(err)
	}
	buf := make([]byte, 4096)
	n, _, err := server.ReadFrom(buf)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"topic.t#ephemeral.depth:0|g\n", "mem.heap_objects:42|g\n", "mem.gc_runs:0|c\n"} {
		if !strings.Contains(string(buf[:n]), want) {
			t.Errorf("no %q in\n%s", want, buf[:n])
		}
	}
}
