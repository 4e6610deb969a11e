package jetstream

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/millrace/millrace/bench/internal/body"
)

// script is a server that says fixed words and records what it is told.
type script struct {
	net.Conn
	says io.Reader
	told strings.Builder
}

func (s *script) Read(p []byte) (int, error)  { return s.says.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.told.Write(p) }

func TestConsumeAcksAndPullsAgain(t *testing.T) {
	template := body.NewTemplate(16)
	server := &script{says: strings.NewReader("INFO {}\r\nPING\r\nMSG s 1 $JS.ACK.1 16\r\n" + string(template.Append(nil, 0)) + "\r\n")}
	err := newConn(server).Consume("s", "c", 1, body.NewLedger(template, 1).Tally())
	if want := "PONG\r\nPUB $JS.ACK.1 0\r\n\r\nPUB $JS.API.CONSUMER.MSG.NEXT.s.c "; !errors.Is(err, io.EOF) || !strings.Contains(server.told.String(), want) {
		t.Errorf("sent %q and ended with %v; want %q in it, and EOF", server.told.String(), err, want)
	}
}

func TestPublishReportsARefusal(t *testing.T) {
	server := &script{says: strings.NewReader("MSG i 1 9\r\n{\"seq\":1}\r\nMSG i 1 16\r\n{\"error\":\"full\"}\r\n")}
	err := NewPublisher(newConn(server), body.NewTemplate(16)).Publish("s", 0, 2)
	if err == nil || !strings.Contains(err.Error(), "full") {
		t.Errorf("Publish = %v, want the server's error", err)
	}
}

func FuzzConsume(f *testing.F) {
	for _, seed := range []string{"MSG \r\n", "MSG 1\r\n", "MSG a 1 -1\r\n", "HMSG a 1 4 4\r\nNATS\r\n", "-ERR 'no'\r\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, in string) {
		tally := body.NewLedger(body.NewTemplate(16), 1).Tally()
		if newConn(&script{says: strings.NewReader(in)}).Consume("s", "c", 4, tally) == nil {
			t.Error("Consume returned no error at the end of its input")
		}
	})
}
