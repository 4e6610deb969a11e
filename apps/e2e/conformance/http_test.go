package conformance

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

const versionHeader = "X-NSQ-Content-Type"

func expectHeader(t *testing.T, r rig.Reply, name, want string) {
	t.Helper()
	if got := r.Header.Get(name); got != want {
		t.Errorf("%s: header %s is %q, want %q", r, name, got, want)
	}
}

func TestHTTPConventions(t *testing.T) {
	eachDaemon(t, func(t *testing.T, d *rig.Daemon) {
		ping := d.Get(t, "/ping")
		ping.Is("OK")
		expectHeader(t, ping, versionHeader, "")

		info := d.WithHeader("Accept", "text/html").Get(t, "/info")
		info.JSON().Expect(t, rig.Object{"version": "1.3.0", "data": rig.Absent})
		missing := d.Get(t, "/nowhere")
		missing.Fails(404, "NOT_FOUND")
		wrong := d.Get(t, "/topic/create")
		wrong.Fails(405, "METHOD_NOT_ALLOWED")
		for _, r := range []rig.Reply{info, missing, wrong} {
			expectHeader(t, r, versionHeader, "nsq; version=1.0")
			expectHeader(t, r, "Content-Type", "application/json; charset=utf-8")
			expectMatch(t, r.Body, `^\{.*\}$`)
		}
		expectMatch(t, wrong.Header.Get("Allow"), `\bPOST\b`)

		options := d.Do(t, "OPTIONS", "/info", "")
		options.OK()
		expectMatch(t, options.Header.Get("Allow"), `\bGET\b`)

		for _, tc := range []struct {
			method, target string
			status         int
			location       string
		}{
			{"HEAD", "/ping", 405, ""},
			{"GET", "/info/", 301, "/info"},
			{"GET", "/INFO", 301, "/info"},
			{"POST", "/topic/create/?topic=t", 307, "/topic/create?topic=t"},
		} {
			r := d.Do(t, tc.method, tc.target, "")
			if r.Status != tc.status {
				t.Errorf("%s; want %d", r, tc.status)
			}
			expectHeader(t, r, "Location", tc.location)
		}

		created := d.Post(t, "/topic/create?topic="+rig.Name(t)+"&topic=!", "")
		created.Is("")
		expectHeader(t, created, versionHeader, "nsq; version=1.0")
		d.Post(t, "/topic/create?topic=%zz", "").Fails(400, "INVALID_REQUEST")
		d.WithHeader("Content-Type", "application/x-www-form-urlencoded").
			Post(t, "/topic/create", "topic=t").Fails(400, "MISSING_ARG_TOPIC")
	})
}

func TestProfiles(t *testing.T) {
	eachDaemon(t, func(t *testing.T, d *rig.Daemon) {
		for _, name := range []string{"cmdline", "symbol", "heap", "goroutine", "block", "threadcreate"} {
			r := d.Get(t, "/debug/pprof/"+name)
			if r.OK() == "" {
				t.Errorf("%s; want a profile", r)
			}
			expectHeader(t, r, versionHeader, "")
		}
		expectMatch(t, d.Post(t, "/debug/pprof/symbol", "0").OK(), "num_symbols")
	})
}

func TestProfileIndexAndCPU(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := plain(t, kit)
		expectMatch(t, node.Get(t, "/debug/pprof/").OK(), "goroutine")
		expectMatch(t, lookupd(t, kit).Get(t, "/debug/pprof").OK(), "goroutine")
		if r := kit.NSQD(t).Get(t, "/debug/pprof/profile?seconds=1"); r.OK() == "" {
			t.Errorf("%s; want a profile", r)
		}
		if r := node.Put(t, "/debug/setblockrate?rate=often", ""); r.Status != 400 {
			t.Errorf("%s; want 400", r)
		}
	})
}

// A refusal is a request's query and body, and the error that they earn.
type refusal struct {
	query, body string
	status      int
	message     string
}

func expectRefusals(t *testing.T, d *rig.Daemon, method, path string, refusals ...refusal) {
	t.Helper()
	for _, r := range refusals {
		d.Do(t, method, path+"?"+r.query, r.body).Fails(r.status, r.message)
	}
}

var (
	noTopic  = refusal{"", "m", 400, "MISSING_ARG_TOPIC"}
	badTopic = []refusal{noTopic, {"topic=", "m", 400, "INVALID_TOPIC"}, {"topic=a/b", "m", 400, "INVALID_TOPIC"}}

	badChannel = []refusal{
		{"channel=!", "", 400, "MISSING_ARG_TOPIC"},
		{"topic=!", "", 400, "INVALID_ARG_TOPIC"},
		{"topic=absent", "", 400, "MISSING_ARG_CHANNEL"},
		{"topic=absent&channel=", "", 400, "INVALID_ARG_CHANNEL"},
		{"topic=absent&channel=!", "", 400, "INVALID_ARG_CHANNEL"},
	}
)

func TestAdministrationErrors(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		node.Create(t, topic)
		node.Create(t, topic, "c", "c")
		absent := refusal{"topic=absent&channel=c", "", 404, "TOPIC_NOT_FOUND"}

		expectRefusals(t, node, "POST", "/topic/create", badTopic...)
		expectRefusals(t, node, "POST", "/topic/empty", append(badTopic, absent)...)
		expectRefusals(t, node, "POST", "/channel/create", append(badChannel, absent)...)
		for _, action := range []string{"delete", "pause", "unpause"} {
			expectRefusals(t, node, "POST", "/topic/"+action, noTopic, absent, refusal{"topic=!", "", 404, "TOPIC_NOT_FOUND"})
		}
		for _, action := range []string{"delete", "empty", "pause", "unpause"} {
			expectRefusals(t, node, "POST", "/channel/"+action,
				append(badChannel, absent, refusal{"channel=absent&topic=" + topic, "", 404, "CHANNEL_NOT_FOUND"})...)
		}
	})
}

