package conformance

import (
	"crypto/tls"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestUpgrades(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		ca := rig.NewAuthority(t)
		node := kit.NSQD(t, ca.Flags(t)...)
		for _, name := range []string{"plain", "snappy", "deflate", "tls", "tls+snappy", "tls+deflate"} {
			secure, snappy, deflate := strings.Contains(name, "tls"), strings.Contains(name, "snappy"), strings.Contains(name, "deflate")

			t.Run(name, func(t *testing.T) {
				fields := rig.Object{"tls_v1": secure, "snappy": snappy, "deflate": deflate}
				c := node.Dial(t)
				c.TLS = ca.Client(nil)
				c.Identify(fields).Expect(t, fields)
				node.AwaitChannel(t, roundTrip(t, c), "c", onlyClient(rig.Object{"tls": secure, "snappy": snappy, "deflate": deflate}))
				c.Send("BYE")
				c.ExpectError("E_INVALID")
			})

			t.Run(name+" with go-nsq", func(t *testing.T) {
				config := rig.Config()
				config.TlsV1, config.Snappy, config.Deflate = secure, snappy, deflate
				config.TlsConfig = &tls.Config{InsecureSkipVerify: true} // go-nsq would verify the daemon's IP address
				config.OutputBufferTimeout = 25 * time.Millisecond
				exchange(t, node, config)
			})
		}
	})
}

// exchange publishes and consumes with go-nsq, which then leaves in good order.
func exchange(t *testing.T, node *rig.Daemon, config *nsq.Config) {
	t.Helper()
	topic := rig.Name(t)
	producer := node.Producer(t, config)
	rig.Must(t, producer.Publish(topic, []byte("a")))
	rig.Must(t, producer.MultiPublish(topic, [][]byte{[]byte("b"), []byte("c")}))
	rig.Must(t, producer.DeferredPublish(topic, 0, []byte("d")))

	consumer := node.Consume(t, topic, "c", config)
	consumer.Await(t, "a", "b", "c", "d")
	consumer.Close(t)
	node.AwaitChannel(t, topic, "c", rig.Object{"depth": 0, "in_flight_count": 0, "client_count": 0})
}

// pynsq starts a new snappy stream for every command.
func TestSnappyRepeatedIdentifier(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		c, topic := plain(t, kit).Dial(t), rig.Name(t)
		c.Identify(rig.Object{"snappy": true})
		for range 3 {
			c.Pub(topic, "m")
			c.WriteUnder("\xff\x06\x00\x00sNaPpY")
		}
	})
}

// secure returns a connection inside TLS, or the reason why nsqd refused one.
func secure(t *testing.T, node *rig.Daemon, config *tls.Config) (*rig.Conn, error) {
	t.Helper()
	c := node.Dial(t)
	c.TLS = config
	reply, err := c.TryIdentify(rig.Object{"tls_v1": true})
	reply.Expect(t, rig.Object{"tls_v1": true})
	return c, err
}

// expectAdmits checks that TCP and HTTPS both admit a client, or both refuse it.
func expectAdmits(t *testing.T, node *rig.Daemon, who string, config *tls.Config, want bool) {
	t.Helper()
	c, err := secure(t, node, config)
	if (err == nil) != want {
		t.Errorf("TCP, %s: %v; want admitted = %v", who, err, want)
	} else if want {
		c.Pub(rig.Name(t), "m")
	}
	r, err := rig.NewAPI(node.HTTPS, config).Try(t, "POST", "/pub?topic=t", strings.NewReader("m"))
	if (err == nil) != want {
		t.Errorf("HTTPS, %s: %v; want admitted = %v", who, err, want)
	} else if want {
		r.Is("OK")
	}
}

func expectTCPNeedsTLS(t *testing.T, node *rig.Daemon) {
	t.Helper()
	for _, command := range []string{"NOP\n", "SUB t c\n", withBody("PUB t", "m"), withBody("PUB !", "m"), withBody("AUTH", "s")} {
		c := node.Dial(t)
		c.Identify(nil)
		c.Write(command)
		expectFatal(t, c, "E_INVALID cannot "+strings.Fields(command)[0]+" in current state (TLS required)")
	}
}

