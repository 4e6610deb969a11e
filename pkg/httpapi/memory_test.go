package httpapi

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/budget"
)

func TestMemoryFollowsBytesReceived(t *testing.T) {
	const claimed = 1 << 30
	rt := NewRouter(nil, nil)
	rt.Handle("POST", "/", Open, func(w http.ResponseWriter, r *Request) error {
		body, err := r.ReadBody(claimed, "TOO_BIG")
		if cap(body) > budget.Allowance {
			t.Errorf("the buffer grew to %d bytes", cap(body))
		}
		if err != nil {
			return err
		}
		return Bytes(w, textType, body)
	})
	w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/", strings.NewReader("a few bytes"))
	r.ContentLength = claimed
	if rt.ServeHTTP(w, r); w.Body.String() != "a few bytes" {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

// This takes real sockets, and so real time: only a deadline ends a blocked call.
func TestStalledCallerGivesWay(t *testing.T) {
	for name, tc := range map[string]struct {
		request string
		status  int
	}{
		"sending":   {"POST /hold HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\nx", http.StatusRequestTimeout},
		"receiving": {"POST /hold HTTP/1.1\r\nHost: localhost\r\n\r\n", http.StatusOK},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rt, holding := NewRouter(nil, nil), make(chan error, 1)
			rt.Handle("POST", "/hold", Open, func(w http.ResponseWriter, r *Request) error {
				holding <- r.Take(2 * sharedMemory)
				_, err := r.ReadBody(2, "TOO_BIG")
				if err != nil {
					return err
				}
				for piece := make([]byte, budget.Piece); err == nil; {
					_, err = w.Write(piece)
				}
				return nil
			})
			rt.Handle("GET", "/need", Open, func(_ http.ResponseWriter, r *Request) error { return r.Take(2 * sharedMemory) })
			server := httptest.NewServer(rt)
			defer server.Close()
			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			fmt.Fprint(conn, tc.request)
			if err := <-holding; err != nil {
				t.Fatal(err)
			}

			w := httptest.NewRecorder()
			if rt.ServeHTTP(w, httptest.NewRequest("GET", "/need", nil)); w.Code != http.StatusOK {
				t.Fatalf("the request that waited got %d %s", w.Code, w.Body)
			}
			reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			_, err = io.Copy(io.Discard, reply.Body)
			if cut := err != nil; reply.StatusCode != tc.status || cut != (tc.status == http.StatusOK) {
				t.Errorf("the stalled caller got %d and %v; want %d, and no 200 that looks whole", reply.StatusCode, err, tc.status)
			}
		})
	}
}
