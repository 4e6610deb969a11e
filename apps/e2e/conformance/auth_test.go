package conformance

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

var everything = rig.Grant(".*", ".*", "publish", "subscribe")

// guarded starts an nsqd that asks a new auth server.
func guarded(t *testing.T, kit rig.Kit, flags ...string) (*rig.Daemon, *rig.AuthServer) {
	t.Helper()
	auth := rig.StartAuthServer(t, nil)
	return kit.NSQD(t, patient(append(flags, auth.Flag())...)...), auth
}

// authCode sends AUTH, and returns "OK" or the error's code.
func authCode(t *testing.T, node *rig.Daemon, secret string) string {
	t.Helper()
	c := node.Dial(t)
	c.SendBody("AUTH", secret)
	if f := c.Reply(); f.Type == rig.FrameError {
		c.ExpectClosed()
		return f.Code()
	}
	return "OK"
}

func expectAuth(t *testing.T, node *rig.Daemon, secret, want string) {
	t.Helper()
	if got := authCode(t, node, secret); got != want {
		t.Errorf("AUTH %q: got %s, want %s", secret, got, want)
	}
}

func TestAuth(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, auth := guarded(t, kit)
		const secret = "a b&c=é"
		auth.Answer(secret, rig.Object{
			"ttl": 3600, "identity": "ann", "identity_url": "urn:ann", "authorizations": []rig.Object{everything, everything},
		}.String())

		c := node.Dial(t)
		c.Identify(nil).Expect(t, rig.Object{"auth_required": true})
		c.Auth(secret).Expect(t, rig.Object{"identity": "ann", "identity_url": "urn:ann", "permission_count": 2})
		node.AwaitChannel(t, roundTrip(t, c), "c", onlyClient(rig.Object{"authed": true, "auth_identity": "ann", "auth_identity_url": "urn:ann"}))

		requests := auth.Requests()
		if len(requests) != 1 {
			t.Fatalf("the server was asked %d times within the TTL", len(requests))
		}
		ip, _, _ := net.SplitHostPort(c.LocalAddr())
		want := url.Values{"secret": {secret}, "remote_ip": {ip}, "tls": {"false"}, "common_name": {""}}
		if r := requests[0]; r.Method != "GET" || r.Path != "/auth" || r.Params.Encode() != want.Encode() ||
			r.Header.Get("Accept") != "application/vnd.nsq; version=1.0" {
			t.Errorf("got %+v, want GET /auth?%s", r, want.Encode())
		}

		again := node.Dial(t)
		again.Auth(secret)
		again.SendBody("AUTH", secret)
		expectFatal(t, again, "E_INVALID AUTH already set")

		for _, command := range guardedCommands("t") {
			c := node.Dial(t)
			c.Write(command)
			expectFatal(t, c, "E_AUTH_FIRST AUTH required before "+strings.Fields(command)[0])
		}
		early := node.Dial(t)
		early.Send("MPUB t")
		expectFatal(t, early, "E_AUTH_FIRST AUTH required before MPUB")
		node.Publish(t, "t", "HTTP is not guarded")

		config := rig.Config()
		config.AuthSecret = secret
		exchange(t, node, config)
	})
}

// guardedCommands returns SUB, then the three ways to publish.
func guardedCommands(topic string) []string {
	return []string{
		"SUB " + topic + " billing\n",
		withBody("PUB "+topic, "m"),
		withBody("DPUB "+topic+" 0", "m"),
		withBody("MPUB "+topic, rig.Batch("m")),
	}
}

func TestAuthAnswers(t *testing.T) {
	answer := func(ttl int, grants ...rig.Object) string {
		return rig.Object{"ttl": ttl, "authorizations": grants}.String()
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, auth := guarded(t, kit)
		expectAuth(t, node, "refused", "E_AUTH_FAILED")
		for _, tc := range []struct{ secret, answer, want string }{
			{"good", answer(1, everything), "OK"},
			{"no grants", answer(1), "E_UNAUTHORIZED"},
			{"not JSON", "yes", "E_AUTH_FAILED"},
			{"no ttl", answer(0, everything), "E_AUTH_FAILED"},
			{"negative ttl", answer(-1, everything), "E_AUTH_FAILED"},
			{"unknown permission", answer(1, rig.Grant(".*", ".*", "admin")), "E_AUTH_FAILED"},
			{"bad topic pattern", answer(1, rig.Grant("(", ".*", "publish")), "E_AUTH_FAILED"},
			{"bad channel pattern", answer(1, rig.Grant(".*", "(", "publish")), "E_AUTH_FAILED"},
		} {
			auth.Answer(tc.secret, tc.answer)
			expectAuth(t, node, tc.secret, tc.want)
		}
	})
}

