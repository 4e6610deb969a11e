package httpd

import (
	"bytes"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/httpapi"
)

const cancelInT = "POST /topic/cancel?topic=t&"

func TestCancel(t *testing.T) {
	n := withChannel(t, "plain")
	ids := decode[stored](t, n.want("POST /mpub?topic=t&key=k&ids=1", "one\ntwo\nthree", 200)).IDs
	for query, code := range map[string]string{
		"":                               "MISSING_ARG_FILTER",
		"erase=true":                     "MISSING_ARG_FILTER",
		"key=":                           "INVALID_ARG_KEY",
		"key=k&key=j":                    "INVALID_ARG_KEY",
		"key=k&id=" + ids[0]:             "INVALID_ARG_KEY",
		"id=7":                           "INVALID_ARG_ID",
		"id=" + ids[0] + "&id=" + ids[1]: "INVALID_ARG_ID",
		"key=k&erase=maybe":              "INVALID_ARG_ERASE",
		"key=k&channel=c":                "INVALID_ARG_CHANNEL",
		"key=k&h.tenant=acme":            "h.tenant is no filter",
		"key=k&contains=one":             "contains is no filter",
	} {
		n.want(cancelInT+query, "", 400, code)
	}
	n.want("POST /topic/cancel?topic=u&key=k", "", 404, "TOPIC_NOT_FOUND")
	n.want(cancelInT+"id="+ids[1], "", 200, `{"cancelled":1}`)
	n.want(cancelInT+"key=k", "", 200, `{"cancelled":2}`)
	n.want(cancelInT+"key=k", "", 200, `{"cancelled":0}`)
	n.want(findInT+"id="+ids[0], "", 200, `"c":{"state":"cancelled"}`)
	n.messages("POST /channel/pull"+onC+"&max=9", "plain")
	n.want(cancelInT+"key=k&erase=true", "", 200, `{"cancelled":3}`)
	n.messages(findInT + "key=k")
}

func TestCancelKeepsToItsPreview(t *testing.T) {
	type counted struct {
		Bound       string
		Cancelled   int
		DeadLetters int `json:"dead_letters"`
	}
	n := withChannel(t)
	kill := func(body string) {
		t.Helper()
		n.want("POST /pub?topic=t&key=k", body, 200)
		pulled := decode[struct{ Messages []struct{ Receipt string } }](t, n.want("POST /channel/pull"+onC, "", 200))
		n.want("POST /channel/req"+onC+"&dead=true&receipt="+pulled.Messages[0].Receipt, "", 200)
	}
	look := func(query string, messages, letters int) (bound string) {
		t.Helper()
		got := decode[counted](t, n.want("GET /topic/cancel?topic=t&key=k"+query, "", 200))
		if got.Cancelled != messages || got.DeadLetters != letters {
			t.Fatalf("%s: got %+v, want %d messages and %d dead letters", query, got, messages, letters)
		}
		return "&bound=" + got.Bound
	}
	kill("shown")
	bound := look("&erase=true", 1, 1)
	kill("later")
	look("&erase=true", 2, 2)
	n.want(cancelInT+"key=k&erase=true"+bound, "", 200, `{"cancelled":1,"dead_letters":1}`)
	n.messages(findInT+"key=k", "later")
	look("&erase=true", 1, 1)

	n.want("POST /pub?topic=t&key=k", "shown", 200)
	n.want("POST /pub?topic=t&key=k&prepare=p", "prepared", 200)
	look("", 2, 1)
	bound = look("", 2, 1)
	n.want("POST /pub?topic=t&key=k", "later", 200)
	n.want(cancelInT+"key=k"+bound, "", 200, `{"cancelled":2,"dead_letters":1}`)
	n.messages("POST /channel/pull"+onC+"&max=9", "later")

	n.want("POST /topic/delete?topic=t", "", 200)
	n.want("POST /pub?topic=t&key=k", "anew", 200)
	n.want(cancelInT+"key=k"+bound, "", 409, "CHANGED")
}

func TestEraseNeedsAdminAndIsLogged(t *testing.T) {
	var log bytes.Buffer
	n := newNode(t, setup{guard: httpapi.GuardOptions{TokenFile: tokenFile(t)}, log: &log})
	as := func(token, line string, status int, parts ...string) {
		t.Helper()
		r := newRequest(t.Context(), line, "a")
		bearing(token)(r)
		expect(t, line+" as "+token, n.serve(r), status, parts...)
	}
	as("P", "POST /pub?topic=t&key=k", 200)
	as("C", cancelInT+"key=k&erase=true", 403, "admin")
	as("C", cancelInT+"key=k", 200, `{"cancelled":1}`)
	as("A", cancelInT+"key=k&erase=true", 200, `{"cancelled":1}`)
	if got := log.String(); strings.Count(got, "admin action") != 1 || !strings.Contains(got, "erase=true") || !strings.Contains(got, "token=a") {
		t.Errorf("the log does not name the erase and its token once: %q", got)
	}
}
