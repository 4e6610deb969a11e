package httpapi

import (
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// A Denial is a reason why a caller was not let in.
type Denial uint8

// The denials.
const (
	NoCredential   Denial = iota // it sent none
	BadCredential                // it sent one that is not known, or no longer
	NotAllowed                   // it may not do what it asked
	AuthServerDown               // no auth server gave a valid answer
)

var denialLabels = [...]string{NoCredential: "missing", BadCredential: "rejected", NotAllowed: "forbidden", AuthServerDown: "unavailable"}

// Denials counts one protocol's denials. The zero value is ready to use.
type Denials [len(denialLabels)]atomic.Uint64

// Count adds one.
func (d *Denials) Count(why Denial) { d[why].Add(1) }

// Collector reports every count, from zero on, so that the first denial shows as a rise.
func (d *Denials) Collector(protocol string) prometheus.Collector {
	desc := prometheus.NewDesc("nsq_auth_failures_total", "Requests and commands refused for their credentials.",
		[]string{"cause"}, prometheus.Labels{"protocol": protocol})
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		for why, label := range denialLabels {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(d[why].Load()), label)
		}
	})
}

// countRefusal counts the answer to r, if it is a denial.
func (d *Denials) countRefusal(r *http.Request, refusal *Error) {
	switch {
	case refusal.Status == http.StatusUnauthorized && bearer(r) == "":
		d.Count(NoCredential)
	case refusal.Status == http.StatusUnauthorized:
		d.Count(BadCredential)
	case refusal.Code == "FORBIDDEN":
		d.Count(NotAllowed)
	case refusal.Code == "AUTH_FAILED":
		d.Count(AuthServerDown)
	}
}

// Collector reports the denials of the routers that use g.
func (g *Guard) Collector() prometheus.Collector { return g.denials.Collector("http") }

// Collector reports when the current certificate expires. A nil c reports nothing.
func (c *Certificate) Collector() prometheus.Collector {
	desc := prometheus.NewDesc("nsq_tls_certificate_expiry_timestamp_seconds", "When the first certificate of the daemon's chain expires.", nil, nil)
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		if c != nil {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(c.current.Load().expires.Unix()))
		}
	})
}
