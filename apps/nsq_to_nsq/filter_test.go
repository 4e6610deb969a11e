package main

import (
	"encoding/json"
	"testing"

	"github.com/millrace/millrace/apps/internal/tool"
)

func TestFilter(t *testing.T) {
	for _, tc := range []struct {
		name       string
		filter     filter
		body, want string
	}{
		{"no filter passes anything", filter{}, "\xff", "\xff"},
		{"null is no object", filter{field: "a"}, `null`, ""},
		{"the bytes are kept", filter{field: "a"}, `{ "a": null }`, `{ "a": null }`},
		{"an absent field is dropped", filter{field: "a"}, `{}`, ""},
		{"also if a value is wanted", filter{field: "a", value: "1"}, `{}`, ""},
		{"numbers compare as numbers", filter{field: "a", value: "1.0"}, `{"a": 1}`, `{"a": 1}`},
		{"strings compare as strings", filter{field: "a", value: "1.0"}, `{"a":"1"}`, ""},
		{"a boolean equals nothing", filter{field: "a", value: "true"}, `{"a":true}`, ""},
		{"large integers are exact", filter{keep: tool.List{"b", "a"}}, `{"b":9007199254740993,"a":1e3,"c":0}`, `{"a":1000,"b":9007199254740993}`},
	} {
		got, err := tc.filter.apply([]byte(tc.body))
		if string(got) != tc.want || err != nil {
			t.Errorf("%s: got %q, %v", tc.name, got, err)
		}
	}
}

func FuzzFilter(f *testing.F) {
	f.Add([]byte(`{"a":"x","b":[1e999]}`), "x")
	f.Add([]byte(`{"a":1e999}`), "")
	f.Fuzz(func(t *testing.T, body []byte, value string) {
		got, _ := filter{field: "a", value: value, keep: tool.List{"a", "b"}}.apply(body)
		if got != nil && !json.Valid(got) {
			t.Errorf("%q became %q", body, got)
		}
	})
}
