package httpapi

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync/atomic"
	"time"
)

// A Certificate is a TLS certificate that can be replaced while servers use
// it. It is safe for concurrent use.
type Certificate struct {
	certFile, keyFile string
	current           atomic.Pointer[chain]
}

type chain struct {
	pair    tls.Certificate
	expires time.Time // of the certificate that does so first
}

// LoadCertificate reads a certificate chain and its key from PEM files.
func LoadCertificate(certFile, keyFile string) (*Certificate, error) {
	c := &Certificate{certFile: certFile, keyFile: keyFile}
	if err := c.Reload(); err != nil {
		return nil, err
	}
	return c, nil
}

// Reload reads the files again. If that fails, the old certificate stays.
func (c *Certificate) Reload() error {
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("load certificate %s with key %s: %w", c.certFile, c.keyFile, err)
	}
	next := &chain{pair: pair}
	for _, der := range pair.Certificate {
		// Only clients judge the rest of the chain, so one that Go cannot parse is no error.
		if cert, err := x509.ParseCertificate(der); err == nil && (next.expires.IsZero() || cert.NotAfter.Before(next.expires)) {
			next.expires = cert.NotAfter
		}
	}
	c.current.Store(next)
	return nil
}

// TLSConfig returns a new server configuration that presents whichever
// certificate is current at each handshake.
func (c *Certificate) TLSConfig() *tls.Config {
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return &c.current.Load().pair, nil
	}}
}
