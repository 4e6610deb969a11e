package registry

import (
	"bufio"
	"net"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/vfs/faultfs"
	"github.com/millrace/millrace/pkg/protocol"
)

func TestLinkMakesUpForWhatALookupdMissed(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	// session accepts a connection, answers the given commands and hangs up.
	session := func(beforeReply func(), commands ...string) {
		conn, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		in := bufio.NewReader(conn)
		read := func(want string) {
			if got, err := in.ReadString('\n'); got != want+"\n" {
				t.Fatalf("got %q, %v; want %q", got, err, want)
			}
		}
		read("  V1IDENTIFY")
		if _, err := protocol.ReadSized(in, 1<<10); err != nil {
			t.Fatal(err)
		}
		beforeReply()
		_, _ = conn.Write(protocol.AppendSized(nil, `{"broadcast_address":"127.0.0.1","http_port":1}`))
		for _, want := range commands {
			read(want)
			_, _ = conn.Write(protocol.AppendSized(nil, protocol.OK))
		}
	}
	o := options(faultfs.New(), "a")
	o.Lookupds = []string{l.Addr().String()}
	r := start(t, o, "bare", "t x", "t y")
	session(func() {}, "REGISTER bare", "REGISTER t x", "REGISTER t y")
	session(func() {
		r.Removed("t", "x")
		r.Added("t", "z")
	}, "UNREGISTER t x", "REGISTER bare", "REGISTER t y", "REGISTER t z")
}
