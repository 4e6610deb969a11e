package admin

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

const (
	bodies = "/api/messages?topic=orders"
	seek   = `{"topic":"orders","channel":"billing","to":"oldest"}`
	pause  = `{"action":"pause"}`
)

// startNode starts an nsqd that has a message in orders/billing.
func startNode(t *testing.T, flags ...string) *rig.Daemon {
	t.Helper()
	node := rig.Millrace.NSQD(t, flags...)
	node.WithToken(adminToken).Create(t, "orders", "billing")
	node.WithToken(adminToken).Publish(t, "orders", "private")
	node.AwaitProducers(t, "orders", node)
	return node
}

const adminToken, readerToken = "admin-0123456789abcdef", "reader-0123456789abcdef"

func TestRemoteCallerGainsNothingFromLocalAdmin(t *testing.T) {
	t.Parallel()
	closed, open := startNode(t), startNode(t, "--http-open")
	for _, tc := range []struct {
		name   string
		admin  *rig.Daemon
		status int
	}{
		{"nothing set", startAdmin(t, closed), 403},
		{"only nsqadmin is open", startAdmin(t, closed, "--http-open"), 403},
		{"only the node is open", startAdmin(t, open), 403},
		{"both are open", startAdmin(t, open, "--http-open"), 200},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.admin.Get(t, bodies).OK()
			remote := tc.admin.WithHeader("X-Forwarded-For", "192.0.2.7")
			for _, reply := range []rig.Reply{remote.Get(t, bodies), remote.Post(t, "/api/seek", seek), remote.Put(t, "/api/policy?topic=x", "{}")} {
				if reply.Status != tc.status {
					t.Errorf("%v; want status %d", reply, tc.status)
				}
			}
			remote.Post(t, "/api/topics/orders", `{"action":"unpause"}`).OK() // as in NSQ
		})
	}
}

func TestTokensArePassedOn(t *testing.T) {
	t.Parallel()
	tokens := "--token-file=" + rig.File(t, "tokens", "ops admin "+adminToken+"\nreader consume "+readerToken+"\n")
	node := startNode(t, tokens)
	for _, admin := range []*rig.Daemon{startAdmin(t, node), startAdmin(t, node, tokens)} {
		admin.Get(t, "/api/topics/orders").OK()
		admin.Get(t, bodies).Fails(401, "UNAUTHORIZED")
		admin.Post(t, "/api/topics/orders", pause).Fails(401, "UNAUTHORIZED")
		admin.WithToken(readerToken).Get(t, bodies).JSON().Expect(t, rig.Object{"messages": []rig.Object{{"body": "private"}}})
		admin.WithToken(readerToken).Post(t, "/api/seek", seek).Fails(403, "FORBIDDEN")
		admin.WithHeader("X-Millrace-Token", adminToken).Post(t, "/api/seek", seek).OK()
	}
	node.AwaitLog(t, "token=ops")
}

// The node has no tokens, so only nsqadmin can keep this one to its topics.
func TestLimitedTokenKeepsToItsTopics(t *testing.T) {
	t.Parallel()
	shop := startAdmin(t, startNode(t), "--token-file="+rig.File(t, "tokens", "shop admin "+adminToken+" topics=orders\n")).WithToken(adminToken)
	shop.Get(t, bodies).OK()
	shop.Post(t, "/api/plan/empty", `{"topic":"orders","channel":"billing"}`).OK()
	for _, refused := range []rig.Reply{
		shop.Get(t, "/api/messages?topic=payroll"),
		shop.Get(t, "/api/find?topic=payroll&key=k"),
		shop.Post(t, "/api/plan/empty", `{"topic":"payroll"}`),
		shop.Post(t, "/api/apply/delete", `{"action":"delete","topic":"payroll"}`),
		shop.Post(t, "/api/kick", `{"topic":"payroll","channel":"c","node":"n","client":"c"}`),
		shop.Post(t, "/api/plan/set_policy", `{"topic":"orders","channel":"billing","fields":{"forward_to":"payroll"}}`),
	} {
		refused.Fails(403, "FORBIDDEN")
	}
	shop.Get(t, "/api/access?topic=orders").JSON().Expect(t, rig.Object{"token": "shop", "refused": rig.Object{"admin": rig.Absent, "policy": rig.AnyString}})
}

func TestAdminUsersAndOtherSites(t *testing.T) {
	t.Parallel()
	node := startNode(t)
	admin := startAdmin(t, node, "--admin-user=alice", "--acl-http-header=X-User", "--allow-config-from-cidr=192.0.2.0/24")
	alice := admin.WithHeader("X-User", "alice")
	for _, refused := range []rig.API{
		admin.API,
		admin.WithHeader("X-User", "bob"),
		alice.WithHeader("Origin", "http://elsewhere.example"),
		alice.WithHeader("Sec-Fetch-Site", "same-site"),
	} {
		refused.Get(t, "/api/topics/orders").OK()
		refused.Get(t, bodies).Fails(403, "FORBIDDEN")
		refused.Post(t, "/api/topics/orders", pause).Fails(403, "FORBIDDEN")
		refused.Do(t, "DELETE", "/api/topics/orders", "").Fails(403, "FORBIDDEN")
	}
	node.Topic(t, "orders").Expect(t, rig.Object{"paused": false})
	alice.Get(t, bodies).OK()
	alice.WithHeader("Origin", admin.URL).Post(t, "/api/topics/orders", pause).OK()
	alice.Get(t, "/config/log_level").Fails(403, "FORBIDDEN")

	if policy := admin.Get(t, "/").Header.Get("Content-Security-Policy"); !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the page's content security policy is %q", policy)
	}
}
