package httpd

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node/pubopt"
	"github.com/millrace/millrace/pkg/protocol"
)

func binaryBatch(bodies ...string) string {
	batch := binary.BigEndian.AppendUint32(nil, uint32(len(bodies)))
	for _, body := range bodies {
		batch = protocol.AppendSized(batch, body)
	}
	return string(batch)
}

func TestPublishForms(t *testing.T) {
	for _, tc := range []struct {
		name, line, body string
		want             []string
	}{
		{"one message", "/pub?topic=t", "a\nb", []string{"a\nb"}},
		{"bytes that are not text", "/pub?topic=t", "\xff\x00", []string{"\xff\x00"}},
		{"the first value wins and strangers are ignored", "/pub?topic=t&topic=u&defer=0&defer=x&_=1", "a", []string{"a"}},
		{"lines", "/mpub?topic=t", "a\r\n\n\nb", []string{"a\r", "b"}},
		{"one line", "/mpub?topic=t&binary=false", "a\n", []string{"a"}},
		{"no lines", "/mpub?topic=t&binary=0", "\n", nil},
		{"binary", "/mpub?topic=t&binary=", binaryBatch("a\n", "b"), []string{"a\n", "b"}},
		{"JSON", "/mpub?topic=t&format=json", `[{"body":"a"},{"body_base64":"/w==","options":null}]`, []string{"a", "\xff"}},
		{"empty JSON", "/mpub?topic=t&format=json", ` [] `, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := newNode(t, setup{})
			if reply := n.want("POST "+tc.line, tc.body, 200); reply != "OK" {
				t.Errorf("reply = %q, want OK", reply)
			}
			n.messages("GET /topic/messages?topic=t", tc.want...)
		})
	}
}

func TestOptionsComeFromTopicParametersAndBatch(t *testing.T) {
	n := withChannel(t)
	n.want("POST /pub?topic=t%3Fkey%3Da%26h.x%3D1&key=b", "both", 200)
	n.want("POST /mpub?topic=t&format=json&key=query&h.x=1",
		`[{"body":"inherits"},{"body":"object","options":{"key":["a","b"],"h.n":7,"mandatory":true}},{"body":"query","options":"h.x=2"}]`, 200)
	got := n.messages("GET /topic/messages?topic=t", "both", "inherits", "object", "query")
	type headers = map[string][]string
	for i, want := range []envelope{
		{Keys: []string{"a", "b"}, Headers: headers{"x": {"1"}}},
		{Keys: []string{"query"}, Headers: headers{"x": {"1"}}},
		{Keys: []string{"a", "b"}, Headers: headers{"x": {"1"}, "n": {"7"}}},
		{Keys: []string{"query"}, Headers: headers{"x": {"2"}}},
	} {
		if !slices.Equal(got[i].Keys, want.Keys) || !reflect.DeepEqual(got[i].Headers, want.Headers) {
			t.Errorf("%s: got %v %v, want %v %v", *got[i].Body, got[i].Keys, got[i].Headers, want.Keys, want.Headers)
		}
	}
}

func TestIDsNameWhatWasStored(t *testing.T) {
	n := withChannel(t)
	batch := decode[stored](t, n.want("POST /mpub?topic=t%3Fids%3D1&dedup=d", "a\nb", 200, `"duplicate":false`))
	n.want("POST /mpub?topic=t&ids=1&dedup=d", "a\nb", 200, `"duplicate":true`)
	mixed := decode[stored](t, n.want("POST /mpub?topic=t&ids=1&format=json",
		`[{"body":"a","options":{"dedup":"d"}},{"body":"c"}]`, 200, `"duplicate":true`))
	n.want("POST /mpub?topic=t&ids=1", "", 200, `"ids":[]`)

	m := n.messages("GET /topic/messages?topic=t", "a", "b", "c")
	if got, want := slices.Concat(batch.IDs, mixed.IDs), []string{m[0].ID, m[1].ID, "", m[2].ID}; !slices.Equal(got, want) {
		t.Errorf("ids = %q, want %q", got, want)
	}
}

