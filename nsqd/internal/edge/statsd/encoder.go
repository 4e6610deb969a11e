package statsd

import (
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/pkg/protocol"
)

// An encoder turns successive reports into datagrams.
type encoder struct {
	options Options

	previous, current map[string]uint64 // counters' totals, by key
	packets           [][]byte
}

func (e *encoder) encode(r *stats.Report) [][]byte {
	e.previous, e.current = e.current, make(map[string]uint64, len(e.current))
	e.packets = nil
	for _, t := range r.Topics {
		if e.excludes(t.Name) {
			continue
		}
		topic := "topic." + t.Name + "."
		e.counter(topic+"message_count", t.Messages)
		e.counter(topic+"message_bytes", t.MessageBytes)
		e.gauge(topic+"depth", t.Depth)
		e.gauge(topic+"backend_depth", t.BackendDepth)
		e.latency(topic, t.Latency)
		for _, c := range t.Channels {
			if e.excludes(c.Name) {
				continue
			}
			channel := topic + "channel." + c.Name + "."
			e.counter(channel+"message_count", c.Messages)
			e.counter(channel+"requeue_count", c.Requeued)
			e.counter(channel+"timeout_count", c.TimedOut)
			e.gauge(channel+"depth", c.Depth)
			e.gauge(channel+"backend_depth", c.BackendDepth)
			e.gauge(channel+"in_flight_count", c.InFlight)
			e.gauge(channel+"deferred_count", c.Deferred)
			e.gauge(channel+"clients", int64(c.ClientCount))
			e.latency(channel, c.Latency)
		}
	}
	if r.Memory != nil {
		for _, g := range r.Memory.Gauges() {
			e.gauge("mem."+g.Key, int64(g.Value))
		}
		e.counter("mem.gc_runs", r.Memory.GCTotalRuns)
	}
	return e.packets
}

func (e *encoder) excludes(name string) bool {
	return e.options.ExcludeEphemeral && protocol.IsEphemeral(name)
}

// counter emits the change since the last report. A total that fell belongs to
// something made anew, so all of it is change.
func (e *encoder) counter(key string, total uint64) {
	e.current[key] = total
	if last := e.previous[key]; last <= total {
		total -= last
	}
	e.line(fmt.Sprintf("%s%s:%d|c\n", e.options.Prefix, key, total))
}

func (e *encoder) gauge(key string, value int64) {
	e.line(fmt.Sprintf("%s%s:%d|g\n", e.options.Prefix, key, value))
}

func (e *encoder) latency(start string, l stats.Latency) {
	for _, p := range l.Percentiles {
		e.gauge(fmt.Sprintf("%se2e_processing_latency_%.0f", start, p.Quantile*100), int64(p.Value))
	}
}

func (e *encoder) line(s string) {
	if n := len(e.packets); n > 0 && len(e.packets[n-1])+len(s) <= e.options.PacketSize {
		e.packets[n-1] = append(e.packets[n-1], s...)
		return
	}
	e.packets = append(e.packets, []byte(s))
}
