package lookupd

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/protocol"
)

const nodeJSON = `{"broadcast_address":"q1","hostname":"h","tcp_port":4150,"http_port":4151,"version":"1.3.0"}`

func identify(body string) string {
	return string(protocol.AppendSized([]byte("IDENTIFY\n"), body))
}

var hello = protocol.MagicV1 + identify(nodeJSON)

func newServer(t testing.TB) *v1Server {
	m, err := cluster.New(cluster.Options{Role: cluster.Lookupd})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return newV1Server(m, protocol.PeerInfo{Version: "1.3.0"}, 5*time.Minute, slog.New(slog.DiscardHandler))
}

// A scripted is a connection whose input is fixed.
type scripted struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (s *scripted) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s *scripted) Write(p []byte) (int, error) { return s.out.Write(p) }

// play returns the replies to input.
func play(t *testing.T, s *v1Server, input string) (replies []string) {
	pipe, _ := net.Pipe()
	conn := &scripted{Conn: pipe, in: strings.NewReader(input)}
	s.serveConn(conn)
	for conn.out.Len() > 0 {
		reply, err := protocol.ReadSized(&conn.out, conn.out.Len()) // an error may quote a whole command
		if err != nil {
			t.Fatal(err)
		}
		replies = append(replies, string(reply))
	}
	return replies
}

var conversations = []struct {
	name, input string
	replies     []string // the start of each
}{
	{"wrong magic", "  V2PING\n", []string{"E_BAD_PROTOCOL"}},
	{"ping before identify", "  V1 PING extra\r\n", []string{"OK"}},
	{"an error ends it", "  V1NOPE\nPING\n", []string{"E_INVALID"}},
	{"empty line", "  V1\n", []string{"E_INVALID"}},
	{"long line", "  V1" + strings.Repeat("x", maxLineBytes+1), []string{"E_INVALID"}},
	{"register before identify", "  V1REGISTER t\n", []string{"E_INVALID"}},
	{"identify twice", hello + identify(nodeJSON), []string{"{", "E_INVALID"}},
	{"negative size", "  V1IDENTIFY\n\xff\xff\xff\xff", []string{"E_BAD_BODY"}},
	{"short body", "  V1IDENTIFY\n\x00\x00\x00\x09{", []string{"E_BAD_BODY"}},
	{"not JSON", "  V1" + identify("{"), []string{"E_BAD_BODY"}},
	{"missing field", "  V1" + identify(`{"version":"1"}`), []string{"E_BAD_BODY"}},
	{"bad port", "  V1" + identify(strings.Replace(nodeJSON, "4150", "70000", 1)), []string{"E_BAD_BODY"}},
	{"long text", "  V1" + identify(strings.Replace(nodeJSON, "q1", strings.Repeat("q", 256), 1)), []string{"E_BAD_BODY"}},
	{"no topic", hello + "UNREGISTER\n", []string{"{", "E_INVALID"}},
	{"bad topic", hello + "REGISTER a*\n", []string{"{", "E_BAD_TOPIC"}},
	{"bad channel", hello + "UNREGISTER t a*\n", []string{"{", "E_BAD_CHANNEL"}},
	{"all is idempotent", hello + "REGISTER t c x\nREGISTER t c\nUNREGISTER t\nUNREGISTER t c\n", []string{"{", "OK", "OK", "OK", "OK"}},
}

func TestConversations(t *testing.T) {
	for _, tc := range conversations {
		t.Run(tc.name, func(t *testing.T) {
			got := play(t, newServer(t), tc.input)
			if len(got) != len(tc.replies) {
				t.Fatalf("got %q, want %q", got, tc.replies)
			}
			for i, want := range tc.replies {
				if !strings.HasPrefix(got[i], want) {
					t.Errorf("reply %d is %q, want %q", i, got[i], want)
				}
			}
		})
	}
}

func FuzzV1(f *testing.F) {
	for _, tc := range conversations {
		f.Add(tc.input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		s := newServer(t)
		replies := play(t, s, input)
		for i, reply := range replies {
			if strings.HasPrefix(reply, "E_") && i != len(replies)-1 {
				t.Errorf("the conversation went on after %q", reply)
			}
		}
		if len(s.member.Nodes())+s.nodes() > 0 {
			t.Error("a node outlived its connection")
		}
	})
}

// say sends one command and returns its reply.
func say(t *testing.T, conn net.Conn, command string) string {
	t.Helper()
	if _, err := io.WriteString(conn, command); err != nil {
		t.Fatal(err)
	}
	reply, err := protocol.ReadSized(conn, 1<<10)
	if err != nil {
		t.Fatal(err)
	}
	return string(reply)
}

func TestSilentNodeIsHiddenUntilItPings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		client, server := net.Pipe()
		defer client.Close()
		go s.serveConn(server)
		say(t, client, hello)
		for i, step := range []struct {
			wait    time.Duration
			command string
			listed  int
		}{
			{4 * time.Minute, "PING\n", 1},
			{4 * time.Minute, "REGISTER t\n", 1},
			{2 * time.Minute, "REGISTER t\n", 0},
			{time.Hour, "PING\n", 1},
		} {
			time.Sleep(step.wait)
			say(t, client, step.command)
			if _, producers, _ := s.member.Lookup("t"); len(s.member.Nodes()) != step.listed || i > 0 && len(producers) != step.listed {
				t.Errorf("step %d: producers = %v, want %d", i, producers, step.listed)
			}
		}
	})
}

func TestStalledConnectionsAreClosed(t *testing.T) {
	for _, input := range []string{" ", "  V1", "  V1PI", "  V1IDENTIFY\n\x00\x00\x10\x00{"} {
		synctest.Test(t, func(t *testing.T) {
			client, server := net.Pipe()
			defer client.Close()
			go newServer(t).serveConn(server)
			_ = client.SetDeadline(time.Now().Add(strangerTimeout + time.Second))
			_, _ = io.WriteString(client, input)
			if _, err := io.ReadAll(client); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("still open after %q", input)
			}
		})
	}
}
