package cluster

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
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
	hold := []change{{Op: opProfile, Profile: &profile{Role: NSQD, Node: testNode("p")}}, {Topic: "t", Stamp: 5}, {Topic: "t", Channel: "c", Stamp: 6}}
	rule := entry{Kind: kindPolicy, Topic: "*", Stamp: 1, Value: `{"paused":true}`}
	f.Add(encode(packet{Member: "p-1", Version: 3, Changes: hold, Digest: &digest{}}))
	f.Add(encode(packet{Member: "p-1", Version: 2, Changes: []change{{Op: opEntry}, {Op: opClose, Slot: 9}}}))
	f.Add(encode(syncReply{Updates: []update{{Member: "p-1", To: 9, Changes: hold}}, Entries: []entry{rule}}))
	f.Add(encode(state{Identity: "i", Entries: []entry{rule}, Held: []name{{"t"}}}))
	f.Add(encode(syncRequest{Versions: map[string]uint64{"p-1": 1}, Sums: make([]uint64, buckets+1)}))
	f.Add([]byte(keyLines(1)))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := New(Options{Role: NSQD, Saved: b})
		if err != nil {
			m, _ = New(Options{Role: NSQD})
		}
		defer m.Close()
		m.arrive("p-1", "127.0.0.1:1") // never contacted: m is not started
		m.receivePacket(b)
		var reply syncReply
		if json.Unmarshal(b, &reply) == nil {
			m.absorb(reply)
		}
		_, _ = m.serveSync(context.Background(), b)
		_, _ = parseKeys(string(b))

		for _, topic := range m.Topics() {
			channels, _, _ := m.Lookup(topic)
			for _, channel := range append(channels, "") {
				if !validPair(topic, channel) {
					t.Errorf("%q/%q is listed", topic, channel)
				}
			}
		}
		var sums [buckets]uint64
		for e := range m.view.table.all() {
			sums[e.bucket()] ^= e.hash()
		}
		if sums != m.view.table.sums {
			t.Error("the digest does not match the entries")
		}
	})
}
