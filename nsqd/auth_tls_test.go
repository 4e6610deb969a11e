package nsqd

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/auth"
)

func TestTLSMinVersionCoversAuthServers(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"ttl":60,"authorizations":[]}`)
	}))
	server.TLS, server.Config.ErrorLog = &tls.Config{MaxVersion: tls.VersionTLS12}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})

	for version, works := range map[uint16]bool{tls.VersionTLS12: true, tls.VersionTLS13: false} {
		o := testOptions(t)
		o.TLSMinVersion, o.TLSRootCAFile = version, writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(root))
		o.AuthHTTPAddresses = []string{"", server.URL} // the unusable one is ignored
		d, err := New(o)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := d.auth.Query(t.Context(), auth.Credentials{Secret: "s"}); (err == nil) != works {
			t.Errorf("with at least %s, asking a TLS 1.2 server gave %v", tls.VersionName(version), err)
		}
		stopped, stop := context.WithCancel(t.Context())
		stop()
		if err := d.Run(stopped); err != nil {
			t.Error(err)
		}
	}
}
