package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/nsqd/internal/stats"
)

// A collector turns a report into series. It is unchecked, in Prometheus's
// terms: it describes nothing in advance.
type collector struct {
	source   *stats.Source
	node     family[stats.Report]
	topics   family[stats.Topic]
	channels family[stats.Channel]

	info, free, latency *prometheus.Desc
}

func newCollector(source *stats.Source) *collector {
	return &collector{
		source:   source,
		node:     nodeFamily(),
		topics:   topicFamily(),
		channels: channelFamily(),
		info: prometheus.NewDesc("nsq_build_info", "Always 1; the labels give the versions.",
			[]string{"version", "millrace_version"}, nil),
		free: prometheus.NewDesc("nsq_free_bytes", "Free space on the data directory's volume.", nil, nil),
		latency: prometheus.NewDesc("nsq_channel_e2e_processing_latency_seconds", "Recent time from publish to finish.",
			[]string{"topic", "channel", "quantile"}, nil),
	}
}

func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	r := c.source.Report(stats.Filter{})
	out <- prometheus.MustNewConstMetric(c.info, prometheus.GaugeValue, 1, r.Version, r.MillraceVersion)
	if r.FreeBytes >= 0 {
		out <- prometheus.MustNewConstMetric(c.free, prometheus.GaugeValue, float64(r.FreeBytes))
	}
	c.node.collect(out, r)
	for _, t := range r.Topics {
		c.topics.collect(out, &t, t.Name)
		for _, ch := range t.Channels {
			c.channels.collect(out, &ch, t.Name, ch.Name)
			c.collectLatency(out, t.Name, &ch)
		}
	}
}

func (c *collector) collectLatency(out chan<- prometheus.Metric, topic string, ch *stats.Channel) {
	seen := make(map[float64]bool) // the flag may repeat a quantile, and a repeated series fails the scrape
	for _, p := range ch.Latency.Percentiles {
		if !seen[p.Quantile] {
			seen[p.Quantile] = true
			out <- prometheus.MustNewConstMetric(c.latency, prometheus.GaugeValue, p.Value.Seconds(),
				topic, ch.Name, strconv.FormatFloat(p.Quantile, 'f', -1, 64))
		}
	}
}

// A family is the series that each T has, which share a prefix and labels.
type family[T any] struct {
	prefix string
	labels []string
	series []series[T]
}

type series[T any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*T) float64
}

func (f *family[T]) gauge(name, help string, value func(*T) float64) {
	f.series = append(f.series, series[T]{prometheus.NewDesc(f.prefix+name, help, f.labels, nil), prometheus.GaugeValue, value})
}

func (f *family[T]) counter(name, help string, value func(*T) uint64) {
	f.series = append(f.series, series[T]{prometheus.NewDesc(f.prefix+name+"_total", help, f.labels, nil), prometheus.CounterValue,
		func(t *T) float64 { return float64(value(t)) }})
}

func (f *family[T]) collect(out chan<- prometheus.Metric, of *T, labels ...string) {
	for _, s := range f.series {
		out <- prometheus.MustNewConstMetric(s.desc, s.kind, s.value(of), labels...)
	}
}
