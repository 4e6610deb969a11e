package nsqd

import (
	"fmt"
	"math"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/policy"
)

func TestNewRefusesInOneLine(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	file := writeFile(t, filepath.Join(t.TempDir(), "f"), "ops admin token")

	for want, spoil := range map[string]func(*Options){
		"--node-id is 1024: want 0 to 1023":          func(o *Options) { o.NodeID = 1024 },
		"--max-deflate-level is 0: want 1 to 9":      func(o *Options) { o.MaxDeflateLevel = 0 },
		"--mem-queue-size is -1: want at least 0":    func(o *Options) { o.MemQueueSize = -1 },
		"--e2e-processing-latency-percentile is 99":  func(o *Options) { o.LatencyPercentiles = []float64{99} },
		"--e2e-processing-latency-percentile is NaN": func(o *Options) { o.LatencyPercentiles = []float64{math.NaN()} },
		"want get or post":                           func(o *Options) { o.AuthHTTPRequestMethod = "GET" },
		"--tcp-address is empty":                     func(o *Options) { o.TCPAddress = "" },
		"--http-address: listen tcp":                 func(o *Options) { o.HTTPAddress = taken.Addr().String() },
		"--tcp-address: listen unix":                 func(o *Options) { o.TCPAddress = file },
		"--auth-http-address":                        func(o *Options) { o.AuthHTTPAddresses = []string{""} },
		"--max-msg-size is 0: want at least 1":       func(o *Options) { o.MaxMsgSize = 0 },
		"does not exist":                             func(o *Options) { o.DataPath = filepath.Join(o.DataPath, "missing") },
		"is not a directory":                         func(o *Options) { o.DataPath = file },
		"--tls-cert and --tls-key go together":       func(o *Options) { o.TLSKey = file },
		"--tls-cert and --tls-key: load":             func(o *Options) { o.TLSCert, o.TLSKey = file, file },
		"holds no PEM certificate":                   func(o *Options) { o.TLSRootCAFile = file },
		"--tls-required needs a certificate":         func(o *Options) { o.TLSRequired = TLSRequiredOnTCP },
		"--tls-client-auth-policy needs":             func(o *Options) { o.TLSClientAuthPolicy = "require" },
		"--gossip-key-file":                          func(o *Options) { o.TokenFile, o.Gossip.Address = file, "127.0.0.1:0" },
		`policy "a b"`:                               func(o *Options) { o.Policies = []policy.Policy{{Topic: "a b"}} },
	} {
		o := testOptions(t)
		spoil(&o)
		_, err := New(o)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
