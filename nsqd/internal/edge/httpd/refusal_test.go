package httpd

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/millrace/millrace/pkg/httpapi"
)

func TestBadInputChangesNothing(t *testing.T) {
	n := withChannel(t, "first")
	big := strings.Repeat("x", testMsgSize+1)
	const anID = "0000000000000001"
	for _, tc := range []struct {
		line, body string
		status     int
		code       string
		detail     string // a part of it
	}{
		{"GET /nowhere", "", 404, "NOT_FOUND", ""},
		{"GET /pub?topic=t", "", 405, "METHOD_NOT_ALLOWED", ""},
		{"POST /pub?topic=%zz", "m", 400, "INVALID_REQUEST", "query"},

		{"POST /pub", big, 413, "MSG_TOO_BIG", "64"},
		{"POST /pub", "", 400, "MSG_EMPTY", ""},
		{"POST /pub", "m", 400, "MISSING_ARG_TOPIC", ""},
		{"POST /pub?topic=", "m", 400, "INVALID_TOPIC", "topic"},
		{"POST /pub?topic=a%20b", "m", 400, "INVALID_TOPIC", "a-z"},
		{"POST /pub?topic=t&defer=", "m", 400, "INVALID_DEFER", "defer"},
		{"POST /pub?topic=t&defer=-1", "m", 400, "INVALID_DEFER", "3600000"},
		{"POST /pub?topic=t&defer=3600001", "m", 400, "INVALID_DEFER", "3600000"},
		{"POST /pub?topic=new%3Fkye%3D1", "m", 400, "BAD_OPTION", "kye"},
		{"POST /pub?topic=new&ids=perhaps", "m", 400, "BAD_OPTION", "ids"},
		{"POST /pub?topic=new&h.millrace-origin=x", "m", 400, "BAD_OPTION", "millrace-"},
		{"POST /pub?topic=new%3Fdedup%3Da&dedup=b", "m", 400, "BAD_OPTION", "dedup"},
		{"POST /pub?topic=t&to=nobody", "m", 404, "NO_ROUTE", ""},
		{"POST /pub?topic=t&commit=never", "", 404, "NO_TRANSACTION", ""},
		{"POST /pub?topic=t&reply=" + anID, "m", 404, "NO_REQUEST", ""},

		{"POST /mpub", strings.Repeat("x\n", testBodySize), 413, "BODY_TOO_BIG", "1024"},
		{"POST /mpub", "m", 400, "MISSING_ARG_TOPIC", ""},
		{"POST /mpub?topic=t", "m\n" + big, 413, "MSG_TOO_BIG", "message 2"},
		{"POST /mpub?topic=t&binary", "", 413, "BAD_BODY", "count"},
		{"POST /mpub?topic=t&binary=true", "\x00\x00\x00\x00", 413, "BAD_BODY", "count"},
		{"POST /mpub?topic=t&binary=true", "\xff\xff\xff\xff", 413, "BAD_BODY", "count"},
		{"POST /mpub?topic=t&binary=true", binaryBatch("a") + "?", 413, "BAD_BODY", "follow"},
		{"POST /mpub?topic=t&binary=true", binaryBatch("a", ""), 413, "BAD_MESSAGE", "message 2"},
		{"POST /mpub?topic=t&binary=true", binaryBatch("a", big), 413, "BAD_MESSAGE", "message 2"},
		{"POST /mpub?topic=t&binary=true", binaryBatch("a", "bc")[:14], 413, "BAD_MESSAGE", "inside"},
		{"POST /mpub?topic=t&binary=true", binaryBatch("a", "bc")[:10], 413, "BAD_MESSAGE", "before"},

		{"POST /mpub?topic=new&format=json&dedup=a", `[]`, 400, "BAD_OPTION", "dedup"},
		{"POST /mpub?topic=new&format=json", `{"body":"m"}`, 400, "INVALID_BODY", "list"},
		{"POST /mpub?topic=new&format=json", `[{"body":"m"}`, 400, "INVALID_BODY", "closed"},
		{"POST /mpub?topic=new&format=json", `[{"body":"m"}][]`, 400, "INVALID_BODY", "follows"},
		{"POST /mpub?topic=new&format=json", "[{\"body\":\"\xff\"}]", 400, "INVALID_BODY", "body_base64"},
		{"POST /mpub?topic=new&format=json", `[{"body":"m"},{"bdoy":"m"}]`, 400, "INVALID_BODY", "bdoy"},
		{"POST /mpub?topic=new&format=json", `[{"body":"m","body_base64":"bQ=="}]`, 400, "INVALID_BODY", "both"},
		{"POST /mpub?topic=new&format=json", `[{"body":"m"},{}]`, 400, "MSG_EMPTY", "message 2"},
		{"POST /mpub?topic=new&format=json", `[{"body":"` + big + `"}]`, 413, "MSG_TOO_BIG", "message 1"},
		{"POST /mpub?topic=new&format=json", `[{"body":"m","options":{"key":{}}}]`, 400, "BAD_OPTION", "key"},
		{"POST /mpub?topic=new&format=json", `[{"body":"m","options":"prepare=p"}]`, 400, "BAD_OPTION", "prepare"},
		{"POST /mpub?topic=t&format=json", `[{"body":"m"},{"body":"m","options":{"to":"nobody"}}]`, 404, "NO_ROUTE", ""},

		{"POST /request?topic=new", "", 400, "MSG_EMPTY", ""},
		{"POST /request?topic=new&timeout=0s", "m", 400, "INVALID_ARG_TIMEOUT", "5m"},
		{"POST /request?topic=new&timeout=1h", "m", 400, "INVALID_ARG_TIMEOUT", "5m"},
		{"POST /request?topic=new&reply_to=t", "m", 400, "BAD_OPTION", "reply_to"},

		{"POST /topic/create", "", 400, "MISSING_ARG_TOPIC", ""},
		{"POST /topic/create?topic=!", "", 400, "INVALID_TOPIC", ""},
		{"POST /topic/empty?topic=!", "", 400, "INVALID_TOPIC", ""},
		{"POST /topic/empty?topic=new", "", 404, "TOPIC_NOT_FOUND", ""},
		{"POST /topic/delete?topic=!", "", 404, "TOPIC_NOT_FOUND", ""},
		{"POST /topic/pause?topic=!", "", 404, "TOPIC_NOT_FOUND", ""},
		{"POST /topic/unpause", "", 400, "MISSING_ARG_TOPIC", ""},
		{"POST /channel/create?topic=!", "", 400, "INVALID_ARG_TOPIC", ""},
		{"POST /channel/create?topic=t", "", 400, "MISSING_ARG_CHANNEL", ""},
		{"POST /channel/create?topic=t&channel=", "", 400, "INVALID_ARG_CHANNEL", ""},
		{"POST /channel/create?topic=new&channel=c", "", 404, "TOPIC_NOT_FOUND", ""},
		{"POST /channel/delete?topic=t&channel=new", "", 404, "CHANNEL_NOT_FOUND", ""},
		{"POST /channel/pause?topic=t&channel=new", "", 404, "CHANNEL_NOT_FOUND", ""},

		{"POST /channel/pull?topic=new&channel=c&max=0", "", 400, "INVALID_ARG_MAX", "1 to 10000"},
		{"POST /channel/pull?topic=new&channel=c&wait=10", "", 400, "INVALID_ARG_WAIT", "10s"},
		{"POST /channel/fin" + onC, "", 400, "MISSING_ARG_RECEIPT", "upto"},
		{"POST /channel/fin" + onC + "&receipt=x", "", 400, "INVALID_ARG_RECEIPT", ""},
		{"POST /channel/fin" + onC + "&id=1", "", 400, "INVALID_ARG_ID", "hex"},
		{"POST /channel/fin" + onC + "&upto=end", "", 400, "INVALID_ARG_UPTO", "newest"},
		{"POST /channel/fin" + onC + "&upto=newest&id=" + anID, "", 400, "INVALID_REQUEST", "upto"},
		{"POST /channel/fin" + onC + "&upto=newest&reply=1", "m", 400, "INVALID_REQUEST", "reply"},
		{"POST /channel/fin" + onC + "&reply=1&id=" + anID, "", 400, "MSG_EMPTY", ""},
		{"POST /channel/req" + onC, "", 400, "MISSING_ARG_RECEIPT", "pull"},
		{"POST /channel/req" + onC + "&receipt=x&delay=2h", "", 400, "INVALID_ARG_DELAY", "1h"},
		{"POST /channel/touch" + onC + "&receipt=", "", 400, "INVALID_ARG_RECEIPT", ""},
		{"GET /channel/peek" + onC + "&state=dead", "", 400, "INVALID_ARG_STATE", "in_flight"},
		{"GET /channel/peek" + onC + "&limit=10001", "", 400, "INVALID_ARG_LIMIT", "10000"},
		{"GET /topic/messages?topic=t&from=1", "", 400, "INVALID_ARG_FROM", "seq:N"},
		{"GET /topic/find?topic=t&kye=k", "", 400, "MISSING_ARG_FILTER", "key"},
		{"GET /topic/find?topic=t&key=", "", 400, "INVALID_ARG_KEY", "a value"},
		{"GET /topic/find?topic=t&id=7", "", 400, "INVALID_ARG_ID", "16"},
		{"GET /topic/find?topic=t&h.=v", "", 400, "INVALID_ARG_H", "name"},
		{"GET /topic/find?topic=t" + strings.Repeat("&h.a=v", 129), "", 400, "INVALID_ARG_H", "128"},
		{"GET /topic/find?topic=t&key=k&limit=0", "", 400, "INVALID_ARG_LIMIT", "from 1"},
		{"GET /topic/find?topic=new&key=k", "", 404, "TOPIC_NOT_FOUND", ""},
		{"GET /topic/messages?topic=new", "", 404, "TOPIC_NOT_FOUND", ""},
		{"POST /channel/seek" + onC, "", 400, "MISSING_ARG_TO", "oldest"},
		{"POST /channel/seek" + onC + "&to=seq:99", "", 400, "OUT_OF_RANGE", ""},
		{"POST /channel/redrive" + onC + "&limit=0", "", 400, "INVALID_ARG_LIMIT", "from 1"},
		{"POST /channel/redrive" + onC + "&discard=yes", "", 400, "INVALID_ARG_DISCARD", "true"},
		{"POST /channel/kick" + onC, "", 400, "MISSING_ARG_CLIENT", "remote_address"},
		{"POST /channel/kick" + onC + "&client=127.0.0.1:9", "", 404, "CLIENT_NOT_FOUND", ""},
		{"POST /topic/trim?topic=t", "", 400, "MISSING_ARG_BEFORE", "oldest"},
		{"POST /topic/trim?topic=t&before=newest&force=please", "", 400, "INVALID_ARG_FORCE", "true"},
		{"POST /drain?exit=later", "", 400, "INVALID_ARG_EXIT", "true"},
		{"PUT /debug/setblockrate?rate=fast", "", 400, "INVALID_ARG_RATE", "number"},
	} {
		w := n.serve(newRequest(t.Context(), tc.line, tc.body))
		got := decode[httpapi.Error](t, w.Body.String())
		if w.Code != tc.status || got.Code != tc.code || !strings.Contains(got.Detail, tc.detail) {
			t.Errorf("%s with %.40q: got %d %s; want %d %s with %q", tc.line, tc.body, w.Code, w.Body, tc.status, tc.code, tc.detail)
		}
		if w.Header().Get("X-NSQ-Content-Type") == "" {
			t.Errorf("%s: no X-NSQ-Content-Type", tc.line)
		}
	}
	n.want("GET /stats?format=json&topic=new", "", 200, `"topics":null`, `"draining":false`)
	n.messages("GET /topic/messages?topic=t", "first")
	n.messages("GET /channel/peek"+onC, "first")
}

func TestNSQsRefusalsStillCreateTheTopic(t *testing.T) {
	n := newNode(t, setup{})
	n.want("POST /pub?topic=a&defer=soon", "m", 400)
	n.want("POST /mpub?topic=b&binary=1", "m", 413)
	n.want("GET /stats?format=json", "", 200, `"topic_name":"a"`, `"topic_name":"b"`)
}

func TestBodyOfUnknownLength(t *testing.T) {
	n := withChannel(t)
	fits := strings.Repeat("x", testMsgSize)
	for _, tc := range []struct {
		name   string
		body   io.Reader
		status int
	}{
		{"too big", strings.NewReader(fits + "x"), 413},
		{"cut short", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)), 400},
		{"at the limit", iotest.OneByteReader(strings.NewReader(fits)), 200},
	} {
		r := newRequest(t.Context(), "POST /pub?topic=t", "")
		r.Body, r.ContentLength = io.NopCloser(tc.body), -1
		expect(t, tc.name, n.serve(r), tc.status)
	}
	n.messages("GET /topic/messages?topic=t", fits)
}
