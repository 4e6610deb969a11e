package cluster

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

func testKey(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }

func keyLines(keys ...byte) string {
	var text string
	for _, b := range keys {
		text += base64.StdEncoding.EncodeToString(testKey(b)) + "\n"
	}
	return text
}

func TestParseKeys(t *testing.T) {
	keys, err := parseKeys("\ufeff# keys\r\n\r\n" + strings.ReplaceAll(keyLines(1, 2), "\n", " \r\n"))
	if err != nil || len(keys) != 2 || !bytes.Equal(keys[0], testKey(1)) {
		t.Errorf("got %v, %v", keys, err)
	}
	for text, want := range map[string]string{
		"# none\n":                             "no key",
		keyLines(1) + "c2hvcnQ=":               "line 2",
		strings.Repeat(keyLines(1), maxKeys+1): "more than 16",
	} {
		if _, err := parseKeys(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: err = %v, want %q", text, err, want)
		}
	}
}

func TestAddresses(t *testing.T) {
	for _, tc := range []struct {
		o    Options
		want string
	}{
		{Options{TCPAddress: "127.0.0.1:4150"}, "127.0.0.1:5150"},
		{Options{TCPAddress: "[::1]:0"}, "[::1]:0"},
		{Options{TCPAddress: "/run/nsqd.sock"}, "0.0.0.0:5150"},
		{Options{Role: Lookupd}, "0.0.0.0:5160"},
		{Options{TCPAddress: ":65000"}, ""},
	} {
		if got, err := tc.o.bindAddress(); got != tc.want || (err == nil) != (got != "") {
			t.Errorf("beside %q: got %q, %v; want %q", tc.o.TCPAddress, got, err, tc.want)
		}
	}
	for given, want := range map[string]string{
		"":            "127.0.0.2:5150",
		"127.0.0.3":   "127.0.0.3:5150",
		"127.0.0.3:9": "127.0.0.3:9",
		"[::1]":       "[::1]:5150",
	} {
		o := Options{Node: testNode("127.0.0.2"), Gossip: Gossip{AdvertiseAddress: given}}
		if got, err := o.advertiseAddress(netip.MustParseAddrPort("0.0.0.0:5150")); err != nil || got.String() != want {
			t.Errorf("advertising %q: got %v, %v; want %s", given, got, err, want)
		}
	}
}

// FuzzInput gives the same bytes to every reader of outside input.
func FuzzInput(f *testing.F) {
	const (
		hold = `[{"o":2,"p":{"role":"nsqd","node":{"tcp_port":1}}},{"t":"t","at":5},{"t":"t","c":"c","at":6}]`
		rule = `[{"k":3,"t":"*","at":1,"v":"{\"paused\":true}"}]`
	)
	f.Add([]byte(`{"member":"p-1","version":3,"digest":{},"changes":` + hold + `}`))
	f.Add([]byte(`{"member":"p-1","version":2,"changes":[{"o":4},{"o":3,"n":9}]}`))
	f.Add([]byte(`{"updates":[{"member":"p-1","to":9,"changes":` + hold + `}],"entries":` + rule + `}`))
	f.Add([]byte(`{"identity":"i","held":[["t",""]],"entries":` + rule + `}`))
	f.Add(encode(view.Request{Versions: map[string]uint64{"p-1": 1}, Sums: make([]uint64, 1000)}))
	f.Add([]byte(keyLines(1)))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := New(Options{Role: NSQD, Saved: b})
		if err != nil {
			m, _ = New(Options{Role: NSQD})
		}
		defer m.Close()
		m.addPeer("p-1", "127.0.0.1:1") // never contacted: m is not started
		m.receivePacket(b)
		var reply syncReply
		if json.Unmarshal(b, &reply) == nil {
			m.mergeReply(reply)
		}
		_, _ = m.serveSync(context.Background(), b)
		_, _ = parseKeys(string(b))

		for _, topic := range m.Topics() {
			channels, _, _ := m.Lookup(topic)
			for _, channel := range append(channels, "") {
				if view.CheckNames(topic, channel) != nil {
					t.Errorf("%q/%q is listed", topic, channel)
				}
			}
		}
		rebuilt := view.New("r-1", view.Profile{}, time.Now())
		if rebuilt.Restore(m.view.Entries(), time.Now()); !slices.Equal(rebuilt.Sums(), m.view.Sums()) {
			t.Error("the digest does not match the entries")
		}
	})
}
