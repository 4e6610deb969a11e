package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	localPeer  = "127.0.0.1:999"
	remotePeer = "192.0.2.1:999" // only ever written into a request made in memory

	tokenText = "\ufeff# name scopes token\r\nweb publish p\r\n\r\nworker  consume\tc\r\nboth publish,consume pc\r\nops admin a\r\n"
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func tokenFile(t *testing.T) string {
	return writeFile(t, filepath.Join(t.TempDir(), "tokens"), tokenText)
}

func newGuard(t *testing.T, o GuardOptions) *Guard {
	t.Helper()
	g, err := NewGuard(o)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func request(peer, credential string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://localhost:4151/x?topic=t&channel=c", nil)
	r.RemoteAddr = peer
	if credential != "" {
		r.Header.Set("Authorization", "Bearer "+credential)
	}
	return r
}

func status(g *Guard, r *http.Request, access Access) int {
	_, err := g.Check(r, access, "t", "c")
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Status
	}
	return http.StatusOK
}

// secrets lets "pub" publish to t, and "sub" subscribe to t/c.
func secrets(_ *http.Request, q SecretQuery) (bool, error) {
	if q.Secret == "down" {
		return false, errors.New("auth server is down")
	}
	return q == SecretQuery{Secret: "pub", Topic: "t"} || q == SecretQuery{"sub", "t", "c", true}, nil
}

func TestEveryClassUnderEveryMode(t *testing.T) {
	tokens := tokenFile(t)
	order := [...]Access{Open, NSQPublish, NSQAdmin, Publish, Consume, Browse, Admin, PolicyAdmin}
	if len(order) != len(classes) {
		t.Fatal("this test leaves a class out")
	}
	type row = [len(order)]int
	for _, tc := range []struct {
		name             string
		o                GuardOptions
		peer, credential string
		want             row
	}{
		{"nothing set, local", GuardOptions{}, localPeer, "", row{200, 200, 200, 200, 200, 200, 200, 200}},
		{"nothing set, remote", GuardOptions{}, remotePeer, "a", row{200, 200, 200, 403, 403, 403, 403, 403}},
		{"open", GuardOptions{Open: true}, remotePeer, "", row{200, 200, 200, 200, 200, 200, 200, 200}},
		{"gossip key", GuardOptions{Open: true, GossipKey: true}, localPeer, "", row{200, 200, 200, 200, 200, 200, 200, 401}},
		{"gossip key, admin", GuardOptions{TokenFile: tokens, GossipKey: true}, remotePeer, "a", row{200, 200, 200, 200, 200, 200, 200, 200}},
		{"TLS required", GuardOptions{TLSRequired: true}, localPeer, "", row{200, 200, 200, 403, 403, 403, 200, 200}},
		{"AUTH, none", GuardOptions{Secrets: secrets, Open: true}, localPeer, "", row{200, 200, 200, 401, 401, 401, 401, 401}},
		{"AUTH, publisher", GuardOptions{Secrets: secrets}, remotePeer, "pub", row{200, 200, 200, 200, 403, 403, 403, 403}},
		{"AUTH, subscriber", GuardOptions{Secrets: secrets}, remotePeer, "sub", row{200, 200, 200, 403, 200, 403, 403, 403}},
		{"AUTH, no answer", GuardOptions{Secrets: secrets}, remotePeer, "down", row{200, 200, 200, 503, 503, 403, 403, 403}},
		{"tokens, none", GuardOptions{TokenFile: tokens, Open: true}, localPeer, "", row{200, 401, 401, 401, 401, 401, 401, 401}},
		{"tokens, unknown", GuardOptions{TokenFile: tokens}, localPeer, "ops", row{200, 401, 401, 401, 401, 401, 401, 401}},
		{"tokens, publish", GuardOptions{TokenFile: tokens}, remotePeer, "p", row{200, 200, 403, 200, 403, 403, 403, 403}},
		{"tokens, consume", GuardOptions{TokenFile: tokens}, remotePeer, "c", row{200, 403, 403, 403, 200, 200, 403, 403}},
		{"tokens, two scopes", GuardOptions{TokenFile: tokens}, remotePeer, "pc", row{200, 200, 403, 200, 200, 200, 403, 403}},
		{"both, secret", GuardOptions{TokenFile: tokens, Secrets: secrets}, remotePeer, "sub", row{200, 403, 403, 403, 200, 403, 403, 403}},
		{"both, admin", GuardOptions{TokenFile: tokens, Secrets: secrets}, remotePeer, "a", row{200, 200, 200, 200, 200, 200, 200, 200}},
	} {
		g := newGuard(t, tc.o)
		var got row
		for i, access := range order {
			got[i] = status(g, request(tc.peer, tc.credential), access)
		}
		if got != tc.want {
			t.Errorf("%s: got %v, want %v for %v", tc.name, got, tc.want, order)
		}
	}
}

