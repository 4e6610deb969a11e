package features

import (
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

const tokenLines = `
ops    admin    ops-secret
shop   admin    shop-secret    topics=shop,shop.*
bare   admin    bare-secret    topics=shop
till   publish  till-secret    topics=shop
clerk  consume  clerk-secret   topics=shop
`

func TestLimitedTokensStayWithTheirTopics(t *testing.T) {
	t.Parallel()
	tokens := "--token-file=" + rig.File(t, "tokens", tokenLines)
	secured := []string{tokens, "--gossip-key-file=" + rig.File(t, "keys", strings.Repeat("A", 43)+"=")}
	c := rig.StartCluster(t, 0, 0)
	lookupd := c.AddLookupd(t, secured...)
	for range 3 {
		c.AddNode(t, launch.Config{Args: append(secured, "--auth-tokens")})
	}
	c.Settle(t)
	node := c.Nodes[0]
	ops, shop := node.WithToken("ops-secret"), node.WithToken("shop-secret")
	for _, topic := range []string{"shop", "payroll"} {
		ops.Create(t, topic, "c")
		ops.Put(t, "/policy?topic="+topic, `{"retention":"1h"}`).OK()
		conn := node.Dial(t)
		conn.Auth("ops-secret")
		conn.Pub(topic, "for "+topic)
		lookupd.AwaitProducers(t, topic, node)
	}

	t.Run("other topics and the whole daemon are refused", func(t *testing.T) {
		refused := func(api rig.API, requests ...string) {
			t.Helper()
			for _, request := range requests {
				fields := append(strings.Fields(request), "body")
				api.WithToken("shop-secret").Do(t, fields[0], fields[1], fields[2]).Fails(403, "FORBIDDEN")
			}
		}
		for _, api := range []rig.API{node.API, lookupd.API} {
			refused(api, "GET /lookup?topic=payroll", "GET /lookup?topic=*", "GET /channels?topic=*", "GET /policy?topic=payroll",
				"POST /topic/delete?topic=payroll", "POST /topic/delete?topic=payroll&topic=shop", "POST /channel/create?topic=payroll&channel=d",
				"GET /metrics", "GET /debug/pprof/heap", "GET /members?topic=shop", "POST /policy/confirm?topic=shop",
				"DELETE /policy?topic=payroll", "PUT /policy?topic=* {}", "PUT /policy?topic=shop* {}", "PUT /policy?topic=*.eu {}",
				`PUT /policy?topic=shop&channel=c {"forward_to":"payroll"}`, `PATCH /policy?topic=shop.*&channel=* {"dead_topic":"payroll"}`)
		}
		refused(lookupd.API, "GET /debug", "POST /topic/tombstone?topic=payroll&node=n")
		refused(node.API, "POST /pub?topic=payroll", "POST /mpub?topic=payroll%3Fkey=shop", "POST /request?topic=payroll",
			"POST /pub?topic=payroll&commit=tx", "POST /pub?topic=shop&reply_to=payroll", "POST /pub?topic=shop&prepare=tx&reply_to=payroll",
			`POST /mpub?topic=shop&format=json [{"body":"b","options":{"reply_to":"payroll"}}]`,
			"GET /topic/messages?topic=payroll", "GET /topic/find?topic=payroll&key=k", "POST /topic/cancel?topic=payroll&key=k", "GET /topic/preview?topic=payroll",
			"POST /channel/pull?topic=payroll&channel=c", "GET /channel/peek?topic=payroll&channel=c",
			"POST /drain?topic=shop", "POST /volume/forget?topic=shop", "PUT /config/log_level?topic=shop debug")
		admin := rig.Millrace.Admin(t, tokens, "--lookupd-http-address="+lookupd.HTTP)
		refused(admin.API, "GET /api/topics", "DELETE /api/topics/payroll?topic=shop", "GET /api/messages?topic=payroll")
		ops.Channel(t, "payroll", "c").Expect(t, rig.Object{"depth": 1})
	})

	t.Run("lists show only its own", func(t *testing.T) {
		for _, target := range []string{"/stats", "/stats?format=json", "/topics", "/nodes", "/policy"} {
			if got := shop.Get(t, target).OK(); !strings.Contains(got, "shop") || strings.Contains(got, "payroll") {
				t.Errorf("%s shows %s", target, got)
			}
		}
		if got := shop.Stats(t, "topic=payroll"); len(got.List("topics"))+len(got.List("producers")) > 0 {
			t.Errorf("/stats shows %s", got)
		}
		if got := shop.Stats(t, "").List("producers"); len(got) != 1 {
			t.Errorf("the producers are %s", got)
		}
		shop.Get(t, "/ping").OK()
	})

	t.Run("a dead topic is a topic like any other", func(t *testing.T) {
		bare := node.WithToken("bare-secret")
		bare.Put(t, "/policy?topic=shop&channel=c", `{"max_attempts":3}`).Fails(403, "FORBIDDEN")
		bare.Post(t, "/channel/redrive?topic=shop&channel=c", "").Fails(403, "FORBIDDEN")
		shop.Put(t, "/policy?topic=shop&channel=c", `{"max_attempts":3}`).OK()
		shop.Post(t, "/channel/redrive?topic=shop&channel=c", "").OK()

		ops.Put(t, "/policy?topic=shop&channel=c", `{"dead_topic":"payroll"}`).OK()
		shop.Do(t, http.MethodPatch, "/policy?topic=shop&channel=c", `{"retry_backoff":"1s"}`).OK()
		shop.Post(t, "/channel/redrive?topic=shop&channel=c&discard=true", "").Fails(403, "FORBIDDEN")
		shop.Post(t, "/channel/req?topic=shop&channel=c&dead=1&receipt=r", "").Fails(403, "FORBIDDEN")
		shop.Get(t, "/channel/preview?topic=shop&channel=c&dead=true").Fails(403, "FORBIDDEN")
	})

	t.Run("an erase spares other topics' dead letters", func(t *testing.T) {
		ops.Put(t, "/policy?topic=*.us&channel=c", `{"dead_topic":"morgue"}`).OK()
		for _, topic := range []string{"shop.us", "payroll.us"} {
			ops.Publish(t, topic+"?key=k", "from "+topic)
			receipt := ops.Post(t, "/channel/pull?channel=c&wait=10s&topic="+topic, "").JSON().List("messages")[0].Text("receipt")
			ops.Post(t, "/channel/req?channel=c&dead=true&topic="+topic+"&receipt="+url.QueryEscape(receipt), "").OK()
		}
		ops.AwaitTopic(t, "morgue", rig.Object{"message_count": 2})
		shop.Post(t, "/topic/cancel?topic=shop.us&key=k&erase=true", "").OK()
		if left := ops.Get(t, "/topic/messages?topic=morgue").OK(); !strings.Contains(left, "from payroll.us") || strings.Contains(left, "from shop.us") {
			t.Errorf("the dead topic holds %s", left)
		}
	})

	t.Run("through every door", func(t *testing.T) {
		rig.Until(t, "the topics have homes", func() bool {
			return ops.Put(t, "/policy?topic=*.eu", `{"replicas":3,"scope":"cluster"}`).Status == http.StatusOK
		})
		ops.Create(t, "shop.eu", "c")
		ops.Create(t, "payroll.eu", "c")
		for _, door := range c.Nodes {
			shop := door.WithToken("shop-secret")
			shop.Publish(t, "shop.eu", "m")
			// Finishing what was never delivered asks the door for the admin scope.
			shop.Post(t, "/channel/fin?topic=shop.eu&channel=c&upto=newest", "").JSON().Expect(t, rig.Object{"finished": 1})
			shop.Post(t, "/channel/empty?topic=payroll.eu&channel=c", "").Fails(403, "FORBIDDEN")
		}
	})

	t.Run("over TCP", func(t *testing.T) {
		for _, tc := range []struct{ secret, command, code string }{
			{"", "PUB shop", "E_AUTH_FIRST"},
			{"till-secret", "PUB payroll", "E_UNAUTHORIZED"},
			{"till-secret", "PUB shop?reply_to=payroll", "E_UNAUTHORIZED"},
			{"till-secret", "SUB shop c", "E_UNAUTHORIZED"},
			{"clerk-secret", "PUB shop", "E_UNAUTHORIZED"},
			{"clerk-secret", "SUB payroll c", "E_UNAUTHORIZED"},
			{"", "AUTH", "E_AUTH_FAILED"},
		} {
			conn := node.Dial(t)
			if tc.secret != "" {
				conn.Auth(tc.secret)
			}
			conn.SendBody(tc.command, "body")
			conn.ExpectFatal(tc.code)
		}
		till, clerk := rig.Config(), rig.Config()
		till.AuthSecret, clerk.AuthSecret = "till-secret", "clerk-secret"
		rig.Must(t, node.Producer(t, till).Publish("shop", []byte("sold")))
		lookupd.Discover(t, "shop", "c", clerk).Await(t, "for shop", "sold")
	})
}

func TestClientsGetTheirTokensBeforeNodesAskForThem(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t, "--token-file="+rig.File(t, "tokens", tokenLines))
	node.Dial(t).Pub("shop", "with no AUTH")
	config := rig.Config()
	config.AuthSecret = "till-secret"
	rig.Must(t, node.Producer(t, config).Publish("shop", []byte("before")))

	server := rig.StartAuthServer(t, nil)
	server.Allow("legacy", rig.Grant(".*", ".*", "publish"))
	node.Stop(t)
	node.Restart(t, "--auth-tokens", server.Flag())
	node.Dial(t).Identify(nil).Expect(t, rig.Object{"auth_required": true})
	rig.Must(t, node.Producer(t, config).Publish("shop", []byte("after")))
	if asked := server.Requests(); len(asked) > 0 {
		t.Errorf("a token went to the auth server: %v", asked)
	}
	conn := node.Dial(t)
	conn.Auth("legacy")
	conn.Pub("payroll", "by the auth server")
}

