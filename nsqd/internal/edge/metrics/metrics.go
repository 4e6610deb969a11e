// Package metrics serves a node's statistics to Prometheus.
//
// Invariant: nothing is kept per topic or channel. Each scrape reads the
// broker afresh, so a deleted topic's series end at once, and a node that is
// never scraped pays only for its fsync histogram and its refusals.
package metrics

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/millrace/millrace/nsqd/internal/node/stats"
)

// maxScrapes bounds the scrapes under way, as each holds every series in
// memory. A further one gets 503.
const maxScrapes = 4

// Metrics holds what must be measured as it happens.
type Metrics struct {
	syncs    prometheus.Histogram
	refusals *prometheus.CounterVec
}

// New returns metrics that have seen nothing.
func New() *Metrics {
	return &Metrics{refusals: newRefusals(), syncs: prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "nsq_fsync_duration_seconds",
		Help:    "Time taken by each wait for an fsync of messages.",
		Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
	})}
}

// ObserveSync records the time that one fsync took.
func (m *Metrics) ObserveSync(d time.Duration) { m.syncs.Observe(d.Seconds()) }

// Handler serves the source's figures with those of the other collectors, the
// Go runtime and the process.
func (m *Metrics) Handler(source *stats.Source, others ...prometheus.Collector) http.Handler {
	handler := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(m.syncs, m.refusals, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		registry.MustRegister(others...)
		all := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
			families, err := registry.Gather()
			return append(families, gather(source.Report(stats.Filter{}))...), err
		})
		return promhttp.HandlerFor(all, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) })
}
