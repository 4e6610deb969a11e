package tcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/protocol"
)

// lingerTimeout is how long a closing connection waits for the client's EOF.
const lingerTimeout = time.Second

// longAgo, as a deadline, fails the calls that are blocked and all later ones.
var longAgo = time.Unix(1, 0)

// A connection's states, numbered as /stats shows them.
const (
	stateInit       = 0
	stateSubscribed = 3
	stateClosing    = 4
)

// A conn is one client. Its own goroutine reads and carries out commands, and
// alone may close the socket; the pump, the outbox and the watchdog only write to it.
type conn struct {
	server   *Server
	socket   net.Conn
	ctx      context.Context // done once reading must stop; the cause says why
	cancel   context.CancelCauseFunc
	watchdog watchdog
	pump     pump

	// These belong to the reading goroutine.
	inbox    inbox
	outbox   *outbox     // nil until a publish has waited
	work     *workspace  // only while a read is being processed
	greeted  bool        // the magic has arrived
	missing  missingPart // zero unless the current command lacks some of its body
	producer node.Producer
	target   target
	mpub     mpubCheck
	settings settings
	secret   string
	grant    *auth.Grant
	// unwatchToken is nil unless the grant is a token's.
	unwatchToken func() bool

	// writeMu keeps frames whole. Only the reading goroutine adds layers to the
	// transport, so it needs no lock to receive.
	writeMu   sync.Mutex
	transport *transport
	writeErr  error // the first, after which nothing more is written

	// Only the reading goroutine changes these, so it needs no lock to read
	// them. The broker is never called under mu.
	mu       sync.Mutex
	info     broker.ClientInfo
	consumer *node.Consumer
}

func newConn(s *Server, socket net.Conn) *conn {
	address := socket.RemoteAddr().String()
	host, _, _ := net.SplitHostPort(address)
	c := &conn{
		producer:  s.cfg.Node.Producer(),
		server:    s,
		socket:    socket,
		transport: newTransport(socket),
		settings:  defaultSettings(&s.cfg),
		info:      broker.ClientInfo{ClientID: host, Hostname: host, RemoteAddress: address, Connected: time.Now()},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.watchdog.start(c)
	return c
}

// serve carries out commands until it returns the reason to close.
func (c *conn) serve() error {
	for {
		err := c.transport.receive(&c.inbox, c.process)
		if errors.Is(err, errUpgrade) {
			if err = c.upgrade(); err == nil {
				continue
			}
		}
		if _, isFailure := errors.AsType[failure](err); !isFailure && c.ctx.Err() != nil {
			err = context.Cause(c.ctx)
		}
		ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errReadTimeout)
		if part := c.missing; ended && part.code != "" {
			return fail(part.code, "%s failed to read %s", part.command, part.name).because("%v", err)
		}
		return err
	}
}

// close ends the connection, after an error frame if the reason is a failure.
func (c *conn) close(reason error) {
	c.interrupt(reason)
	c.watchdog.hurry()
	if c.unwatchToken != nil {
		c.unwatchToken()
	}
	reason = cmp.Or(c.outbox.close(), reason)
	c.inbox.reset()
	c.pump.stop()
	if c.consumer != nil {
		c.consumer.Close()
	}
	c.logClose(reason)

	f, failed := errors.AsType[failure](reason)
	c.writeMu.Lock()
	if failed {
		_ = c.writeLocked(protocol.AppendFrame(nil, protocol.FrameError, f.frame), nil) // there is nobody left to tell
	}
	if c.writeErr == nil {
		c.watchdog.beginWrite()
		c.transport.finish()
	}
	delivered := c.writeErr == nil
	c.writeErr = net.ErrClosed
	c.writeMu.Unlock()
	c.watchdog.stop()

	if delivered && (failed || c.info.Published != nil) {
		c.linger()
	}
	c.socket.Close()
}

// linger discards input until the client hangs up. To close with input unread
// would reset the connection, which can destroy the last frames sent.
func (c *conn) linger() {
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(lingerTimeout)) // if it fails, so does the read
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

func (c *conn) logClose(reason error) {
	level := slog.LevelWarn
	_, hungUp := errors.AsType[*net.OpError](reason)
	if hungUp || errors.Is(reason, io.EOF) || errors.Is(reason, io.ErrUnexpectedEOF) ||
		errors.Is(reason, errStopping) || errors.Is(reason, errEvicted) {
		level = slog.LevelDebug
	}
	c.server.log.Log(c.ctx, level, "TCP: closing connection", "client", c.info.RemoteAddress, "reason", reason)
}

// interrupt makes the reading goroutine stop. The first cause counts.
func (c *conn) interrupt(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.cancel(cause)
		_ = c.socket.SetReadDeadline(longAgo) // fails only if already closed
	}
}

// abort is interrupt, but fails writes as well.
func (c *conn) abort(cause error) {
	c.interrupt(cause)
	_ = c.socket.SetWriteDeadline(longAgo) // fails only if already closed
}

// writeLocked sends head, then body. A failed write does not end the
// connection: the reader goes on to the end of what the client sent.
func (c *conn) writeLocked(head, body []byte) error {
	if c.writeErr == nil {
		c.watchdog.beginWrite()
		c.writeErr = c.transport.send(head, body)
		c.watchdog.endWrite()
	}
	return c.writeErr
}

func (c *conn) respondLocked(response string) error {
	return c.writeLocked(protocol.AppendFrame(nil, protocol.FrameResponse, response), nil)
}

// Wake implements [broker.Peer].
func (c *conn) Wake() { c.pump.wake() }

// Evict implements [broker.Peer].
func (c *conn) Evict() { c.abort(errEvicted) }

// Info implements [broker.Peer].
func (c *conn) Info() broker.ClientInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	info := c.info
	info.Published = maps.Clone(info.Published)
	return info
}

func (c *conn) stats() broker.ClientStats {
	stats := broker.ClientStats{ClientInfo: c.Info()}
	c.mu.Lock()
	consumer := c.consumer
	c.mu.Unlock()
	if consumer != nil && len(stats.Published) > 0 {
		stats.ConsumerCounts = consumer.Counts()
	}
	return stats
}
