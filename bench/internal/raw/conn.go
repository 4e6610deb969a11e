// Package raw is a lean client of NSQ's TCP protocol, for load that must leave
// most of the machine to the broker. Once its buffers have grown it allocates
// nothing, and it shares no code with the broker that it measures.
//
// A Conn is for one goroutine, except that any may Close it.
package raw

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/klauspost/compress/snappy"
)

const (
	frameResponse = 0
	frameError    = 1
	frameMessage  = 2

	// maxFrame bounds the memory that a broken stream can claim.
	maxFrame = 64 << 20
	// setupTimeout bounds the dial, the handshake and a subscription, each.
	setupTimeout = 30 * time.Second
	// minReadBuffer holds the answers to a few hundred pipelined publishes.
	minReadBuffer = 4 << 10
)

// Options say how to connect. The zero value is a plain connection with the broker's defaults.
type Options struct {
	TLS          *tls.Config   // upgrade to TLS
	Snappy       bool          // upgrade to snappy
	FlushTimeout time.Duration // the output_buffer_timeout to ask for
	ReadBuffer   int           // bytes; it grows to fit any frame
}

// A Conn is an identified connection to an nsqd.
type Conn struct {
	socket     net.Conn
	stream     io.ReadWriter  // the socket, or its upgrade
	in         []byte         // read buffer
	head, tail int            // in[head:tail] is unparsed
	out        []byte         // commands not yet sent
	compressor *snappy.Writer // nil without snappy
}

// Dial connects, identifies itself and performs the upgrades of o.
func Dial(addr string, o Options) (*Conn, error) {
	socket, err := net.DialTimeout("tcp", addr, setupTimeout)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, stream: socket, in: make([]byte, max(o.ReadBuffer, minReadBuffer))}
	if err := c.promptly(func() error { return c.identify(o) }); err != nil {
		socket.Close()
		return nil, fmt.Errorf("identify to %s: %w", addr, err)
	}
	return c, nil
}

// Close closes the connection and so ends any call that waits on it.
func (c *Conn) Close() error { return c.socket.Close() }

// promptly runs step under setupTimeout.
func (c *Conn) promptly(step func() error) error {
	if err := c.socket.SetDeadline(time.Now().Add(setupTimeout)); err != nil {
		return err
	}
	return errors.Join(step(), c.socket.SetDeadline(time.Time{}))
}

func (c *Conn) identify(o Options) error {
	request := fmt.Sprintf(`{"feature_negotiation":true,"tls_v1":%t,"snappy":%t,"output_buffer_timeout":%d}`,
		o.TLS != nil, o.Snappy, o.FlushTimeout.Milliseconds())
	if err := c.write(append(appendSize([]byte("  V2IDENTIFY\n"), len(request)), request...)); err != nil {
		return err
	}
	reply, err := c.response()
	if err != nil {
		return err
	}
	var granted struct {
		TLS    bool `json:"tls_v1"`
		Snappy bool `json:"snappy"`
	}
	if err := json.Unmarshal(reply, &granted); err != nil {
		return err
	}
	if granted.TLS != (o.TLS != nil) || granted.Snappy != o.Snappy {
		return fmt.Errorf("the upgrades granted are not those requested: %s", reply)
	}
	if granted.TLS {
		c.stream = tls.Client(c.socket, o.TLS)
		if err := c.expectOK(); err != nil {
			return err
		}
	}
	if granted.Snappy {
		// The compressed OK may have come in the same read as the last reply.
		early := bytes.NewReader(bytes.Clone(c.in[c.head:c.tail]))
		c.head, c.tail = 0, 0
		c.compressor = snappy.NewBufferedWriter(c.stream)
		c.stream = struct {
			io.Reader
			io.Writer
		}{snappy.NewReader(io.MultiReader(early, c.stream)), c.compressor}
		return c.expectOK()
	}
	return nil
}

func appendSize(dst []byte, n int) []byte { return binary.BigEndian.AppendUint32(dst, uint32(n)) }

func (c *Conn) write(p []byte) error {
	if _, err := c.stream.Write(p); err != nil || c.compressor == nil {
		return err
	}
	return c.compressor.Flush()
}

// flush sends the pending commands, if there are any.
func (c *Conn) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	err := c.write(c.out)
	c.out = c.out[:0]
	return err
}

// next takes a whole frame from the buffer, if it holds one.
func (c *Conn) next() (kind uint32, data []byte, ok bool) {
	b := c.in[c.head:c.tail]
	if len(b) < 8 {
		return 0, nil, false
	}
	size := uint64(binary.BigEndian.Uint32(b))
	if size < 4 || size > uint64(len(b)-4) {
		return 0, nil, false
	}
	c.head += 4 + int(size)
	return binary.BigEndian.Uint32(b[4:]), b[8 : 4+size], true
}

// fill reads once, after making room for the frame that next found incomplete.
func (c *Conn) fill() error {
	if c.head > 0 {
		c.head, c.tail = 0, copy(c.in, c.in[c.head:c.tail])
	}
	if c.tail >= 4 {
		size := binary.BigEndian.Uint32(c.in)
		if size < 4 || size > maxFrame {
			return fmt.Errorf("impossible frame size %d", size)
		}
		if lack := 4 + int(size) - len(c.in); lack > 0 {
			c.in = append(c.in, make([]byte, lack)...)
		}
	}
	n, err := c.stream.Read(c.in[c.tail:])
	c.tail += n
	if n > 0 {
		return nil
	}
	return err
}

// response returns the next response, answering heartbeats on the way.
func (c *Conn) response() ([]byte, error) {
	for {
		kind, data, ok := c.next()
		var err error
		switch {
		case !ok:
			if err = c.flush(); err == nil {
				err = c.fill()
			}
		case kind == frameResponse && string(data) != heartbeat:
			return data, nil
		default:
			err = c.unasked(kind, data)
		}
		if err != nil {
			return nil, err
		}
	}
}

const heartbeat = "_heartbeat_"

// unasked handles a frame other than the kind awaited: only a heartbeat is no error.
func (c *Conn) unasked(kind uint32, data []byte) error {
	switch {
	case kind == frameResponse && string(data) == heartbeat:
		c.out = append(c.out, "NOP\n"...)
		return nil
	case kind == frameError:
		return fmt.Errorf("nsqd refused: %s", data)
	}
	return fmt.Errorf("unexpected frame of type %d: %.40q", kind, data)
}

func (c *Conn) expectOK() error {
	data, err := c.response()
	if err == nil && string(data) != "OK" {
		return fmt.Errorf("got response %.40q, want OK", data)
	}
	return err
}
