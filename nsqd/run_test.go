package nsqd

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/edge/metrics"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

// Each package tests the classes of its own routes. This looks at them all
// together, so that no new one is open by accident.
func TestOnlyTheseRoutesNeedNoToken(t *testing.T) {
	t.Parallel()
	open := []string{"/ping", "/ready", "/info", "/stats", "/access", "/metrics", "/drain", "/lookup", "/topics", "/channels", "/nodes", "/members", "/volumes", "/policy"}
	o := testOptions(t)
	o.TokenFile = writeFile(t, filepath.Join(t.TempDir(), "tokens"), "ops admin token")
	n := start(t, o)
	b := n.broker.Load()
	router, _ := n.routes(b, &stats.Source{Broker: b}, metrics.New(), new(httpapi.Denials))
	for _, route := range router.Routes() {
		status, _ := n.call(route.Method + " " + route.Path)
		if wantOpen := route.Method == http.MethodGet && slices.Contains(open, route.Path); wantOpen == (status == http.StatusUnauthorized) {
			t.Errorf("%s %s: got %d", route.Method, route.Path, status)
		}
	}
}

// stuckLookupd takes registrations, and never says which channels a topic has.
// The channel is closed once it has been asked.
func stuckLookupd(t *testing.T) (address string, asked chan struct{}) {
	asked = make(chan struct{})
	report := sync.OnceFunc(func() { close(asked) })
	api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		report()
		<-r.Context().Done()
	}))
	t.Cleanup(api.Close)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	self, _ := json.Marshal(protocol.PeerInfo{BroadcastAddress: "127.0.0.1", TCPPort: portOf(l, 0), HTTPPort: portOf(api.Listener, 0), Version: "1.3.0"})

	serve := func(conn net.Conn) {
		defer conn.Close()
		for r := bufio.NewReader(conn); ; {
			line, err := r.ReadString('\n')
			if err != nil {
				return
			}
			reply := []byte(protocol.OK)
			if strings.Contains(line, "IDENTIFY") {
				_, _ = protocol.ReadSized(r, 1<<10)
				reply = self
			}
			_, _ = conn.Write(protocol.AppendSized(nil, reply))
		}
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go serve(conn)
		}
	}()
	return l.Addr().String(), asked
}

func TestAStuckLookupdDoesNotHoldUpAStop(t *testing.T) {
	t.Parallel()
	address, asked := stuckLookupd(t)
	o := testOptions(t)
	o.LookupdAddresses, o.HTTPClientRequestTimeout = []string{address}, 2*patience
	n := start(t, o)
	producer, err := net.Dial("tcp", n.TCPAddr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()

	// A lookupd is asked only once it is connected, so keep making topics.
	command, giveUp := []byte(protocol.MagicV2), time.After(patience)
	for i, stuck := 0, false; !stuck; i++ {
		if _, err := producer.Write(protocol.AppendSized(fmt.Appendf(command, "PUB t%d\n", i), "body")); err != nil {
			t.Fatal(err)
		}
		command = nil
		select {
		case <-asked:
			stuck = true
		case <-time.After(200 * time.Millisecond):
		case <-giveUp:
			t.Fatal("the lookupd was never asked")
		}
	}

	stopped := make(chan struct{})
	go func() { n.stop(); close(stopped) }()
	select {
	case <-stopped:
	case <-time.After(patience):
		t.Fatal("the daemon is still running")
	}
}
