package admin

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/nsqadmin/internal/watch"
)

// metrics returns the handler of /metrics. A scrape reads the last snapshot, so
// it puts no load on the nodes.
func (s *Server) metrics() http.Handler {
	nodes := prometheus.NewDesc("nsq_admin_nodes", "Nodes, by whether they answered the last reading.", []string{"state"}, nil)
	problems := prometheus.NewDesc("nsq_admin_problems", "Problems that the overview lists.", []string{"severity"}, nil)
	read := prometheus.NewDesc("nsq_admin_last_reading_timestamp_seconds", "When the cluster was last read.", nil, nil)
	failed := prometheus.NewDesc("nsq_admin_notifications_failed_total", "Notifications that were not delivered.", nil, nil)

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(s.guard.Collector(), s.cert.Collector())
	registry.MustRegister(prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		gauge := func(d *prometheus.Desc, n int64, labels ...string) {
			ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(n), labels...)
		}
		ch <- prometheus.MustNewConstMetric(failed, prometheus.CounterValue, float64(s.notifier.failed.Load()))
		var last watch.Snapshot
		if snapshot := s.watcher.Last(); snapshot != nil {
			last = *snapshot
		}
		gauge(read, max(0, last.At.Unix()))
		missing := make(map[bool]int64)
		for _, n := range last.Nodes {
			missing[n.Missing()]++
		}
		gauge(nodes, missing[false], "up")
		gauge(nodes, missing[true], "missing")
		counts := make(map[diagnosis.Severity]int64)
		for _, p := range last.Problems {
			counts[p.Severity]++
		}
		for _, severity := range diagnosis.Severities {
			gauge(problems, counts[severity], string(severity))
		}
	}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}
