package admin

import (
	"net/http"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/fleet"
)

func TestOtherSitesAreRefused(t *testing.T) {
	known := hosts{"nsq.example.com"}
	for _, tc := range []struct {
		name, method, host, origin, site string
		admitted                         bool
	}{
		{"own page", "POST", "10.0.0.1:4171", "http://10.0.0.1:4171", "", true},
		{"own page on IPv6", "GET", "[::1]:4171", "", "same-origin", true},
		{"service name", "POST", "nsqadmin:4171", "http://nsqadmin:4171", "", true},
		{"allowed name", "POST", "NSQ.example.com:4171", "http://nsq.example.com:4171", "", true},
		{"proxy replaces the host", "POST", "127.0.0.1:4171", "http://nsq.example.com", "", true},
		{"proxy with TLS", "POST", "127.0.0.1:4171", "https://queues.example.org", "same-origin", true},
		{"script under any name", "POST", "queues.example.org", "", "", true},
		{"other site", "POST", "10.0.0.1:4171", "http://other.example", "", false},
		{"other site with TLS", "POST", "10.0.0.1:4171", "https://other.example", "", false},
		{"other port", "POST", "10.0.0.1:4171", "http://10.0.0.1:8080", "", false},
		{"sandboxed frame", "POST", "10.0.0.1:4171", "null", "", false},
		{"sibling site", "GET", "nsq.example.com", "", "same-site", false},
		{"rebound name acts", "POST", "other.example:4171", "http://other.example:4171", "same-origin", false},
		{"rebound name reads", "GET", "other.example:4171", "", "", false},
		{"rebound name with a final dot", "GET", "localhost.other.example.", "", "", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := &http.Request{Method: tc.method, Host: tc.host, Header: http.Header{"Origin": {tc.origin}, "Sec-Fetch-Site": {tc.site}}}
			if err := known.check(r); (err == nil) != tc.admitted {
				t.Errorf("check = %v, want admitted = %v", err, tc.admitted)
			}
		})
	}
}

func TestBadOptionsNameTheirFlag(t *testing.T) {
	for flag, spoil := range map[string]func(*Options){
		"is required":                  func(o *Options) { o.Lookupds = nil },
		"not both":                     func(o *Options) { o.NSQDs = o.Lookupds },
		"--lookupd-http-address:":      func(o *Options) { o.Lookupds = []string{"lookupd"} },
		"--base-path":                  func(o *Options) { o.BasePath = `/"a"` },
		"--allow-config-from-cidr":     func(o *Options) { o.ConfigCIDR = "everyone" },
		"--http-client-tls-key":        func(o *Options) { o.TLSCert = "cert.pem" },
		"--poll-interval":              func(o *Options) { o.PollInterval = 0 },
		"--notification-http-endpoint": func(o *Options) { o.NotificationURL = "hooks/nsq" },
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
