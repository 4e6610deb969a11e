package registry

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// maxReplyBytes bounds a reply.
const maxReplyBytes = 64 << 10

var errHTTPPort = errors.New("it answers in HTTP: --lookupd-tcp-address takes nsqlookupd's TCP port (4160 by default), not its HTTP port (4161)")

// A wire is a V1 connection. It is read all the time, so that its end is
// noticed at once.
type wire struct {
	conn    net.Conn
	timeout time.Duration // of an exchange
	replies chan []byte
	ended   chan struct{}
	err     error // set before ended is closed
}

func newWire(conn net.Conn, timeout time.Duration) *wire {
	w := &wire{conn: conn, timeout: timeout, replies: make(chan []byte, maxBatch), ended: make(chan struct{})}
	go func() {
		w.err = w.read()
		close(w.ended)
		close(w.replies)
	}()
	return w
}

func (w *wire) read() error {
	in := bufio.NewReader(w.conn)
	if start, _ := in.Peek(4); string(start) == "HTTP" {
		return errHTTPPort
	}
	for {
		reply, err := protocol.ReadSized(in, maxReplyBytes)
		if err != nil {
			return err
		}
		if strings.HasPrefix(string(reply), "E_") {
			return fmt.Errorf("it answered %.200q", reply)
		}
		select {
		case w.replies <- reply:
		default:
			return errors.New("it sends replies that were not asked for")
		}
	}
}

// exchange sends n commands, and returns the last of their replies.
func (w *wire) exchange(commands []byte, n int) (reply []byte, err error) {
	_ = w.conn.SetDeadline(time.Now().Add(w.timeout))
	defer func() { _ = w.conn.SetDeadline(time.Time{}) }()
	if _, err := w.conn.Write(commands); err != nil {
		return nil, err
	}
	for range n {
		var ok bool
		if reply, ok = <-w.replies; !ok {
			return nil, w.err
		}
	}
	return reply, nil
}

func (w *wire) close() {
	w.conn.Close()
	<-w.ended
}
