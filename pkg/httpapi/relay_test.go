package httpapi

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
)

func TestOnlyTheRelayedRouterBelievesAGrant(t *testing.T) {
	tokens := filepath.Join(t.TempDir(), "tokens")
	if err := os.WriteFile(tokens, []byte("worker consume worker-0123456789abcdef\nops admin ops-0123456789abcdef\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	guard, err := NewGuard(GuardOptions{TokenFile: tokens})
	if err != nil {
		t.Fatal(err)
	}
	door := NewRouter(guard, nil)
	leader := door.Relayed()
	leader.Handle(http.MethodPost, "/fin", Consume, func(w http.ResponseWriter, r *Request) error {
		if err := r.Require(Admin); err != nil {
			return err
		}
		return Text(w, r.Caller+" at "+r.RemoteAddr)
	})
	var vouched http.Header
	door.Handle(http.MethodPost, "/fin", Consume, func(w http.ResponseWriter, r *Request) error {
		relayed := httptest.NewRequest(http.MethodPost, "/fin", nil)
		vouched = r.Vouch()
		relayed.Header = vouched
		leader.ServeHTTP(w, relayed)
		return nil
	})
	call := func(rt *Router, token string, header http.Header) *httptest.ResponseRecorder {
		r, w := httptest.NewRequest(http.MethodPost, "/fin", nil), httptest.NewRecorder()
		r.Header, r.RemoteAddr = header.Clone(), "127.0.0.9:77"
		r.Header.Set("Authorization", "Bearer "+token)
		rt.ServeHTTP(w, r)
		return w
	}

	if got := call(door, "ops-0123456789abcdef", http.Header{}).Body.String(); got != "ops at 127.0.0.9:77" {
		t.Fatalf("the leader saw %q", got)
	}
	adminGrant := vouched
	for name, tc := range map[string]struct{ got, want int }{
		"a grant and no token":    {call(door, "", adminGrant).Code, http.StatusUnauthorized},
		"a grant and a weak one":  {call(door, "worker-0123456789abcdef", adminGrant).Code, http.StatusForbidden},
		"the leader and no grant": {call(leader, "ops-0123456789abcdef", http.Header{}).Code, http.StatusForbidden},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: status %d, want %d", name, tc.got, tc.want)
		}
	}
}

func TestStreamsAreServedUntilTheServerStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		streams, handled := NewStreams(), make(chan struct{})
		near, far := net.Pipe()
		defer near.Close()
		go func() { streams.Handle(far); close(handled) }()
		served := make(chan struct{})
		go func() { _ = streams.Serve(ctx, http.NotFoundHandler(), 1, nil); close(served) }()

		if err := httptest.NewRequest(http.MethodGet, "/", nil).Write(near); err != nil {
			t.Fatal(err)
		}
		response, err := http.ReadResponse(bufio.NewReader(near), nil)
		if err != nil || response.StatusCode != http.StatusNotFound {
			t.Fatalf("got %v, %v; want 404", response, err)
		}
		response.Body.Close()
		stop()
		<-handled
		<-served
		streams.Handle(far) // a late one does not wait
	})
}