func TestWhoCountsAsLocal(t *testing.T) {
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	owner := func(uid int, err error) func(*http.Request) {
		return func(r *http.Request) {
			*r = *r.WithContext(context.WithValue(r.Context(), ownerKey{}, ownerFunc(func() (int, error) { return uid, err })))
		}
	}
	host := func(host string) func(*http.Request) { return func(r *http.Request) { r.Host = host } }
	for _, tc := range []struct {
		name           string
		change         func(*http.Request)
		want, whenOpen int
	}{
		{"IPv6", func(r *http.Request) { r.RemoteAddr, r.Host = "[::1]:9", "[::1]:4151" }, 200, 200},
		{"another loopback address", host("127.8.9.1:4151"), 200, 200},
		{"unix socket", func(r *http.Request) {
			*r = *r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.UnixAddr{}))
			r.RemoteAddr, r.Host = "@", "unix"
		}, 200, 200},
		{"typed into a browser", header("Sec-Fetch-Site", "none"), 200, 200},
		{"same origin", header("Origin", "http://localhost:4151"), 200, 200},
		{"X-Forwarded-For", header("X-Forwarded-For", "127.0.0.1"), 403, 200},
		{"Forwarded", header("Forwarded", "for=x"), 403, 200},
		{"X-Real-IP", header("X-Real-IP", "127.0.0.1"), 403, 200},
		{"nginx as the same user", func(r *http.Request) { r.ProtoMinor = 0 }, 403, 200},
		{"own user", owner(os.Geteuid(), nil), 200, 200},
		{"root", owner(0, nil), 200, 200},
		{"another user", owner(os.Geteuid()+1, nil), 403, 200},
		{"the owner is not found", owner(0, os.ErrNotExist), 403, 200},
		{"the system names no owners", owner(0, errNoOwners), 200, 200},
		{"foreign host name", host("localhost.example:4151"), 403, 200},
		{"cross-site", header("Sec-Fetch-Site", "cross-site"), 403, 403},
		{"another port", header("Sec-Fetch-Site", "same-site"), 403, 403},
		{"another origin", header("Origin", "http://localhost:8080"), 403, 403},
		{"null origin", header("Origin", "null"), 403, 403},
	} {
		r := request(localPeer, "")
		tc.change(r)
		got, whenOpen := status(new(Guard), r, Browse), status(newGuard(t, GuardOptions{Open: true}), r, Browse)
		if got != tc.want || whenOpen != tc.whenOpen {
			t.Errorf("%s: got %d, and %d when open", tc.name, got, whenOpen)
		}
	}
}

func TestRefusalSaysHowToLiftIt(t *testing.T) {
	if _, err := new(Guard).Check(request(remotePeer, ""), Admin, "", ""); err == nil || !strings.Contains(err.Error(), "--http-open") {
		t.Errorf("got %v", err)
	}
}

func TestBodiesPassOverTLS(t *testing.T) {
	r := request(localPeer, "")
	r.TLS = new(tls.ConnectionState)
	if got := status(newGuard(t, GuardOptions{TLSRequired: true}), r, Consume); got != 200 {
		t.Errorf("got %d", got)
	}
}

func TestReplyToNeedsARightToPublishUnderAUTH(t *testing.T) {
	withAUTH := newGuard(t, GuardOptions{Secrets: secrets})
	for _, tc := range []struct {
		guard             *Guard
		credential, topic string
		allowed           bool
	}{
		{new(Guard), "", "t", true}, {withAUTH, "pub", "t", true}, {withAUTH, "pub", "other", false}, {withAUTH, "", "t", false},
	} {
		r := &Request{Request: request(remotePeer, tc.credential), router: NewRouter(tc.guard, nil)}
		if err := r.AuthorizeReplyTo(tc.topic); (err == nil) != tc.allowed {
			t.Errorf("%q on %s: %v", tc.credential, tc.topic, err)
		}
	}
}

func TestReloadTokens(t *testing.T) {
	path := tokenFile(t)
	g := newGuard(t, GuardOptions{TokenFile: path})
	admits := func(credential string) bool { return status(g, request(localPeer, credential), Admin) == 200 }

	writeFile(t, path, "broken")
	if err := g.Reload(); err == nil || !admits("a") {
		t.Errorf("a broken file must leave the old tokens: %v", err)
	}
	writeFile(t, path, "ops admin fresh")
	if err := g.Reload(); err != nil || admits("a") || !admits("fresh") {
		t.Errorf("the new token must replace the old: %v", err)
	}
	writeFile(t, path, "")
	if err := g.Reload(); err != nil || admits("fresh") || admits("") {
		t.Errorf("an empty file must admit nobody: %v", err)
	}
}

func TestBadTokenFilesNameTheLineAndNoToken(t *testing.T) {
	for text, want := range map[string]string{
		"\ns3cret":                       "line 2: want NAME SCOPES TOKEN",
		"ops s3cret admin":               "line 1: want the second field",
		"a admin s3cret\nb admin s3cret": "line 2: an earlier line",
		"a admin s3 cret":                "line 1: want NAME SCOPES TOKEN",
		"a admin topics=s3cret":          "line 1: want NAME SCOPES TOKEN",
		"a admin s3cret topics=a, b":     "line 1: want NAME SCOPES TOKEN",
		"a admin s3cret topics=":         "line 1: want topics= to list",
		"a admin s3cret topics=a,":       "line 1: want topics= to list",
		"a admin s3cret topics=a/b":      "line 1: want topics= to list",
		"\xff\xfeo\x00p\x00":             "UTF-16",
	} {
		if _, err := parseTokens(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseTokens(f *testing.F) {
	f.Add(tokenText)
	f.Add("a , b")
	f.Fuzz(func(t *testing.T, text string) {
		tokens, _ := parseTokens(text)
		if tokens.find("") != nil {
			t.Error("the empty token is valid")
		}
		for _, token := range tokens {
			if token.name == "" || token.scopes == 0 {
				t.Errorf("token %+v", token)
			}
		}
	})
}
