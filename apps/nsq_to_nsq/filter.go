package main

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/millrace/millrace/apps/internal/tool"
)

// A filter chooses messages, and cuts them down, by the top-level keys of their
// JSON. The zero value passes everything, JSON or not.
type filter struct {
	field string    // must be present, unless ""
	value string    // and equal to this, unless ""
	keep  tool.List // the keys to pass on, unless empty
}

// apply returns the body to publish, or nil for none. An error asks for a retry.
func (f filter) apply(body []byte) ([]byte, error) {
	if f.field == "" && len(f.keep) == 0 {
		return body, nil
	}
	var object map[string]json.RawMessage
	if json.Unmarshal(body, &object) != nil || object == nil {
		return nil, nil
	}
	if f.field != "" {
		if raw, present := object[f.field]; !present || f.value != "" && !equal(raw, f.value) {
			return nil, nil
		}
	}
	if len(f.keep) == 0 {
		return body, nil
	}
	kept := make(map[string]json.RawMessage)
	for _, key := range f.keep {
		if raw, present := object[key]; present {
			kept[key] = plainNumber(raw)
		}
	}
	return json.Marshal(kept)
}

// equal reports whether raw is the string want, or a number equal to it.
func equal(raw json.RawMessage, want string) bool {
	if raw[0] == '"' {
		var text string
		return json.Unmarshal(raw, &text) == nil && text == want
	}
	got, err := strconv.ParseFloat(string(raw), 64)
	number, wantErr := strconv.ParseFloat(want, 64)
	return err == nil && wantErr == nil && got == number
}

// plainNumber writes numbers such as 2.0 and 1e3 as integers. It leaves integers
// alone, since a float64 would round the large ones.
func plainNumber(raw json.RawMessage) json.RawMessage {
	if number, err := strconv.ParseFloat(string(raw), 64); err == nil && strings.ContainsAny(string(raw), ".eE") {
		if plain, err := json.Marshal(number); err == nil {
			return plain
		}
	}
	return raw
}
