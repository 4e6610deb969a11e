package tcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/nsqd/internal/broker"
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
	servers, err := auth.New(auth.Config{Addresses: []string{server.URL}, ConnectTimeout: patience, RequestTimeout: patience})
	check(t, err)
	defer servers.Close()
	n := startNode(t, func(cfg *Config, _ *broker.Options) { cfg.Auth = servers })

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
