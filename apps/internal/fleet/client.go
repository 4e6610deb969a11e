// Package fleet is a typed HTTP client for a cluster of stock or Millrace
// daemons.
//
// The methods of [Client] that take an address make one request to one daemon.
// [Client.Discover] finds the nodes, and [Each] repeats a call on all of them.
// An address is host:port, or an http:// or https:// URL.
//
// Invariants: a node that fails never hides the others' answers, and is never
// left out silently; redirects are not followed; and the token goes only to
// routes that may need it.
package fleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"
)

const (
	// DefaultConnectTimeout and DefaultRequestTimeout are NSQ's.
	DefaultConnectTimeout = 2 * time.Second
	DefaultRequestTimeout = 5 * time.Second

	// maxReply bounds one answer. It is room for the stats of 100,000 channels.
	maxReply = 256 << 20
	// maxRefusal bounds what is read of an answer that is not 200.
	maxRefusal = 16 << 10
)

// Options configure a [Client]. The zero value is usable.
type Options struct {
	ConnectTimeout time.Duration // zero means DefaultConnectTimeout
	RequestTimeout time.Duration // zero means DefaultRequestTimeout
	TLS            *tls.Config   // for HTTPS; nil trusts the system's roots
	Token          string        // sent as Authorization: Bearer
	UserAgent      string

	// SecureToken keeps the token off plain HTTP. A request that would carry it
	// goes to the node's HTTPS port or, if the node has none, without it.
	SecureToken bool
}

// A Client is safe for concurrent use. Those derived from it by the With
// methods share its connections.
type Client struct {
	http      *http.Client
	upgrades  *sync.Map // address to the HTTPS origin that it has pointed to
	timeout   time.Duration
	token     string
	secure    bool // see Options.SecureToken
	userAgent string
	forwarded string
}

// New returns a client.
func New(o Options) *Client {
	connect := cmp.Or(o.ConnectTimeout, DefaultConnectTimeout)
	return &Client{
		http: &http.Client{
			Transport: &http.Transport{
				DialContext:         (&net.Dialer{Timeout: connect}).DialContext,
				TLSClientConfig:     o.TLS,
				MaxIdleConnsPerHost: 4,
				IdleConnTimeout:     30 * time.Second,
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		upgrades:  new(sync.Map),
		timeout:   cmp.Or(o.RequestTimeout, DefaultRequestTimeout),
		token:     o.Token,
		secure:    o.SecureToken,
		userAgent: o.UserAgent,
	}
}

// WithToken returns a client that presents another token, or none.
func (c Client) WithToken(token string) *Client {
	c.token = token
	return &c
}

// WithTimeout returns a client with another limit on each request, for work
// such as a large redrive.
func (c Client) WithTimeout(d time.Duration) *Client {
	c.timeout = d
	return &c
}

// OnBehalfOf returns a client whose requests say that they are forwarded for
// peer, so that no daemon takes them for a local caller's.
func (c Client) OnBehalfOf(peer string) *Client {
	c.forwarded = cmp.Or(peer, "unknown")
	return &c
}

// Close closes idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// A request is one call of a route.
type request struct {
	method, path string
	query        url.Values
	body         []byte
	open         bool // the route never needs a token
}

// get calls an open route, and fetch any route; both return the decoded answer.
func get[T any](ctx context.Context, c *Client, addr, path string, query url.Values) (T, error) {
	return fetch[T](ctx, c, addr, request{method: http.MethodGet, path: path, query: query, open: true})
}

func fetch[T any](ctx context.Context, c *Client, addr string, r request) (reply T, err error) {
	body, err := c.do(ctx, addr, r)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		var zero T
		return zero, fmt.Errorf("the answer to %s is not NSQ's: %w", r.path, err)
	}
	return reply, nil
}

// do makes a request, and repeats it over HTTPS if the daemon asks for that. It
// remembers the answer, so that later tokens do not travel in the clear.
func (c *Client) do(ctx context.Context, addr string, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if origin, ok := c.upgrades.Load(addr); ok {
		body, err := c.send(ctx, origin.(url.URL), r)
		if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "dial" {
			return body, err
		}
		c.upgrades.Delete(addr) // it may have come back with another port
	}
	origin, err := parseAddress(addr)
	if err != nil {
		return nil, err
	}
	if origin.Scheme == "https" {
		return c.send(ctx, origin, r)
	}
	body, port, err := c.tryPlain(ctx, origin, r)
	if port == 0 {
		return body, err
	}
	origin.Scheme, origin.Host = "https", net.JoinHostPort(origin.Hostname(), strconv.Itoa(port))
	c.upgrades.Store(addr, origin)
	return c.send(ctx, origin, r)
}

// tryPlain makes a request over plain HTTP, or returns the HTTPS port to use instead.
func (c *Client) tryPlain(ctx context.Context, origin url.URL, r request) (body []byte, httpsPort int, err error) {
	if !c.secure || c.token == "" || r.open {
		body, err = c.send(ctx, origin, r)
		return body, upgradePort(err), err
	}
	var info Info
	if body, err = c.send(ctx, origin, request{method: http.MethodGet, path: "/info", open: true}); err != nil {
		return nil, upgradePort(err), err
	}
	if json.Unmarshal(body, &info) == nil && info.HTTPSPort > 0 {
		return nil, info.HTTPSPort, nil
	}
	body, err = c.WithToken("").send(ctx, origin, r)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Is(ErrDenied) {
		refusal.Detail = "it serves no HTTPS, so the token was not sent; start it with --tls-cert, or give a plain HTTP address"
	}
	return body, 0, err
}

// upgradePort returns the HTTPS port that a refusal points to, or zero.
func upgradePort(err error) int {
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status == http.StatusForbidden {
		return refusal.HTTPSPort
	}
	return 0
}

func (c *Client) send(ctx context.Context, target url.URL, r request) ([]byte, error) {
	target.Path, target.RawQuery = r.path, r.query.Encode()
	req, err := http.NewRequestWithContext(ctx, r.method, target.String(), bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/vnd.nsq; version=1.0")
	if c.userAgent != "" {
		req.Header.Set("User-Agent", c.userAgent)
	}
	if c.token != "" && !r.open {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	if c.forwarded != "" {
		req.Header.Set("X-Forwarded-For", c.forwarded)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, plain(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, readRefusal(resp)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
	if len(body) > maxReply {
		return nil, fmt.Errorf("the answer to %s is over %d MiB", r.path, maxReply>>20)
	}
	return body, plain(err)
}

// WithoutURL strips the URL, which may hold a secret or a message, from an HTTP client's error.
func WithoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// plain strips the URL from a transport error: a [Result] names the node.
func plain(err error) error {
	err = WithoutURL(err)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer in time: %w", err)
	}
	return err
}
