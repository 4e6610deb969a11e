package rig

import (
	"bufio"
	"compress/flate"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/golang/snappy"
)

// The types of frame.
const (
	FrameResponse = iota
	FrameError
	FrameMessage
)

// Heartbeat is the response that nsqd sends unasked.
const Heartbeat = "_heartbeat_"

// UnknownID is a well-formed id that no message has.
const UnknownID = "ffffffffffffffff"

// quietPeriod is how long [Conn.ExpectQuiet] listens. A slow machine can only
// make that check miss a fault, never invent one.
const quietPeriod = 100 * time.Millisecond

// A Frame is what nsqd sends.
type Frame struct {
	Type uint32
	Data string
}

// Code returns the first word: an error's code, or a plain response.
func (f Frame) Code() string {
	code, _, _ := strings.Cut(f.Data, " ")
	return code
}

// A Message is one delivery.
type Message struct {
	ID       string
	Time     time.Time
	Attempts int
	Body     string
}

// A Conn is a V2 connection that does nothing unless told to, except that it
// answers the heartbeats that it skips. Messages and replies are read apart:
// messages that arrive before an awaited reply are kept for [Conn.Message].
type Conn struct {
	*Wire

	// TLS configures the handshake, if IDENTIFY leads to one.
	TLS *tls.Config

	early []Message
}

// DialRaw connects to nsqd without sending the magic; see [Daemon.Dial].
func DialRaw(t testing.TB, addr string) *Conn {
	t.Helper()
	return &Conn{Wire: DialWire(t, addr)}
}

// Frame reads the very next frame, even a heartbeat.
func (c *Conn) Frame() Frame {
	c.t.Helper()
	f, err := c.TryFrame()
	Must(c.t, err)
	return f
}

// TryFrame is like Frame, on a connection that nsqd may have closed.
func (c *Conn) TryFrame() (Frame, error) {
	c.readFor(Patience)
	return c.frame()
}

func (c *Conn) frame() (Frame, error) {
	data, err := c.packet()
	if err != nil {
		return Frame{}, err
	}
	if len(data) < 4 {
		return Frame{}, fmt.Errorf("frame %q has no type", data)
	}
	return Frame{binary.BigEndian.Uint32(data), string(data[4:])}, nil
}

// next reads the next frame that is not a heartbeat, within wait.
func (c *Conn) next(wait time.Duration) (Frame, error) {
	c.readFor(wait)
	for {
		f, err := c.frame()
		if f != (Frame{FrameResponse, Heartbeat}) {
			return f, err
		}
		_ = c.TryWrite("NOP\n") // if it is closed, the next read says so
	}
}

// Reply returns the next response or error.
func (c *Conn) Reply() Frame {
	c.t.Helper()
	for {
		f, err := c.next(Patience)
		Must(c.t, err)
		if f.Type != FrameMessage {
			return f
		}
		c.early = append(c.early, c.message(f))
	}
}

// Expect expects this response, such as "OK".
func (c *Conn) Expect(response string) {
	c.t.Helper()
	if f := c.Reply(); f != (Frame{FrameResponse, response}) {
		c.t.Fatalf("got %+v, want response %s", f, response)
	}
}

// JSON expects a response that is an object.
func (c *Conn) JSON() Object {
	c.t.Helper()
	f := c.Reply()
	if f.Type != FrameResponse || !strings.HasPrefix(f.Data, "{") {
		c.t.Fatalf("got %+v, want a JSON response", f)
	}
	return ParseObject(c.t, f.Data)
}

// ExpectError expects an error with this code, and returns its whole text.
func (c *Conn) ExpectError(code string) string {
	c.t.Helper()
	f := c.Reply()
	if f.Type != FrameError || f.Code() != code {
		c.t.Fatalf("got %+v, want error %s", f, code)
	}
	return f.Data
}

// ExpectFatal expects an error with this code, and then the connection's end.
func (c *Conn) ExpectFatal(code string) {
	c.t.Helper()
	c.ExpectError(code)
	c.ExpectClosed()
}

// ExpectClosed expects nsqd to close the connection, after nothing but
// heartbeats, which go unanswered.
func (c *Conn) ExpectClosed() {
	c.t.Helper()
	f, err := c.TryFrame()
	for f.Data == Heartbeat {
		f, err = c.frame()
	}
	if !isClosed(err) {
		c.t.Fatalf("got %+v, %v; want the connection closed", f, err)
	}
}

// Sync returns once a subscribed connection's earlier commands have been
// carried out, and checks that none of them was answered.
func (c *Conn) Sync() {
	c.t.Helper()
	c.Send("TOUCH " + UnknownID)
	c.ExpectError("E_TOUCH_FAILED")
}

