package action

import (
	"encoding/json"
	"strings"
)

// FieldValue returns the value of a policy's field, given as people type it: JSON, a bare
// word, or a list with commas. As for every other field, "none" sets no bind, dead_topic or
// forward_to. A key or topic of that name needs JSON's quotes.
func FieldValue(name, text string) json.RawMessage {
	text = strings.TrimSpace(text)
	isName, quoted := name == "dead_topic" || name == "forward_to", strings.HasPrefix(text, `"`)
	var value json.RawMessage
	switch {
	case name == "bind" && !quoted && !strings.HasPrefix(text, "["):
		globs := []string{}
		for glob := range strings.SplitSeq(text, ",") {
			if glob = strings.TrimSpace(glob); glob != "" && text != "none" {
				globs = append(globs, glob)
			}
		}
		value, _ = json.Marshal(globs) // strings always marshal
	case name == "bind" && !json.Valid([]byte(text)):
		value, _ = json.Marshal(map[string]string{"not JSON": text}) // as a string, it would pass for one glob
	case isName && text == "none":
		value = json.RawMessage(`""`)
	case json.Valid([]byte(text)) && (!isName || quoted):
		value = json.RawMessage(text)
	default:
		value, _ = json.Marshal(text)
	}
	return value
}

// FieldText returns a value for people to read.
func FieldText(value json.RawMessage) string {
	var text string
	var items []string
	switch {
	case json.Unmarshal(value, &text) == nil:
		return text
	case json.Unmarshal(value, &items) == nil:
		return strings.Join(items, ",")
	}
	return string(value)
}

// sameValue compares two values, of which one may have been through a browser's JSON.
func sameValue(a, b json.RawMessage) bool {
	var x, y float64
	if json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil {
		return x == y
	}
	return FieldText(a) == FieldText(b) && (a == nil) == (b == nil)
}
