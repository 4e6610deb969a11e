package tcp

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	sub     = "SUB t c\n"
	strayID = "0123456789abcdef"
)

func smallLimits(cfg *Config, _ *node.Options) {
	cfg.MaxMsgSize, cfg.MaxBodySize, cfg.MaxDeferTimeout = 100, 1000, time.Hour
}

// fatalCases each end the connection with their last frame. None waits for
// more input than it is given.
var fatalCases = []struct{ name, input, frames string }{
	{"unknown command", "pub t\n", "E_INVALID"},
	{"empty command", "\n", "E_INVALID"},
	{"earlier commands are answered first", "NOP\r\n" + pub("ok surplus", "x") + "WHAT\n", "OK E_INVALID"},
	{"PUB without a topic", "PUB\n", "E_INVALID"},
	{"PUB to an empty name", "PUB \n", "E_BAD_TOPIC"},
	{"PUB to a bad name", "PUB a/b?key=k\n", "E_BAD_TOPIC"},
	{"PUB of nothing", pub("t", ""), "E_BAD_MESSAGE"},
	{"PUB of a negative size", "PUB t\n" + size(-1), "E_BAD_MESSAGE"},
	{"PUB of too much", "PUB t\n" + size(101), "E_BAD_MESSAGE"},
	{"DPUB without a delay", "DPUB a/b\n", "E_INVALID"},
	{"DPUB with a sign", "DPUB t +1\n", "E_INVALID"},
	{"DPUB too late", "DPUB t 3600001\n", "E_INVALID"},
	{"DPUB with a delay that would wrap", "DPUB t 18446744073709551617\n", "E_INVALID"},
	{"MPUB of too much", "MPUB t\n" + size(1001), "E_BAD_BODY"},
	{"MPUB of no messages", "MPUB t\n" + size(99) + size(0), "E_BAD_BODY"},
	{"MPUB of too many", "MPUB t\n" + size(99) + size(200), "E_BAD_BODY"},
	{"MPUB with an empty message", mpub("t", "x", ""), "E_BAD_MESSAGE"},
	{"MPUB with a large message", "MPUB t\n" + size(999) + size(2) + size(101), "E_BAD_MESSAGE"},
	{"MPUB of more than it claims and may", "MPUB t\n" + size(1) + size(10) + strings.Repeat(sized(strings.Repeat("x", 96)), 9) + size(93), "E_BAD_BODY"},
	{"SUB without a channel", "SUB t\n", "E_INVALID"},
	{"SUB with options", "SUB t?key=k c\n", "E_BAD_TOPIC"},
	{"SUB to a bad channel", "SUB t c!\n", "E_BAD_CHANNEL"},
	{"SUB twice", sub + sub, "OK E_INVALID"},
	{"SUB without heartbeats", identify(`{"heartbeat_interval":-1}`) + sub, "OK E_INVALID"},
	{"RDY before SUB", "RDY 1\n", "E_INVALID"},
	{"RDY too high", sub + "RDY 2500\nRDY\nRDY \nRDY 2501\n", "OK E_INVALID"},
	{"FIN before SUB", "FIN " + strayID + "\n", "E_INVALID"},
	{"FIN of a short id", sub + "FIN abc\n", "OK E_INVALID"},
	{"REQ without a delay", sub + "REQ " + strayID + "\n", "OK E_INVALID"},
	{"REQ with a bad delay", sub + "REQ " + strayID + " -1\n", "OK E_INVALID"},
	{"TOUCH without an id", sub + "TOUCH\n", "OK E_INVALID"},
	{"CLS before SUB", "CLS\n", "E_INVALID"},
	{"CLS twice", sub + "CLS\nRDY junk\nCLS\n", "OK CLOSE_WAIT E_INVALID"},
	{"stray ids are survived", sub + "FIN " + strayID + "\nREQ " + strayID + " 0\nTOUCH " + strayID + "\nFIN zzzzzzzzzzzzzzzz\r\n\n",
		"OK E_FIN_FAILED E_REQ_FAILED E_TOUCH_FAILED E_FIN_FAILED E_INVALID"},
	{"IDENTIFY after SUB", sub + "IDENTIFY\n", "OK E_INVALID"},
	{"IDENTIFY with bad JSON", identify("{"), "E_BAD_BODY"},
	{"IDENTIFY with a wrong type", identify(`{"snappy":1}`), "E_BAD_BODY"},
	{"IDENTIFY with a quick heartbeat", identify(`{"heartbeat_interval":999}`), "E_BAD_BODY"},
	{"IDENTIFY with no message timeout", identify(`{"msg_timeout":-1}`), "E_BAD_BODY"},
	{"IDENTIFY with a tiny buffer", identify(`{"output_buffer_size":63}`), "E_BAD_BODY"},
	{"IDENTIFY with a slow flush", identify(`{"output_buffer_timeout":30001}`), "E_BAD_BODY"},
	{"IDENTIFY sampling all", identify(`{"sample_rate":100}`), "E_BAD_BODY"},
	{"IDENTIFY with both compressions", identify(`{"feature_negotiation":true,"snappy":true,"deflate":true}`), "E_IDENTIFY_FAILED"},
	{"AUTH with arguments", "AUTH x\n", "E_INVALID"},
	{"AUTH when off", "AUTH\n" + sized("s"), "E_AUTH_DISABLED"},
}

