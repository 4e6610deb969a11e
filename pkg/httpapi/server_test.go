package httpapi

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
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
	certFile, keyFile := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	issue := func(serial int64) {
		public, private, _ := ed25519.GenerateKey(rand.Reader)
		template := &x509.Certificate{SerialNumber: big.NewInt(serial)}
		cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		if err != nil {
			t.Fatal(err)
		}
		key, _ := x509.MarshalPKCS8PrivateKey(private)
		writeFile(t, certFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
		writeFile(t, keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	}
	issue(1)
	c, err := LoadCertificate(certFile, keyFile)
	if err != nil {
		t.Fatal(err)
	}
	config := c.TLSConfig()
	presented := func() int64 {
		cert, _ := config.GetCertificate(new(tls.ClientHelloInfo))
		return cert.Leaf.SerialNumber.Int64()
	}

	writeFile(t, keyFile, "half written")
	if err := c.Reload(); err == nil || presented() != 1 {
		t.Errorf("a broken key must leave the old certificate: %v", err)
	}
	issue(2)
	if err := c.Reload(); err != nil || presented() != 2 {
		t.Errorf("the new certificate is not in use: %v", err)
	}
}
