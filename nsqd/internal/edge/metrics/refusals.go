package metrics

import (
	"errors"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

// causes labels the errors of a publish. The first match counts. There is no
// label for the topic, as a client can name any number that do not exist.
var causes = []struct {
	err   error
	label string
}{
	{broker.ErrUnknownOutcome, causeFailed},
	{broker.ErrInvalid, "invalid"},
	{broker.ErrNoTransaction, "invalid"},
	{broker.ErrNoRequest, "invalid"},
	{broker.ErrNoRoute, "no_route"},
	{broker.ErrTopicFull, "topic_full"},
	{broker.ErrDiskFull, "disk_full"},
	{syscall.ENOSPC, "disk_full"},
	{broker.ErrLimit, "limit"},
	{broker.ErrNoLeader, "no_leader"},
	{broker.ErrDraining, "leaving"},
	{broker.ErrClosed, "leaving"},
}

// causeFailed labels every other error.
const causeFailed = "failed"

// newRefusals starts every series at zero, so that the first refusal shows as a rise.
func newRefusals() *prometheus.CounterVec {
	refusals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "nsq_publishes_refused_total",
		Help: "Publish commands and requests that did not get OK.",
	}, []string{"cause"})
	for _, c := range causes {
		refusals.WithLabelValues(c.label)
	}
	return refusals
}

// ObserveRefusal records why a client's publish did not get OK.
func (m *Metrics) ObserveRefusal(err error) {
	label := causeFailed
	for _, c := range causes {
		if errors.Is(err, c.err) {
			label = c.label
			break
		}
	}
	m.refusals.WithLabelValues(label).Inc()
}
