package nsqd

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/millrace/millrace/pkg/httpapi"
)

var clientAuthPolicies = map[string]tls.ClientAuthType{
	"":               tls.NoClientCert,
	"require":        tls.RequireAnyClientCert,
	"require-verify": tls.RequireAndVerifyClientCert,
}

// security is what the TLS options amount to.
type security struct {
	roots       *x509.CertPool       // for clients and auth servers; nil: the system's
	certificate *httpapi.Certificate // nil without TLS
	server      *tls.Config          // for TCP and HTTPS; nil without TLS
}

func loadSecurity(o *Options) (s security, err error) {
	if o.TLSRootCAFile != "" {
		pem, err := os.ReadFile(o.TLSRootCAFile)
		if err != nil {
			return s, fmt.Errorf("--tls-root-ca-file: %w", err)
		}
		if s.roots = x509.NewCertPool(); !s.roots.AppendCertsFromPEM(pem) {
			return s, fmt.Errorf("--tls-root-ca-file: %s holds no PEM certificate", o.TLSRootCAFile)
		}
	}
	if o.TLSCert == "" {
		return s, nil
	}
	if s.certificate, err = httpapi.LoadCertificate(o.TLSCert, o.TLSKey); err != nil {
		return s, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	s.server = s.certificate.TLSConfig()
	s.server.MinVersion = o.TLSMinVersion
	s.server.ClientAuth = clientAuthPolicies[o.TLSClientAuthPolicy]
	s.server.ClientCAs = s.roots
	return s, nil
}
