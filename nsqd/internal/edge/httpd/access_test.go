package httpd

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/httpapi"
)

// The classes of docs/http-api.md, as columns of the table in TestAccess.
const (
	openClass = iota
	publishClass
	manageClass
	requestClass
	consumeClass
	readClass
	adminClass
	classCount
)

// routeClasses must list every route: a new one fails TestAccess until someone
// has decided who may call it.
var routeClasses = [classCount]string{
	openClass:    "GET /ping, GET /ready, GET /info, GET /stats, GET /access, GET /metrics, GET /drain",
	publishClass: "POST /pub, POST /mpub",
	manageClass: "POST /topic/create, POST /topic/delete, POST /topic/empty, POST /topic/pause, POST /topic/unpause, " +
		"POST /channel/create, POST /channel/delete, POST /channel/empty, POST /channel/pause, POST /channel/unpause, " +
		"GET /topic/preview, GET /channel/preview, " +
		"PUT /debug/setblockrate, POST /debug/freememory, GET /debug/pprof, GET /debug/pprof/, GET /debug/pprof/cmdline, " +
		"GET /debug/pprof/symbol, POST /debug/pprof/symbol, GET /debug/pprof/profile, GET /debug/pprof/trace, " +
		"GET /debug/pprof/allocs, GET /debug/pprof/block, GET /debug/pprof/goroutine, GET /debug/pprof/heap, " +
		"GET /debug/pprof/mutex, GET /debug/pprof/threadcreate",
	requestClass: "POST /request",
	consumeClass: "POST /channel/pull, POST /channel/fin, POST /channel/req, POST /channel/touch, GET /channel/peek, POST /topic/cancel, GET /topic/cancel",
	readClass:    "GET /topic/messages, GET /topic/find",
	adminClass:   "POST /channel/seek, POST /channel/redrive, POST /channel/kick, POST /topic/trim, POST /drain, DELETE /drain, POST /volume/recover, POST /volume/forget",
}

