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

func TestATokenFileAsEditorsSaveIt(t *testing.T) {
	if token, err := (&session{tokenFile: rig.File(t, "token", "\ufeffsecret\r\n")}).token(); token != "secret" || err != nil {
		t.Errorf("got %q, %v", token, err)
	}
	if _, err := (&session{tokenFile: rig.File(t, "token", "\xff\xfes\x00")}).token(); err == nil || !strings.Contains(err.Error(), "UTF-16") {
		t.Errorf("got %v, want an error that names UTF-16", err)
	}
}

func TestLinesInUTF16AreNotPublished(t *testing.T) {
	const input = "\xff\xfea\x00\n\x00"
	if bodies, err := (&session{in: strings.NewReader(input)}).bodies(nil, false); err == nil || !strings.Contains(err.Error(), "UTF-16") {
		t.Errorf("got %q, %v; want an error that names UTF-16", bodies, err)
	}
	if bodies, err := (&session{in: strings.NewReader(input)}).bodies(nil, true); err != nil || string(bodies[0]) != input {
		t.Errorf("whole, got %q, %v", bodies, err)
	}
}
