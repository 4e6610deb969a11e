package nsqd

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/datadir"
)

// everyFixture is what all fixtures hold for their consumers, without the ids.
const everyFixture = `
.. paused=true dead=false depth=1 staged=0
History paused=false dead=false depth=0 staged=0
  Reader paused=false
    "xxxxxxxxxxxx" (65536) at=946684801000000000 attempts=0 keys=[k]
    "last" (4) at=946684801000000000 attempts=0
archive paused=false dead=false depth=2 staged=0
events paused=false dead=false depth=0 staged=0
  copy paused=false
  europe paused=false
    "european" (8) at=946684801000000000 attempts=0 keys=[eu.paid]
expecting paused=false dead=false depth=0 staged=0
  c paused=false
harmed paused=false dead=false depth=0 staged=0
  c paused=false
    "before" (6) at=946684801000000000 attempts=0
    "after" (5) at=946684801000000000 attempts=0
imported paused=false dead=false depth=0 staged=0
  c paused=false
    "from NSQ" (8) at=7 attempts=3
killed paused=false dead=false depth=0 staged=0
  c paused=false
    "in flight" (9) at=946684804500000000 attempts=1
    "ready" (5) at=946684804500000000 attempts=0
orders paused=false dead=false depth=0 staged=0
  billing paused=true
    "tagged" (6) at=946684801000000000 attempts=0 keys=[k]
      millrace-corr: [7]
      millrace-reply-to: [replies]
      tenant: [acme]
    "joined" (6) at=946684801000000000 attempts=0
    "/wA=" (4) at=946684801000000000 attempts=0 keys=[binary]
    "straggler" (9) at=946684800000000000 attempts=1 due=2099-12-07
    "deferred" (8) at=946684801000000000 attempts=0 due=2099-12-07
  mail paused=false
    "redriven" (8) at=946684800000000000 attempts=0
    "joined" (6) at=946684801000000000 attempts=0
    "/wA=" (4) at=946684801000000000 attempts=0 keys=[binary]
    "deferred" (8) at=946684801000000000 attempts=0 due=2099-12-07
orders.mail.dead paused=false dead=true depth=0 staged=0
  held paused=false
    "dead" (4) at=946684800000000000 attempts=0
      millrace-attempts: [1]
      millrace-cause: [requeued]
      millrace-dead-at: [2000-01-01T00:00:00Z]
      millrace-origin-channel: [mail]
      millrace-origin-topic: [orders]
payments paused=false dead=false depth=0 staged=2
  books paused=false
    "deduplicated" (12) at=946684801000000000 attempts=0
    "late" (4) at=946684804600000000 attempts=0
provisional paused=false dead=false depth=0 staged=0
  c paused=false
    "unsynced" (8) at=946684803000000000 attempts=0
`

// onCopy returns the options of a node on a copy of a fixture.
func onCopy(t *testing.T, fixture string) Options {
	o := testOptions(t)
	if err := os.CopyFS(o.DataPath, os.DirFS(fixture)); err != nil {
		t.Fatal(err)
	}
	return o
}

// TestFormatV1 is what every later version owes to users of the first: neither
// testdata/v1 nor what is expected of it may ever change.
func TestFormatV1(t *testing.T) { v1.check(t) }

var v1 = fixture{dir: "testdata/v1", oldID: "36bce435880ab10f", ids: `
	23000c1d47a7ef8e 23000c1d47a7ef8f 365ba70bcdc2a4e1 319eedd8cc7f520c 319eedd8cc7f520e 7ddc8eedf036e28d
	3c292e93039fd695 3c292e93039fd696 10e39d068e9579fe 10e39d068e9579ff 10e39d068e957a00 10e39d068e9579f8
	10e39d068e9579fd 10e39d068e9579fc 10e39d068e9579ff 10e39d068e957a00 10e39d068e9579fd 527e74fc293dec0c
	10e39d068e9579fa 36bce435880ab111 36bce435880ab112 29bca7540dc2ef38`}

// A fixture is what [TestMakeFixture] once wrote.
type fixture struct {
	dir string
	// more lists the topics that it has beyond [everyFixture].
	more string
	// ids has those of the listed messages, in order. A dead letter's origin follows its own.
	ids string
	// oldID is that of the message with the dedup id "old".
	oldID string
}