func TestAuthMatching(t *testing.T) {
	cases := []struct {
		name               string
		grants             []rig.Object
		subscribe, publish bool
	}{
		{"subscribe only", []rig.Object{rig.Grant(".*", ".*", "subscribe")}, true, false},
		{"publish only", []rig.Object{rig.Grant(".*", ".*", "publish")}, false, true},
		{"another topic", []rig.Object{rig.Grant("^order$", ".*", "subscribe", "publish")}, false, false},
		{"patterns are unanchored", []rig.Object{rig.Grant("der", "ill", "subscribe")}, true, false},
		{"publishing is to the empty channel", []rig.Object{rig.Grant("orders", "billing", "subscribe", "publish")}, true, false},
		{"any entry will do", []rig.Object{rig.Grant("other", ".*", "publish"), everything}, true, true},
		{"entries do not combine", []rig.Object{rig.Grant("orders", "other", "subscribe"), rig.Grant("other", "billing", "subscribe")}, false, false},
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, auth := guarded(t, kit)
		for _, tc := range cases {
			t.Run(tc.name, func(t *testing.T) {
				auth.Allow(tc.name, tc.grants...)
				for i, command := range guardedCommands("orders") {
					c := node.Dial(t)
					c.Auth(tc.name)
					c.Write(command)
					if i == 0 && tc.subscribe || i > 0 && tc.publish {
						c.Expect("OK")
					} else {
						expectFatal(t, c, fmt.Sprintf(`E_UNAUTHORIZED AUTH failed for %s on "orders" %q`,
							strings.Fields(command)[0], either(i == 0, "billing", "")))
					}
				}
			})
		}
	})
}

func TestAuthExpires(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, auth := guarded(t, kit)
		auth.Answer("s", rig.Object{"ttl": 1, "authorizations": []rig.Object{everything}}.String())
		consumer, producer := node.Dial(t), node.Dial(t)
		consumer.Auth("s")
		consumer.Sub("t", "c", 1)
		producer.Auth("s")

		auth.Allow("s", rig.Grant("other", ".*", "publish"))
		rig.Until(t, "the new answer applies", func() bool {
			producer.SendBody("PUB other-than-t", "m")
			producer.Expect("OK")
			producer.SendBody("PUB u", "m")
			return producer.Reply().Code() == "E_UNAUTHORIZED"
		})

		// The subscription is older still, and is not checked again.
		node.Publish(t, "t", "m")
		consumer.Drain(1)
		consumer.Sync()
	})
}

func TestAuthFailsOver(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		first := rig.StartAuthServer(t, nil)
		node, second := guarded(t, kit, first.Flag())
		first.Allow("one", everything)
		second.Allow("two", everything)
		for range 5 {
			expectAuth(t, node, "one", "OK")
			expectAuth(t, node, "two", "OK")
		}
	})
}

func TestAuthTimesOut(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		mute := listen(t)
		node := kit.NSQD(t, "--auth-http-address="+mute.Addr().String(), "--http-client-request-timeout=100ms")
		expectAuth(t, node, "s", "E_AUTH_FAILED")
	})
}

func TestAuthOverTLS(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		ca := rig.NewAuthority(t)
		serverCert, clientCert := ca.Issue(t, "auth"), ca.Issue(t, "ann")
		auth := rig.StartAuthServer(t, &serverCert)
		auth.Allow("s", everything)
		node := kit.NSQD(t, ca.Flags(t, patient("--tls-client-auth-policy=require-verify", "--auth-http-address=https://"+auth.Addr+"/own/path")...)...)

		c, err := secure(t, node, ca.Client(&clientCert))
		rig.Must(t, err)
		c.Auth("s")
		if r := auth.Requests()[0]; r.Path != "/own/path" || r.Params.Get("tls") != "true" || r.Params.Get("common_name") != "ann" {
			t.Errorf("got %+v, want /own/path with tls=true and common_name=ann", r)
		}
	})
}

func TestAuthServerNamesItsHTTPSPort(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		ca := rig.NewAuthority(t)
		cert := ca.Issue(t, "auth")
		behind := rig.StartAuthServer(t, &cert)
		behind.Allow("s", everything)
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, rig.Object{"https_port": rig.Port(behind.Addr)}.String(), http.StatusForbidden)
		}))
		t.Cleanup(front.Close)
		expectAuth(t, kit.NSQD(t, patient(ca.Flags(t, "--auth-http-address="+front.Listener.Addr().String())...)...), "s", "OK")
	})
}
