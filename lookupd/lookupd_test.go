package lookupd

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func loopback() Options {
	o := DefaultOptions()
	o.TCPAddress, o.HTTPAddress, o.HTTPSAddress = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1:0"
	o.BroadcastAddress, o.TombstoneLifetime = "127.0.0.1", time.Hour
	return o
}

func start(t *testing.T, o Options) *Daemon {
	t.Helper()
	d, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- d.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	expect(t, d, "GET /ping", "200 OK")
	return d
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// fetch returns a reply's status and body.
func fetch(t *testing.T, c *http.Client, method, url, token string) string {
	t.Helper()
	req, err := http.NewRequest(method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := c.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%d %s", resp.StatusCode, body)
}

// client shares no connections: closing an httptest server breaks requests
// that parallel tests are making through the default transport.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func do(t *testing.T, d *Daemon, request string) string {
	t.Helper()
	method, target, _ := strings.Cut(request, " ")
	return fetch(t, client, method, "http://"+d.HTTPAddr().String()+target, "")
}

func expect(t *testing.T, d *Daemon, request, want string) {
	t.Helper()
	if got := do(t, d, request); !strings.Contains(got, want) {
		t.Errorf("%s: got %s\nwant %s", request, got, want)
	}
}

// await repeats a request until its reply contains want.
func await(t *testing.T, d *Daemon, request, want string) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !strings.Contains(do(t, d, request), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("%s: got %s\nwant %s", request, do(t, d, request), want)
		}
	}
}

func register(t *testing.T, d *Daemon, commands ...string) net.Conn {
	conn, err := net.Dial("tcp", d.TCPAddr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if got, want := say(t, conn, hello), fmt.Sprintf(`"http_port":%d`, portOf(d.http)); !strings.Contains(got, want) {
		t.Fatalf("IDENTIFY got %s, want %s", got, want)
	}
	for _, c := range commands {
		say(t, conn, c+"\n")
	}
	return conn
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	d := start(t, loopback())
	conn := register(t, d, "REGISTER live c", "REGISTER e#ephemeral")
	for _, tc := range [][2]string{
		{"GET /info", `"version":"1.3.0"`},
		{"GET /ready", "200 OK"},
		{"GET /lookup", "MISSING_ARG_TOPIC"},
		{"GET /lookup?topic=none", `404 {"message":"TOPIC_NOT_FOUND"}`},
		{"GET /lookup?topic=*", `200 {"channels":["c"],"producers":[{`},
		{"GET /lookup?topic=live", `{"channels":["c"],"producers":[{"remote_address":"` + conn.LocalAddr().String()},
		{"GET /channels?topic=none", `{"channels":[]}`},
		{"POST /topic/create?topic=a*", "INVALID_ARG_TOPIC"},
		{"POST /topic/create?topic=bare", "200"},
		{"GET /lookup?topic=bare", `200 {"channels":[],"producers":[]}`},
		{"POST /channel/create?topic=made", "MISSING_ARG_CHANNEL"},
		{"POST /channel/create?topic=made&channel=x", "200"},
		{"POST /channel/create?topic=made&channel=y", "200"},
		{"POST /channel/delete?topic=made&channel=x", "200"},
		{"POST /channel/delete?topic=made&channel=x", "CHANNEL_NOT_FOUND"},
		{"GET /channels?topic=made", `{"channels":["y"]}`},
		{"POST /topic/delete?topic=*", "200"},
		{"POST /topic/delete?topic=made", "200"},
		{"GET /topics", `{"topics":["bare","e#ephemeral","live"]}`},
		{"POST /topic/create?topic=made", "200"},
		{"GET /channels?topic=made", `{"channels":[]}`},
		{"POST /topic/tombstone?topic=live", "MISSING_ARG_NODE"},
		{"POST /topic/tombstone?topic=live&node=q1:4151", "200"},
		{"GET /lookup?topic=live", `"producers":[]`},
		{"GET /nodes", `"weight":1,"draining":false,"stock":true,"member":"","topics":["e#ephemeral","live"],"tombstones":[false,true]`},
		{"GET /debug", `"channel:live:c":[{"hostname":"h"`},
		{"GET /debug", `"tombstoned":true`},
		{"GET /metrics", "nsq_lookupd_v1_nodes 1"},
		{"GET /metrics", `nsq_gossip_members{state="alive"} 1`},
	} {
		expect(t, d, tc[0], tc[1])
	}
	conn.Close()
	await(t, d, "GET /topics", `{"topics":["bare","live","made"]}`)
	expect(t, d, "GET /nodes", `{"producers":[]}`)
}

func TestV1NodesAreGossiped(t *testing.T) {
	t.Parallel()
	o := loopback()
	o.Gossip.Address, o.Gossip.ClusterName = "127.0.0.1:0", rand.Text()
	first := start(t, o)
	o.TCPAddress, o.Gossip.Join = "", []string{first.GossipAddr().String()}
	second := start(t, o)
	if second.TCPAddr() != nil {
		t.Errorf("V1 listens on %v", second.TCPAddr())
	}
	conn := register(t, first, "REGISTER t x", "REGISTER t y")
	await(t, second, "GET /lookup?topic=t", `{"channels":["x","y"],"producers":[{`)
	await(t, second, "GET /ready", "200 OK")

	say(t, conn, "UNREGISTER t x\n")
	await(t, second, "GET /channels?topic=t", `["y"]`)
	conn.Close()
	await(t, first, "GET /nodes", `{"producers":[]}`)
	await(t, second, "GET /lookup?topic=t", `{"channels":["y"],"producers":[]}`)
	expect(t, second, "POST /topic/delete?topic=t", "200")
	await(t, first, "GET /topics", `{"topics":[]}`)
}

func TestEveryRouteUnderEveryAccessMode(t *testing.T) {
	t.Parallel()
	const read, change, policy = 0, 1, 2
	classes := map[string]int{
		"GET /ping": read, "GET /ready": read, "GET /access": read, "GET /info": read, "GET /metrics": read, "GET /debug": read,
		"GET /lookup": read, "GET /topics": read, "GET /channels": read, "GET /nodes": read, "GET /members": read, "GET /volumes": read, "GET /policy": read,
		"POST /topic/create": change, "POST /topic/delete": change, "POST /topic/tombstone": change,
		"POST /channel/create": change, "POST /channel/delete": change,
		"GET /debug/pprof": change, "POST /debug/pprof/symbol": change,
		"PUT /policy": policy, "PATCH /policy": policy, "DELETE /policy": policy, "POST /policy/confirm": policy,
		"POST /volume/forget": policy,
	}
	for _, page := range []string{"", "cmdline", "symbol", "profile", "trace", "allocs", "block", "goroutine", "heap", "mutex", "threadcreate"} {
		classes["GET /debug/pprof/"+page] = change
	}
	tokenFile := writeFile(t, "ops admin admin-token\napp publish,consume app-token\n")
	keyFile := writeFile(t, base64.StdEncoding.EncodeToString(make([]byte, 32)))
	nothing := func(*Options) {}
	open := func(o *Options) { o.HTTPOpen = true }
	tokens := func(o *Options) { o.HTTPOpen, o.TokenFile = true, tokenFile }
	key := func(o *Options) { o.HTTPOpen, o.Gossip.KeyFile = true, keyFile }
	const local, remote = "127.0.0.1:9", "192.0.2.1:9" // only claimed; no request leaves the process
	for _, tc := range []struct {
		name        string
		set         func(*Options)
		from, token string
		want        [3]int // the refusal for each class, or 0
	}{
		{"nothing set, local", nothing, local, "", [3]int{0, 0, 0}},
		{"nothing set, remote", nothing, remote, "", [3]int{0, 0, 403}},
		{"open, remote", open, remote, "", [3]int{0, 0, 0}},
		{"gossip key", key, local, "", [3]int{0, 0, 401}},
		{"no token", tokens, local, "", [3]int{0, 401, 401}},
		{"unknown token", tokens, local, "guess", [3]int{0, 401, 401}},
		{"weak token", tokens, local, "app-token", [3]int{0, 403, 403}},
		{"admin token", tokens, remote, "admin-token", [3]int{0, 0, 0}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			o := loopback()
			tc.set(&o)
			rt := start(t, o).routes()
			ended, cancel := context.WithCancel(t.Context())
			cancel() // so that profiles end at once
			for _, route := range rt.Routes() {
				class, known := classes[route.Method+" "+route.Path]
				if !known {
					t.Fatalf("this test does not know %s %s", route.Method, route.Path)
				}
				r := httptest.NewRequestWithContext(ended, route.Method, "http://localhost"+route.Path+"?seconds=1", nil)
				if r.RemoteAddr = tc.from; tc.token != "" {
					r.Header.Set("Authorization", "Bearer "+tc.token)
				}
				w := httptest.NewRecorder()
				rt.ServeHTTP(w, r)
				got := w.Code
				if got != http.StatusUnauthorized && got != http.StatusForbidden {
					got = 0
				}
				if got != tc.want[class] {
					t.Errorf("%s %s: status %d, want refusal %d", route.Method, route.Path, w.Code, tc.want[class])
				}
			}
			if len(rt.Routes()) != len(classes) {
				t.Errorf("%d routes, want %d", len(rt.Routes()), len(classes))
			}
		})
	}
}

