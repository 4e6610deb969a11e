package auth

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const answer = `{"ttl":60,"identity":"ann","identity_url":"u","authorizations":[
	{"topic":"orders","channels":[".*"],"permissions":["publish"]},
	{"topic":"^logs$","channels":["^a$","^b$"],"permissions":["subscribe","publish"]}]}`

var invalidAnswers = []string{
	``, `[]`, `{}`, `{"ttl":-1}`,
	`{"ttl":1,"authorizations":[{"permissions":["admin"]}]}`,
	`{"ttl":1,"authorizations":[{"topic":"("}]}`,
	`{"ttl":1,"authorizations":[{"channels":["("]}]}`,
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func query(t *testing.T, cfg Config, cr Credentials) (*Grant, error) {
	t.Helper()
	cfg.ConnectTimeout, cfg.RequestTimeout = time.Minute, time.Minute
	c, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	return c.Query(t.Context(), cr)
}

func TestRequestForms(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen := strings.Join([]string{r.Method, r.RequestURI, r.Header.Get("Accept"), r.Header.Get("Content-Type"), string(body)}, "|")
		fmt.Fprint(w, `{"ttl":1,"identity":"`+strings.ReplaceAll(seen, `"`, `'`)+`"}`)
	})
	certified := &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Subject: pkix.Name{CommonName: "cn"}}}}
	for _, tc := range []struct {
		name, address, method string
		cr                    Credentials
		want                  string
	}{
		{"host and port", address, "", Credentials{"a&b", "[::1]:9", certified},
			"GET|/auth?common_name=cn&remote_ip=%3A%3A1&secret=a%26b&tls=true|application/vnd.nsq; version=1.0||"},
		{"URL with a query, unix client", "http://" + address + "/v2?env=x", "get", Credentials{"s", "@", nil},
			"GET|/v2?common_name=&env=x&remote_ip=&secret=s&tls=false|application/vnd.nsq; version=1.0||"},
		{"post", address, "post", Credentials{"s", "10.0.0.1:9", nil},
			"POST|/auth|application/vnd.nsq; version=1.0|application/json|{'common_name':[''],'remote_ip':['10.0.0.1'],'secret':['s'],'tls':['false']}"},
	} {
		g, err := query(t, Config{Addresses: []string{tc.address}, Method: tc.method}, tc.cr)
		if err != nil || g.Identity != tc.want {
			t.Errorf("%s: got %+v, %v; want %s", tc.name, g, err, tc.want)
		}
	}
}

func TestFirstValidAnswerWins(t *testing.T) {
	bad := []string{
		serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, answer, http.StatusForbidden) }),
		serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
	}
	good := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) })
	if _, err := query(t, Config{Addresses: bad}, Credentials{Secret: "hunter2"}); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want an error without the secret", err)
	}
	for range 10 {
		if g, err := query(t, Config{Addresses: append(bad, good)}, Credentials{}); err != nil || g.Identity != "ann" {
			t.Fatalf("got %+v, %v", g, err)
		}
	}
}

func TestHTTPSTrustsRootCAs(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) }))
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	if _, err := query(t, Config{Addresses: []string{server.URL}, RootCAs: roots}, Credentials{}); err != nil {
		t.Error(err)
	}
}

func TestHTTPSPortIsFollowedOnce(t *testing.T) {
	var secure *httptest.Server
	redirect := func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, fmt.Sprintf(`{"https_port":%d}`, secure.Listener.Addr().(*net.TCPAddr).Port), http.StatusForbidden)
	}
	secure = httptest.NewUnstartedServer(http.HandlerFunc(redirect))
	secure.StartTLS()
	defer secure.Close()
	roots := x509.NewCertPool()
	roots.AddCert(secure.Certificate())
	front := []string{serve(t, redirect)}
	if _, err := query(t, Config{Addresses: front, RootCAs: roots}, Credentials{}); !errors.Is(err, ErrRefused) {
		t.Errorf("got %v, want the HTTPS server's refusal", err)
	}
	_, err := query(t, Config{Addresses: front}, Credentials{})
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("got %v, want the HTTPS server's certificate to be checked", err)
	}
}

func TestNewRefusesBadConfig(t *testing.T) {
	for _, cfg := range []Config{{}, {Addresses: []string{""}}, {Addresses: []string{"ftp://h"}}, {Addresses: []string{"h:1"}, Method: "GET"}} {
		if _, err := New(cfg); err == nil {
			t.Errorf("New(%+v) succeeded", cfg)
		}
	}
}

func TestGrant(t *testing.T) {
	now := time.Unix(1000, 0)
	g, err := parseGrant([]byte(answer), now)
	if err != nil {
		t.Fatal(err)
	}
	for rule, holds := range map[string]bool{
		"patterns are unanchored":              g.CanPublish("eu.orders.v2"),
		"other topics are refused":             !g.CanPublish("users"),
		"publish does not imply subscribe":     !g.CanSubscribe("orders", "a"),
		"any channel pattern will do":          g.CanSubscribe("logs", "b"),
		"other channels are refused":           !g.CanSubscribe("logs", "c"),
		"publishing tests the empty channel":   !g.CanPublish("logs"),
		"it lasts for its ttl, and no longer":  !g.Expired(now.Add(59*time.Second)) && g.Expired(now.Add(time.Minute)),
		"its length counts the authorizations": g.Len() == 2,
	} {
		if !holds {
			t.Error("broken:", rule)
		}
	}
	for _, body := range invalidAnswers {
		if _, err := parseGrant([]byte(body), now); err == nil {
			t.Errorf("accepted %s", body)
		}
	}
}

func FuzzParseGrant(f *testing.F) {
	for _, body := range append(invalidAnswers, answer, `{"ttl":9223372036854775807}`) {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		now := time.Unix(1000, 0)
		g, err := parseGrant(body, now)
		if err != nil {
			return
		}
		if allows := g.CanPublish("t") || g.CanSubscribe("t", "c"); g.Expired(now) || allows && g.Len() == 0 {
			t.Errorf("bad grant %+v", g)
		}
	})
}
