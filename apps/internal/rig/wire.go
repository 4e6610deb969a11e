package rig

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

// maxFrameBytes is above any frame that a test provokes, and below the size
// that text reads as when a stream is out of step.
const maxFrameBytes = 64 << 20

// Int32 returns n as the protocols send it.
func Int32(n int) string { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }

// Sized returns body behind its size.
func Sized(body string) string { return Int32(len(body)) + body }

// Batch returns the body of an MPUB, without its outer size.
func Batch(bodies ...string) string {
	var batch strings.Builder
	batch.WriteString(Int32(len(bodies)))
	for _, body := range bodies {
		batch.WriteString(Sized(body))
	}
	return batch.String()
}

// A Wire is what V1 and V2 have in common: lines and sized bodies one way,
// sized packets the other. By itself it speaks V1, from either side.
type Wire struct {
	t    testing.TB
	conn net.Conn
	in   *bufio.Reader
	out  flushWriter
}

type flushWriter interface {
	io.Writer
	Flush() error
}

// NewWire wraps a connection, and closes it when the test ends.
func NewWire(t testing.TB, conn net.Conn) *Wire {
	t.Cleanup(func() { conn.Close() })
	return &Wire{t: t, conn: conn, in: bufio.NewReader(conn), out: bufio.NewWriter(conn)}
}

// DialWire connects to host:port or a unix socket, and sends nothing.
func DialWire(t testing.TB, addr string) *Wire {
	t.Helper()
	conn, err := net.DialTimeout(network(addr), addr, Patience)
	Must(t, err)
	return NewWire(t, conn)
}

// LocalAddr returns the address by which the peer knows this connection.
func (w *Wire) LocalAddr() string { return w.conn.LocalAddr().String() }

// Close closes the connection.
func (w *Wire) Close() { w.conn.Close() }

// CloseWrite tells the peer that nothing more will be sent.
func (w *Wire) CloseWrite() {
	w.t.Helper()
	Must(w.t, w.conn.(interface{ CloseWrite() error }).CloseWrite())
}

// TryWrite sends bytes as they are, to a peer that may have closed.
func (w *Wire) TryWrite(data string) error {
	_ = w.conn.SetWriteDeadline(time.Now().Add(Patience)) // if it is closed, the write says so
	if _, err := io.WriteString(w.out, data); err != nil {
		return err
	}
	return w.out.Flush()
}

// Write sends bytes as they are.
func (w *Wire) Write(data string) {
	w.t.Helper()
	Must(w.t, w.TryWrite(data))
}

// Send sends a command line.
func (w *Wire) Send(line string) {
	w.t.Helper()
	w.Write(line + "\n")
}

// SendBody sends a command line and its body.
func (w *Wire) SendBody(line, body string) {
	w.t.Helper()
	w.Write(line + "\n" + Sized(body))
}

// Line reads a command line, and returns it without its newline.
func (w *Wire) Line() string {
	w.t.Helper()
	w.readFor(Patience)
	line, err := w.in.ReadString('\n')
	Must(w.t, err)
	return strings.TrimSuffix(line, "\n")
}

// Packet reads a size and that many bytes.
func (w *Wire) Packet() string {
	w.t.Helper()
	w.readFor(Patience)
	data, err := w.packet()
	Must(w.t, err)
	return string(data)
}

func (w *Wire) packet() ([]byte, error) {
	var size uint32
	if err := binary.Read(w.in, binary.BigEndian, &size); err != nil {
		return nil, fmt.Errorf("read from %s: %w", w.conn.RemoteAddr(), err)
	}
	if size > maxFrameBytes {
		return nil, fmt.Errorf("%q is no plausible size", Int32(int(size)))
	}
	data := make([]byte, size)
	_, err := io.ReadFull(w.in, data)
	return data, err
}

// ExpectClosed expects the peer to close the connection with nothing more said.
func (w *Wire) ExpectClosed() {
	w.t.Helper()
	w.readFor(Patience)
	data, err := w.packet()
	if !isClosed(err) {
		w.t.Fatalf("got %.200q, %v; want the connection closed", data, err)
	}
}

func (w *Wire) readFor(d time.Duration) {
	_ = w.conn.SetReadDeadline(time.Now().Add(d)) // if it is closed, the read says so
}

// isClosed reports whether err means that the peer closed or reset the connection.
func isClosed(err error) bool {
	_, failed := errors.AsType[*net.OpError](err)
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || failed && !errors.Is(err, os.ErrDeadlineExceeded)
}