func TestCommitAndAbortIgnoreTheirBody(t *testing.T) {
	n := withChannel(t)
	n.want("POST /mpub?topic=t&prepare=keep", "a\nb", 200)
	n.want("POST /pub?topic=t&prepare=drop", "c", 200)
	n.messages("GET /channel/peek" + onC)
	n.want("POST /pub?topic=t&abort=drop", "", 200)
	n.want("POST /mpub?topic=t&commit=keep&binary=1", "not a batch", 200)
	n.messages("GET /channel/peek"+onC, "a", "b")
}

func TestConcurrentPublishesKeepTheirBodies(t *testing.T) {
	n := withChannel(t)
	var want []string
	var wg sync.WaitGroup
	for i := range 64 {
		body := fmt.Sprintf("%02d%s", i, strings.Repeat("x", i%testMsgSize/2))
		want = append(want, body)
		wg.Go(func() { n.serve(newRequest(t.Context(), "POST "+[]string{"/pub", "/mpub"}[i%2]+"?topic=t", body)) })
	}
	wg.Wait()
	var got []string
	for _, m := range decode[page](t, n.want("GET /topic/messages?topic=t", "", 200)).Messages {
		got = append(got, *m.Body)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("stored %q, want %q", got, want)
	}
}

func TestJSONBatchLimits(t *testing.T) {
	parse := func(count int, entry func(i int) string) error {
		entries := make([]string, count)
		for i := range entries {
			entries[i] = entry(i)
		}
		parser := batchParser{take: takeFreely, maxMsgSize: testMsgSize}
		batch, err := parser.parse([]byte("[" + strings.Join(entries, ",") + "]"))
		for _, p := range batch {
			if p.Options != nil && (p.Options.ToPattern == nil || !p.Options.Mandatory) {
				t.Fatalf("options = %+v, want a mandatory pattern", p.Options)
			}
		}
		return err
	}
	patterns := func(different int) func(int) string {
		return func(i int) string { return fmt.Sprintf(`{"body":"m","options":"to_re=c%d"}`, i%different) }
	}
	if err := parse(50, patterns(maxBatchPatterns)); err != nil {
		t.Errorf("patterns at the limit: %v", err)
	}
	if err := parse(50, patterns(maxBatchPatterns+1)); err == nil {
		t.Error("too many patterns were accepted")
	}
	if err := parse(maxBatchMessages+1, func(int) string { return `{"body":"m"}` }); err == nil {
		t.Error("too many messages were accepted")
	}
}

// FuzzBatch checks that what any of the three parsers accepts is safe to hand
// to the broker, which trusts it.
func FuzzBatch(f *testing.F) {
	for _, seed := range []string{
		"", "a\n\nb\r\n", binaryBatch("a", "bc"), "\x00\x00\x00\x01\xff\xff\xff\xff",
		`[{"body":"a","options":{"key":["k"],"defer":5,"to_re":"c"}},{"body_base64":"/w==","options":"to_re=c"}]`,
		`[null,{"options":{"":[]}}]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		wellFramed := func(framed []byte, count int, err error) {
			if err != nil {
				return
			}
			r := bytes.NewReader(framed)
			for range count {
				if m, err := protocol.ReadSized(r, testMsgSize); err != nil || len(m) == 0 {
					t.Fatalf("accepted the message %q: %v", m, err)
				}
			}
			if r.Len() > 0 {
				t.Fatalf("%d bytes follow %d messages", r.Len(), count)
			}
		}
		wellFramed(frameLines(nil, body, testMsgSize))
		wellFramed(checkBinary(body, testMsgSize, testBodySize))

		parser := batchParser{take: takeFreely, maxMsgSize: testMsgSize, limits: pubopt.Limits{MaxDefer: time.Hour}}
		batch, _ := parser.parse(body)
		for _, p := range batch {
			if p.Count != 1 || len(p.Body) == 0 || len(p.Body) > testMsgSize {
				t.Fatalf("accepted %+v", p)
			}
		}
	})
}

func takeFreely(int) error { return nil }

func TestMessagesOwnDelayReplacesTheBatchs(t *testing.T) {
	n := withChannel(t)
	n.want("POST /mpub?topic=t&format=json&defer=1h", `[{"body":"later"},{"body":"now","options":{"at":"2020-01-01T00:00:00Z"}}]`, 200)
	n.messages("GET /channel/peek"+onC, "now")
	n.messages("GET /channel/peek"+onC+"&state=deferred", "later")
}
