package httpapi

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func listen(t *testing.T, network, address string) net.Listener {
	t.Helper()
	l, err := net.Listen(network, address)
	if err != nil {
		t.Skipf("this machine cannot listen there: %v", err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

func connect(t *testing.T, l net.Listener) (client, server net.Conn) {
	t.Helper()
	client, err := net.Dial(l.Addr().Network(), l.Addr().String())
	if err == nil {
		server, err = l.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func TestPeerOwner(t *testing.T) {
	for network, address := range map[string]string{"tcp4": "127.0.0.1:0", "tcp6": "[::1]:0", "unix": filepath.Join(t.TempDir(), "s")} {
		t.Run(network, func(t *testing.T) {
			_, server := connect(t, listen(t, network, address))
			if uid, err := peerOwner(server); uid != os.Geteuid() || err != nil {
				t.Errorf("got user %d, %v; want %d", uid, err, os.Geteuid())
			}
		})
	}
}

func TestAClosedSocketIsNotTakenForRoots(t *testing.T) {
	client, server := connect(t, listen(t, "tcp", "127.0.0.1:0"))
	client.Close()
	if uid, err := peerOwner(server); !errors.Is(err, errSocketClosed) {
		t.Errorf("got user %d, %v", uid, err)
	}
}

func TestAListenerDoesNotStandInForTheCaller(t *testing.T) {
	addr := listen(t, "tcp", "127.0.0.1:0").Addr().(*net.TCPAddr).AddrPort()
	if uid, err := tcpOwner(addr, addr); !errors.Is(err, errSocketClosed) {
		t.Errorf("got user %d, %v", uid, err)
	}
}

func TestAnotherUserOfThisMachineIsNotLocal(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make a socket for another user")
	}
	l, rt := listen(t, "tcp", "127.0.0.1:0"), NewRouter(nil, nil)
	rt.Handle(http.MethodGet, "/", Browse, func(w http.ResponseWriter, _ *Request) error { return Text(w, "bodies") })
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { _ = Serve(ctx, l, rt, ServerOptions{}) })

	for uid, want := range map[int]string{0: "bodies", 33: "came from user 33"} {
		// A socket belongs to the file system user of the thread that makes it.
		runtime.LockOSThread()
		_ = unix.Setfsuid(uid)
		conn, err := net.Dial("tcp", l.Addr().String())
		_ = unix.Setfsuid(0)
		runtime.UnlockOSThread()
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
		if reply, _ := io.ReadAll(conn); !strings.Contains(string(reply), want) {
			t.Errorf("user %d got %s", uid, reply)
		}
		conn.Close()
	}
}
