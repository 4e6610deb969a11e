// Package framing divides a stream between two members into frames.
package framing

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// A frame is a kind, a big-endian uint32 size and that many bytes.
const (
	frameHeadLen = 5
	// MaxFrameBytes caps any frame, and MaxJSONBytes one that must have a value.
	MaxFrameBytes = 1 << 30
	MaxJSONBytes  = 64 << 20
	// A frame gets memory as its bytes arrive, in steps of at least readStep.
	readStep = 2 << 20
	// A stream's timeout is for each writeStep.
	writeStep = 256 << 10
)

// ErrMalformed means that the other end does not keep to the protocol.
var ErrMalformed = errors.New("a member has sent something malformed")

// A Stream reads and writes frames. It fails once it has made no progress for
// its Timeout.
type Stream struct {
	conn    net.Conn
	Timeout time.Duration
	r       *bufio.Reader
	w       *bufio.Writer
	// OnRead, unless nil, follows every read.
	OnRead func()
	unhook func() bool
}

// NewStream returns a stream that is closed when ctx ends, at the latest.
func NewStream(ctx context.Context, conn net.Conn, timeout time.Duration) *Stream {
	s := &Stream{conn: conn, Timeout: timeout}
	s.r, s.w = bufio.NewReaderSize(s, 16<<10), bufio.NewWriterSize(s, 16<<10)
	s.unhook = context.AfterFunc(ctx, func() { conn.Close() })
	return s
}

// Close ends the stream. What is buffered is not sent.
func (s *Stream) Close() {
	s.unhook()
	s.conn.Close()
}

// Conn returns the connection, without deadlines, for another protocol to go on
// with. Nothing may be buffered, and only Close may be called from now on.
func (s *Stream) Conn() net.Conn {
	_ = s.conn.SetDeadline(time.Time{}) // if it fails, so does its next use
	return s.conn
}

func (s *Stream) Read(p []byte) (int, error) {
	_ = s.conn.SetReadDeadline(time.Now().Add(s.Timeout)) // if it fails, so does the read
	n, err := s.conn.Read(p)
	if n > 0 && s.OnRead != nil {
		s.OnRead()
	}
	return n, err
}

func (s *Stream) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		_ = s.conn.SetWriteDeadline(time.Now().Add(s.Timeout)) // if it fails, so does the write
		var n int
		n, err = s.conn.Write(p[written:min(written+writeStep, len(p))])
		written += n
	}
	return written, err
}

// Put buffers a frame.
func (s *Stream) Put(kind byte, payload []byte) error {
	_, _ = s.w.Write(binary.BigEndian.AppendUint32(append(s.w.AvailableBuffer(), kind), uint32(len(payload)))) // the error sticks
	_, err := s.w.Write(payload)
	return err
}

// Flush sends the frames that are buffered.
func (s *Stream) Flush() error { return s.w.Flush() }

// Discard reads and drops whatever comes, until the stream ends or fails.
func (s *Stream) Discard() error {
	_, err := io.Copy(io.Discard, struct{ io.Reader }{s.r})
	return err
}

// PutJSON buffers a frame with a value.
func PutJSON[T any](s *Stream, kind byte, value T) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.Put(kind, payload)
}

// SendJSON is PutJSON, and flushes.
func SendJSON[T any](s *Stream, kind byte, value T) error {
	if err := PutJSON(s, kind, value); err != nil {
		return err
	}
	return s.w.Flush()
}

// Next returns a frame. It reuses buf if that has room.
func (s *Stream) Next(buf []byte) (kind byte, payload []byte, err error) {
	return s.nextWithin(buf, MaxFrameBytes)
}

func (s *Stream) nextWithin(buf []byte, limit int) (kind byte, payload []byte, err error) {
	head, err := s.r.Peek(frameHeadLen)
	if err != nil {
		return 0, nil, err
	}
	kind, size := head[0], int(binary.BigEndian.Uint32(head[1:])&(1<<31-1))
	if size > limit {
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes", ErrMalformed, size)
	}
	_, _ = s.r.Discard(frameHeadLen) // they are buffered
	for payload = buf[:0]; len(payload) < size && err == nil; {
		have := len(payload)
		payload = append(payload, make([]byte, min(size-have, max(have, readStep)))...)
		_, err = io.ReadFull(s.r, payload[have:])
	}
	return kind, payload, err
}

// ReceiveJSON reads a frame that must be of one kind, and have a value.
func ReceiveJSON[T any](s *Stream, kind byte) (value T, err error) {
	got, payload, err := s.nextWithin(nil, MaxJSONBytes)
	if err == nil && got != kind {
		err = fmt.Errorf("%w: a frame of kind %q", ErrMalformed, got)
	}
	if err == nil {
		err = json.Unmarshal(payload, &value)
	}
	return value, err
}
