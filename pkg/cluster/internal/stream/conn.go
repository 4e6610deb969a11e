package stream

import (
	"crypto/ed25519"
	"net"
	"sync/atomic"
	"time"
)

// keepAlive finds out within 15 s that the host behind an idle stream is gone.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5}

// A Conn is one stream. A read fails with [io.EOF] after the far end has closed
// it, and with a connection reset if the far end's process has died. After a
// write has timed out, the stream can only be closed.
type Conn struct {
	net.Conn // the socket, or TLS over it

	endpoint *Endpoint
	tcp      *net.TCPConn
	peer     string            // the name of the member at the far end
	peerKey  ed25519.PublicKey // what it proved; nil without a gossip key
}

// newConn wraps a socket. Go has already set TCP_NODELAY on it.
func (e *Endpoint) newConn(tcp *net.TCPConn) *Conn {
	// These fail only on a socket that is closed, which the first read reports.
	_ = tcp.SetKeepAliveConfig(keepAlive)
	_ = tcp.SetLinger(0) // if the process dies, the kernel sends a reset
	_ = tcp.SetDeadline(time.Now().Add(OpenTimeout))
	return &Conn{Conn: countingConn{tcp, &e.sent}, endpoint: e, tcp: tcp}
}

// Close ends the stream without blocking. What was written is still delivered.
func (c *Conn) Close() error {
	c.endpoint.mu.Lock()
	delete(c.endpoint.open, c)
	c.endpoint.mu.Unlock()
	_ = c.tcp.SetLinger(-1) // Close reports a socket that is already closed
	// TLS's own Close would wait up to 5 s for room to send its last alert.
	return c.tcp.Close()
}

// A countingConn adds up the bytes that are written to it.
type countingConn struct {
	net.Conn
	sent *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.sent.Add(int64(n))
	return n, err
}
