package admin

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/fleet"
)

func TestBadOptionsNameTheirFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Options){
		"is required":              func(o *Options) { o.Lookupds = nil },
		"not both":                 func(o *Options) { o.NSQDs = o.Lookupds },
		"--lookupd-http-address:":  func(o *Options) { o.Lookupds = []string{"lookupd"} },
		"--base-path":              func(o *Options) { o.BasePath = `/"a"` },
		"--allow-config-from-cidr": func(o *Options) { o.ConfigCIDR = "everyone" },
		"--http-client-tls-key":    func(o *Options) { o.TLSCert = "cert.pem" },
		"--poll-interval":          func(o *Options) { o.PollInterval = 0 },
	} {
		o := DefaultOptions()
		o.Lookupds = []string{"lookupd:4161"}
		spoil(&o)
		if err := o.validate(); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("got %v, want an error with %q", err, flag)
		}
	}
}

func TestLatencyIsWeightedByCount(t *testing.T) {
	var sum latency
	for _, part := range []struct{ count, value int64 }{{0, 0}, {1, 100}, {0, 0}, {3, 20}} {
		sum.add(newLatency(fleet.Latency{Count: part.count, Percentiles: []fleet.Percentile{{Quantile: 0.99, Value: float64(part.value)}}}, "", "", ""))
	}
	if want := (percentile{Quantile: 0.99, Min: 20, Max: 100, Average: 40, Count: 4}); len(sum.Percentiles) != 1 || sum.Percentiles[0] != want {
		t.Errorf("got %+v, want %+v", sum.Percentiles, want)
	}
}

func TestLongBodyIsCutBetweenCharacters(t *testing.T) {
	m := shown("a", fleet.Message{Body: strings.Repeat("€", maxShown)})
	if !m.Truncated || m.Size != 3*maxShown || m.Body != strings.Repeat("€", maxShown/3) {
		t.Errorf("got %d bytes of %d, truncated = %v", len(m.Body), m.Size, m.Truncated)
	}
}
