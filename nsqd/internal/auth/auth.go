// Package auth asks NSQ auth servers what a client's secret allows.
//
// It fails closed: an answer that is late, malformed or only partly understood
// grants nothing. A secret never appears in an error, so errors may be logged.
package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	// maxAnswer bounds the body of an auth server's answer.
	maxAnswer = 4 << 20
	// idleTimeout is how long an unused connection to a server is kept.
	idleTimeout = 90 * time.Second

	defaultConnectTimeout = 2 * time.Second
	defaultRequestTimeout = 5 * time.Second
)

// ErrRefused means that a server answered 401 or 403: it is up, and does not
// accept the secret.
var ErrRefused = errors.New("secret refused")

// Config says where the auth servers are and how to ask them.
type Config struct {
	Addresses      []string       // host:port, meaning http://host:port/auth, or a URL
	Method         string         // "get" (the default) or "post"
	ConnectTimeout time.Duration  // 0 means 2s
	RequestTimeout time.Duration  // for each server; 0 means 5s
	RootCAs        *x509.CertPool // nil means the system's
	MinTLSVersion  uint16         // a constant of crypto/tls; 0 means TLS 1.2
}

// A Client queries auth servers. It is safe for concurrent use.
type Client struct {
	servers []*url.URL
	post    bool
	http    *http.Client
}

// New checks cfg and returns a Client. It contacts no server.
func New(cfg Config) (*Client, error) {
	if len(cfg.Addresses) == 0 {
		return nil, errors.New("no auth server address")
	}
	if cfg.Method != "" && cfg.Method != "get" && cfg.Method != "post" {
		return nil, fmt.Errorf("auth request method %q must be get or post", cfg.Method)
	}
	dialer := &net.Dialer{Timeout: cmp.Or(cfg.ConnectTimeout, defaultConnectTimeout)}
	c := &Client{
		post: cfg.Method == "post",
		http: &http.Client{
			Timeout: cmp.Or(cfg.RequestTimeout, defaultRequestTimeout),
			Transport: &http.Transport{
				DialContext:     dialer.DialContext,
				TLSClientConfig: &tls.Config{RootCAs: cfg.RootCAs, MinVersion: cfg.MinTLSVersion},
				IdleConnTimeout: idleTimeout,
			},
		},
	}
	for _, address := range cfg.Addresses {
		u, err := ParseAddress(address)
		if err != nil {
			return nil, err
		}
		c.servers = append(c.servers, u)
	}
	return c, nil
}

// ParseAddress returns the URL that one of [Config.Addresses] stands for.
func ParseAddress(address string) (*url.URL, error) {
	endpoint := address
	if !strings.Contains(address, "://") {
		endpoint = "http://" + address + "/auth"
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, fmt.Errorf("auth server address %q must be host:port, or an http or https URL", address)
	}
	return u, nil
}

// Close drops the idle connections to the servers.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Credentials are what an auth server is told about a client.
type Credentials struct {
	Secret        string
	RemoteAddress string               // host:port; anything else is sent as no address
	TLS           *tls.ConnectionState // nil without TLS
}

func (cr Credentials) values() url.Values {
	ip, _, _ := net.SplitHostPort(cr.RemoteAddress)
	commonName := ""
	if cr.TLS != nil && len(cr.TLS.PeerCertificates) > 0 {
		commonName = cr.TLS.PeerCertificates[0].Subject.CommonName
	}
	return url.Values{
		"remote_ip":   {ip},
		"tls":         {strconv.FormatBool(cr.TLS != nil)},
		"secret":      {cr.Secret},
		"common_name": {commonName},
	}
}

// Query asks the servers in turn, from a random one, and returns the first
// valid answer. The error is for the operator's log, not for the client.
func (c *Client) Query(ctx context.Context, cr Credentials) (*Grant, error) {
	var failures []error
	params, start := cr.values(), rand.IntN(len(c.servers))
	for i := range c.servers {
		server := c.servers[(start+i)%len(c.servers)]
		grant, err := c.ask(ctx, *server, params)
		if err == nil {
			return grant, nil
		}
		// A url.Error quotes the URL, and with it the secret.
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		failures = append(failures, fmt.Errorf("auth server %s: %w", server.Host, err))
	}
	return nil, errors.Join(failures...)
}

func (c *Client) ask(ctx context.Context, server url.URL, params url.Values) (*Grant, error) {
	req, err := c.request(ctx, server, params)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/vnd.nsq; version=1.0")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusForbidden && server.Scheme == "http" {
		if port := httpsPort(resp.Body); port != 0 {
			server.Scheme, server.Host = "https", net.JoinHostPort(server.Hostname(), strconv.Itoa(int(port)))
			return c.ask(ctx, server, params)
		}
	}
	if resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden {
		return nil, fmt.Errorf("status %d: %w", resp.StatusCode, ErrRefused)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", resp.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer+1))
	if err != nil {
		return nil, err
	}
	if len(body) > maxAnswer {
		return nil, fmt.Errorf("answer is over %d bytes", maxAnswer)
	}
	return parseGrant(body, time.Now())
}

// httpsPort returns the port at which a 403 asks to be called over HTTPS instead, or 0.
func httpsPort(body io.Reader) uint16 {
	var refusal struct {
		Port uint16 `json:"https_port"`
	}
	_ = json.NewDecoder(io.LimitReader(body, maxAnswer)).Decode(&refusal) // any other body is a plain refusal
	return refusal.Port
}

func (c *Client) request(ctx context.Context, server url.URL, params url.Values) (*http.Request, error) {
	if !c.post {
		query := server.Query()
		maps.Copy(query, params)
		server.RawQuery = query.Encode()
		return http.NewRequestWithContext(ctx, http.MethodGet, server.String(), nil)
	}
	body, err := json.Marshal(params)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	return req, nil
}
