package httpapi

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// The limits of a server. A connection that passes a timeout is closed.
const (
	headerTimeout  = 10 * time.Second // for the TLS handshake, and for the request line and headers
	readTimeout    = 2 * time.Minute  // for a whole request, body included
	writeTimeout   = 15 * time.Minute // for the handler and its reply; longer than any long poll
	idleTimeout    = 2 * time.Minute  // between requests
	stopGrace      = 2 * time.Second  // for requests under way at a stop
	maxHeaderBytes = 64 << 10         // of request line and headers; beyond it, 431

	defaultMaxConnections = 16384
)

// ServerOptions configure [Serve]. The zero value serves plain HTTP.
type ServerOptions struct {
	// TLS, if set, makes it HTTPS.
	TLS *tls.Config
	// Logger, if set, hears of trouble with connections.
	Logger *slog.Logger

	maxConnections int // tests lower it
}

// Serve serves HTTP/1.1 on l until ctx is done, and closes l. Requests'
// contexts end with ctx, which ends long polls; other requests get two seconds
// to finish. Past 16384 open connections, a request on a further one gets 503.
// The error is nil unless the listener failed.
func Serve(ctx context.Context, l net.Listener, h http.Handler, o ServerOptions) error {
	if o.TLS != nil {
		l = tls.NewListener(l, o.TLS)
	}
	conns := &connections{limit: cmp.Or(o.maxConnections, defaultMaxConnections), states: make(map[net.Conn]http.ConnState)}
	server := &http.Server{
		Handler:           conns.guard(h),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(orDiscard(o.Logger).Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       conns.admit,
		ConnState:         conns.track,
	}
	defer server.Close()

	stopListening := context.AfterFunc(ctx, func() { l.Close() })
	defer stopListening()
	if err := server.Serve(l); ctx.Err() == nil {
		return fmt.Errorf("serve HTTP on %s: %w", l.Addr(), err)
	}

	conns.closeUnused()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer cancel()
	_ = server.Shutdown(grace) // Close deals with whatever outlasts the grace
	return nil
}

// connections counts a server's connections against a limit.
type connections struct {
	limit int

	mu     sync.Mutex
	states map[net.Conn]http.ConnState
}

// surplusKey marks the context of a connection that came past the limit.
type surplusKey struct{}

func (c *connections) admit(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.states) >= c.limit {
		return context.WithValue(ctx, surplusKey{}, true)
	}
	return withOwner(ctx, conn)
}

func (c *connections) guard(h http.Handler) http.Handler {
	refusal := Errorf(http.StatusServiceUnavailable, "TOO_MANY_CONNECTIONS", "the limit of %d HTTP connections is reached", c.limit)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(surplusKey{}) != nil {
			w.Header().Set("Connection", "close")
			refusal.ServeHTTP(w, r)
			return
		}
		h.ServeHTTP(w, r)
	})
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state == http.StateClosed || state == http.StateHijacked {
		delete(c.states, conn)
	} else {
		c.states[conn] = state
	}
}

// closeUnused ends connections that never sent a request, for which Shutdown
// would wait. Clients' pools leave many of them.
func (c *connections) closeUnused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn, state := range c.states {
		if state == http.StateNew {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn() // a TLS close may wait for the peer
			}
			conn.Close()
		}
	}
}
