package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

func TestTopic(t *testing.T) {
	for _, tc := range []struct {
		name, topic string
		options     Options
		want        string
	}{
		{"plain stays plain", "t#ephemeral", Options{Keys: []string{}, Defer: -1}, "t#ephemeral"},
		{"keys keep their order", "t", Options{Keys: []string{"b", "a"}}, "t?key=b&key=a"},
		{"values stay text", "t", Options{Dedup: "a b\n&to=c"}, "t?dedup=a+b%0A%26to%3Dc"},
		{"header names stay text", "t", Options{Headers: map[string][]string{"a=b": {"", "x"}}}, "t?h.a%3Db=&h.a%3Db=x"},
		{"names stay text", "t?to=c\nNOP", Options{}, "t%3Fto%3Dc%0ANOP"},
		{"a delay is never shortened", "t", Options{Defer: time.Millisecond + 1}, "t?defer=2"},
		{"a time", "t", Options{At: time.Unix(1, 5).In(time.FixedZone("", 3600))}, "t?at=1970-01-01T00%3A00%3A01.000000005Z"},
		{"a whole delay", "t", Options{Defer: time.Second}, "t?defer=1000"},
		{"priority", "t", Options{Priority: protocol.PriorityLow}, "t?priority=low"},
		{"routing", "t", Options{To: []string{"c#ephemeral"}, ToPattern: "^a+", Mandatory: true}, "t?mandatory=1&to=c%23ephemeral&to_re=%5Ea%2B"},
		{"staging", "t", Options{Prepare: "p", Commit: "c", Abort: "a"}, "t?abort=a&commit=c&prepare=p"},
		{"replies", "t", Options{ReplyTo: "r", Corr: "c", Reply: nsq.MessageID([]byte("0123456789abcdef"))}, "t?corr=c&reply=0123456789abcdef&reply_to=r"},
	} {
		if got := tc.options.Topic(tc.topic); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestHandlerWithoutAWholePrefix(t *testing.T) {
	var got []string
	h := HandlerFunc(func(m *Message) error {
		got = append(got, string(m.Body)+m.Header("absent"))
		return nil
	})
	if err := h.HandleMessage(&nsq.Message{Body: []byte("bare")}); err != nil {
		t.Errorf("a bare body: %v", err)
	}
	if err := h.HandleMessage(&nsq.Message{Body: []byte("\xffMR\x01\x00\x00\x00\x09seq")}); err == nil {
		t.Error("a cut prefix gave no error")
	}
	if len(got) != 1 || got[0] != "bare" {
		t.Errorf("handled %q, want only the bare body", got)
	}
}

func TestNodeRefusals(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cret" {
			http.Error(w, "<html>", http.StatusBadGateway)
			return
		}
		http.Error(w, `{"message":"TIMEOUT","detail":"no reply came"}`, http.StatusGatewayTimeout)
	}))
	defer server.Close()

	_, err := Node{URL: server.URL + "/", Token: "s3cret"}.Request(t.Context(), "t", Options{}, []byte("x"))
	if !errors.Is(err, context.DeadlineExceeded) || err.Error() != "client: /request: 504 TIMEOUT: no reply came" {
		t.Errorf("a request with no reply: %v", err)
	}
	m := &nsq.Message{}
	err = Node{URL: server.URL}.Finish(t.Context(), "t", "c", m)
	if e, ok := errors.AsType[*Error](err); !ok || *e != (Error{Status: 502, Code: "Bad Gateway"}) || m.HasResponded() {
		t.Errorf("a finish that a proxy refused: %v; responded: %v", err, m.HasResponded())
	}
}

func TestDocumentedHashVectors(t *testing.T) {
	page, err := os.ReadFile("../../docs/client.md")
	if err != nil {
		t.Fatal(err)
	}
	members := []*member{
		{address: "10.0.0.1:4150", listing: listing{Weight: 1}},
		{address: "10.0.0.2:4150", listing: listing{Weight: 1}},
		{address: "q3.example.net:4150", listing: listing{Weight: 3}},
	}
	rows := regexp.MustCompile("(?m)^\\| `(.+)` \\| ([0-9.| ]+) \\| `(.+)` \\|$").FindAllStringSubmatch(string(page), -1)
	if len(rows) < 5 {
		t.Fatalf("found %d vectors", len(rows))
	}
	for _, row := range rows {
		var scores []string
		for _, m := range members {
			scores = append(scores, fmt.Sprintf("%.6f", score(m.address, m.Weight, row[1])))
		}
		if got, winner := strings.Join(scores, " | "), byKey(members, row[1]).address; got != row[2] || winner != row[3] {
			t.Errorf("got %s and %s, want %s", got, winner, row[0])
		}
	}

	won := map[*member]int64{}
	for key := range 5000 {
		won[byKey(members, fmt.Sprint(key))]++
	}
	for _, m := range members {
		if off := won[m] - 1000*m.Weight; off < -100 || off > 100 {
			t.Errorf("%s, of weight %d, won %d of 5000 keys", m.address, m.Weight, won[m])
		}
	}
}