// check starts a node on a copy of the fixture, and returns it and its data path.
func (f fixture) check(t *testing.T) (*testNode, string) {
	t.Parallel()
	o := onCopy(t, f.dir)
	report, err := datadir.Verify(t.Context(), o.DataPath)
	if err != nil || len(report.Damage) != 1 || report.Damage[0].Topic != "harmed" {
		t.Fatalf("Verify: got %+v, %v; want only the record that was harmed on purpose", report.Damage, err)
	}
	n := start(t, o)
	listing, ids := n.contents()
	if want := everyFixture + strings.TrimPrefix(f.more, "\n"); listing != want {
		t.Fatalf("got:%s\nwant:%s", listing, want)
	} else if !slices.Equal(ids, strings.Fields(f.ids)) {
		t.Fatalf("got the ids %v, want:%s", ids, f.ids)
	}

	n.expect("GET /drain", 200, `"draining":true,"handover":false,"exit":false`)
	n.expect("DELETE /drain", 200, `"draining":false`)
	n.expect("GET /policy?topic=orders&channel=mail", 200, `"max_attempts":{"value":1,"source":"cluster"`)
	n.expect("GET /policy?topic=deleted", 200, `"paused":{"value":false`)

	// Ids outlive the segments that held their messages.
	n.expect("POST /pub?topic=payments&ids=1&dedup=old again", 200, `{"ids":["`+f.oldID+`"],"duplicate":true}`)
	n.expect("POST /pub?topic=payments&ids=1&dedup=new again", 200, `"duplicate":true`)
	n.expect("POST /pub?topic=payments&ids=1&commit=committed", 200, `"duplicate":true`)
	n.expect("POST /pub?topic=payments&ids=1&commit=late", 200, `"duplicate":true`)
	n.expect("POST /pub?topic=payments&commit=aborted", 404, "NO_TRANSACTION")
	n.expect("POST /pub?topic=payments&commit=staged", 200, "OK")
	n.expect("GET /topic/messages?topic=payments", 200, `"keys":["k"],"headers":{},"body":"staged 2"`)

	n.expect("GET /topic/messages?topic=History&limit=1", 200, `"body":"first"`)
	n.expect("GET /topic/messages?topic=archive", 200, `"body":"american"`)
	n.expect("GET /topic/messages?topic=..&limit=1", 200, `"body":"held back"`)
	n.expect("POST /channel/redrive?topic=orders&channel=mail", 200, `"redriven":1`)
	n.expect("POST /channel/pull?topic=imported&channel=c&wait=30s", 200, `"timestamp":7,"attempts":4`)
	n.expect("GET /topic/find?topic=History&key=k&limit=1", 200, `"body":"first"`)
	return n, o.DataPath
}

func (n *testNode) callJSON(request string, into any) {
	n.t.Helper()
	status, body := n.call(request)
	if err := json.Unmarshal([]byte(body), into); err != nil || status != http.StatusOK {
		n.t.Fatalf("%s: %d %s: %v", request, status, body, err)
	}
}

// contents lists the topics, their channels, and those channels' messages, and
// apart from that the ids, which differ from one fixture to the next.
func (n *testNode) contents() (listing string, ids []string) {
	n.t.Helper()
	var all struct {
		Topics []struct {
			Name         string `json:"topic_name"`
			Paused, Dead bool
			Depth        int
			Staged       int `json:"staged_count"`
			Channels     []struct {
				Name   string `json:"channel_name"`
				Paused bool
			}
		}
	}
	n.callJSON("GET /stats?format=json", &all)
	const originID = "millrace-origin-id"
	var b strings.Builder
	for _, t := range all.Topics {
		fmt.Fprintf(&b, "\n%s paused=%t dead=%t depth=%d staged=%d", t.Name, t.Paused, t.Dead, t.Depth, t.Staged)
		for _, c := range t.Channels {
			fmt.Fprintf(&b, "\n  %s paused=%t", c.Name, c.Paused)
			for _, state := range []string{"ready", "deferred"} {
				var peeked struct{ Messages []peekedMessage }
				n.callJSON(fmt.Sprintf("GET /channel/peek?topic=%s&channel=%s&state=%s", t.Name, c.Name, state), &peeked)
				for _, m := range peeked.Messages {
					ids = append(append(ids, m.ID), m.Headers[originID]...)
					delete(m.Headers, originID)
					fmt.Fprint(&b, "\n    ", m)
				}
			}
		}
	}
	return b.String() + "\n", ids
}

type peekedMessage struct {
	ID, Body       string
	Priority       string
	Base64         string `json:"body_base64"`
	Timestamp, Due int64
	Attempts       int
	Keys           []string
	Headers        map[string][]string
}

func (m peekedMessage) String() string {
	body := m.Body + m.Base64
	s := fmt.Sprintf("%.12q (%d) at=%d attempts=%d", body, len(body), m.Timestamp, m.Attempts)
	if m.Due != 0 {
		s += " due=" + time.Unix(0, m.Due).UTC().Round(time.Hour).Format(time.DateOnly)
	}
	if m.Priority != "" {
		s += " priority=" + m.Priority
	}
	if len(m.Keys) > 0 {
		s += fmt.Sprint(" keys=", m.Keys)
	}
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		s += fmt.Sprintf("\n      %s: %s", name, m.Headers[name])
	}
	return s
}
