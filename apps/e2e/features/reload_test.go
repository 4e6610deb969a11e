package features

import (
	"crypto/tls"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestSIGHUPReloadsTokensAndCertificate(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *rig.Daemon{
		"nsqd":       rig.Millrace.NSQD,
		"nsqlookupd": rig.Millrace.Lookupd,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testReload(t, start)
		})
	}
}

func testReload(t *testing.T, start func(testing.TB, ...string) *rig.Daemon) {
	oldToken, newToken := strings.Repeat("1", 32), strings.Repeat("2", 32)
	authority := rig.NewAuthority(t)
	cert, renewed := authority.Issue(t, "old"), authority.Issue(t, "new")
	tokens := rig.File(t, "tokens", "ops admin "+oldToken)
	d := start(t, "--token-file="+tokens, "--tls-cert="+cert.CertFile, "--tls-key="+cert.KeyFile)

	var presented string
	config := authority.Client(nil)
	config.ServerName = "localhost"
	config.VerifyConnection = func(s tls.ConnectionState) error {
		presented = s.PeerCertificates[0].Subject.CommonName
		return nil
	}
	admits := func(token string) bool {
		return rig.NewAPI(d.HTTPS, config).WithToken(token).Post(t, "/topic/create?topic=orders", "").Status == 200
	}
	if !admits(oldToken) || admits(newToken) || presented != "old" {
		t.Fatalf("at the start, want only the old token and certificate; the certificate is %q", presented)
	}
	var connected *rig.Conn
	if d.DataPath != "" {
		connected = d.Dial(t)
		connected.TLS = config
		connected.Identify(rig.Object{"tls_v1": true})
	}

	rig.Must(t, os.WriteFile(tokens, []byte("ops admin "+newToken), 0o600))
	rig.Must(t, os.Rename(renewed.CertFile, cert.CertFile))
	rig.Must(t, os.Rename(renewed.KeyFile, cert.KeyFile))
	d.Signal(t, syscall.SIGHUP)
	rig.Until(t, "both are reloaded", func() bool { return admits(newToken) && presented == "new" })
	if admits(oldToken) {
		t.Error("the old token still works")
	}
	if connected != nil {
		connected.Pub("orders", "a connection outlives the reload")
		fresh := d.Dial(t)
		fresh.TLS, presented = config, ""
		if fresh.Identify(rig.Object{"tls_v1": true}); presented != "new" {
			t.Errorf("TCP presents the certificate %q", presented)
		}
	}

	rig.Must(t, os.WriteFile(tokens, []byte("ops wizard "+oldToken), 0o600))
	rig.Must(t, os.WriteFile(cert.CertFile, []byte("half written"), 0o600))
	d.Signal(t, syscall.SIGHUP)
	d.AwaitLog(t, "reload failed")
	if admits(oldToken) || !admits(newToken) || presented != "new" {
		t.Error("broken files replaced what worked")
	}
}
