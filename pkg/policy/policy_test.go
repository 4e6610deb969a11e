package policy

import (
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/pkg/protocol"
)

// must parses a policy for TOPIC or TOPIC/CHANNEL.
func must(t *testing.T, patterns, body string) Policy {
	t.Helper()
	topic, channel, _ := strings.Cut(patterns, "/")
	p, err := Parse(topic, channel, []byte(body))
	if err != nil {
		t.Fatalf("%s %s: %v", patterns, body, err)
	}
	return p
}

func TestEveryField(t *testing.T) {
	topic := must(t, "t", `{"sync":"fsync","retention":"72h","segment_age":"1m","max_age":"90s","max_bytes":"512MiB",
		"on_full":"drop_oldest","dedup_window":"5s","prepare_ttl":"1h","paused":true,"replicas":3,"scope":"node"}`)
	channel := must(t, "t/c", `{"start":"seq:9","delivery":"at_most_once","msg_timeout":"3s","max_attempts":4,"dead_topic":"d",
		"retry_backoff":"250ms","max_depth":1000,"rate":0.5,"requeue_on_disconnect":true,"paused":true,
		"bind":["eu.*","x"],"order":"key","fair":true,"forward_to":"f"}`)
	if len(topic.Fields) != len(topicFields) || len(channel.Fields) != len(channelFields) {
		t.Fatal("this test leaves a field out")
	}
	s := NewSet([]Policy{topic, channel}, nil)
	wantTopic := Topic{SyncFsync, 72 * time.Hour, time.Minute, 90 * time.Second, 512 << 20, DropOldest, 5 * time.Second, time.Hour, true, 3, ScopeNode}
	if got := s.Topic("t", false); got != wantTopic {
		t.Errorf("topic: %+v", got)
	}
	wantChannel := Channel{Position{Kind: AtSeq, Seq: 9}, AtMostOnce, 3 * time.Second, 4, "d", 250 * time.Millisecond,
		1000, 0.5, true, true, []string{"eu.*", "x"}, OrderKey, true, "f", ""}
	if got := s.Channel("t", "c", false); !reflect.DeepEqual(got, wantChannel) {
		t.Errorf("channel: %+v", got)
	}
}

func TestBadPoliciesNameTheFieldAndWhatItAccepts(t *testing.T) {
	for _, tc := range []struct{ topic, channel, body, field, want string }{
		{"", "", `{}`, "topic", "want a name"},
		{"a b", "", `{}`, "topic", "want a name"},
		{"t", "a/b", `{}`, "channel", "want a name"},
		{"t", "", `{"retension":"1h"}`, "retension", "one of sync, retention"},
		{"t", "", `{"retension":null}`, "retension", "unknown field"},
		{"t", "", `{"rate":1}`, "rate", "must name a channel"},
		{"t", "c", `{"sync":"fsync"}`, "sync", "must not name a channel"},
		{"t", "", `{"sync":"always"}`, "sync", "fsync, write"},
		{"t", "", `{"retention":60}`, "retention", `"90s"`},
		{"t", "", `{"retention":"-1s"}`, "retention", "duration"},
		{"t", "", `{"max_age":"2000000h"}`, "max_age", "100 years"},
		{"t", "", `{"segment_age":"0s"}`, "segment_age", "from 1ms"},
		{"t", "", `{"max_bytes":"lots"}`, "max_bytes", "512MiB"},
		{"t", "c", `{"fair":"yes"}`, "fair", "true or false"},
		{"t", "", `{"paused":1}`, "paused", "true or false"},
		{"t", "c", `{"max_attempts":32768}`, "max_attempts", "32767"},
		{"t", "c", `{"max_depth":1.5}`, "max_depth", "whole number"},
		{"t", "c", `{"rate":"NaN"}`, "rate", "per second"},
		{"t", "c", `{"start":"yesterday"}`, "start", "oldest, newest"},
		{"t", "c", `{"bind":[""]}`, "bind", "globs"},
		{"t", "c", `{"bind":{"a":1}}`, "bind", "globs"},
		{"t", "c", `{"dead_topic":"*"}`, "dead_topic", "topic name"},
		{"t", "c", `{"dead_topic":"t"}`, "dead_topic", "loop"},
		{"t", "c", `{"forward_to":"t"}`, "forward_to", "loop"},
		{"t", "", `[]`, "", "JSON object"},
		{"t", "", `null`, "", "JSON object"},
		{"t", "", `{} {}`, "", "JSON object"},
		{"t", "c", `{"bind":[` + strings.Repeat(`"`+strings.Repeat("k", 200)+`",`, 100) + `"k"]}`, "", "limit"},
	} {
		_, err := Parse(tc.topic, tc.channel, []byte(tc.body))
		field := ""
		if fieldErr, ok := errors.AsType[*FieldError](err); ok {
			field = fieldErr.Field
		}
		if err == nil || field != tc.field || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s/%s %.40s: got %v, want field %q and %q", tc.topic, tc.channel, tc.body, err, tc.field, tc.want)
		}
	}
}

