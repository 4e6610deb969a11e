package conformance

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// expectWarnings expects that Millrace's log names each of the flags.
func expectWarnings(t *testing.T, kit rig.Kit, d *rig.Daemon, flags []string) {
	t.Helper()
	for _, flag := range flags {
		if name, _, _ := strings.Cut(flag, "="); kit == rig.Millrace && !strings.Contains(d.Log(), name) {
			t.Errorf("no warning of %s", flag)
		}
	}
}

func TestNSQDWorksWithOddSettings(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		flags := strings.Fields(`--max-bytes-per-file=0 --sync-every=-1 --sync-timeout=900us --max-msg-timeout=0
			--max-req-timeout=2000000h --max-msg-size=2000000000 --max-body-size=10000000000 --max-rdy-count=10000000000
			--max-heartbeat-interval=0 --max-output-buffer-size=-1 --http-client-request-timeout=-1s --statsd-address=127.0.0.1
			--statsd-udp-packet-size=0 --e2e-processing-latency-window-time=0 --min-output-buffer-timeout=-1s
			--broadcast-tcp-port=-1 --broadcast-address= --lookupd-tcp-address= --lookupd-tcp-address=127.0.0.1`)
		node := kit.NSQD(t, flags...)
		node.Publish(t, "t", "a")
		rig.ExpectSame(t, node.Subscribe(t, "t", "c", 1).Drain(1), []string{"a"})
		expectWarnings(t, kit, node, flags)
	})
}

func TestLookupdAndAdminWorkWithOddSettings(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		lifetime := []string{"--tombstone-lifetime=-1s"}
		lookupd := kit.Lookupd(t, append(lifetime, "--broadcast-address=")...)
		expectWarnings(t, kit, lookupd, lifetime)
		node := kit.NSQD(t, "--lookupd-tcp-address="+lookupd.TCP)
		flags := strings.Fields(`--proxy-graphite --graphite-url=graphite --notification-http-endpoint=hooks --statsd-interval=0
			--http-client-connect-timeout=0 --http-client-request-timeout=0 --lookupd-http-address= --dev-static-dir=missing`)
		admin := kit.Admin(t, append(flags, "--lookupd-http-address="+lookupd.HTTP)...)
		admin.Await(t, "/api/nodes", rig.Object{"nodes": []rig.Object{{"tcp_port": rig.Port(node.TCP)}}})
		expectWarnings(t, kit, admin, flags)
	})
}

func TestTLSBefore12MustBeAskedFor(t *testing.T) {
	t.Parallel()
	ca := rig.NewAuthority(t)
	old := ca.Client(nil)
	old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	node := rig.Millrace.NSQD(t, ca.Flags(t)...)
	expectAdmits(t, node, "TLS 1.1", old, false)
	node.Restart(t, "--tls-min-version=tls1.0")
	expectAdmits(t, node, "TLS 1.1", old, true)
}
