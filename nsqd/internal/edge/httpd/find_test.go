package httpd

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

const findInT = "GET /topic/find?topic=t&"

func TestFindFilters(t *testing.T) {
	n := withChannel(t, "plain")
	id := decode[stored](t, n.want("POST /pub?topic=t&key=a&key=b&h.tenant=acme&h.tenant=beta&ids=1", "one", 200)).IDs[0]
	n.want("POST /mpub?topic=t&key=b&dedup=d&h.tenant=zed&h.empty=", "two\nthree", 200)
	n.want("POST /pub?topic=t&key=ab", "\xffour", 200)
	for query, bodies := range map[string][]string{
		"id=" + id:                      {"one"},
		"id=" + id + "&key=a":           {"one"},
		"id=" + id + "&key=ab":          nil,
		"id=0123456789abcdef":           nil,
		"key=a":                         {"one"},
		"key=b":                         {"one", "two", "three"},
		"key=B":                         nil,
		"key=b&contains=t":              {"two", "three"},
		"key=b&from=seq:4":              {"three"},
		"dedup=d":                       {"two", "three"},
		"h.tenant=beta":                 {"one"},
		"h.tenant=beta&h.tenant=zed":    {"one", "two", "three"},
		"h.tenant=beta&h.empty=":        nil,
		"h.empty=":                      {"two", "three"},
		"contains=%ff":                  {"\xffour"},
		"contains=lai&from=time:-1h":    {"plain"},
		"contains=lai&from=newest":      nil,
		"contains=e&limit=2&from=seq:3": {"three"},
	} {
		n.messages(findInT+query, bodies...)
	}
	n.want(findInT+"key=b&limit=2", "", 200, `"next":"seq:4"`)
	if p := decode[page](t, n.want(findInT+"key=b&limit=3", "", 200)); p.Next != "" {
		t.Errorf("a search that has come to the end goes on at %q", p.Next)
	}
}

func TestFindSaysWhereAMessageStands(t *testing.T) {
	n := newNode(t, setup{})
	n.setPolicies([3]string{"t", "other", `{"bind":["x"]}`})
	n.want("POST /topic/create?topic=t", "", 200)
	n.want("POST /channel/create"+onC, "", 200)
	for _, body := range []string{"finished", "in_flight", "ready"} {
		n.want("POST /pub?topic=t&key=k", body, 200)
	}
	n.want("POST /pub?topic=t&key=k&defer=60000", "deferred", 200)
	pulled := n.messages("POST /channel/pull"+onC+"&max=2", "finished", "in_flight")
	n.want("POST /channel/fin"+onC+"&receipt="+pulled[0].Receipt, "", 200)
	n.want("POST /topic/pause?topic=t", "", 200)
	n.want("POST /pub?topic=t&key=k", "ready", 200)
	n.want("POST /pub?topic=t&key=k&defer=60000", "deferred", 200)

	for _, m := range n.messages(findInT+"key=k", "finished", "in_flight", "ready", "deferred", "ready", "deferred") {
		c := m.Channels["c"]
		held, waits := c.State == broker.IsInFlight, c.State == broker.IsDeferred
		if string(c.State) != *m.Body || held != (c.Holder == "127.0.0.1:1234") || held != (c.Deadline > m.Timestamp) ||
			held != (c.Attempts == 1) || waits != (c.Due > m.Timestamp) {
			t.Errorf("message %d should be %s, and is %+v", m.Seq, *m.Body, c)
		}
		if other := m.Channels["other"]; other != (standing{State: broker.IsNotRouted}) || len(m.Channels) != 2 {
			t.Errorf("message %d has the channels %+v", m.Seq, m.Channels)
		}
	}
	if reply := n.want("GET /topic/messages?topic=t", "", 200); strings.Contains(reply, "channels") {
		t.Errorf("a plain read has channels: %s", reply)
	}
}

func TestScanIsBounded(t *testing.T) {
	n := withChannel(t)
	n.MaxMsgSize = 1 << 20
	filler := strings.Repeat(".", 1<<20)
	for range 65 {
		n.want("POST /pub?topic=t", filler, 200)
	}
	n.want("POST /pub?topic=t", "needle", 200)
	n.want(findInT+"contains=needle", "", 200, `{"messages":[],"next":"seq:65"}`)
	n.messages(findInT+"contains=needle&from=seq:65", "needle")
}
