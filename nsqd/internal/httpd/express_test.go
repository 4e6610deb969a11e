package httpd

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A pipeListener accepts connections in memory, on which time can be faked.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) dial() net.Conn {
	client, server := net.Pipe()
	l.conns <- server
	return client
}

// echo answers with all that it was asked, and says in a header who served it.
func echo(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	w.Header().Set("Lane", fmt.Sprint(r.Context().Value(http.ServerContextKey) == nil))
	if len(body) == 0 {
		w.WriteHeader(http.StatusBadRequest)
	}
	fmt.Fprintf(w, "%s %s %q %q %v", r.URL, r.RemoteAddr, r.Header.Get("Authorization"), body, err)
}

// servePipes serves h until the test ends, or the returned listener is closed.
func servePipes(t *testing.T, h http.HandlerFunc, lanes bool) (*pipeListener, net.Listener) {
	pipes := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	var l net.Listener = pipes
	if lanes {
		l = Express(pipes, h)
	}
	server := &http.Server{Handler: h, ReadTimeout: time.Minute}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() {
		l.Close()
		server.Close()
		time.Sleep(time.Minute) // of fake time, in which net/http's goroutines end
	})
	return pipes, l
}

// converse sends each write and returns the responses, until the server hangs
// up, with which of them came from a lane.
func converse(conn net.Conn, writes ...string) (responses []string, byLane []bool) {
	defer conn.Close()
	go func() {
		for _, w := range writes {
			_, _ = io.WriteString(conn, w) // the server may hang up first
		}
	}()
	for in := bufio.NewReader(conn); ; {
		response, err := http.ReadResponse(in, nil)
		if err != nil {
			return responses, byLane
		}
		body, _ := io.ReadAll(response.Body)
		responses = append(responses, response.Status+": "+string(body))
		byLane = append(byLane, response.Header.Get("Lane") == "true")
	}
}

func post(headers, body string) string {
	return fmt.Sprintf("POST /pub?topic=t HTTP/1.1\r\nHost: h\r\n%sContent-Length: %d\r\n\r\n%s", headers, len(body), body)
}

func TestLanesAnswerAsNetHTTPDoes(t *testing.T) {
	plain := post("", "a")
	const ping = "GET /ping HTTP/1.1\r\nHost: h\r\n\r\n"
	for _, tc := range []struct {
		name   string
		writes []string
		byLane int // how many of the first responses
	}{
		{"one after another", []string{plain, post("Authorization: Bearer x\r\nConnection: keep-alive\r\n", "b\r\n\r\n"), plain}, 3},
		{"pipelined", []string{plain + plain + ping + plain}, 2},
		{"a refusal", []string{post("", ""), plain}, 2},
		{"the body comes later", []string{plain[:len(plain)-1], "a", plain}, 2},
		{"the head comes in parts", []string{plain, plain[:20], plain[20:], plain}, 1},
		{"the body never comes", []string{plain[:len(plain)-1]}, 0},
		{"another route", []string{ping, plain}, 0},
		{"a large body", []string{plain, post("", strings.Repeat("x", laneBuffer)), plain}, 1},
		{"chunked", []string{"POST /pub?topic=t HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", plain}, 0},
		{"expect", []string{post("Expect: 100-continue\r\n", "a")}, 0},
		{"close", []string{post("Connection: close\r\n", "a")}, 0},
		{"HTTP/1.0", []string{strings.Replace(plain, "1.1", "1.0", 1)}, 0},
		{"no host", []string{strings.Replace(plain, "Host: h\r\n", "", 1)}, 0},
		{"two lengths", []string{post("Content-Length: 9\r\n", "a")}, 0},
		{"a space in a name", []string{post("Transfer-Encoding : chunked\r\n", "a")}, 0},
		{"bare line feeds", []string{"POST /pub?topic=t HTTP/1.1\nHost: h\nContent-Length: 5\n\na\r\n\r\n", plain}, 0},
		{"silence", nil, 0},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				reference, _ := servePipes(t, echo, false)
				want, _ := converse(reference.dial(), tc.writes...)
				express, _ := servePipes(t, echo, true)
				got, byLane := converse(express.dial(), tc.writes...)
				if !slices.Equal(got, want) {
					t.Errorf("got %.200q\nwant %.200q", got, want)
				}
				for i, lane := range byLane {
					if lane != (i < tc.byLane) {
						t.Errorf("response %d: by a lane = %v", i, lane)
					}
				}
			})
		})
	}
}

func TestABusyLaneOutlivesItsTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipes, _ := servePipes(t, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(idleTimeout / 3)
			echo(w, r)
		}, true)
		writes := append(slices.Repeat([]string{post("", "a")}, 6), post("Connection: close\r\n", "b"))
		if got, _ := converse(pipes.dial(), writes...); len(got) != 7 || !strings.HasSuffix(got[6], `"b" <nil>`) {
			t.Errorf("got %q, want 7 responses", got)
		}
	})
}

func TestCloseWaitsForAPublishUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipes, l := servePipes(t, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(3 * time.Second)
			echo(w, r)
		}, true)
		idle, busy, deaf := pipes.dial(), pipes.dial(), pipes.dial()
		var wg sync.WaitGroup
		wg.Go(func() { converse(idle) })
		wg.Go(func() { _, _ = io.WriteString(deaf, post("", "a")) })
		wg.Go(func() {
			if got, _ := converse(busy, post("", "a")); len(got) != 1 {
				t.Errorf("got %q, want one response", got)
			}
		})
		synctest.Wait()
		began := time.Now()
		l.Close()
		if took, want := time.Since(began), 3*time.Second+stopGrace; took != want {
			t.Errorf("Close took %v, want %v", took, want)
		}
		wg.Wait()
	})
}

// FuzzLane checks that a lane frames a request just as net/http would.
func FuzzLane(f *testing.F) {
	f.Add(post("", "a") + post("", "b"))
	f.Add(post("X: y\r\n z\r\n", "\r\n\r\n"))
	f.Add(post("Transfer-Encoding: chunked\r\n", "0\r\n\r\n"))
	f.Fuzz(func(t *testing.T, input string) {
		l := &lane{in: bufio.NewReaderSize(strings.NewReader(input), laneBuffer), parser: bufio.NewReader(nil)}
		_, _ = l.in.Peek(1)
		r, size := l.peekRequest()
		if r == nil {
			return
		}
		in := bufio.NewReader(strings.NewReader(input))
		reference, err := http.ReadRequest(in)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := io.ReadAll(r.Body)
		want, _ := io.ReadAll(reference.Body)
		rest, _ := io.ReadAll(in)
		if string(got) != string(want) || string(rest) != input[size:] {
			t.Errorf("got %q then %q, want %q then %q", got, input[size:], want, rest)
		}
	})
}
