package httpapi

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/pkg/testcert"
)

// pipes is a listener whose connections work under fake time.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

func (*pipes) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

// send connects and writes text in the background.
func (p *pipes) send(t *testing.T, text string) net.Conn {
	client, server := net.Pipe()
	t.Cleanup(func() { client.Close() })
	p.conns <- server
	if text != "" {
		go func() { _, _ = io.WriteString(client, text) }()
	}
	synctest.Wait()
	return client
}

// serve runs a server whose /poll waits for its context.
func serve(t *testing.T, o ServerOptions) (l *pipes, stop func()) {
	l = &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	h := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/poll" {
			<-r.Context().Done()
		}
	})
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := Serve(ctx, l, h, o); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return l, stop
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n" }

func readStatus(conn net.Conn) int {
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func TestSlowClientsAreClosed(t *testing.T) {
	for text, limit := range map[string]time.Duration{
		"":                   headerTimeout,
		"GET / HTTP/1.1\r\n": headerTimeout,
		"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf": readTimeout,
	} {
		synctest.Test(t, func(t *testing.T) {
			l, _ := serve(t, ServerOptions{})
			start := time.Now()
			_, _ = io.Copy(io.Discard, l.send(t, text))
			if waited := time.Since(start); waited != limit {
				t.Errorf("%q was closed after %v, want %v", text, waited, limit)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := serve(t, ServerOptions{maxConnections: 1})
		first := l.send(t, "")
		if got := readStatus(l.send(t, get("/"))); got != 503 {
			t.Errorf("a second connection got %d", got)
		}
		first.Close()
		synctest.Wait()
		if got := readStatus(l.send(t, get("/"))); got != 200 {
			t.Errorf("with room again, got %d", got)
		}
		if got := readStatus(l.send(t, get("/"+strings.Repeat("x", 2*maxHeaderBytes)))); got != 431 {
			t.Errorf("a huge request got %d", got)
		}
		time.Sleep(time.Second) // net/http lingers after a 431
	})
}

func TestALongPollOutlastsTheReadTimeoutAndEndsWithTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, stop := serve(t, ServerOptions{})
		poll, answer := l.send(t, get("/poll")), make(chan int, 1)
		go func() { answer <- readStatus(poll) }()
		time.Sleep(2 * readTimeout)
		if len(answer) != 0 {
			t.Fatal("the poll ended early")
		}
		l.send(t, "") // an unused connection must not hold up the stop
		start := time.Now()
		stop()
		if got := <-answer; got != 200 || time.Since(start) >= stopGrace {
			t.Errorf("got %d after %v", got, time.Since(start))
		}
	})
}

func TestCertificateReload(t *testing.T) {
	dir := t.TempDir()
	issue := func() testcert.Cert {
		cert, err := testcert.New(dir)
		if err != nil {
			t.Fatal(err)
		}
		return cert
	}
	old := issue()
	c, err := LoadCertificate(old.CertFile, old.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	config := c.TLSConfig()
	presents := func(want testcert.Cert) bool {
		cert, _ := config.GetCertificate(new(tls.ClientHelloInfo))
		return cert.Leaf.Equal(want.Pair.Leaf)
	}

	writeFile(t, old.KeyFile, "half written")
	if err := c.Reload(); err == nil || !presents(old) {
		t.Errorf("a broken key must leave the old certificate: %v", err)
	}
	renewed := issue()
	if err := c.Reload(); err != nil || !presents(renewed) {
		t.Errorf("the new certificate is not in use: %v", err)
	}
}
