package httpd

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
)

// maxLanes bounds the connections that [Express] serves itself. Further ones go
// straight to net/http.
const maxLanes = 1024

// Express wraps the listener of a plain HTTP server whose handler is h.
//
// For a small publish, net/http's server costs several times as much as storing
// the message: it starts a goroutine, moves four deadlines and copies the
// headers. So while a connection sends nothing but simple POST /pub requests, a
// lane serves it, with net/http's parser and the same handler. At the first
// request of any other kind, Accept returns the connection with that request
// unread.
//
// Close waits for the publishes under way in lanes.
func Express(l net.Listener, h http.Handler) net.Listener {
	ctx, stop := context.WithCancel(context.Background())
	e := &express{Listener: l, handler: h, stop: stop, stopped: ctx.Done(), arrivals: make(chan arrival)}
	e.work.Go(func() { e.acceptAll(ctx) })
	return e
}

type express struct {
	net.Listener
	handler  http.Handler
	arrivals chan arrival

	stop    context.CancelFunc
	stopped <-chan struct{}
	work    sync.WaitGroup
}

// An arrival is one result of Accept.
type arrival struct {
	conn net.Conn
	err  error
}

func (e *express) acceptAll(ctx context.Context) {
	lanes := make(chan struct{}, maxLanes)
	for ctx.Err() == nil {
		conn, err := e.Listener.Accept()
		if err != nil {
			e.pass(arrival{err: err}) // the server backs off before it takes another
			continue
		}
		select {
		case lanes <- struct{}{}:
			e.work.Go(func() {
				defer func() { <-lanes }()
				if rest := newLane(conn).serve(ctx, e.handler); rest != nil {
					e.pass(arrival{conn: rest})
				}
			})
		default:
			e.pass(arrival{conn: conn})
		}
	}
}

func (e *express) pass(a arrival) {
	select {
	case e.arrivals <- a:
	case <-e.stopped:
		if a.conn != nil {
			a.conn.Close()
		}
	}
}

func (e *express) Accept() (net.Conn, error) {
	select {
	case a := <-e.arrivals:
		return a.conn, a.err
	case <-e.stopped:
		return nil, net.ErrClosed
	}
}

func (e *express) Close() error {
	e.stop()
	err := e.Listener.Close()
	e.work.Wait()
	return err
}

// A rewound connection yields the bytes that a lane had read, then the rest.
type rewound struct {
	net.Conn
	unread []byte
}

func (c *rewound) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// CloseWrite lets net/http get a refusal to a client that is still sending.
func (c *rewound) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
