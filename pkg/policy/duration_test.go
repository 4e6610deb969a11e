package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	const day = 24 * time.Hour
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "0d": 0, "7d": 7 * day, "1.5d": 36 * time.Hour, ".5d": 12 * time.Hour,
		"1d12h30m": 36*time.Hour + 30*time.Minute, "-2d1h": -49 * time.Hour, "+1d": day, "106751d": 106751 * day,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "7", "d", ".d", "1.2.3d", "7D", "7 d", "7days", "1d2", "1d0", "1d-1h", "1d1d", "1h1d", "--1d", "106752d", "106751d24h", "1w"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is taken for %v", text, got)
		}
	}
}

func TestDaysInPoliciesAndPositions(t *testing.T) {
	s := NewSet([]Policy{must(t, "t", `{"retention":"7d","dedup_window":"1d1h"}`)}, nil)
	if got := s.Topic("t", false); got.Retention != 168*time.Hour || got.DedupWindow != 25*time.Hour {
		t.Errorf("got %+v", got)
	}
	if p, err := ParsePosition("time:-2d"); p.Ago != 48*time.Hour || err != nil {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestDaysAreStoredAsHours(t *testing.T) {
	for _, tc := range []struct{ channel, field, written, want string }{
		{"", "retention", "7d", "168h"},
		{"", "max_age", "1d30m", "24h30m0s"},
		{"", "segment_age", "90m", "90m"},
		{"c", "start", "time:-1.5d", "time:-36h"},
		{"c", "start", "id:000000000000007d", "id:000000000000007d"},
		{"c", "dead_topic", "7d", "7d"},
	} {
		written := Policy{"t", tc.channel, map[string]json.RawMessage{tc.field: json.RawMessage(strconv.Quote(tc.written))}}
		stored, err := Parse("t", tc.channel, fmt.Appendf(nil, "{%q:%q}", tc.field, tc.written))
		if got := scalar(stored.Fields[tc.field]); got != tc.want || err != nil {
			t.Errorf("%s = %s is stored as %s, %v; want %s", tc.field, tc.written, got, err, tc.want)
		}
		if changes := stored.ChangesTo(written); changes != nil {
			t.Errorf("writing it again changes %v", changes)
		}
	}
}

func TestEveryFieldThatTakesDaysIsTimed(t *testing.T) {
	for _, name := range slices.Concat(namesOf(topicFields), namesOf(channelFields)) {
		for _, raw := range []json.RawMessage{[]byte(`"1.5d1s"`), []byte(`"time:-1d"`)} {
			_, topicErr := check(topicFields, name, raw)
			_, channelErr := check(channelFields, name, raw)
			if isName := name == "dead_topic" || name == "forward_to" || name == "bind"; topicErr == nil && channelErr == nil && !isName {
				if got := withoutDays(name, raw); bytes.Equal(got, raw) {
					t.Errorf("%s keeps %s", name, got)
				}
			}
		}
	}
}