func expectHTTPNeedsTLS(t *testing.T, node *rig.Daemon) {
	t.Helper()
	for _, r := range []rig.Reply{node.Get(t, "/ping"), node.Get(t, "/nowhere"), node.Post(t, "/pub?topic=t", "m")} {
		r.Fails(403, "TLS_REQUIRED").Expect(t, rig.Object{"https_port": rig.Port(node.HTTPS)})
	}
}

func TestTLSRequired(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		ca := rig.NewAuthority(t)
		for _, tc := range []struct {
			flag      string
			tcp, http bool // needs TLS
			config    string
		}{
			{"--tls-required=false", false, false, "0"},
			{"--tls-required=tcp-https", true, false, "1"},
			{"--tls-required", true, true, "2"},
		} {
			t.Run(tc.flag, func(t *testing.T) {
				node := kit.NSQD(t, ca.Flags(t, tc.flag)...)
				expectAdmits(t, node, "over TLS", ca.Client(nil), true)
				rig.NewAPI(node.HTTPS, ca.Client(nil)).Get(t, "/config/tls_required").Is(tc.config)
				if tc.tcp {
					expectTCPNeedsTLS(t, node)
				} else {
					node.Dial(t).Pub("t", "m")
				}
				if tc.http {
					expectHTTPNeedsTLS(t, node)
				} else {
					node.Publish(t, "t", "m")
				}
			})
		}
	})
}

func TestClientCertificates(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		ca := rig.NewAuthority(t)
		known, foreign := ca.Issue(t, "known"), rig.NewAuthority(t).Issue(t, "foreign")
		for _, policy := range []string{"require", "require-verify"} {
			t.Run(policy, func(t *testing.T) {
				node := kit.NSQD(t, ca.Flags(t, "--tls-client-auth-policy="+policy)...)
				expectAdmits(t, node, "known certificate", ca.Client(&known), true)
				expectAdmits(t, node, "foreign certificate", ca.Client(&foreign), policy == "require")
				expectAdmits(t, node, "no certificate", ca.Client(nil), false)
				expectTCPNeedsTLS(t, node)
				expectHTTPNeedsTLS(t, node)
			})
		}
	})
}

func TestTLSVersions(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		ca := rig.NewAuthority(t)
		old := ca.Client(nil)
		old.MaxVersion = tls.VersionTLS12
		old.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}

		node := kit.NSQD(t, ca.Flags(t)...)
		c, err := secure(t, node, old)
		rig.Must(t, err)
		c.Sub("t", "c", 0)
		node.AwaitChannel(t, "t", "c", onlyClient(rig.Object{
			"tls_version": "TLS1.2", "tls_cipher_suite": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "tls_negotiated_protocol": "",
		}))

		node.Restart(t, "--tls-min-version=tls1.3")
		node.Get(t, "/config/tls_min_version").Is("772")
		expectAdmits(t, node, "TLS 1.2", old, false)
		expectAdmits(t, node, "TLS 1.3", ca.Client(nil), true)
	})
}

func TestUnixSockets(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a Windows path reads as host:port")
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		dir, err := os.MkdirTemp("", "sock") // the path of t.TempDir may be too long
		rig.Must(t, err)
		t.Cleanup(func() { os.RemoveAll(dir) })
		auth := rig.StartAuthServer(t, nil)
		auth.Allow("s", everything)

		node := kit.NSQD(t, patient("--tcp-address="+dir+"/tcp", "--http-address="+dir+"/http", auth.Flag())...)
		node.Get(t, "/info").JSON().Expect(t, rig.Object{"tcp_port": -1, "http_port": -1})
		c := node.Dial(t)
		c.Auth("s")
		node.AwaitChannel(t, roundTrip(t, c), "c", onlyClient(rig.Object{"finish_count": 2}))
		if ip := auth.Requests()[0].Params.Get("remote_ip"); ip != "" {
			t.Errorf("remote_ip = %q, want none", ip)
		}

		node.Stop(t)
		node.Restart(t)
		node.Get(t, "/ping").Is("OK")
	})
}
