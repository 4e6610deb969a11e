package policy

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestNilSetGivesDefaults(t *testing.T) {
	var s *Set
	if got := s.Topic("t", false); got != (Topic{Replicas: 1, Sync: SyncDefault, SegmentAge: 2 * time.Hour, DedupWindow: 2 * time.Minute, PrepareTTL: 168 * time.Hour}) {
		t.Errorf("topic: %+v", got)
	}
	if got := s.Channel("t", "c", false); !reflect.DeepEqual(got, Channel{DeadTopic: "t.c.dead"}) {
		t.Errorf("channel: %+v", got)
	}
	if s.Channels("t") != nil || s.CheckLoops() != nil || len(s.Explain("t", "", false)) != len(topicFields) {
		t.Error("a nil set is not empty")
	}
}

func TestPrecedence(t *testing.T) {
	strongestFirst := []string{"orders/mail", "orders/m*", "orders/*", "orders*/mail", "*rs/mail", "or*/mail", "or*/*", "*/mail", "*/*"}
	var policies []Policy
	for i, patterns := range strongestFirst {
		policies = append(policies, must(t, patterns, fmt.Sprintf(`{"max_depth":%d}`, i+1)))
	}
	local := []Policy{must(t, "orders/mail", `{"max_depth":99,"rate":7}`)}
	for i := range policies {
		backwards := slices.Clone(policies[i:])
		slices.Reverse(backwards)
		got := NewSet(backwards, local).Channel("orders", "mail", false)
		if got.MaxDepth != int64(i+1) || got.Rate != 7 {
			t.Errorf("%s should win, and the local rate stay: %+v", strongestFirst[i], got)
		}
	}
}

func TestNarrowRuleCanLiftALimit(t *testing.T) {
	s := NewSet([]Policy{must(t, "*", `{"max_age":"1h","max_bytes":100}`), must(t, "keep", `{"max_age":"none","max_bytes":0}`)}, nil)
	if keep, other := s.Topic("keep", false), s.Topic("other", false); keep.MaxAge != 0 || keep.MaxBytes != 0 || other.MaxAge != time.Hour {
		t.Errorf("keep: %+v, other: %+v", keep, other)
	}
}

func TestGlobsSpareDeadLetters(t *testing.T) {
	const lossyChannel = `{"max_attempts":1,"max_depth":1,"delivery":"at_most_once","bind":["k"],"start":"newest","forward_to":"f","rate":3}`
	s := NewSet([]Policy{
		must(t, "*", `{"max_age":"1s","on_full":"drop_oldest","max_bytes":9}`),
		must(t, "d*/held", lossyChannel),
		must(t, "d/*", lossyChannel),
		must(t, "d2", `{"max_age":"1h"}`),
		must(t, "d2/held", `{"max_depth":5}`),
	}, nil)
	if got := s.Topic("d", true); got.MaxAge != 0 || got.OnFull != Reject || got.MaxBytes != 9 {
		t.Errorf("dead topic: %+v", got)
	}
	if got := s.Channel("d", "held", true); !reflect.DeepEqual(got, Channel{Rate: 3, DeadTopic: "d.held.dead"}) {
		t.Errorf("its channel: %+v", got)
	}
	if s.Topic("d2", true).MaxAge != time.Hour || s.Channel("d2", "held", true).MaxDepth != 5 {
		t.Error("an exact policy must hold on a dead topic")
	}
	if s.Topic("d", false).MaxAge != time.Second {
		t.Error("a glob must hold on a live topic")
	}
}

func TestChannels(t *testing.T) {
	s := NewSet([]Policy{
		must(t, "*/audit", `{}`), must(t, "t/z", `{}`), must(t, "t/x*", `{}`), must(t, "t/e#ephemeral", `{}`), must(t, "u/no", `{}`), must(t, "t", `{}`),
	}, []Policy{must(t, "t/audit", `{}`)})
	if got := s.Channels("t"); !slices.Equal(got, []string{"audit", "z"}) {
		t.Errorf("got %q", got)
	}
}

func TestValuesFromTheFutureAreIgnored(t *testing.T) {
	future := Policy{Topic: "t", Fields: map[string]json.RawMessage{"sync": []byte(`"quorum"`), "replicas": []byte(`3`), "paused": []byte(`true`)}}
	got := NewSet([]Policy{future, must(t, "*", `{"sync":"fsync"}`)}, nil).Topic("t", false)
	if got.Sync != SyncFsync || !got.Paused {
		t.Errorf("got %+v", got)
	}
}

func TestExplain(t *testing.T) {
	s := NewSet([]Policy{must(t, "t*/*", `{"rate":5}`)}, []Policy{must(t, "t/c", `{"rate":1,"order":"strict"}`)})
	values := s.Explain("t", "c", false)
	for name, want := range map[string]string{
		"rate":       `{"value":5,"source":"cluster","topic":"t*","channel":"*"}`,
		"order":      `{"value":"strict","source":"local","topic":"t","channel":"c"}`,
		"dead_topic": `{"value":"t.c.dead","source":"default"}`,
		"max_depth":  `{"value":"none","source":"default"}`,
	} {
		if got, _ := json.Marshal(values[name]); string(got) != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

// Any daemon explains a policy, and none knows the other nodes' --sync-every.
func TestUnsetSyncIsLeftToTheNode(t *testing.T) {
	s := NewSet([]Policy{must(t, "logs*", `{"sync":"write"}`), must(t, "logs.audit", `{"sync":"none"}`)}, nil)
	for topic, want := range map[string]Source{"orders": FromDefault, "logs.audit": FromCluster} {
		if got := s.Explain(topic, "", false)["sync"]; string(got.Value) != `"none"` || got.Source != want {
			t.Errorf("%s is explained as %s, from %s", topic, got.Value, got.Source)
		}
		if got := s.Topic(topic, false).Sync; got != SyncDefault {
			t.Errorf("%s has sync %d", topic, got)
		}
	}
}

func TestLoops(t *testing.T) {
	for _, tc := range []struct{ name, forwards, loop string }{
		{"chain", "a/f>b b/f>c", ""},
		{"fan in", "a/f>c b/f>c", ""},
		{"three topics", "a/f>b b/g>c c/h>a", "a -> b -> c -> a"},
		{"a glob covers its target", "*/f>all", "all -> all"},
		{"the target opts out", "*/f>all all/f>", ""},
		{"the target opts out of every channel", "*/f*>all all/*>", ""},
		{"the target opts out of too little", "*/f*>all all/f>", "all -> all"},
	} {
		var policies []Policy
		for forward := range strings.FieldsSeq(tc.forwards) {
			patterns, target, _ := strings.Cut(forward, ">")
			policies = append(policies, must(t, patterns, `{"forward_to":"`+target+`"}`))
		}
		err := NewSet(policies, nil).CheckLoops()
		if (err == nil) != (tc.loop == "") || err != nil && !strings.HasSuffix(err.Error(), tc.loop) {
			t.Errorf("%s: got %v, want %q", tc.name, err, tc.loop)
		}
	}
}

func TestALoopThatSlippedThroughForwardsNothing(t *testing.T) {
	s := NewSet([]Policy{must(t, "a/f", `{"forward_to":"b"}`), must(t, "in/f", `{"forward_to":"a"}`)}, []Policy{must(t, "b/f", `{"forward_to":"a"}`)})
	for topic, want := range map[string]string{"a": "", "b": "", "in": "a"} {
		if got := s.Channel(topic, "f", false).ForwardTo; got != want {
			t.Errorf("%s forwards to %q, want %q", topic, got, want)
		}
	}
}
