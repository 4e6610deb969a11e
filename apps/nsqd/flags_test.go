package main

import (
	"crypto/tls"
	"reflect"
	"slices"
	"testing"

	"github.com/millrace/millrace/apps/internal/config/configtest"
	"github.com/millrace/millrace/nsqd"
)

func TestEveryFlagIsDocumented(t *testing.T) {
	o := nsqd.DefaultOptions()
	configtest.Documented(t, program(&o).Settings, "../../docs/configuration.md", "Both daemons", "nsqd")
}

// parse returns the options that args give, or nil if they are refused.
func parse(args ...string) *nsqd.Options {
	o := nsqd.DefaultOptions()
	if program(&o).Settings.ParseFlags(args) != nil {
		return nil
	}
	return &o
}

// A flag wired to the wrong field, or /config showing it under another key,
// would go unnoticed otherwise.
func TestEveryOptionIsSetByTheFlagOfItsKey(t *testing.T) {
	defaults := nsqd.DefaultOptions()
	flags := make(map[string]string)
	for _, setting := range program(new(nsqd.DefaultOptions())).Settings.Settings() {
		flags[setting.Key] = setting.Flag
	}
	for field, before := range reflect.ValueOf(defaults).Fields() {
		key := field.Tag.Get("key")
		changes := func(value string) bool {
			o := parse("--" + flags[key] + "=" + value)
			return o != nil && !reflect.DeepEqual(reflect.ValueOf(*o).FieldByIndex(field.Index).Interface(), before.Interface())
		}
		if key != "" && !slices.ContainsFunc([]string{"7", "8", "7s", "true", "false", "tls1.3"}, changes) {
			t.Errorf("no flag with the key %s sets Options.%s", key, field.Name)
		}
	}
}

func TestTLSFlags(t *testing.T) {
	for arg, want := range map[string]nsqd.TLSRequired{
		"--tls-required": nsqd.TLSRequiredOnAll, "--tls-required=false": nsqd.TLSOptional, "--tls-required=tcp-https": nsqd.TLSRequiredOnTCP,
	} {
		if o := parse(arg); o == nil || o.TLSRequired != want {
			t.Errorf("%s does not give %d", arg, want)
		}
	}
	for arg, want := range map[string]uint16{"--tls-min-version=": tls.VersionTLS12, "--tls-min-version=TLS1.0": tls.VersionTLS10} {
		if o := parse(arg); o == nil || o.TLSMinVersion != want {
			t.Errorf("%s does not give %d", arg, want)
		}
	}
	for _, arg := range []string{"--tls-required=http", "--tls-min-version=ssl3.0"} {
		if parse(arg) != nil {
			t.Errorf("%s was accepted", arg)
		}
	}
}
