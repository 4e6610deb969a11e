package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/millrace/millrace/pkg/cluster/internal/stream"
	"github.com/millrace/millrace/pkg/ctxtime"
)

const (
	// maxOpening bounds the connections to the gossip port that are opening a
	// stream, or are memberlist's. More wait in the kernel's backlog.
	maxOpening = 256
	// streamTimeout bounds a dial, the opening of a connection to the gossip
	// port, and each of memberlist's exchanges.
	streamTimeout = stream.OpenTimeout
	// retryPause follows a failed accept or read, which may be for want of
	// descriptors.
	retryPause = 100 * time.Millisecond
	// bindAttempts is how often port 0 is tried: the port that TCP is given
	// may be taken for UDP.
	bindAttempts = 20
)

// A transport is the gossip port. It carries memberlist's packets and
// connections and, told apart by their first byte, the members' streams.
type transport struct {
	tcp       net.Listener
	udp       *net.UDPConn
	advertise netip.AddrPort
	packets   chan *memberlist.Packet
	streams   chan net.Conn
	sent      atomic.Int64 // bytes

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

func listen(address string) (*transport, error) {
	_, port, _ := net.SplitHostPort(address)
	for attempt := 1; ; attempt++ {
		tcp, err := net.Listen("tcp", address)
		if err != nil {
			return nil, err
		}
		udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(tcp.Addr().(*net.TCPAddr).AddrPort()))
		if err == nil {
			_ = udp.SetReadBuffer(2 << 20) // a smaller buffer only loses hints
			t := &transport{tcp: tcp, udp: udp, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
			t.ctx, t.stop = context.WithCancel(context.Background())
			return t, nil
		}
		tcp.Close()
		if port != "0" || attempt == bindAttempts {
			return nil, err
		}
	}
}

// serve starts reading. It gives acceptStream the connections that open a stream.
func (t *transport) serve(acceptStream func(*net.TCPConn)) {
	t.wg.Go(t.readPackets)
	t.wg.Go(func() {
		open := make(chan struct{}, maxOpening)
		for send(t.ctx, open, struct{}{}) {
			conn, err := t.tcp.Accept()
			if err != nil {
				<-open
				ctxtime.Sleep(t.ctx, retryPause)
				continue
			}
			t.wg.Go(func() {
				t.route(conn.(*net.TCPConn), acceptStream)
				<-open
			})
		}
	})
}

func (t *transport) readPackets() {
	buf := make([]byte, 64<<10)
	for t.ctx.Err() == nil {
		n, from, err := t.udp.ReadFrom(buf)
		if err != nil {
			ctxtime.Sleep(t.ctx, retryPause)
		} else if n > 0 {
			send(t.ctx, t.packets, &memberlist.Packet{Buf: bytes.Clone(buf[:n]), From: from, Timestamp: time.Now()})
		}
	}
}

// route hands a connection on. It returns when a stream has opened or been
// refused, or when memberlist is done with the connection.
func (t *transport) route(conn *net.TCPConn, acceptStream func(*net.TCPConn)) {
	ctx, done := context.WithCancel(t.ctx)
	defer done()
	keepOpen := context.AfterFunc(ctx, func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(streamTimeout))
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return
	}
	if first[0] == stream.FirstByte {
		keepOpen()
		acceptStream(conn)
		return
	}
	c := &memberlistConn{Conn: conn, r: io.MultiReader(bytes.NewReader(first), conn), sent: &t.sent, done: done}
	if send(ctx, t.streams, net.Conn(c)) {
		<-ctx.Done()
	}
}

// A memberlistConn is a connection that counts what it sends, closes when the
// transport does, and may have had its first byte put back.
type memberlistConn struct {
	net.Conn
	r    io.Reader
	sent *atomic.Int64
	done func()
}

func (c *memberlistConn) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.Conn.Write(p)
}

func (c *memberlistConn) Read(p []byte) (int, error) { return c.r.Read(p) }

func (c *memberlistConn) Close() error {
	c.done()
	return nil
}

// The rest implements [memberlist.Transport].

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.advertise.Addr().AsSlice(), int(t.advertise.Port()), nil
}

func (t *transport) WriteTo(b []byte, address string) (time.Time, error) {
	to, err := netip.ParseAddrPort(address)
	if err == nil {
		t.sent.Add(int64(len(b)))
		_, err = t.udp.WriteToUDPAddrPort(b, to)
	}
	return time.Now(), err
}

func (t *transport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(t.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	ctx, done := context.WithCancel(t.ctx)
	context.AfterFunc(ctx, func() { conn.Close() })
	return &memberlistConn{Conn: conn, r: conn, sent: &t.sent, done: done}, nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }

func (t *transport) StreamCh() <-chan net.Conn { return t.streams }

func (t *transport) Shutdown() error {
	if t.ctx.Err() != nil {
		return nil
	}
	t.stop()
	err := errors.Join(t.tcp.Close(), t.udp.Close())
	t.wg.Wait()
	return err
}
