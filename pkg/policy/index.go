package policy

import (
	"iter"
	"slices"
	"strings"
)

// An index finds the patterns that match a name without trying them all.
// A glob is filed under one of its literal parts, which every match contains.
type index[V any] struct {
	values  map[string]V        // by pattern
	globs   map[string][]string // by the part that they are filed under
	lengths []int               // of those parts
}

func newIndex[V any](values map[string]V) index[V] {
	x := index[V]{values: values}
	var globs []string
	uses := make(map[string]int)
	for pattern := range values {
		if IsGlob(pattern) {
			globs = append(globs, pattern)
			for part := range strings.SplitSeq(pattern, "*") {
				uses[part]++
			}
		}
	}
	if len(globs) > 0 {
		x.globs = make(map[string][]string)
	}
	for _, glob := range globs {
		rarest := ""
		for part := range strings.SplitSeq(glob, "*") {
			if part != "" && (rarest == "" || uses[part] < uses[rarest]) {
				rarest = part
			}
		}
		x.globs[rarest] = append(x.globs[rarest], glob)
		if !slices.Contains(x.lengths, len(rarest)) {
			x.lengths = append(x.lengths, len(rarest))
		}
	}
	return x
}

// matching yields the value of each pattern that matches name, once.
func (x index[V]) matching(name string) iter.Seq[V] {
	return func(yield func(V) bool) {
		if v, ok := x.values[name]; ok && !IsGlob(name) && !yield(v) {
			return
		}
		for _, n := range x.lengths {
			for i := range len(name) - n + 1 {
				part := name[i : i+n]
				globs := x.globs[part]
				if len(globs) == 0 || strings.Index(name, part) != i {
					continue
				}
				for _, glob := range globs {
					if Match(glob, name) && !yield(x.values[glob]) {
						return
					}
				}
			}
		}
	}
}
