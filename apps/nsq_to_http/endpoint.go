package main

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/millrace/millrace/apps/internal/fleet"
)

const (
	// placeholder is where the message goes in a GET's URL.
	placeholder = "%s"
	// maxReply is how much of an answer is read, to keep its connection.
	maxReply = 1 << 20
	// maxRedirects bounds the redirects of one request.
	maxRedirects = 10
)

// An endpoint is one --get or --post.
type endpoint struct {
	method, url string
	name        string // for logs: no password, and no query
	header      http.Header
}

func newEndpoint(method, address string, header http.Header) (endpoint, error) {
	example := address
	if method == http.MethodGet {
		if strings.Count(address, placeholder) != 1 {
			return endpoint{}, fmt.Errorf("--get %q must hold exactly one %s", address, placeholder)
		}
		example = fill(address, "MESSAGE")
	}
	u, err := url.Parse(example)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return endpoint{}, fmt.Errorf("--%s %q is not an http:// or https:// URL", strings.ToLower(method), address)
	}
	return endpoint{method: method, url: address, name: u.Scheme + "://" + u.Host + u.EscapedPath(), header: header}, nil
}

// fill puts a message in a GET's URL. To NSQ that is a printf format, so %% is %.
func fill(address, message string) string {
	return strings.NewReplacer("%%", "%", placeholder, url.QueryEscape(message)).Replace(address)
}

// send delivers a message. A GET succeeds with 200, and a POST with any 2xx.
func (e endpoint) send(client *http.Client, message []byte) error {
	address, body := e.url, message
	if e.method == http.MethodGet {
		address, body = fill(e.url, string(message)), nil
	}
	req, err := http.NewRequest(e.method, address, bytes.NewReader(body))
	if err != nil {
		return fleet.WithoutURL(err)
	}
	req.Header = e.header.Clone()
	if host := e.header.Get("Host"); host != "" {
		req.Host = host
	}
	resp, err := client.Do(req)
	if err != nil {
		return fleet.WithoutURL(err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxReply) // only the status counts
	if resp.StatusCode == http.StatusOK || e.method == http.MethodPost && resp.StatusCode/100 == 2 {
		return nil
	}
	return fmt.Errorf("status %d", resp.StatusCode)
}

// keepMethod refuses a redirect that turns a POST into a GET, whose success
// would finish a message that nobody has seen.
func keepMethod(req *http.Request, via []*http.Request) error {
	if req.Method != via[0].Method || len(via) >= maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// headerLine is a token, a colon, and a value with no control character but tab.
var headerLine = regexp.MustCompile("^ *([-!#$%&'*+.^_`|~0-9A-Za-z]+) *:[ \t]*([^\\x00-\\x20\\x7f][^\\x00-\\x08\\x0a-\\x1f\\x7f]*)$")

// parseHeaders returns the built-in headers, overridden by "Name: value" lines.
func parseHeaders(builtIn http.Header, lines []string) (http.Header, error) {
	given := make(http.Header)
	for _, line := range lines {
		parts := headerLine.FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("--header %q is not 'Name: value'", line)
		}
		given.Add(parts[1], strings.TrimRight(parts[2], " "))
	}
	header := builtIn.Clone()
	maps.Copy(header, given)
	return header, nil
}
