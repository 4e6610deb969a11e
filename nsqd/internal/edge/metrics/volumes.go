package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/pkg/replication"
)

// Volumes returns the series of a node's copies of replicated volumes. Only a
// volume's leader knows how the other copies fare, so only it reports them.
func Volumes(copies func() []replication.Copy) prometheus.Collector {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("nsq_volume_"+name, help, append([]string{"volume"}, labels...), nil)
	}
	serving := describe("serving", "1 on the node that leads the volume and has opened its topics, 0 on its other members.")
	inStep := describe("copies_in_step", "Voting copies that keep up with the leader, its own included.")
	lag := describe("lag_entries", "Committed entries that a copy lacks.", "member")
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		gauge := func(d *prometheus.Desc, value float64, labels ...string) {
			ch <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
		}
		for _, c := range copies() {
			if gauge(serving, bit(c.Serving), c.Volume); !c.Serving {
				continue
			}
			gauge(inStep, float64(replication.Volume{Members: c.Members}.InStep()), c.Volume)
			lags := map[string]uint64{} // a member and its replacement may share an address
			for _, m := range c.Members {
				lags[m.Address] = max(lags[m.Address], m.Lag)
			}
			for address, n := range lags {
				gauge(lag, float64(n), c.Volume, address)
			}
		}
	})
}
