package tcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/nsqd/internal/node"
)

func TestAuth(t *testing.T) {
	t.Parallel()
	const rules = `"identity":"ann","authorizations":[{"topic":"^(t|answers)$","channels":["^c?$"],"permissions":["publish","subscribe"]}]}`
	var revoked atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch secret := r.FormValue("secret"); {
		case secret == "good":
			fmt.Fprint(w, `{"ttl":3600,`+rules)
		case secret == "brief" && !revoked.Load():
			fmt.Fprint(w, `{"ttl":1,`+rules)
		case secret == "brief", secret == "idle":
			fmt.Fprint(w, `{"ttl":3600}`)
		default:
			http.Error(w, "no", http.StatusForbidden)
		}
	}))
	defer server.Close()
	n := startNodeWithAuth(t, server.URL)

	login := func(secret string) string { return "AUTH\n" + sized(secret) }
	const reply = `{"identity":"ann","identity_url":"","permission_count":1}`
	for _, tc := range []struct{ name, input, frames string }{
		{"PUB first", pub("t", "x"), "E_AUTH_FIRST"},
		{"SUB first", sub, "E_AUTH_FIRST"},
		{"wrong secret", login("bad"), "E_AUTH_FAILED"},
		{"no authorizations", login("idle"), "E_UNAUTHORIZED"},
		{"twice", login("good") + login("good"), reply + " E_INVALID"},
		{"other channel", login("good") + "SUB t d\n", reply + " E_UNAUTHORIZED"},
		{"other topic", login("good") + sub + pub("t", "x") + mpub("other", "x"), reply + " OK OK E_UNAUTHORIZED"},
		{"other reply_to", login("good") + pub("t?reply_to=answers", "x") + pub("t?reply_to=other", "x"), reply + " OK E_UNAUTHORIZED"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := n.dial(t, tc.input)
			c.expect(strings.Fields(tc.frames)...)
			c.expectEOF()
		})
	}
	if _, err := n.broker.Topic("other"); err == nil || n.stored() != 2 {
		t.Error("a refused publish had an effect")
	}

	c := n.dial(t, login("brief"))
	c.expect(reply)
	revoked.Store(true)
	eventually(t, "the grant expires", func() bool {
		c.send(pub("t", "x"))
		_, data, err := c.readFrame()
		check(t, err)
		return strings.HasPrefix(string(data), "E_UNAUTHORIZED")
	})
}

// E_AUTH_ERROR stands for a reply that can't be encoded. No answer of an auth
// server leads there: a bad one is E_AUTH_FAILED, and any identity encodes.
func TestNoAuthAnswerIsAnAuthError(t *testing.T) {
	t.Parallel()
	const granted = `{"ttl":60,"authorizations":[{"topic":"t","channels":["c"],"permissions":["publish"]}],"identity":`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, r.FormValue("secret")) // each case's secret is its answer
	}))
	defer server.Close()
	n := startNodeWithAuth(t, server.URL)

	const rest = `,"identity_url":"","permission_count":1}`
	for _, tc := range []struct{ name, answer, frame string }{
		{"cut short", granted, "E_AUTH_FAILED"},
		{"identity of the wrong type", granted + `7}`, "E_AUTH_FAILED"},
		{"no identity", granted + `null}`, `{"identity":""` + rest},
		{"quotes and control characters", granted + `"\"\u0000\n"}`, `{"identity":"\"\u0000\n"` + rest},
		{"not UTF-8", granted + "\"\xff\"}", "{\"identity\":\"\ufffd\"" + rest},
	} {
		t.Run(tc.name, func(t *testing.T) { n.dial(t, "AUTH\n"+sized(tc.answer)).expect(tc.frame) })
	}
}

func startNodeWithAuth(t *testing.T, address string) *testNode {
	servers, err := auth.New(auth.Config{Addresses: []string{address}, ConnectTimeout: patience, RequestTimeout: patience})
	check(t, err)
	t.Cleanup(servers.Close)
	return startNode(t, func(cfg *Config, _ *node.Options) { cfg.Auth = servers })
}
