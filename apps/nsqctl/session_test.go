package main

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestTLSFilesComeFromTheEnvironment(t *testing.T) {
	ca := rig.NewAuthority(t)
	own := ca.Issue(t, "nsqctl")
	t.Setenv(rootCAVariable, ca.CertFile)
	t.Setenv(certVariable, own.CertFile)
	t.Setenv(keyVariable, own.KeyFile)
	if config, err := new(session).tlsConfig(); err != nil || config.RootCAs == nil || len(config.Certificates) != 1 {
		t.Errorf("got %+v, %v; want an authority and a certificate", config, err)
	}

	t.Setenv(rootCAVariable, own.KeyFile)
	if _, err := new(session).tlsConfig(); err == nil || !strings.HasPrefix(err.Error(), rootCAVariable) {
		t.Errorf("got %v, want an error that names the variable", err)
	}
	if _, err := (&session{rootCAFile: ca.CertFile}).tlsConfig(); err != nil {
		t.Errorf("the flag did not win: %v", err)
	}
}
