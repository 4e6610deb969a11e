package fleet

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
)

// daemon answers every request alike, and returns its address.
func daemon(t *testing.T, status int, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func newClient(t *testing.T, o Options) *Client {
	o.RequestTimeout, o.ConnectTimeout = 6*DefaultRequestTimeout, 6*DefaultRequestTimeout
	c := New(o)
	t.Cleanup(c.Close)
	return c
}

func TestDiscoverMergesLookupdsAndReportsTheRest(t *testing.T) {
	stock := daemon(t, 200, `{"producers":[{"broadcast_address":"a","http_port":1,"topics":["x","y"],"tombstones":[true]}]}`)
	millrace := daemon(t, 200, `{"producers":[{"broadcast_address":"a","http_port":1,"millrace_version":"1","topics":["z"]},{"broadcast_address":"::1","http_port":1}]}`)
	broken := daemon(t, 200, "<html>")
	c := newClient(t, Options{})

	cluster, err := c.Discover(t.Context(), Seeds{Lookupds: []string{stock, broken, millrace}})
	if err != nil || len(cluster.Nodes) != 2 || len(cluster.Failures) != 1 || cluster.Failures[0].Node.Name != broken {
		t.Fatalf("got %+v, %v; want two nodes and one failure", cluster, err)
	}
	a, _ := cluster.Find("a:1")
	if a.Stock() || len(a.Registrations) != 2 || !maps.Equal(a.Topics, map[string]bool{"x": true, "y": false, "z": false}) {
		t.Errorf("a = %+v", a)
	}
	if _, err := c.Discover(t.Context(), Seeds{Lookupds: []string{broken}}); err == nil {
		t.Error("discovery succeeded with no good answer")
	}
}

func TestRefusalsAreClassified(t *testing.T) {
	c := newClient(t, Options{})
	for _, tc := range []struct {
		status int
		body   string
		want   error
	}{
		{404, `{"message":"NOT_FOUND"}`, ErrUnsupported},
		{404, `{"message":"CHANNEL_NOT_FOUND"}`, ErrNotFound},
		{401, "who are you?", ErrDenied},
	} {
		err := c.Act(t.Context(), daemon(t, tc.status, tc.body), Pause, Target{"t", "c"})
		for _, class := range []error{ErrUnsupported, ErrNotFound, ErrDenied} {
			if errors.Is(err, class) != errors.Is(tc.want, class) {
				t.Errorf("%s gave %v, want %v", tc.body, err, tc.want)
			}
		}
	}
}

func TestTokenFollowsTheUpgradeToHTTPS(t *testing.T) {
	seen := make(chan string, 2)
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header.Get("Authorization")
		fmt.Fprint(w, "{}")
	}))
	defer secure.Close()
	var plainCalls atomic.Int32
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		plainCalls.Add(1)
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(w, `{"message":"TLS_REQUIRED","https_port":%d}`, secure.Listener.Addr().(*net.TCPAddr).Port)
	}))
	defer plain.Close()
	c := newClient(t, Options{Token: "s3", TLS: secure.Client().Transport.(*http.Transport).TLSClientConfig})

	_, err := c.Stats(t.Context(), plain.URL, Filter{})
	if err := errors.Join(err, c.Act(t.Context(), plain.URL, Pause, Target{Topic: "t"})); err != nil {
		t.Fatal(err)
	}
	if got := []string{<-seen, <-seen}; !slices.Equal(got, []string{"", "Bearer s3"}) || plainCalls.Load() != 1 {
		t.Errorf("HTTPS saw %q, after %d plain requests; want the token once, after 1", got, plainCalls.Load())
	}
}

func TestSecureTokenStaysOffPlainHTTP(t *testing.T) {
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer secure.Close()
	c := newClient(t, Options{Token: "s3", SecureToken: true, TLS: secure.Client().Transport.(*http.Transport).TLSClientConfig})
	for port, want := range map[int]error{secure.Listener.Addr().(*net.TCPAddr).Port: nil, 0: ErrDenied} {
		plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "" {
				t.Errorf("%s got the token in the clear", r.URL)
			}
			if r.URL.Path != "/info" {
				w.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprintf(w, `{"https_port":%d}`, port)
		}))
		t.Cleanup(plain.Close)
		if err := c.Act(t.Context(), plain.URL, Pause, Target{Topic: "t"}); !errors.Is(err, want) {
			t.Errorf("with HTTPS port %d: got %v, want %v", port, err, want)
		}
	}
}

func FuzzAddressNamesOnlyAnOrigin(f *testing.F) {
	for _, seed := range []string{"a:1", "[::1]:4151", "https://a/", "a", "a:1/b", "u@a:1", "a:1?x", "ftp://a:1", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, addr string) {
		if u, err := parseAddress(addr); err == nil && (u.Host == "" || u.User != nil || u.RequestURI() != "/") {
			t.Errorf("%q became %v", addr, &u)
		}
	})
}
