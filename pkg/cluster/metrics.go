package cluster

import (
	"github.com/prometheus/client_golang/prometheus"
)

// Collector returns the member's metrics, whose names start with nsq_gossip_.
func (m *Member) Collector() prometheus.Collector {
	members := prometheus.NewDesc("nsq_gossip_members", "Cluster members, this one included, by state.", []string{"state"}, nil)
	enabled := prometheus.NewDesc("nsq_gossip_enabled", "1 if the daemon gossips.", nil, nil)
	settled := prometheus.NewDesc("nsq_gossip_settled", "1 once the first sync with the cluster is done.", nil, nil)
	entries := prometheus.NewDesc("nsq_gossip_entries", "Replicated entries, deletions included.", []string{"kind"}, nil)
	traffic := prometheus.NewDesc("nsq_gossip_sent_bytes_total", "Bytes sent to other members, over UDP and TCP.", nil, nil)
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		gauge := func(d *prometheus.Desc, n int, labels ...string) {
			ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(n), labels...)
		}
		counts := map[State]int{Alive: 0, Syncing: 0, Left: 0, Lost: 0}
		for _, p := range m.Members() {
			counts[p.State]++
		}
		for state, n := range counts {
			gauge(members, n, string(state))
		}
		bit := map[bool]int{true: 1}
		gauge(enabled, bit[m.port != nil])
		gauge(settled, bit[m.isSettled()])
		m.lock()
		policies, names := m.view.Counts()
		m.unlock()
		gauge(entries, policies, "policy")
		gauge(entries, names, "name")
		ch <- prometheus.MustNewConstMetric(traffic, prometheus.CounterValue, float64(m.SentBytes()))
	})
}

// SentBytes returns how much the member has sent to others, over UDP and TCP,
// not counting those protocols' headers.
func (m *Member) SentBytes() int64 {
	if m.port == nil {
		return 0
	}
	return m.port.sent.Load() + m.streams.SentBytes()
}
