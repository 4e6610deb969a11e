package httpd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/budget"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

const (
	// listHeader holds the [policy.Home.List] that a request is relayed under.
	// The volume is its host.
	listHeader = "Millrace-List"
	// dialWait is how long one try waits for another node to lead. This one may be next.
	dialWait = 250 * time.Millisecond
	// A door keeps this many idle streams, for less time than a leader would.
	maxIdleStreams = 256
	streamIdleTime = 30 * time.Second
)

func newTransport(n *node.Node) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialWait)
			defer cancel()
			volume, _, _ := net.SplitHostPort(address) // the Transport has joined them
			conn, err := n.DialHome(ctx, volume)
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
		MaxIdleConns: maxIdleStreams, MaxIdleConnsPerHost: maxIdleStreams, IdleConnTimeout: streamIdleTime,
		DisableCompression: true,
	}
}

// A dialError is an errNotLeader: the request was sent to nobody.
type dialError struct{ error }

func (dialError) Is(target error) bool { return target == errNotLeader }

// forward sends the request to the home's leader. Like a handler, it either
// writes a success or returns an error.
func (c *call) forward(w http.ResponseWriter, route route, home policy.Home, query url.Values) error {
	if err := c.door.forwards.take("requests are being relayed"); err != nil {
		return err
	}
	defer c.door.forwards.leave()
	query = maps.Clone(query)
	query.Set("only", onlyHome)
	// Of what the caller sent, only the query and a reply's body go on.
	target := url.URL{Scheme: "http", Host: home.Volume, Path: route.path, RawQuery: query.Encode()}
	relayed, err := http.NewRequestWithContext(c.r.Context(), route.method, target.String(), bytes.NewReader(c.body))
	if err != nil {
		return err
	}
	relayed.Header = c.r.Vouch()
	relayed.Header.Set(listHeader, strconv.FormatUint(home.List, 10))
	proxy := httputil.ReverseProxy{
		Transport: c.door.transport, BufferPool: &copyBuffers,
		ErrorLog:       slog.NewLogLogger(c.door.logger.Handler(), slog.LevelDebug),
		Rewrite:        func(*httputil.ProxyRequest) {},
		ModifyResponse: func(response *http.Response) error { return check(response, route.kind) },
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
	}
	proxy.ServeHTTP(w, relayed)
	if _, answered := errors.AsType[*httpapi.Error](err); err == nil || answered || errors.Is(err, errNotLeader) {
		return err
	}
	return fmt.Errorf("%w: %w", errLeadLost, err)
}

// check returns a leader's refusal as an error. It also reads a reply that holds no
// messages to its end, so that the caller gets either all of that or an error.
func check(response *http.Response, kind routeKind) error {
	response.Header.Del("X-Nsq-Content-Type") // the door's router has set it
	if response.StatusCode == http.StatusOK && kind == paged {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, budget.Allowance))
	response.Body.Close()
	if response.Body = io.NopCloser(bytes.NewReader(body)); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	refused := &httpapi.Error{Status: response.StatusCode}
	if err := json.Unmarshal(body, refused); err != nil {
		return httpapi.Errorf(response.StatusCode, "INVALID_REQUEST", "the home's leader answered %.80q", body)
	}
	for _, outcome := range []*httpapi.Error{errNoMessages, errNotLeader, errLeadLost} {
		if refused.Code == outcome.Code {
			return outcome
		}
	}
	return refused
}

// copyBuffers lends each relayed reply the memory that any request may hold.
var copyBuffers bufferPool

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[budget.Allowance]byte); ok {
		return b[:]
	}
	return make([]byte, budget.Allowance)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[budget.Allowance]byte)(b)) }

// A heldReply keeps a success that holds no messages: nothing, or a JSON object.
type heldReply struct{ bytes.Buffer }

func (*heldReply) Header() http.Header { return http.Header{} }
func (*heldReply) WriteHeader(int)     {}

func (h *heldReply) send(w http.ResponseWriter) error {
	if h.Len() == 0 {
		return nil
	}
	return httpapi.JSON(w, json.RawMessage(h.Bytes()))
}

// counts are the keys of replies that add up over a topic's parts.
var counts = []string{"finished", "requeued", "dead", "touched", "redriven", "discarded", "dropped", "freed_bytes", "cancelled", "dead_letters"}

// fields returns the reply's keys, of which an empty one has none.
func (h *heldReply) fields() (fields map[string]json.RawMessage) {
	_ = json.Unmarshal(h.Bytes(), &fields)
	return fields
}

func (h *heldReply) count(key string) int64 {
	n, _ := strconv.ParseInt(string(h.fields()[key]), 10, 64) // zero if it is absent
	return n
}

// sendSum sends h with another reply's counts added, or that one if h is empty.
func (h *heldReply) sendSum(w http.ResponseWriter, other *heldReply) error {
	fields, others := h.fields(), other.fields()
	if fields == nil {
		return other.send(w)
	}
	for _, key := range counts {
		if fields[key] != nil || others[key] != nil {
			fields[key] = strconv.AppendInt(nil, h.count(key)+other.count(key), 10)
		}
	}
	return httpapi.JSON(w, fields)
}
