package rig

import (
	"testing"

	"github.com/millrace/millrace/pkg/testcert"
)

// An Authority issues certificates for one test.
type Authority struct{ testcert.Cert }

// NewAuthority makes a self-signed root.
func NewAuthority(t testing.TB) Authority {
	t.Helper()
	root, err := testcert.New(t.TempDir())
	Must(t, err)
	return Authority{root}
}

// Issue makes a certificate for a client, or for a server at localhost,
// 127.0.0.1 and any further IP addresses.
func (a Authority) Issue(t testing.TB, commonName string, ips ...string) testcert.Cert {
	t.Helper()
	cert, err := a.Cert.Issue(t.TempDir(), commonName, ips...)
	Must(t, err)
	return cert
}

// Flags returns more, and the flags that give a daemon a certificate from a and
// make it trust a.
func (a Authority) Flags(t testing.TB, more ...string) []string {
	t.Helper()
	server := a.Issue(t, "server")
	return append([]string{"--tls-cert=" + server.CertFile, "--tls-key=" + server.KeyFile, "--tls-root-ca-file=" + a.CertFile}, more...)
}
