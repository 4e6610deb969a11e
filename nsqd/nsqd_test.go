package nsqd

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait for something that should happen at once.
const patience = 30 * time.Second

func testOptions(t *testing.T) Options {
	o := DefaultOptions()
	o.DataPath = t.TempDir()
	o.TCPAddress, o.HTTPAddress, o.HTTPSAddress = "127.0.0.1:0", "127.0.0.1:0", "127.0.0.1:0"
	o.BroadcastAddress = "127.0.0.1"
	return o
}

// A testNode is a running daemon.
type testNode struct {
	*Daemon
	t     *testing.T
	stop  func()
	token string
}

// start returns once the daemon has opened its data.
func start(t *testing.T, o Options) *testNode {
	t.Helper()
	d, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := d.Run(ctx); err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	n := &testNode{Daemon: d, t: t, stop: func() { cancel(); wg.Wait() }}
	t.Cleanup(n.stop)
	if got := n.converse("  V9"); !strings.Contains(got, "E_BAD_PROTOCOL") {
		t.Fatalf("TCP is not served: %q", got)
	}
	return n
}

// converse sends text over TCP and returns all that comes back.
func (n *testNode) converse(text string) string {
	n.t.Helper()
	conn, err := net.Dial(n.TCPAddr().Network(), n.TCPAddr().String())
	if err != nil {
		n.t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(conn, text); err != nil {
		n.t.Fatal(err)
	}
	reply, _ := io.ReadAll(conn) // the caller judges what arrived
	return string(reply)
}

// call makes a request such as "POST /pub?topic=t body" over plain HTTP.
func (n *testNode) call(request string) (status int, body string) {
	n.t.Helper()
	return n.callWith(&http.Transport{}, "http", n.HTTPAddr(), request)
}

func (n *testNode) callWith(transport *http.Transport, scheme string, addr net.Addr, request string) (status int, body string) {
	n.t.Helper()
	transport.DisableKeepAlives = true
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, addr.Network(), addr.String())
	}
	parts := append(strings.SplitN(request, " ", 3), "")
	r, err := http.NewRequest(parts[0], scheme+"://localhost"+parts[1], strings.NewReader(parts[2]))
	if err != nil {
		n.t.Fatal(err)
	}
	if n.token != "" {
		r.Header.Set("Authorization", "Bearer "+n.token)
	}
	reply, err := (&http.Client{Transport: transport, Timeout: patience}).Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

// expect makes a request and checks its status, and a part of its body.
func (n *testNode) expect(request string, wantStatus int, wantPart string) {
	n.t.Helper()
	if status, body := n.call(request); status != wantStatus || !strings.Contains(body, wantPart) {
		n.t.Errorf("%s: got %d %s, want %d with %s", request, status, body, wantStatus, wantPart)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDataOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	o := testOptions(t)
	n := start(t, o)
	n.expect("POST /pub?topic=t hello", 200, "OK")
	if _, err := New(o); err == nil || !strings.Contains(err.Error(), "--data-path") {
		t.Errorf("a second daemon on the directory: %v", err)
	}
	n.stop()
	if err := n.Run(t.Context()); err == nil {
		t.Error("a daemon ran twice")
	}

	n = start(t, o)
	n.expect("GET /lookup?topic=t", 200, `"broadcast_address":"127.0.0.1"`)
	n.expect("POST /channel/pull?topic=t&channel=c&wait=20s", 200, `"body":"hello"`)
}

func TestAFailedOrUnusedDaemonLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	o := testOptions(t)
	bad := o
	bad.TokenFile = filepath.Join(o.DataPath, "missing")
	if _, err := New(bad); err == nil {
		t.Fatal("a missing token file was accepted")
	}
	for range 2 {
		d, err := New(o)
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := d.Run(ctx); err != nil {
			t.Fatal(err)
		}
	}
	if files, err := os.ReadDir(o.DataPath); err != nil || len(files) > 0 {
		t.Errorf("left %v, %v", files, err)
	}
}

func TestUnixSockets(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "s") // the test's own directory may be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	o := testOptions(t)
	o.TCPAddress, o.HTTPAddress = filepath.Join(dir, "tcp"), filepath.Join(dir, "http")

	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: o.TCPAddress})
	if err != nil {
		t.Fatal(err)
	}
	stale.SetUnlinkOnClose(false)
	stale.Close()

	n := start(t, o)
	n.expect("GET /info", 200, `"tcp_port":-1`)
	n.expect("POST /channel/pull?topic=t&channel=c", 200, `"messages":[]`)

	o.DataPath = t.TempDir()
	if _, err := New(o); err == nil || !strings.Contains(err.Error(), "--tcp-address") {
		t.Errorf("a socket in use was taken over: %v", err)
	}
	n.expect("GET /ping", 200, "OK")
	n.stop()
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Errorf("left %v", files)
	}
}

func TestConfig(t *testing.T) {
	t.Parallel()
	o := testOptions(t)
	o.MaxReqTimeout = 1000 * time.Hour
	o.LogLevel, o.Reported = new(slog.LevelVar), map[string]string{"log_prefix": "[x] "}
	n := start(t, o)
	port, _ := json.Marshal(portOf(n.tcp, 0))
	for key, want := range map[string]string{
		"msg_timeout": "60000000000", "max_defer_timeout": "3600000000000000", "tls_min_version": "771", "tls_required": "0",
		"statsd_prefix": "nsq.%s", "log_prefix": "[x] ", "nsqlookupd_tcp_addresses": "[]", "broadcast_tcp_port": string(port), "cluster_name": "",
	} {
		if status, got := n.call("GET /config/" + key); status != 200 || got != want {
			t.Errorf("%s: got %d %s, want %s", key, status, got, want)
		}
	}
	n.expect("PUT /config/log_level error", 200, "4")
	if o.LogLevel.Level() != slog.LevelError {
		t.Errorf("the level is %v", o.LogLevel.Level())
	}
	n.expect("PUT /config/msg_timeout 5", 400, "INVALID_OPTION")
	n.expect("PUT /config/nsqlookupd_tcp_addresses nonsense", 400, "INVALID_VALUE")
	n.expect(`PUT /config/nsqlookupd_tcp_addresses ["no port"]`, 400, "INVALID_VALUE")
	n.expect("PUT /config/nsqlookupd_tcp_addresses []", 200, "[]")
}

func TestPoliciesReachTheBroker(t *testing.T) {
	t.Parallel()
	o := testOptions(t)
	if err := json.Unmarshal([]byte(`[{"topic":"*","channel":"local","fields":{}}]`), &o.Policies); err != nil {
		t.Fatal(err)
	}
	n := start(t, o)
	n.expect("PUT /policy?topic=*&channel=shared {}", 200, "")
	n.stop()

	n = start(t, o)
	n.expect("PUT /policy?topic=*&channel=later {}", 200, "")
	n.expect("POST /pub?topic=t hello", 200, "OK")
	for _, channel := range []string{"local", "shared", "later"} {
		n.expect("GET /stats?format=json&topic=t", 200, `"channel_name":"`+channel+`"`)
	}
}
