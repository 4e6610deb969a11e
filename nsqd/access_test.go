package nsqd

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/testcert"
)

// issue writes a new self-signed certificate to o's files, and returns a
// client configuration that trusts and presents it.
func issue(t *testing.T, o *Options) *tls.Config {
	t.Helper()
	dir := filepath.Dir(o.TLSCert)
	if o.TLSCert == "" {
		dir = t.TempDir()
	}
	cert, err := testcert.New(dir)
	if err != nil {
		t.Fatal(err)
	}
	o.TLSCert, o.TLSKey = cert.CertFile, cert.KeyFile
	return cert.Client(&cert)
}

// overTLS returns the status of a request over HTTPS, or 0 if there was none.
func (n *testNode) overTLS(client *tls.Config, request string) int {
	status, _ := n.callWith(&http.Transport{TLSClientConfig: client}, "https", n.HTTPSAddr(), request)
	return status
}

func TestClientCertificatesImplyTLSEverywhere(t *testing.T) {
	t.Parallel()
	o := testOptions(t)
	client := issue(t, &o)
	o.TLSClientAuthPolicy, o.TLSRootCAFile = "require-verify", o.TLSCert
	n := start(t, o)

	n.expect("GET /ping", 403, fmt.Sprintf(`{"message":"TLS_REQUIRED","https_port":%d}`, portOf(n.https, 0)))
	if got := n.converse("  V2NOP\n"); !strings.Contains(got, "E_INVALID") {
		t.Errorf("plain TCP got %q", got)
	}
	with, without := n.overTLS(client, "GET /ping"), n.overTLS(&tls.Config{RootCAs: client.RootCAs}, "GET /ping")
	if with != 200 || without != 0 {
		t.Errorf("HTTPS got %d with a certificate, and %d without", with, without)
	}
}

func TestTLSOnTCPKeepsBodiesOffPlainHTTP(t *testing.T) {
	t.Parallel()
	o := testOptions(t)
	client := issue(t, &o)
	o.TLSRequired = TLSRequiredOnTCP
	n := start(t, o)

	n.expect("POST /pub?topic=t hello", 200, "OK")
	n.expect("GET /topic/messages?topic=t", 403, "TLS_REQUIRED")
	if got := n.overTLS(client, "GET /topic/messages?topic=t"); got != 200 {
		t.Errorf("HTTPS got %d", got)
	}
}

func TestAPageThatPostsToTheTCPPortRunsNoCommand(t *testing.T) {
	t.Parallel()
	n := start(t, testOptions(t))
	if got := n.converse("POST / HTTP/1.1\r\nHost: localhost\r\n\r\n  V2PUB t\n\x00\x00\x00\x01x"); !strings.Contains(got, "E_BAD_PROTOCOL") {
		t.Errorf("got %q", got)
	}
	n.expect("POST /topic/empty?topic=t", 404, "TOPIC_NOT_FOUND")
}

func TestReload(t *testing.T) {
	t.Parallel()
	o := testOptions(t)
	issue(t, &o)
	o.TokenFile = writeFile(t, filepath.Join(t.TempDir(), "tokens"), "ops admin old")
	n := start(t, o)
	n.token = "new"
	n.expect("GET /config/id", 401, "UNAUTHORIZED")

	writeFile(t, o.TokenFile, "ops admin new")
	client := issue(t, &o)
	if err := n.Reload(); err != nil {
		t.Fatal(err)
	}
	if got := n.overTLS(client, "GET /config/id"); got != 200 {
		t.Errorf("the new token and certificate got %d", got)
	}
}