func TestHTTPSAndReload(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(http.NotFoundHandler()) // of a certificate, and a client that trusts it
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	o := loopback()
	o.TLSCert = writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	o.TLSKey = writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	o.TokenFile = writeFile(t, "ops admin old-token\n")
	d := start(t, o)
	check := func(token, want string) {
		t.Helper()
		if got := fetch(t, lender.Client(), "POST", "https://"+d.HTTPSAddr().String()+"/topic/create?topic=t", token); got[:3] != want {
			t.Errorf("with %s: got %s, want %s", token, got, want)
		}
	}
	check("old-token", "200")
	if err := os.Rename(writeFile(t, "ops admin new-token\n"), o.TokenFile); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(o.TLSKey); err != nil {
		t.Fatal(err)
	}
	if err := d.Reload(); err == nil {
		t.Error("Reload did not miss the key")
	}
	lender.Client().CloseIdleConnections()
	check("old-token", "401")
	check("new-token", "200")
}

func TestASecondRunLeavesTheFirstAlone(t *testing.T) {
	t.Parallel()
	d := start(t, loopback())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := d.Run(ended); err == nil {
		t.Error("a daemon ran twice")
	}
	expect(t, d, "GET /ping", "200 OK")
}

func TestBadOptions(t *testing.T) {
	t.Parallel()
	taken := start(t, loopback())
	for want, set := range map[string]func(*Options){
		"--inactive-producer-timeout": func(o *Options) { o.InactiveProducerTimeout = 0 },
		"go together":                 func(o *Options) { o.TLSCert = "cert.pem" },
		"--http-address is empty":     func(o *Options) { o.HTTPAddress = "" },
		"--tcp-address 127.0.0.1:":    func(o *Options) { o.TCPAddress = taken.TCPAddr().String() },
		"--gossip-key-file":           func(o *Options) { o.TokenFile, o.Gossip.Address = writeFile(t, "ops admin token\n"), "127.0.0.1:0" },
	} {
		o := loopback()
		set(&o)
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("err = %v, want %q", err, want)
		}
	}
}