func TestRevokedTokensLoseTheirConnections(t *testing.T) {
	t.Parallel()
	tokens := rig.File(t, "tokens", tokenLines)
	node := rig.Millrace.NSQD(t, "--token-file="+tokens, "--auth-tokens")
	kept, removed, narrowed := node.Dial(t), node.Dial(t), node.Dial(t)
	kept.Auth("ops-secret").Expect(t, rig.Object{"identity": "ops"})
	removed.Auth("clerk-secret")
	removed.Sub("shop", "c", 1)
	narrowed.Auth("shop-secret")
	polled := make(chan error)
	go func() {
		_, err := node.WithToken("clerk-secret").Try(t, http.MethodPost, "/channel/pull?topic=shop&channel=poll&wait=5m", nil)
		polled <- err
	}()
	node.AwaitChannel(t, "shop", "poll", rig.Object{"depth": 0})

	rig.Must(t, os.WriteFile(tokens, []byte("shop admin shop-secret topics=shop\nops admin ops-secret"), 0o600))
	node.Signal(t, syscall.SIGHUP)
	removed.ExpectFatal("E_AUTH_FAILED")
	narrowed.ExpectFatal("E_AUTH_FAILED")
	rig.Must(t, <-polled)
	kept.Pub("shop", "still here")
}