func TestMergeKeepsWhatANewerNodeWrote(t *testing.T) {
	p := must(t, "t", `{"paused":true,"retention":"1h"}`)
	p.Fields["replicas"] = json.RawMessage(`3`)
	p.Fields["placement"] = json.RawMessage(`"zone"`)
	merged, err := p.Merge([]byte(`{"paused":null,"max_age":null,"placement":null,"sync":"fsync"}`))
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := json.Marshal(merged.Fields); string(got) != `{"replicas":3,"retention":"1h","sync":"fsync"}` {
		t.Errorf("merged: %s", got)
	}
	if len(p.Fields) != 4 {
		t.Errorf("the original changed: %s", p.Fields)
	}
}

func TestWarnsWhereGoNSQGivesUpFirst(t *testing.T) {
	if w := must(t, "t/c", `{"max_attempts":5}`).Warnings(); len(w) != 0 {
		t.Errorf("at 5: %q", w)
	}
	if w := must(t, "t/c", `{"max_attempts":6}`).Warnings(); len(w) != 1 || !strings.Contains(w[0], "go-nsq") {
		t.Errorf("at 6: %q", w)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "010": 10, "12B": 12, "10GB": 10e9, "512MiB": 512 << 20, "1.5 kib": 1536, "9223372036854775807": 1<<63 - 1,
		"": -1, "-1": -1, "1.5": -1, "1M": -1, "1e3": -1, "MiB": -1, "9999999TiB": -1,
	} {
		if got, err := ParseSize(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}

func TestParsePosition(t *testing.T) {
	for text, want := range map[string]string{
		"oldest": "oldest", "newest": "newest", "seq:42": "seq:42", "id:00000000000000AB": "id:00000000000000ab",
		"time:-2h":                       "time:-2h0m0s",
		"time:2026-01-02T15:04:05+02:00": "time:2026-01-02T13:04:05Z",
		"time:2026-01-02T15:04:05 02:00": "time:2026-01-02T13:04:05Z",
		"":                               "", "seq:-1": "", "seq": "", "id:ab": "", "time:2h": "", "time:--2h": "",
		"time:2026-01-02": "", "time:0001-01-01T00:00:00Z": "",
	} {
		if got, err := ParsePosition(text); got.String() != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestDefaultDeadTopic(t *testing.T) {
	long := strings.Repeat("t", 54)
	seen := make(map[string]bool)
	for _, tc := range []struct{ topic, channel, want string }{
		{"orders", "mail", `orders\.mail\.dead`},
		{"orders", "tail#ephemeral", `orders\.tail\.dead#ephemeral`},
		{long, "four", long + `\.four\.dead`},
		{long, "fifth", `t{46}-[0-9a-f]{12}\.dead`},
		{long, "sixth", `t{46}-[0-9a-f]{12}\.dead`},
		{long + "#ephemeral", "c", `t{36}-[0-9a-f]{12}\.dead#ephemeral`},
	} {
		got := DefaultDeadTopic(tc.topic, tc.channel)
		if !regexp.MustCompile("^"+tc.want+"$").MatchString(got) || !protocol.ValidName(got) || seen[got] {
			t.Errorf("%s/%s: got %s", tc.topic, tc.channel, got)
		}
		seen[got] = true
	}
}

func FuzzParsers(f *testing.F) {
	for _, seed := range [][2]string{
		{"a*b*a", "aba"}, {"a*a", "a"}, {"*", ""}, {"**x", "xx"}, {"ab", "abc"}, {"*.paid", "eu.paid"}, {"", "time:-1h"},
		{"", "1.5GiB"}, {"", `{"retention":"1h"}`}, {"c*", `{"bind":"k","rate":2,"forward_to":"u","start":"oldest"}`},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, glob, text string) {
		if utf8.ValidString(glob) && utf8.ValidString(text) && len(glob) < 100 {
			re := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*") + "$")
			if Match(glob, text) != re.MatchString(text) {
				t.Errorf("Match is wrong about %q and %q", glob, text)
			}
		}
		if p, err := ParsePosition(text); err == nil {
			if again, err := ParsePosition(p.String()); err != nil || again != p {
				t.Errorf("%v came back as %v, %v", p, again, err)
			}
		}
		if n, err := ParseSize(text); err == nil && n < 0 {
			t.Errorf("size %d", n)
		}
		if p, err := Parse("t", glob, []byte(text)); err == nil {
			values := NewSet([]Policy{p}, nil).Explain("t", glob, false)
			for name := range p.Fields {
				if values[name].Source != FromCluster && name != "dead_topic" {
					t.Errorf("%s was accepted and has no effect", name)
				}
			}
		}
	})
}
