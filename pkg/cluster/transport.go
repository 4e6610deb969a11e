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
)

const (
	// maxStreams bounds the open connections to the gossip port. More wait
	// in the kernel's backlog.
	maxStreams = 256
	// streamTimeout bounds a dial, the opening of a connection to the gossip
	// port, and each of memberlist's exchanges.
	streamTimeout = 3 * time.Second
	// retryPause follows a failed accept or read, which may be for want of
	// descriptors.
	retryPause = 100 * time.Millisecond
	// bindAttempts is how often port 0 is tried: the port that TCP is given
	// may be taken for UDP.
	bindAttempts = 20
)

// A transport is the gossip port. It carries memberlist's packets and streams
// and, told apart by their first byte, this package's calls.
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

// serve starts reading. It gives serveCall the connections that open a call.
func (t *transport) serve(serveCall func(context.Context, net.Conn)) {
	t.wg.Go(t.readPackets)
	t.wg.Go(func() {
		open := make(chan struct{}, maxStreams)
		for send(t.ctx, open, struct{}{}) {
			conn, err := t.tcp.Accept()
			if err != nil {
				<-open
				sleep(t.ctx, retryPause)
				continue
			}
			t.wg.Go(func() {
				t.route(conn, serveCall)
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
			sleep(t.ctx, retryPause)
		} else if n > 0 {
			send(t.ctx, t.packets, &memberlist.Packet{Buf: bytes.Clone(buf[:n]), From: from, Timestamp: time.Now()})
		}
	}
}

// route hands a connection on, and returns when it has been dealt with.
func (t *transport) route(conn net.Conn, serveCall func(context.Context, net.Conn)) {
	ctx, done := context.WithCancel(t.ctx)
	defer done()
	context.AfterFunc(ctx, func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(streamTimeout))
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return
	}
	s := &stream{Conn: conn, r: io.MultiReader(bytes.NewReader(first), conn), sent: &t.sent, done: done}
	if first[0] == callMagic[0] {
		serveCall(ctx, s)
	} else if send(ctx, t.streams, net.Conn(s)) {
		<-ctx.Done()
	}
}

// A stream is a connection that counts what it sends, and may have had its
// first byte put back.
type stream struct {
	net.Conn
	r    io.Reader
	sent *atomic.Int64
	done func()
}

func (s *stream) Write(p []byte) (int, error) {
	s.sent.Add(int64(len(p)))
	return s.Conn.Write(p)
}

func (s *stream) Read(p []byte) (int, error) { return s.r.Read(p) }

func (s *stream) Close() error {
	s.done()
	return nil
}

// dial opens a connection that closes when ctx ends.
func (t *transport) dial(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	ctx, done := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { conn.Close() })
	return &stream{Conn: conn, r: conn, sent: &t.sent, done: done}, nil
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
	return t.dial(t.ctx, address, timeout)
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
