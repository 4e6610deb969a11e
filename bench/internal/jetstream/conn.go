// Package jetstream is the least of a NATS client that can load JetStream the
// way package raw loads an nsqd: pipelined publishes that are each acknowledged,
// pull consumers with explicit acks, and one write for all that one read brought.
//
// A Conn is for one goroutine, except that any may Close it.
package jetstream

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"
)

const (
	// maxPayload bounds the memory that a broken stream can claim.
	maxPayload = 64 << 20
	// dialTimeout bounds the wait for a connection.
	dialTimeout = 30 * time.Second
	readBuffer  = 256 << 10
)

// A Conn is a connection to a nats-server, subscribed to an inbox of its own.
type Conn struct {
	socket net.Conn
	in     *bufio.Reader
	out    []byte // commands not yet sent; they go before each read
	inbox  string
	idle   func() // called before each read, once out is sent
	last   message
}

// A message is valid until the next one is read.
type message struct {
	reply, payload []byte
	status         bool // it has headers, as only the server's own notices do here
}

// Dial connects to a server.
func Dial(addr string) (*Conn, error) {
	socket, err := net.DialTimeout("tcp", addr, dialTimeout)
	if err != nil {
		return nil, err
	}
	return newConn(socket), nil
}

func newConn(socket net.Conn) *Conn {
	c := &Conn{socket: socket, inbox: "_I." + rand.Text()[:8], idle: func() {}}
	c.in = bufio.NewReaderSize(flushingReader{c}, readBuffer)
	c.out = fmt.Appendf(nil, "CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\nSUB %s 1\r\n", c.inbox)
	return c
}

// Close closes the connection and so ends any call that waits on it.
func (c *Conn) Close() error { return c.socket.Close() }

// flushingReader sends what is pending whenever the read buffer runs dry.
type flushingReader struct{ *Conn }

func (r flushingReader) Read(p []byte) (int, error) {
	if len(r.out) > 0 {
		if _, err := r.socket.Write(r.out); err != nil {
			return 0, err
		}
		r.out = r.out[:0]
	}
	r.idle()
	return r.socket.Read(p)
}

// ask queues a publish whose answers come to the inbox.
func (c *Conn) ask(subject string, payload []byte) {
	b := append(append(append(c.out, "PUB "...), subject...), ' ')
	b = strconv.AppendInt(append(append(b, c.inbox...), ' '), int64(len(payload)), 10)
	c.out = append(append(append(b, "\r\n"...), payload...), "\r\n"...)
}

// receive returns the next message, answering pings on the way.
func (c *Conn) receive() (*message, error) {
	for {
		line, err := c.in.ReadSlice('\n')
		switch {
		case err != nil:
			return nil, err
		case bytes.HasPrefix(line, []byte("MSG ")), bytes.HasPrefix(line, []byte("HMSG ")):
			return &c.last, c.readMessage(line)
		case bytes.HasPrefix(line, []byte("PING")):
			c.out = append(c.out, "PONG\r\n"...)
		case bytes.HasPrefix(line, []byte("-ERR")):
			return nil, fmt.Errorf("nats-server refused: %s", bytes.TrimSpace(line))
		}
	}
}

// readMessage reads the payload behind "MSG subject sid [reply] size" or its HMSG form.
func (c *Conn) readMessage(line []byte) error {
	m := &c.last
	line = bytes.TrimSpace(line)
	cut := bytes.LastIndexByte(line, ' ')
	size, err := strconv.Atoi(string(line[cut+1:]))
	if err != nil || size < 0 || size > maxPayload {
		return fmt.Errorf("impossible size in %.80q", line)
	}
	m.status = line[0] == 'H'
	m.reply = append(m.reply[:0], line[bytes.LastIndexByte(line[:cut], ' ')+1:cut]...)
	m.payload = slices.Grow(m.payload[:0], size+2)[:size]
	_, err = io.ReadFull(c.in, m.payload[:size+2])
	return err
}

// call makes a request of the JetStream API and decodes the answer into result, unless that is nil.
func (c *Conn) call(endpoint, request string, result *info) error {
	c.ask("$JS.API."+endpoint, []byte(request))
	answer, err := c.answer()
	if err != nil {
		return fmt.Errorf("%s: %w", endpoint, err)
	}
	if result == nil {
		return nil
	}
	return json.Unmarshal(answer, result)
}

// answer returns the next message's payload, unless it reports a failure.
func (c *Conn) answer() ([]byte, error) {
	m, err := c.receive()
	if err != nil {
		return nil, err
	}
	if m.status || bytes.Contains(m.payload, []byte(`"error"`)) {
		return nil, fmt.Errorf("JetStream refused: %s", bytes.TrimSpace(m.payload))
	}
	return m.payload, nil
}
