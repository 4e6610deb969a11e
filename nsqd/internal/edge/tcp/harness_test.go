package tcp

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/testcert"
)

// patience bounds every wait for something that should happen.
const patience = 30 * time.Second

// A testNode is a Server on a broker in memory.
type testNode struct {
	*Server
	t      testing.TB
	broker *node.Node
	addr   net.Addr // of the last listener
}

// newNode returns a node with no listener. configure may be nil.
func newNode(t testing.TB, configure func(*Config, *node.Options)) *testNode {
	t.Helper()
	cfg, options := DefaultConfig(), node.DefaultOptions()
	options.FS, options.Dir = vfs.Memory(), "data"
	if configure != nil {
		configure(&cfg, &options)
	}
	b, err := node.Open(options)
	check(t, err)
	cfg.Node = b
	n := &testNode{Server: New(cfg), t: t, broker: b}
	t.Cleanup(func() {
		n.Close()
		_ = b.Close() // some tests break its disk
	})
	return n
}

// startNode returns a node that listens on loopback.
func startNode(t testing.TB, configure func(*Config, *node.Options)) *testNode {
	t.Helper()
	n := newNode(t, configure)
	n.listen("tcp", "127.0.0.1:0")
	return n
}

func (n *testNode) listen(network, address string) {
	l, err := net.Listen(network, address)
	check(n.t, err)
	n.addr = l.Addr()
	served := make(chan error)
	go func() { served <- n.Serve(l) }()
	n.t.Cleanup(func() {
		n.Close()
		check(n.t, <-served)
	})
}

// channel returns the stats of channel c of topic t.
func (n *testNode) channel() broker.ChannelStats {
	return n.broker.Stats(broker.StatsFilter{Topic: "t", Channel: "c", Clients: true})[0].Channels[0]
}

// stored returns how many messages the broker has accepted.
func (n *testNode) stored() (count int) {
	for _, topic := range n.broker.Stats(broker.StatsFilter{}) {
		count += int(topic.Messages)
	}
	return count
}

// onLogSync has disk call f before each fsync of a topic's messages.
func onLogSync(disk *faultfs.FS, f func() error) {
	disk.SetFault(func(op faultfs.Op) error {
		if op.Kind == faultfs.Sync && strings.Contains(op.Name, ".seg") {
			return f()
		}
		return nil
	})
}

// A client speaks the protocol by hand.
type client struct {
	net.Conn
	t testing.TB
}

// connect returns a client that has sent nothing. Without a listener it comes
// through a pipe, which suits fake time.
func (n *testNode) connect(t testing.TB) *client {
	t.Helper()
	c := &client{t: t}
	if n.addr == nil {
		var far net.Conn
		c.Conn, far = net.Pipe()
		n.startConn(far)
	} else {
		var err error
		c.Conn, err = net.Dial(n.addr.Network(), n.addr.String())
		check(t, err)
		check(t, c.SetDeadline(time.Now().Add(patience)))
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// dial returns a client that has sent the magic, and then commands.
func (n *testNode) dial(t testing.TB, commands ...string) *client {
	t.Helper()
	c := n.connect(t)
	c.send(protocol.MagicV2 + strings.Join(commands, ""))
	return c
}

func (c *client) send(commands ...string) {
	c.t.Helper()
	_, err := io.WriteString(c, strings.Join(commands, ""))
	check(c.t, err)
}

func (c *client) closeWrite() {
	c.t.Helper()
	check(c.t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

func (c *client) readFrame() (protocol.FrameType, []byte, error) {
	frame, err := protocol.ReadSized(c, 8<<20)
	if err != nil {
		return 0, nil, err
	}
	return protocol.FrameType(binary.BigEndian.Uint32(frame)), frame[4:], nil
}

// expect reads a response or error that starts with each of wants in turn, and
// returns the last.
func (c *client) expect(wants ...string) (last string) {
	c.t.Helper()
	for _, want := range wants {
		wantType := protocol.FrameResponse
		if strings.HasPrefix(want, "E_") {
			wantType = protocol.FrameError
		}
		frameType, data, err := c.readFrame()
		if last = string(data); err != nil || frameType != wantType || !strings.HasPrefix(last, want) {
			c.t.Fatalf("got frame %d %.200q, %v; want %q", frameType, data, err, want)
		}
	}
	return last
}

func (c *client) expectEOF() {
	c.t.Helper()
	if _, data, err := c.readFrame(); !errors.Is(err, io.EOF) {
		c.t.Fatalf("got %.200q, %v; want EOF", data, err)
	}
}

type message struct {
	id, body string
	attempts uint16
}

func (c *client) receive() message {
	c.t.Helper()
	frameType, data, err := c.readFrame()
	if err != nil || frameType != protocol.FrameMessage {
		c.t.Fatalf("got frame %d %.200q, %v; want a message", frameType, data, err)
	}
	return message{id: string(data[10:26]), body: string(data[26:]), attempts: binary.BigEndian.Uint16(data[8:])}
}

func size(n int) string { return string(binary.BigEndian.AppendUint32(nil, uint32(n))) }

func sized(body string) string { return size(len(body)) + body }

func pub(topic, body string) string { return "PUB " + topic + "\n" + sized(body) }

func identify(json string) string { return "IDENTIFY\n" + sized(json) }

func mpub(topic string, bodies ...string) string {
	var all strings.Builder
	for _, body := range bodies {
		all.WriteString(sized(body))
	}
	return "MPUB " + topic + "\n" + sized(size(len(bodies))+all.String())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

// tlsConfigs returns settings for a server, and for a client that trusts it.
func tlsConfigs(t testing.TB) (server, client *tls.Config) {
	cert, err := testcert.New(t.TempDir())
	check(t, err)
	return &tls.Config{Certificates: []tls.Certificate{cert.Pair}}, cert.Client(nil)
}
