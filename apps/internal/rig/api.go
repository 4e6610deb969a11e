package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

// An API makes HTTP requests to one daemon. It follows no redirect, and reuses
// no connection, since the daemon may have been restarted.
//
// A target is a path and query. Any "#" in it is escaped, so that names such as
// "a#ephemeral" can be pasted in.
type API struct {
	URL    string // scheme and host
	client *http.Client
	header http.Header
}

// NewAPI returns the API at host:port or a unix socket: HTTPS with a config,
// plain HTTP with nil.
func NewAPI(addr string, config *tls.Config) API {
	scheme, host := "http://", addr
	if config != nil {
		scheme = "https://"
	}
	if network(addr) == "unix" {
		host = "localhost"
	}
	return API{URL: scheme + host, header: http.Header{}, client: &http.Client{
		Timeout:       Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig:   config,
			DisableKeepAlives: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network(addr), addr)
			},
		},
	}}
}

// WithHeader returns an API that adds a header to each request.
func (a API) WithHeader(name, value string) API {
	a.header = a.header.Clone()
	a.header.Set(name, value)
	return a
}

// WithToken returns an API that presents a bearer token.
func (a API) WithToken(token string) API { return a.WithHeader("Authorization", "Bearer "+token) }

// Try makes a request that may fail. It may be called from any goroutine.
func (a API) Try(t testing.TB, method, target string, body io.Reader) (Reply, error) {
	req, err := http.NewRequestWithContext(t.Context(), method, a.URL+strings.ReplaceAll(target, "#", "%23"), body)
	if err != nil {
		return Reply{}, err
	}
	req.Header = a.header.Clone()
	resp, err := a.client.Do(req)
	if err != nil {
		return Reply{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return Reply{resp.StatusCode, resp.Header, string(data), t, method + " " + target}, err
}

// Do makes a request and returns its reply, whatever the status.
func (a API) Do(t testing.TB, method, target, body string) Reply {
	t.Helper()
	r, err := a.Try(t, method, target, strings.NewReader(body))
	Must(t, err)
	return r
}

// Get is [API.Do] with GET.
func (a API) Get(t testing.TB, target string) Reply {
	t.Helper()
	return a.Do(t, http.MethodGet, target, "")
}

// Post is [API.Do] with POST.
func (a API) Post(t testing.TB, target, body string) Reply {
	t.Helper()
	return a.Do(t, http.MethodPost, target, body)
}

// Put is [API.Do] with PUT.
func (a API) Put(t testing.TB, target, body string) Reply {
	t.Helper()
	return a.Do(t, http.MethodPut, target, body)
}

// Await gets target until it answers 200 with JSON that matches want, and returns that.
func (a API) Await(t testing.TB, target string, want Object) Object {
	t.Helper()
	return await(t, "GET "+target, want, func() Object {
		if r := a.Get(t, target); r.Status == http.StatusOK {
			return r.JSON()
		}
		return nil
	})
}

// A Reply is the answer to an HTTP request.
type Reply struct {
	Status int
	Header http.Header
	Body   string

	t       testing.TB
	request string
}

// String describes the exchange in messages.
func (r Reply) String() string { return fmt.Sprintf("%s: %d %.2000s", r.request, r.Status, r.Body) }

// OK expects status 200 and returns the body.
func (r Reply) OK() string {
	r.t.Helper()
	if r.Status != http.StatusOK {
		r.t.Fatalf("%s; want 200", r)
	}
	return r.Body
}

// Is expects status 200 and exactly this body.
func (r Reply) Is(body string) {
	r.t.Helper()
	if r.OK() != body {
		r.t.Fatalf("%s; want %q", r, body)
	}
}

// JSON expects status 200 and returns the body's object.
func (r Reply) JSON() Object {
	r.t.Helper()
	return ParseObject(r.t, r.OK())
}

// Fails expects an error with this status and message, and returns its object.
func (r Reply) Fails(status int, message string) Object {
	r.t.Helper()
	if r.Status == status {
		if o := ParseObject(r.t, r.Body); o.Text("message") == message {
			return o
		}
	}
	r.t.Fatalf("%s; want %d %s", r, status, message)
	return nil
}