func TestPublishErrors(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := strict(t, kit), rig.Name(t)
		text, binary := "topic="+topic, "binary=true&topic="+topic
		expectRefusals(t, node, "POST", "/pub", append(badTopic,
			refusal{"", bytesOf(maxMsgSize + 1), 413, "MSG_TOO_BIG"},
			refusal{"", "", 400, "MSG_EMPTY"},
			refusal{text + "&defer=soon", "m", 400, "INVALID_DEFER"},
			refusal{text + "&defer=-1", "m", 400, "INVALID_DEFER"},
			refusal{text + "&defer=31536000000", "m", 400, "INVALID_DEFER"},
		)...)
		expectRefusals(t, node, "POST", "/mpub", append(badTopic,
			refusal{"", bytesOf(maxBodySize + 1), 413, "BODY_TOO_BIG"},
			refusal{text, "good\n" + bytesOf(maxMsgSize+1), 413, "MSG_TOO_BIG"},
			refusal{binary, "", 413, "BAD_BODY"},
			refusal{binary, rig.Batch(), 413, "BAD_BODY"},
			refusal{binary, rig.Int32(maxBodySize), 413, "BAD_BODY"},
			refusal{binary, rig.Batch("good", ""), 413, "BAD_MESSAGE"},
			refusal{binary, rig.Batch("good", bytesOf(maxMsgSize+1)), 413, "BAD_MESSAGE"},
			refusal{binary, strings.TrimSuffix(rig.Batch("good", "cut"), "t"), 413, "BAD_MESSAGE"},
		)...)
		chunked(t, node, "/pub?"+text, bytesOf(maxMsgSize+1)).Fails(413, "MSG_TOO_BIG")
		chunked(t, node, "/mpub?"+text, strings.Repeat("m\n", maxBodySize)).Fails(413, "BODY_TOO_BIG")
		node.Topic(t, topic).Expect(t, rig.Object{"message_count": 0})
	})
}

// chunked posts a body without telling its length.
func chunked(t *testing.T, node *rig.Daemon, target, body string) rig.Reply {
	t.Helper()
	r, err := node.Try(t, "POST", target, io.MultiReader(strings.NewReader(body)))
	rig.Must(t, err)
	return r
}

func TestPublishOverHTTP(t *testing.T) {
	cases := []struct {
		name, target, body string
		want               []string
	}{
		{"one", "/pub?", "a\nb\x00", []string{"a\nb\x00"}},
		{"largest", "/pub?", bytesOf(maxMsgSize), []string{bytesOf(maxMsgSize)}},
		{"no delay", "/pub?defer=0&", "a", []string{"a"}},
		{"lines", "/mpub?", "a\r\n\n\nb\nc", []string{"a\r", "b", "c"}},
		{"no lines", "/mpub?", "", nil},
		{"binary false", "/mpub?binary=false&", "a\nb\n", []string{"a", "b"}},
		{"binary 0", "/mpub?binary=0&", "a\nb\n", []string{"a", "b"}},
		{"binary", "/mpub?binary=true&", rig.Batch("a\n", "b"), []string{"a\n", "b"}},
		{"binary and a newline", "/mpub?binary=true&", rig.Batch("a") + "\r\n", []string{"a"}},
		{"binary and padding", "/mpub?binary=true&", rig.Batch("a") + strings.Repeat("\x00", 9), []string{"a"}},
		{"lines and a format", "/mpub?format=text&", "a\nb", []string{"a", "b"}},
		{"binary and a format", "/mpub?binary=true&format=json&", rig.Batch("a"), []string{"a"}},
		{"binary empty", "/mpub?binary=&", rig.Batch("a"), []string{"a"}},
		{"binary anything", "/mpub?binary=no&", rig.Batch("a"), []string{"a"}},
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, tc := range cases {
			t.Run(tc.name, func(t *testing.T) {
				node, topic := strict(t, kit), rig.Name(t)
				node.Post(t, tc.target+"topic="+topic, tc.body).Is("OK")
				chunked(t, node, tc.target+"topic="+topic, tc.body).Is("OK")
				want := slices.Repeat(tc.want, 2)
				node.Topic(t, topic).Expect(t, rig.Object{"message_count": len(want)})
				rig.ExpectSame(t, node.Subscribe(t, topic, "c", 1).Drain(len(want)), want)
			})
		}
	})
}

func TestInfo(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := plain(t, kit)
		info := node.Get(t, "/info").JSON()
		info.Expect(t, rig.Object{
			"version": "1.3.0", "hostname": hostname(t), "broadcast_address": node.Process.Host(),
			"tcp_port": rig.Port(node.TCP), "http_port": rig.Port(node.HTTP),
			"max_heartbeat_interval": time.Minute, "max_output_buffer_timeout": 30 * time.Second,
			"max_output_buffer_size": 65536, "max_deflate_level": 6,
		})
		expectRecent(t, "start_time", time.Unix(info.Int("start_time"), 0))
	})
}
