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

// A transport carries a connection's bytes. One goroutine may receive while
// another sends.
type transport interface {
	// receive reads into in and calls process, again and again, until either
	// fails. While in is empty it waits without a buffer.
	receive(in *inbox, process processFunc) error
	// gather, called from process, lets input pile up for a moment.
	gather()
	// send writes head and then body, and holds nothing back.
	send(head, body []byte) error
	// finish tells the client that no more will be sent, where closing the
	// socket would not be enough.
	finish()
}

// A processFunc carries out the commands in an inbox. It reports whether it
// wrote an answer successfully.
type processFunc func() (answered bool, err error)

// A stream is the transport that works on any [net.Conn], and the one on which
// TLS and compression are layered.
type stream struct {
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

func newStream(socket net.Conn) *stream {
	s := &stream{wire: wire{Conn: socket}}
	s.r, s.w = &s.wire, &s.wire
	return s
}

// gather does nothing: a layer may hold more input already, which a pause
// would only delay.
func (*stream) gather() {}

func (s *stream) receive(in *inbox, process processFunc) error {
	for {
		var n int
		var readErr error
		if in.empty() {
			n, readErr = s.r.Read(s.first[:])
			copy(in.space(), s.first[:n])
		} else {
			n, readErr = s.r.Read(in.space())
		}
		in.add(n)
		if n > 0 {
			if _, err := process(); err != nil {
				return err
			}
		}
		if readErr != nil {
			return readErr
		}
	}
}

func (s *stream) send(head, body []byte) error {
	if s.tls == nil && s.compressor == nil {
		if len(body) == 0 {
			_, err := s.w.Write(head)
			return err
		}
		_, err := (&net.Buffers{head, body}).WriteTo(s.wire.Conn)
		return err
	}
	s.wire.cork()
	_, err := s.w.Write(head)
	if err == nil && len(body) > 0 {
		_, err = s.w.Write(body)
	}
	if err == nil && s.compressor != nil {
		err = s.compressor.Flush()
	}
	if flushErr := s.wire.uncork(); err == nil {
		err = flushErr
	}
	return err
}

func (s *stream) finish() {
	if s.tls != nil {
		_ = s.tls.CloseWrite() // a courtesy: the socket is closed next
	}
}

// startTLS shakes hands. early is what the client sent ahead of its turn.
func (s *stream) startTLS(ctx context.Context, config *tls.Config, early []byte) error {
	s.wire.early = early
	secure := tls.Server(&s.wire, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return err
	}
	s.tls, s.r, s.w = secure, secure, secure
	return nil
}

// startSnappy compresses both directions. r stands in for the current reader.
func (s *stream) startSnappy(r io.Reader) {
	s.compressor = s2.NewWriter(s.w, s2.WriterSnappyCompat(), s2.WriterConcurrency(1))
	s.r = s2.NewReader(bufio.NewReader(r), s2.ReaderMaxBlockSize(snappyChunk), s2.ReaderAllocBlock(1<<10))
	s.w = s.compressor
}

// startDeflate is like startSnappy.
func (s *stream) startDeflate(r io.Reader, level int) error {
	w, err := flate.NewWriter(s.w, level)
	if err != nil {
		return err
	}
	s.compressor, s.r, s.w = w, flate.NewReader(r), w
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