func TestFatalErrors(t *testing.T) {
	t.Parallel()
	n := startNode(t, smallLimits)
	for _, tc := range fatalCases {
		t.Run(tc.name, func(t *testing.T) {
			c := n.dial(t, tc.input)
			c.expect(strings.Fields(tc.frames)...)
			c.expectEOF()
		})
	}
	if got := n.stored(); got != 1 {
		t.Errorf("%d messages were stored, want only the one that got OK", got)
	}
}

func TestBadMagicAndLongLine(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	c := n.connect(t)
	c.send("GET / HTTP/1.1\r\n\r\n")
	if got := c.expect("E_BAD_PROTOCOL"); got != "E_BAD_PROTOCOL" {
		t.Errorf("got %q, want the bare code", got)
	}
	c.expectEOF()

	longest := "NOP " + strings.Repeat("x", protocol.MaxLineLength-5)
	c = n.dial(t, longest+"\n", "SUB t c\n")
	c.expect("OK")
	c.send(longest + "x")
	c.expectEOF()
}

// The client is still sending when the server gives up, and reads only later.
func TestFatalErrorSurvivesUnreadInput(t *testing.T) {
	t.Parallel()
	c := startNode(t, smallLimits).dial(t, pub("t", strings.Repeat("x", 40<<10)))
	c.expect("E_BAD_MESSAGE")
	c.expectEOF()
}

// A script is a connection that reads from a Reader and records what it is sent.
type script struct {
	net.Conn // of a pipe, for everything else
	input    io.Reader
	output   bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)  { return s.input.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.output.Write(p) }

// play serves input to its end and returns the output.
func (n *testNode) play(input io.Reader) []byte {
	pipe, _ := net.Pipe()
	s := &script{Conn: pipe, input: input}
	n.startConn(s)
	n.running.Wait()
	return s.output.Bytes()
}

// However input is split into reads, it must get the same answers.
func FuzzCommands(f *testing.F) {
	for _, tc := range fatalCases {
		f.Add(tc.input)
	}
	f.Add(mpub("a", "1", "22", "333") + pub("b?key=k", "x") + pub("b?bad", "x") + "DPUB a 5\n" + sized("x") + mpub("a", "4"))
	f.Add("MPUB a\n" + size(1) + size(2) + sized("1") + sized("22") + "MPUB a\n" + size(999) + size(1) + sized("3") + "WHAT\n")
	// Deliveries and upgrades depend on timing.
	timed := regexp.MustCompile(`(?is)sub.*rdy|true`)
	f.Fuzz(func(t *testing.T, input string) {
		whole := newNode(t, smallLimits).play(strings.NewReader(protocol.MagicV2 + input))
		split := newNode(t, smallLimits).play(iotest.OneByteReader(strings.NewReader(protocol.MagicV2 + input)))
		if !timed.MatchString(input) && !bytes.Equal(whole, split) {
			t.Errorf("whole: %q\nsplit: %q", whole, split)
		}
	})
}

func TestBodiesOfEverySize(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	consumer := n.dial(t, sub, "RDY 100\n")
	consumer.expect("OK")
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // never fails
	var bodies []string
	for _, length := range []int{1, 1 << 20, minBuffer, largeBody - 1, largeBody, 2, busyBuffer + 1, 3} {
		bodies = append(bodies, string(noise[len(noise)-length:]))
	}
	producer := n.dial(t, mpub("t", bodies...))
	for _, body := range bodies {
		producer.send(pub("t", body))
	}
	for range 1 + len(bodies) {
		producer.expect("OK")
	}
	for i, want := range append(bodies, bodies...) {
		if got := consumer.receive().body; got != want {
			t.Fatalf("message %d differs: %d bytes, want %d", i, len(got), len(want))
		}
	}
}
