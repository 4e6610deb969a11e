package tool

import (
	"crypto/tls"
	"testing"
)

func TestTLSIs12OrNewerUnlessAsked(t *testing.T) {
	for option, want := range map[string]uint16{"tls_insecure_skip_verify": tls.VersionTLS12, "tls_min_version,tls1.0": tls.VersionTLS10} {
		p := New("tool", "")
		config := p.configFlag("opt")
		if err := p.Flags.Set("opt", option); err != nil {
			t.Fatal(err)
		}
		if got := config.TlsConfig; got.MinVersion != want || got.MaxVersion != 0 {
			t.Errorf("with %s, the versions are %#x to %#x, want %#x and up", option, got.MinVersion, got.MaxVersion, want)
		}
	}
}
