package httpapi

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
)

// grantHeader carries what [Request.Vouch] says. Only a router made by
// [Router.Relayed] reads it.
const grantHeader = "Millrace-Grant"

// Vouch returns the headers with which to relay r to another daemon. They say who
// the caller is and whether it has [Admin] access, and hold nothing that it sent.
func (r *Request) Vouch() http.Header {
	err := r.router.guard.checkClass(r.Request, r.Token, Admin, "", "")
	grant := url.Values{"remote": {r.RemoteAddr}, "token": {r.Caller}, "admin": {strconv.FormatBool(err == nil)}}
	return http.Header{grantHeader: {grant.Encode()}}
}

// Relayed returns a router, with no routes, for requests that other daemons have
// admitted and vouch for. It shares rt's memory. It checks no credential, so it
// must be served to members of the cluster alone.
func (rt *Router) Relayed() *Router {
	relayed := NewRouter(nil, rt.logger)
	relayed.memory, relayed.relayed = rt.memory, true
	return relayed
}

// admitRelayed gives r the address of the caller that it is relayed for.
func admitRelayed(r *http.Request, access Access) (caller string, err error) {
	grant, _ := url.ParseQuery(r.Header.Get(grantHeader)) // what is unreadable grants nothing
	if !grant.Has("remote") || access == Admin && grant.Get("admin") != "true" {
		return "", forbidden("the daemon that relayed the request has not granted " + access.String() + " access")
	}
	r.RemoteAddr = grant.Get("remote")
	return grant.Get("token"), nil
}

// Streams is a server for connections that something else has accepted.
type Streams struct {
	arrivals chan net.Conn
	closed   context.Context
	close    func()
}

// NewStreams returns a server whose connections wait for [Streams.Serve].
func NewStreams() *Streams {
	s := &Streams{arrivals: make(chan net.Conn)}
	s.closed, s.close = context.WithCancel(context.Background())
	return s
}

// Serve is [Serve] for at most limit connections at once. It is called once.
func (s *Streams) Serve(ctx context.Context, h http.Handler, limit int, logger *slog.Logger) error {
	return Serve(ctx, streamListener{s}, h, ServerOptions{Logger: logger, maxConnections: limit})
}

// Handle has conn served. It returns once the server has closed it, or has stopped.
func (s *Streams) Handle(conn net.Conn) {
	served, done := context.WithCancel(context.Background())
	defer done()
	select {
	case s.arrivals <- &stream{conn, done}:
		<-served.Done()
	case <-s.closed.Done():
	}
}

// A stream tells of being closed.
type stream struct {
	net.Conn
	done func()
}

func (s *stream) Close() error {
	defer s.done()
	return s.Conn.Close()
}

type streamListener struct{ streams *Streams }

func (l streamListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.streams.arrivals:
		return conn, nil
	case <-l.streams.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l streamListener) Close() error {
	l.streams.close()
	return nil
}

func (streamListener) Addr() net.Addr { return &net.UnixAddr{Net: "streams"} }