// authServer knows the secrets "pub" and "sub", good for channel c of topic t,
// and "other", good for another topic. It fails on "boom".
func authServer(t *testing.T) (secrets func(*http.Request, httpapi.SecretQuery) (bool, error), queries *atomic.Int32) {
	queries = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		queries.Add(1)
		const grant = `{"ttl":3600,"authorizations":[{"topic":%q,"channels":["^c?$"],"permissions":[%s]}]}`
		switch r.FormValue("secret") {
		case "pub":
			fmt.Fprintf(w, grant, "^t$", `"publish"`)
		case "sub":
			fmt.Fprintf(w, grant, "^t$", `"subscribe"`)
		case "other":
			fmt.Fprintf(w, grant, "^other$", `"publish","subscribe"`)
		case "boom":
			w.WriteHeader(http.StatusInternalServerError)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	t.Cleanup(server.Close)
	client, err := auth.New(auth.Config{Addresses: []string{server.URL}, ConnectTimeout: time.Minute, RequestTimeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return Secrets(client), queries
}

// tokenFile holds the tokens P, C and A, to publish, consume and administer.
func tokenFile(t *testing.T) string {
	tokens := filepath.Join(t.TempDir(), "tokens")
	if err := os.WriteFile(tokens, []byte("p publish P\nc consume C\na admin A\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return tokens
}

func bearing(credential string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+credential) }
}

func TestAccess(t *testing.T) {
	classOf := map[string]int{}
	for class, routes := range routeClasses {
		for route := range strings.SplitSeq(routes, ", ") {
			classOf[route] = class
		}
	}
	tokens := tokenFile(t)
	secrets, _ := authServer(t)
	type guard = httpapi.GuardOptions
	local := func(*http.Request) {}
	remote := func(r *http.Request) { r.RemoteAddr = "192.0.2.1:1234" }
	proxied := func(r *http.Request) { r.Header.Set("X-Forwarded-For", "192.0.2.1") }
	secure := func(r *http.Request) { r.TLS = &tls.ConnectionState{} }

	const in = 0 // admitted, whatever the route then says
	for _, tc := range []struct {
		name   string
		guard  guard
		caller func(*http.Request)
		want   [classCount]int // open, publish, manage, request, consume, read, admin
	}{
		{"local", guard{}, local, [...]int{in, in, in, in, in, in, in}},
		{"remote", guard{}, remote, [...]int{in, in, in, 403, 403, 403, 403}},
		{"proxied", guard{}, proxied, [...]int{in, in, in, 403, 403, 403, 403}},
		{"remote, http-open", guard{Open: true}, remote, [...]int{in, in, in, in, in, in, in}},
		{"TLS required, plain", guard{TLSRequired: true}, local, [...]int{in, in, in, 403, 403, 403, in}},
		{"TLS required, secure", guard{TLSRequired: true}, secure, [...]int{in, in, in, in, in, in, in}},
		{"AUTH, nothing", guard{Secrets: secrets, Open: true}, local, [...]int{in, in, in, 401, 401, 401, 401}},
		{"AUTH, wrong secret", guard{Secrets: secrets}, bearing("wrong"), [...]int{in, in, in, 403, 403, 403, 403}},
		{"AUTH, other topic", guard{Secrets: secrets}, bearing("other"), [...]int{in, in, in, 403, 403, 403, 403}},
		{"AUTH, publisher", guard{Secrets: secrets}, bearing("pub"), [...]int{in, in, in, in, 403, 403, 403}},
		{"AUTH, subscriber", guard{Secrets: secrets}, bearing("sub"), [...]int{in, in, in, 403, in, 403, 403}},
		{"tokens, nothing", guard{TokenFile: tokens, Open: true}, local, [...]int{in, 401, 401, 401, 401, 401, 401}},
		{"tokens, wrong", guard{TokenFile: tokens}, bearing("wrong"), [...]int{in, 401, 401, 401, 401, 401, 401}},
		{"tokens, publish", guard{TokenFile: tokens}, bearing("P"), [...]int{in, in, 403, in, 403, 403, 403}},
		{"tokens, consume", guard{TokenFile: tokens}, bearing("C"), [...]int{in, 403, 403, 403, in, in, 403}},
		{"tokens, admin", guard{TokenFile: tokens}, bearing("A"), [...]int{in, in, in, in, in, in, in}},
		{"both, subscriber", guard{TokenFile: tokens, Secrets: secrets}, bearing("sub"), [...]int{in, 403, 403, 403, in, 403, 403}},
		{"both, admin", guard{TokenFile: tokens, Secrets: secrets}, bearing("A"), [...]int{in, in, in, in, in, in, in}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := newNode(t, setup{guard: tc.guard})
			if got := len(n.router.Routes()); got != len(classOf) {
				t.Errorf("%d routes are mounted, and %d are listed", got, len(classOf))
			}
			for _, route := range n.router.Routes() {
				line := route.Method + " " + route.Path
				class, known := classOf[line]
				if !known {
					t.Errorf("%s is in no class", line)
					continue
				}
				// Profiles are slow, so they run only for one caller, who has left.
				ctx, leave := context.WithCancel(t.Context())
				if strings.HasPrefix(route.Path, "/debug/") && tc.want[class] == in {
					if leave(); tc.name != "tokens, admin" {
						continue
					}
				}
				r := newRequest(ctx, line+onC, "")
				tc.caller(r)
				got := n.serve(r).Code
				leave()
				if got != http.StatusUnauthorized && got != http.StatusForbidden {
					got = in
				}
				if got != tc.want[class] {
					t.Errorf("%s: got %d, want %d (0 is admitted)", line, got, tc.want[class])
				}
			}
		})
	}
}

func TestFinishingTheUndeliveredNeedsAdmin(t *testing.T) {
	var log bytes.Buffer
	with := setup{fs: vfs.Memory(), guard: httpapi.GuardOptions{TokenFile: tokenFile(t)}, log: &log}
	n := newNode(t, with)
	as := func(token, line string, status int, parts ...string) string {
		t.Helper()
		r := newRequest(t.Context(), line, "a\nb\nc\nd")
		bearing(token)(r)
		return expect(t, line+" as "+token, n.serve(r), status, parts...)
	}
	as("C", "POST /channel/pull"+onC, 200)
	ids := decode[stored](t, as("P", "POST /mpub?topic=t&ids=1", 200)).IDs
	as("C", "POST /channel/pull"+onC+"&max=1", 200, ids[0])

	const fin = "POST /channel/fin" + onC
	as("C", fin+"&upto=newest", 403, "admin", ids[1])
	as("C", fin+"&id="+ids[0]+"&id="+ids[2], 403, "admin", ids[2])
	as("C", fin+"&upto=id:"+ids[0], 200, `{"finished":1}`)

	// After a restart nobody can tell what was delivered, so a confirmation counts.
	n.Broker.Close()
	n = newNode(t, with)
	as("C", fin+"&id="+ids[1], 200, `{"finished":1}`)
	as("C", fin+"&upto=newest", 403, "admin")
	if log.Len() > 0 {
		t.Errorf("logged as an admin action: %s", &log)
	}
	as("A", fin+"&upto=newest", 200, `{"finished":2}`)
	if got := log.String(); !strings.Contains(got, "upto=newest") || !strings.Contains(got, "token=a") {
		t.Errorf("the log names no request and token: %q", got)
	}
}

func TestReturnAddressNeedsASecret(t *testing.T) {
	secrets, _ := authServer(t)
	n := newNode(t, setup{guard: httpapi.GuardOptions{Secrets: secrets}})
	for line, body := range map[string]string{
		"POST /pub?topic=t&reply_to=other":      "m",
		"POST /mpub?topic=t%3Freply_to%3Dother": "m",
		"POST /mpub?topic=t&format=json":        `[{"body":"m"},{"body":"m","options":{"reply_to":"other"}}]`,
	} {
		n.want(line, body, 401)
		for secret, status := range map[string]int{"pub": 403, "boom": 503, "other": 200} {
			r := newRequest(t.Context(), line, body)
			bearing(secret)(r)
			expect(t, line+" as "+secret, n.serve(r), status)
		}
	}
	n.want("GET /stats?format=json", "", 200, `"message_count":4`)
}

func TestGrantsAreKeptPerCaller(t *testing.T) {
	secrets, queries := authServer(t)
	for _, step := range []struct {
		remote  string
		queries int32
	}{{"127.0.0.1:1", 1}, {"127.0.0.1:2", 1}, {"127.0.0.2:1", 2}} {
		r := newRequest(t.Context(), "POST /request", "")
		r.RemoteAddr = step.remote
		allowed, err := secrets(r, httpapi.SecretQuery{Secret: "pub", Topic: "t"})
		if !allowed || err != nil || queries.Load() != step.queries {
			t.Errorf("from %s: got %v, %v after %d queries; want true after %d", step.remote, allowed, err, queries.Load(), step.queries)
		}
	}
}

func TestEveryRouteIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../../docs/http-api.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, route := range newNode(t, setup{}).router.Routes() {
		if !strings.Contains(string(doc), strings.TrimPrefix(route.Path, "/debug/pprof/")) {
			t.Errorf("docs/http-api.md does not mention %s", route.Path)
		}
	}
}
