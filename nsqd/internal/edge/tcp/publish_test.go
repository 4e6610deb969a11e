package tcp

import (
	"maps"
	"net"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/protocol"
)

func TestNewErrorsKeepOrderAndConnection(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	c := n.dial(t, identify(`{"keep_open":true}`),
		pub("t", "1"), pub("t?kye=a", "x"), pub("t?dedup=d", "2"), pub("t?dedup=d", "x"),
		pub("t?mandatory=1", "x"), mpub("u?defer=5", "3", "4"), pub("t?commit=none", "x"),
		"DPUB t?defer=1 1\n"+sized("x"), pub("t?commit=a&abort=a", "x"), pub("t?", "5"))
	c.expect("OK", "OK", `E_BAD_OPTION option "kye"`, "OK", "OK",
		"E_NO_ROUTE", "OK", "E_NO_TRANSACTION", `E_BAD_OPTION option "defer"`, "E_BAD_OPTION", "OK")
	if got := n.stored(); got != 5 {
		t.Errorf("%d messages were stored, want 5", got)
	}
}

func TestMetadataIsOptIn(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	bare := n.dial(t, identify("{}"), "SUB t bare\nRDY 9\n")
	byField := n.dial(t, identify(`{"metadata":true}`), "SUB t field\nRDY 9\n")
	byAgent := n.dial(t, identify(`{"user_agent":"app +metadata"}`), "SUB t agent\nRDY 9\n")
	for _, c := range []*client{bare, byField, byAgent} {
		c.expect("OK", "OK")
	}
	producer := n.dial(t)
	for i, body := range []string{"small", strings.Repeat("large", largeBody)} {
		producer.send(pub("t?key=k&h.a=b", body))
		if bare.receive().body != body {
			t.Error("a plain consumer got more than the body")
		}
		want := protocol.Metadata{Seq: uint64(i + 1), Keys: []string{"k"}, Headers: map[string][]string{"a": {"b"}}}
		for _, c := range []*client{byField, byAgent} {
			got, rest, err := protocol.ParseMetadata([]byte(c.receive().body))
			if err != nil || !reflect.DeepEqual(got, want) || string(rest) != body {
				t.Errorf("got %+v, %d bytes, %v; want %+v, %d bytes", got, len(rest), err, want, len(body))
			}
		}
	}
}

func TestRefusedPublishIsFatal(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	n.broker.SetDraining(true)
	for command, code := range map[string]string{
		pub("t", "x"): "E_PUB_FAILED", mpub("t", "x"): "E_MPUB_FAILED", "DPUB t 1\n" + sized("x"): "E_DPUB_FAILED",
	} {
		c := n.dial(t, command, command)
		c.expect(code)
		c.expectEOF()
	}
}

func TestUnknownOutcomeGetsNoAnswer(t *testing.T) {
	t.Parallel()
	disk := faultfs.New()
	c := startNode(t, func(_ *Config, o *node.Options) { o.FS = disk }).dial(t, pub("t", "x"))
	c.expect("OK")
	onLogSync(disk, func() error { return syscall.EIO })
	c.send(pub("t", "y"))
	c.expectEOF()
}

func TestProducers(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	n.dial(t, sub).expect("OK")
	c := n.dial(t, identify(`{"client_id":"me"}`), pub("a", "x"), mpub("b?key=k", "x", "y"), pub("a", "x"), pub("c?bad", "x"))
	c.expect("OK", "OK", "OK", "OK", "E_BAD_OPTION")
	got := n.Producers()
	if len(got) != 1 || got[0].ClientID != "me" || got[0].RemoteAddress != c.LocalAddr().String() ||
		!maps.Equal(got[0].Published, map[string]uint64{"a": 2, "b": 2}) {
		t.Errorf("Producers() = %+v", got)
	}
	c.Close()
	eventually(t, "the producer is gone", func() bool { return len(n.Producers()) == 0 })
}

// A sink is a socket that discards what it is sent.
type sink struct {
	net.Conn
	writes int
}

func (s *sink) Write(p []byte) (int, error) { s.writes++; return len(p), nil }

// feed has c process input as if one read had brought it.
func feed(t testing.TB, c *conn, input []byte) {
	c.inbox.received, c.inbox.usual = 1<<30, len(input)
	c.inbox.add(copy(c.inbox.space(), input))
	check(t, c.process())
}

// The hot path may allocate for a batch, but not for a message. The bound
// leaves room for sync.Pool, which the race detector makes forgetful.
func TestBatchCostsOneWriteAndNoAllocationPerMessage(t *testing.T) {
	const messages = 2000
	n := newNode(t, nil)
	socket, _ := net.Pipe()
	out := &sink{Conn: socket}
	c := newConn(n.Server, out)
	defer c.close(errStopping)
	feed(t, c, []byte(protocol.MagicV2+sub+"RDY 2500\n"))
	c.pump.stop() // the test delivers in its place

	publishes := []byte(strings.Repeat(pub("t", "body"), messages))
	fins := make([]byte, 0, messages*finLength)
	s := newSender(c)
	s.visit = func(m *broker.Message) error {
		fins = append(protocol.AppendID(append(fins, "FIN "...), m.ID), '\n')
		return s.add(m)
	}
	allocs := testing.AllocsPerRun(5, func() {
		out.writes, fins = 0, fins[:0]
		feed(t, c, publishes)
		if check(t, c.outbox.drain()); out.writes != 1 {
			t.Errorf("the answers took %d writes", out.writes)
		}
		s.run()
		feed(t, c, fins)
	})
	if counts := c.consumer.Counts(); counts.Finished != 6*messages {
		t.Errorf("counts are %+v, want %d finished", counts, 6*messages)
	}
	if allocs > messages/4 {
		t.Errorf("%v allocations for %d messages", allocs, messages)
	}
}
