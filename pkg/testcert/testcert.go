// Package testcert makes short-lived TLS certificates for tests and benchmarks.
// It is not a public API.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// serverName is in every certificate, and is what clients verify: a daemon's
// address is not known before it starts.
const serverName = "localhost"

// A Cert is a certificate with its key, in memory and in PEM files. It is good
// for a client, and for a server at localhost or 127.0.0.1.
type Cert struct {
	Pair              tls.Certificate
	CertFile, KeyFile string
}

// New makes a self-signed certificate, which can also issue others. Its files
// go into dir, in place of any that an earlier call left there.
func New(dir string) (Cert, error) {
	template := newTemplate("test authority")
	template.KeyUsage |= x509.KeyUsageCertSign
	template.IsCA, template.BasicConstraintsValid = true, true
	return sign(dir, template, nil)
}

// Issue is like [New], but c signs the certificate, which covers ips too.
func (c Cert) Issue(dir, commonName string, ips ...string) (Cert, error) {
	template := newTemplate(commonName)
	for _, ip := range ips {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(ip))
	}
	return sign(dir, template, &c.Pair)
}

// Client returns the config of a client that trusts c. It presents cert, unless
// that is nil, whichever authorities the server asks for.
func (c Cert) Client(cert *Cert) *tls.Config {
	config := &tls.Config{ServerName: serverName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(c.Pair.Leaf)
	if cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.Pair, nil }
	}
	return config
}

func newTemplate(commonName string) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{serverName},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
}

// sign gives template a new key and the signature of parent, or its own if that is nil.
func sign(dir string, template *x509.Certificate, parent *tls.Certificate) (Cert, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Cert{}, err
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return Cert{}, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})

	c := Cert{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	c.Pair, err = tls.X509KeyPair(certPEM, keyPEM)
	return c, errors.Join(err, os.WriteFile(c.CertFile, certPEM, 0o600), os.WriteFile(c.KeyFile, keyPEM, 0o600))
}
