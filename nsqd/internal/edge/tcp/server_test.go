package tcp

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// The EOF may arrive together with the data, and so without an event of its own.
func TestEOFBehindDataIsSeen(t *testing.T) {
	t.Parallel()
	n := startNode(t, nil)
	for range 50 {
		c := n.dial(t, pub("t", "x"))
		c.closeWrite()
		c.expect("OK")
		c.expectEOF()
	}
}

func TestInputOutlivesAFailedWrite(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	pipe, far := net.Pipe()
	far.Close()
	n.startConn(readFrom{pipe, strings.NewReader("  V2" + strings.Repeat(pub("t", strings.Repeat("x", 1000)), 100))})
	n.running.Wait()
	if got := n.stored(); got != 100 {
		t.Errorf("%d of 100 were stored", got)
	}
}

type readFrom struct {
	net.Conn
	input io.Reader
}

func (r readFrom) Read(p []byte) (int, error) { return r.input.Read(p) }

func TestCloseAnswersWhatItStores(t *testing.T) {
	t.Parallel()
	disk := faultfs.New()
	n := startNode(t, func(_ *Config, o *node.Options) { o.FS = disk })
	idle, busy := n.dial(t, pub("t", "x")), n.dial(t, pub("t", "x"), "PUB t\n")
	idle.expect("OK")
	busy.expect("OK")
	partial := n.dial(t, identify("{}"), "PUB t\n", size(9))
	partial.expect("OK")

	held, resume := context.WithCancel(t.Context())
	defer resume()
	var syncing atomic.Bool
	onLogSync(disk, func() error { syncing.Store(true); <-held.Done(); return nil })
	busy.send(sized("x"))
	eventually(t, "the publish is written", syncing.Load)
	go n.Close()
	idle.expectEOF()
	resume()
	busy.expect("OK")
	busy.expectEOF()
	if _, data, err := partial.readFrame(); err == nil {
		t.Errorf("a publish that was not stored got %q", data)
	}
}

func TestCloseOutwaitsNoConsumer(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, nil)
		n.dial(t, pub("t", "x")).expect("OK")
		n.dial(t, sub, "RDY 1\n").expect("OK") // and reads no further
		synctest.Wait()
		start := time.Now()
		n.Close()
		if took := time.Since(start); took != hurriedInterval {
			t.Errorf("Close took %v, want %v", took, hurriedInterval)
		}
	})
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(cfg *Config, _ *node.Options) { cfg.MaxConnections = 1 })
	first := n.dial(t, sub)
	first.expect("OK")
	second := n.connect(t)
	second.expect("E_INVALID too many connections")
	second.expectEOF()
	first.Close()
	second.Close()
	eventually(t, "both are gone", func() bool { return len(n.connections()) == 0 })
	n.dial(t, sub).expect("OK")
}

// A starvedListener is out of descriptors until a time, and then closed.
type starvedListener struct {
	net.Listener
	until   time.Time
	accepts int
}

func (l *starvedListener) Accept() (net.Conn, error) {
	if l.accepts++; time.Now().Before(l.until) {
		return nil, syscall.EMFILE
	}
	return nil, net.ErrClosed
}

func (*starvedListener) Close() error { return nil }

func TestAcceptBacksOff(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		l := &starvedListener{until: time.Now().Add(time.Minute)}
		if err := New(DefaultConfig()).Serve(l); !errors.Is(err, net.ErrClosed) || l.accepts < 60 || l.accepts > 70 {
			t.Errorf("Serve = %v after %d accepts; want about one a second until the listener closes", err, l.accepts)
		}
	})
}
