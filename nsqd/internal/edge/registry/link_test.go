package registry

import (
	"bufio"
	"context"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/protocol"
)

func TestLinkMakesUpForWhatALookupdMissed(t *testing.T) {
	synctest.Test(t, testLinkMakesUp)
}

func testLinkMakesUp(t *testing.T) {
	accepted := make(chan net.Conn)
	// session accepts a connection, answers the given commands and hangs up.
	session := func(beforeReply func(), commands ...string) {
		conn := <-accepted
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
		synctest.Wait() // until the link has taken in the replies
	}
	o := options(faultfs.New(), "a")
	o.Lookupds = []string{"lookupd.invalid:4160"}
	o.dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		client, server := net.Pipe()
		select {
		case accepted <- server:
			return client, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	r := start(t, o, "bare", "t x", "t y")
	session(func() {}, "REGISTER bare", "REGISTER t x", "REGISTER t y")
	session(func() {
		r.Removed("t", "x")
		r.Added("t", "z")
	}, "UNREGISTER t x", "REGISTER bare", "REGISTER t y", "REGISTER t z")
}

func TestLinkThatFallsBehindKeepsItsDeletions(t *testing.T) {
	l := newLink(nil, "lookupd.invalid:4160")
	l.http, l.limit = "lookupd.invalid:4161", 1
	kept, dropped, deleted := command{topic: "a"}, command{topic: "b"}, command{unregister: true, topic: "c"}
	for _, c := range []command{kept, dropped, deleted} {
		l.enqueue(c)
	}
	if !l.overflow || !slices.Equal(l.queue, []command{kept, deleted}) {
		t.Errorf("overflow %v, queue %q", l.overflow, l.queue)
	}
}
