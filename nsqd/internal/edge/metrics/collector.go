package metrics

import (
	"slices"
	"strconv"

	dto "github.com/prometheus/client_model/go"

	"github.com/millrace/millrace/nsqd/internal/node/stats"
)

// gather turns a report into series. It does not go through a registry, whose
// checks of each series cost several times as much as the rest of a scrape. The
// series are distinct because a report's topics and channels are.
func gather(r *stats.Report) []*dto.MetricFamily {
	node := []subject[stats.Report]{{of: r}}
	build := []subject[stats.Report]{{r, labels{label("millrace_version", r.MillraceVersion), label("version", r.Version)}}}
	var disk []subject[stats.Report]
	if r.FreeBytes >= 0 {
		disk = node
	}
	var (
		topics    []subject[stats.Topic]
		channels  []subject[stats.Channel]
		quantiles []subject[stats.Percentile]
	)
	for i := range r.Topics {
		t := &r.Topics[i]
		topic := label("topic", t.Name)
		topics = append(topics, subject[stats.Topic]{t, labels{topic}})
		for j := range t.Channels {
			c := &t.Channels[j]
			channel := label("channel", c.Name)
			channels = append(channels, subject[stats.Channel]{c, labels{channel, topic}})
			for k, p := range c.Latency.Percentiles {
				if slices.Contains(c.Latency.Percentiles[:k], p) {
					continue // the flag may repeat a quantile
				}
				quantile := label("quantile", strconv.FormatFloat(p.Quantile, 'f', -1, 64))
				quantiles = append(quantiles, subject[stats.Percentile]{&p, labels{channel, quantile, topic}})
			}
		}
	}
	return slices.Concat(
		nodeFamily().gather(node), buildFamily().gather(build), diskFamily().gather(disk),
		topicFamily().gather(topics), channelFamily().gather(channels), latencyFamily().gather(quantiles),
	)
}

// labels are in the order of their names.
type labels []*dto.LabelPair

func label(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }

// A subject is a T, with the labels that all its series share.
type subject[T any] struct {
	of     *T
	labels labels
}

// A family is the series that each T has, whose names share a prefix.
type family[T any] struct {
	prefix string
	series []series[T]
}

type series[T any] struct {
	name, help string
	kind       dto.MetricType
	value      func(*T) float64
}

func (f *family[T]) gauge(name, help string, value func(*T) float64) {
	f.series = append(f.series, series[T]{f.prefix + name, help, dto.MetricType_GAUGE, value})
}

func (f *family[T]) untyped(name, help string, value func(*T) float64) {
	f.series = append(f.series, series[T]{f.prefix + name, help, dto.MetricType_UNTYPED, value})
}

func (f *family[T]) counter(name, help string, value func(*T) uint64) {
	f.series = append(f.series, series[T]{f.prefix + name + "_total", help, dto.MetricType_COUNTER,
		func(t *T) float64 { return float64(value(t)) }})
}

func (f *family[T]) gather(subjects []subject[T]) (out []*dto.MetricFamily) {
	if len(subjects) == 0 {
		return nil // the encoder refuses a name that has no series
	}
	for _, s := range f.series {
		metrics := make([]*dto.Metric, len(subjects))
		for i, subject := range subjects {
			value := s.value(subject.of)
			metrics[i] = &dto.Metric{Label: subject.labels}
			switch s.kind {
			case dto.MetricType_COUNTER:
				metrics[i].Counter = &dto.Counter{Value: &value}
			case dto.MetricType_GAUGE:
				metrics[i].Gauge = &dto.Gauge{Value: &value}
			default:
				metrics[i].Untyped = &dto.Untyped{Value: &value}
			}
		}
		out = append(out, &dto.MetricFamily{Name: &s.name, Help: &s.help, Type: &s.kind, Metric: metrics})
	}
	return out
}
