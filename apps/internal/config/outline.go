package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// An outline holds the lines on which keys stand, which the TOML library does
// not tell. It only ever decorates messages.
type outline struct {
	top      map[string]int   // top-level keys and tables
	policies []map[string]int // the keys of each [[policy]]; "" is its header
}

var (
	headerLine = regexp.MustCompile(`^\s*\[(\[?)\s*["']?([\w-]+)["']?\s*[.\]]`)
	keyLine    = regexp.MustCompile(`^\s*["']?([\w-]+)["']?\s*[=.]`)
)

func outlineOf(text string) outline {
	o := outline{top: make(map[string]int)}
	section := o.top
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if m := headerLine.FindStringSubmatch(line); m != nil {
			o.top[m[2]] = cmp.Or(o.top[m[2]], i+1)
			section = map[string]int{"": i + 1}
			if m[1] != "" && m[2] == policyKey {
				o.policies = append(o.policies, section)
			}
		} else if m := keyLine.FindStringSubmatch(line); m != nil {
			section[m[1]] = cmp.Or(section[m[1]], i+1)
		}
	}
	return o
}

// inOrder returns a document's keys as they stand in its file.
func (o outline) inOrder(doc map[string]any) []string {
	return slices.SortedFunc(maps.Keys(doc), func(a, b string) int { return cmp.Or(o.top[a]-o.top[b], cmp.Compare(a, b)) })
}

// inPolicy returns the line of a policy's field, or else the nearest known.
func (o outline) inPolicy(table int, field string) int {
	if table >= len(o.policies) { // an inline array
		return o.top[policyKey]
	}
	return cmp.Or(o.policies[table][field], o.policies[table][""])
}
