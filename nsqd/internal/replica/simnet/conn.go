package simnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// windowBytes is how much a stream buffers each way.
const windowBytes = 1 << 20

// A conn is one end of a stream. The network's mu guards it.
type conn struct {
	owner *Member
	out   link
	other *conn
	// changed is for its own reader and writer. A cut that ends is polled for.
	changed *sync.Cond

	closed                      bool
	inbox                       []packet
	inboxBytes                  int
	readDeadline, writeDeadline time.Time
}

// A packet has bytes, or else the stream's end.
type packet struct {
	data []byte
	end  error
	due  time.Time
}

// healPoll is how soon a stream notices that a cut has ended.
const healPoll = 200 * time.Millisecond

func newConn(owner *Member, out link) *conn {
	c := &conn{owner: owner, out: out, changed: sync.NewCond(&owner.network.mu)}
	owner.conns[c] = true
	return c
}

// waitLocked waits for a change, or for the first of some times that is not zero.
func (c *conn) waitLocked(times ...time.Time) {
	var first time.Time
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	if !first.IsZero() {
		defer time.AfterFunc(time.Until(first), func() { c.change(func() {}) }).Stop()
	}
	c.changed.Wait()
}

func (c *conn) change(f func()) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	f()
	c.changed.Broadcast()
}

func (c *conn) errLocked(deadline time.Time) error {
	if c.closed {
		return net.ErrClosed
	} else if !deadline.IsZero() && !time.Now().Before(deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (c *conn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		if err := c.errLocked(c.readDeadline); err != nil {
			return 0, err
		}
		switch {
		case len(c.inbox) == 0:
			c.waitLocked(c.readDeadline)
		case c.owner.network.cuts[c.other.out]:
			c.waitLocked(c.readDeadline, time.Now().Add(healPoll))
		case time.Now().Before(c.inbox[0].due):
			c.waitLocked(c.readDeadline, c.inbox[0].due)
		default:
			return c.takeLocked(p)
		}
	}
}

func (c *conn) takeLocked(p []byte) (int, error) {
	first := &c.inbox[0]
	n := copy(p, first.data)
	if first.data = first.data[n:]; first.end == nil && len(first.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	if c.inboxBytes >= windowBytes {
		c.other.changed.Broadcast()
	}
	c.inboxBytes -= n
	return n, first.end
}

func (c *conn) Write(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for c.errLocked(c.writeDeadline) == nil && c.other.inboxBytes >= windowBytes {
		c.waitLocked(c.writeDeadline)
	}
	if err := c.errLocked(c.writeDeadline); err != nil {
		return 0, err
	}
	c.sendLocked(packet{data: bytes.Clone(p)})
	return len(p), nil
}

func (c *conn) sendLocked(p packet) {
	p.due = time.Now().Add(c.owner.network.delay)
	c.other.inbox, c.other.inboxBytes = append(c.other.inbox, p), c.other.inboxBytes+len(p.data)
	c.other.changed.Broadcast()
}

// closeLocked has the other end's reads fail with end, unless that is nil.
func (c *conn) closeLocked(end error) {
	if !c.closed && end != nil {
		c.sendLocked(packet{end: end})
	}
	c.closed = true
	delete(c.owner.conns, c)
	c.changed.Broadcast()
}

func (c *conn) Close() error {
	c.change(func() { c.closeLocked(io.EOF) })
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.change(func() { c.readDeadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.change(func() { c.writeDeadline = t })
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	c.change(func() { c.readDeadline, c.writeDeadline = t, t })
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return &net.UnixAddr{Net: "simnet", Name: c.out.from} }
func (c *conn) RemoteAddr() net.Addr { return &net.UnixAddr{Net: "simnet", Name: c.out.to} }