// ExpectQuiet expects a subscribed, uncompressed connection to have no message
// waiting, and to get none for a moment.
func (c *Conn) ExpectQuiet() {
	c.t.Helper()
	c.Sync()
	if len(c.early) > 0 {
		c.t.Fatalf("got %+v, want no message", c.early[0])
	}
	if f, err := c.next(quietPeriod); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %+v, %v; want silence", f, err)
	}
}

// Message returns the next message.
func (c *Conn) Message() Message {
	c.t.Helper()
	if len(c.early) > 0 {
		m := c.early[0]
		c.early = c.early[1:]
		return m
	}
	f, err := c.next(Patience)
	Must(c.t, err)
	return c.message(f)
}

func (c *Conn) message(f Frame) Message {
	c.t.Helper()
	const attemptsAt, idAt, bodyAt = 8, 10, 26
	if f.Type != FrameMessage || len(f.Data) < bodyAt {
		c.t.Fatalf("got %+v, want a message", f)
	}
	header := []byte(f.Data[:idAt])
	return Message{
		ID:       f.Data[idAt:bodyAt],
		Time:     time.Unix(0, int64(binary.BigEndian.Uint64(header))),
		Attempts: int(binary.BigEndian.Uint16(header[attemptsAt:])),
		Body:     f.Data[bodyAt:],
	}
}

// Drain receives and finishes n messages, and returns their bodies.
func (c *Conn) Drain(n int) []string {
	c.t.Helper()
	bodies := make([]string, n)
	for i := range bodies {
		m := c.Message()
		c.Fin(m)
		bodies[i] = m.Body
	}
	return bodies
}

// Pub publishes one message and expects OK.
func (c *Conn) Pub(topic, body string) {
	c.t.Helper()
	c.SendBody("PUB "+topic, body)
	c.Expect("OK")
}

// Sub subscribes, expects OK, and sends RDY.
func (c *Conn) Sub(topic, channel string, ready int) {
	c.t.Helper()
	c.Send("SUB " + topic + " " + channel)
	c.Expect("OK")
	c.Send("RDY " + strconv.Itoa(ready))
}

// Fin sends FIN.
func (c *Conn) Fin(m Message) {
	c.t.Helper()
	c.Send("FIN " + m.ID)
}

// Req sends REQ.
func (c *Conn) Req(m Message, delay time.Duration) {
	c.t.Helper()
	c.Send(fmt.Sprintf("REQ %s %d", m.ID, delay.Milliseconds()))
}

// Auth sends AUTH and expects it to succeed.
func (c *Conn) Auth(secret string) Object {
	c.t.Helper()
	c.SendBody("AUTH", secret)
	return c.JSON()
}

// Identify sends fields with feature negotiation on, makes the upgrades that
// nsqd grants, and returns its reply.
func (c *Conn) Identify(fields Object) Object {
	c.t.Helper()
	reply, err := c.TryIdentify(fields)
	Must(c.t, err)
	return reply
}

// TryIdentify is like Identify, but returns an error if an upgrade fails.
func (c *Conn) TryIdentify(fields Object) (Object, error) {
	c.t.Helper()
	request := Object{"feature_negotiation": true}
	maps.Copy(request, fields)
	c.SendBody("IDENTIFY", request.String())
	reply := c.JSON()

	if reply["tls_v1"] == true {
		if c.in.Buffered() > 0 {
			return reply, errors.New("nsqd spoke between its reply and the handshake")
		}
		c.conn = tls.Client(c.conn, c.TLS)
		c.in, c.out = bufio.NewReader(c.conn), bufio.NewWriter(c.conn)
		if err := c.upgraded(); err != nil {
			return reply, err
		}
	}
	// These are the compressors that go-nsq uses, not the daemon's.
	switch {
	case reply["snappy"] == true:
		c.in, c.out = bufio.NewReader(snappy.NewReader(c.in)), snappy.NewBufferedWriter(c.conn)
	case reply["deflate"] == true:
		out, _ := flate.NewWriter(c.conn, flate.BestSpeed) // fails only on a bad level
		c.in, c.out = bufio.NewReader(flate.NewReader(c.in)), out
	default:
		return reply, nil
	}
	return reply, c.upgraded()
}

// upgraded reads the OK that must be the first frame on an upgraded stream.
func (c *Conn) upgraded() error {
	f, err := c.TryFrame()
	if err == nil && f != (Frame{FrameResponse, "OK"}) {
		return fmt.Errorf("got %+v after an upgrade, want OK", f)
	}
	return err
}

// WriteUnder sends bytes beneath the connection's compression.
func (c *Conn) WriteUnder(data string) {
	c.t.Helper()
	_, err := c.conn.Write([]byte(data))
	Must(c.t, err)
}
