package metrics

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

func TestScrape(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Logger = vfs.Memory(), "data", slog.New(slog.DiscardHandler)
	b, err := node.Open(o)
	must(err)
	defer b.Close()
	topic, err := b.CreateTopic("orders")
	must(err)
	_, err = topic.CreateChannel("billing")
	must(err)
	must(b.PublishAtomic("orders", []broker.Publish{{Count: 1, Body: []byte("abc")}}))

	m := New()
	m.ObserveSync(2 * time.Millisecond)
	other := prometheus.NewGauge(prometheus.GaugeOpts{Name: "other"})
	handler := m.Handler(&stats.Source{Broker: b, Percentiles: []float64{0.99, 0.99}}, other)
	scrape := func() string {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		if w.Code != http.StatusOK {
			t.Fatalf("status %d: %s", w.Code, w.Body)
		}
		return w.Body.String()
	}

	text := scrape()
	for _, want := range []string{
		`nsq_healthy 1`,
		`nsq_awaiting_policies 0`,
		`nsq_topic_message_bytes_total{topic="orders"} 3`,
		`nsq_channel_depth{channel="billing",topic="orders"} 1`,
		`nsq_channel_e2e_processing_latency_seconds{channel="billing",quantile="0.99",topic="orders"} 0`,
		`nsq_fsync_duration_seconds_bucket{le="0.0025"} 1`,
		`other 0`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("no %s in\n%s", want, text)
		}
	}

	doc, err := os.ReadFile("../../../../docs/metrics.md")
	must(err)
	for _, match := range regexp.MustCompile(`# TYPE (nsq_\w+)`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(string(doc), "`"+match[1]+"`") {
			t.Errorf("docs/metrics.md does not mention %s", match[1])
		}
	}

	must(b.DeleteTopic("orders", nil))
	if text := scrape(); strings.Contains(text, "orders") {
		t.Errorf("a deleted topic still has series:\n%s", text)
	}
}
