package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Change is one field that differs between two versions of a policy. A value is
// nil where the field is not set.
type Change struct {
	Field string          `json:"field"`
	Old   json.RawMessage `json:"old,omitempty"`
	New   json.RawMessage `json:"new,omitempty"`
}

// Changes are sorted by field.
type Changes []Change

// ChangesTo returns the fields that next sets otherwise than p does.
func (p Policy) ChangesTo(next Policy) (changes Changes) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(p.Fields)), maps.Keys(next.Fields))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		c := Change{name, compact(withoutDays(name, p.Fields[name])), compact(withoutDays(name, next.Fields[name]))}
		if scalar(c.Old) != scalar(c.New) || (c.Old == nil) != (c.New == nil) {
			changes = append(changes, c)
		}
	}
	return changes
}

// compact returns a value without its white space, and nil for none.
func compact(raw json.RawMessage) json.RawMessage {
	var b bytes.Buffer
	if json.Compact(&b, raw) != nil {
		return raw
	}
	return b.Bytes()
}

// String returns the changes for a log, as in `rate: 5 -> 10; order: unset -> "key"`.
func (cs Changes) String() string {
	words := make([]string, len(cs))
	for i, c := range cs {
		words[i] = fmt.Sprintf("%s: %s -> %s", c.Field, cmp.Or(string(c.Old), "unset"), cmp.Or(string(c.New), "unset"))
	}
	return strings.Join(words, "; ")
}
