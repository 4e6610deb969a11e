package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// serverName is in every certificate, and is what clients verify: a daemon's
// address is not known before it starts.
const serverName = "localhost"

// A Cert is a certificate with its key, in memory and in PEM files.
type Cert struct {
	Pair              tls.Certificate
	CertFile, KeyFile string
}

// An Authority issues certificates for one test.
type Authority struct{ Cert }

// NewAuthority makes a self-signed root.
func NewAuthority(t testing.TB) Authority {
	t.Helper()
	return Authority{sign(t, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test authority"},
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}, nil)}
}

// Issue makes a certificate for a client, or for a server at localhost,
// 127.0.0.1 and any further IP addresses.
func (a Authority) Issue(t testing.TB, commonName string, ips ...string) Cert {
	t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{serverName},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	for _, ip := range ips {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(ip))
	}
	return sign(t, template, &a.Pair)
}

// Flags returns more, and the flags that give a daemon a certificate from a and
// make it trust a.
func (a Authority) Flags(t testing.TB, more ...string) []string {
	t.Helper()
	server := a.Issue(t, "server")
	return append([]string{"--tls-cert=" + server.CertFile, "--tls-key=" + server.KeyFile, "--tls-root-ca-file=" + a.CertFile}, more...)
}

// Client returns the config of a client that trusts a. It presents cert, unless
// that is nil, whichever authorities the server asks for.
func (a Authority) Client(cert *Cert) *tls.Config {
	config := &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(a.Pair.Leaf)
	if cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.Pair, nil }
	}
	return config
}

// sign gives template a new key and the signature of parent, or its own if that is nil.
func sign(t testing.TB, template *x509.Certificate, parent *tls.Certificate) Cert {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)

	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	Must(t, err)
	return Cert{pair, File(t, "cert.pem", string(certPEM)), File(t, "key.pem", string(keyPEM))}
}
