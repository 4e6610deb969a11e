package action

import (
	"encoding/json"
	"testing"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

func TestFieldValue(t *testing.T) {
	for _, tc := range []struct{ field, typed, want string }{
		{"bind", " eu.* , all ", `["eu.*","all"]`},
		{"bind", `["eu.*"]`, `["eu.*"]`},
		{"bind", "[]", "[]"},
		{"bind", "none", "[]"},
		{"bind", `["none"]`, `["none"]`},
		{"bind", "[eu.*]", ""},
		{"forward_to", "none", `""`},
		{"forward_to", `"none"`, `"none"`},
		{"dead_topic", "7", `"7"`},
		{"max_attempts", "7", "7"},
		{"rate", "none", `"none"`},
	} {
		value := FieldValue(tc.field, tc.typed)
		request := Request{Verb: SetPolicy, Topic: "t", Channel: "c", Fields: Fields{tc.field: value}}
		if _, err := request.edit(fleet.Policies{}); (err != nil) != (tc.want == "") || err == nil && string(value) != tc.want {
			t.Errorf("%s=%s: got %s, %v; want %q, where nothing means a refusal", tc.field, tc.typed, value, err, tc.want)
		}
	}
}

func TestAPolicyThatCanDropMessagesIsRisky(t *testing.T) {
	known := fleet.Policies{Policies: []policy.Policy{{Topic: "ord*", Fields: Fields{"retention": json.RawMessage(`"2h"`)}}}}
	for _, tc := range []struct {
		topic, field, value string
		risky               bool
	}{
		{"orders", "retention", "1h", true},
		{"orders", "retention", "3h", false},
		{"other", "retention", "1h", false},
		{"ord*", "retention", "null", true},
		{"orders", "max_age", "1h", true},
		{"orders", "max_age", "null", false},
		{"orders", "on_full", "drop_oldest", true},
		{"orders", "on_full", "reject", false},
	} {
		var p planner
		p.Request = Request{Verb: SetPolicy, Topic: tc.topic, Fields: Fields{tc.field: FieldValue(tc.field, tc.value)}}
		e, err := p.edit(known)
		if p.warnOfDrops(known, e); err != nil || p.Risky != tc.risky {
			t.Errorf("%s %s=%s: risky is %v, %v", tc.topic, tc.field, tc.value, p.Risky, err)
		}
	}
}
