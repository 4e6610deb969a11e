package tcp

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/s2"
)

const (
	// snappyBlock is the most that one chunk of a snappy stream may hold.
	snappyBlock = 64 << 10
	// snappyChunk is the most that a snappy encoder may make of such a block.
	// s2's reader allows a chunk only what its own encoder would need.
	snappyChunk = 32 + snappyBlock + snappyBlock/6
	// corkSize is how much TLS or compressed output is gathered for one write.
	corkSize = 64 << 10
)

// A transport carries a connection's bytes, through TLS and compression if the
// client has asked for them. One goroutine may receive while another sends.
type transport struct {
	wire       wire
	tls        *tls.Conn  // nil without TLS
	compressor compressor // nil without compression
	r          io.Reader  // the top of the layers
	w          io.Writer
	first      [256]byte // for the read that may have to wait
}

type compressor interface {
	io.Writer
	Flush() error
}

func newTransport(socket net.Conn) *transport {
	t := &transport{wire: wire{Conn: socket}}
	t.r, t.w = &t.wire, &t.wire
	return t
}

// receive reads into in and calls process, again and again, until either fails.
// While in is empty it waits without a buffer.
func (t *transport) receive(in *inbox, process func() error) error {
	for {
		var n int
		var readErr error
		if in.empty() {
			n, readErr = t.r.Read(t.first[:])
			copy(in.space(), t.first[:n])
		} else {
			n, readErr = t.r.Read(in.space())
		}
		in.add(n)
		if n > 0 {
			if err := process(); err != nil {
				return err
			}
		}
		if readErr != nil {
			return readErr
		}
	}
}

// send writes head and then body, and holds nothing back.
func (t *transport) send(head, body []byte) error {
	if t.tls == nil && t.compressor == nil {
		if len(body) == 0 {
			_, err := t.w.Write(head)
			return err
		}
		_, err := (&net.Buffers{head, body}).WriteTo(t.wire.Conn)
		return err
	}
	t.wire.cork()
	_, err := t.w.Write(head)
	if err == nil && len(body) > 0 {
		_, err = t.w.Write(body)
	}
	if err == nil && t.compressor != nil {
		err = t.compressor.Flush()
	}
	if flushErr := t.wire.uncork(); err == nil {
		err = flushErr
	}
	return err
}

// finish tells the client that no more will be sent, where closing the socket
// would not be enough.
func (t *transport) finish() {
	if t.tls != nil {
		_ = t.tls.CloseWrite() // a courtesy: the socket is closed next
	}
}

// startTLS shakes hands. early is what the client sent ahead of its turn.
func (t *transport) startTLS(ctx context.Context, config *tls.Config, early []byte) error {
	t.wire.early = early
	secure := tls.Server(&t.wire, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return err
	}
	t.tls, t.r, t.w = secure, secure, secure
	return nil
}

// startSnappy compresses both directions. r stands in for the current reader.
func (t *transport) startSnappy(r io.Reader) {
	t.compressor = s2.NewWriter(t.w, s2.WriterSnappyCompat(), s2.WriterConcurrency(1))
	t.r = s2.NewReader(bufio.NewReader(r), s2.ReaderMaxBlockSize(snappyChunk), s2.ReaderAllocBlock(1<<10))
	t.w = t.compressor
}

// startDeflate is like startSnappy.
func (t *transport) startDeflate(r io.Reader, level int) error {
	w, err := flate.NewWriter(t.w, level)
	if err != nil {
		return err
	}
	t.compressor, t.r, t.w = w, flate.NewReader(r), w
	return nil
}

// A wire is the socket as the layers above see it. While corked it gathers
// their many small writes into few.
type wire struct {
	net.Conn
	early []byte // is read before the socket

	mu     sync.Mutex // TLS may write in the course of a read
	corked *bufio.Writer
}

var corks = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, corkSize) }}

func (w *wire) Read(p []byte) (int, error) {
	if len(w.early) == 0 {
		return w.Conn.Read(p)
	}
	n := copy(p, w.early)
	w.early = w.early[n:]
	return n, nil
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.corked != nil {
		return w.corked.Write(p)
	}
	return w.Conn.Write(p)
}

func (w *wire) cork() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.corked = corks.Get().(*bufio.Writer)
	w.corked.Reset(w.Conn)
}

func (w *wire) uncork() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.corked.Flush()
	w.corked.Reset(nil)
	corks.Put(w.corked)
	w.corked = nil
	return err
}
