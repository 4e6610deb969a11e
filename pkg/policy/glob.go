package policy

import (
	"strings"

	"github.com/millrace/millrace/pkg/protocol"
)

// Match reports whether all of s matches glob, in which * stands for any run
// of characters and everything else for itself. It never backtracks.
func Match(glob, s string) bool {
	part, glob, wild := strings.Cut(glob, "*")
	if !wild {
		return part == s
	}
	s, ok := strings.CutPrefix(s, part)
	for ok {
		if part, glob, wild = strings.Cut(glob, "*"); !wild {
			return strings.HasSuffix(s, part)
		}
		_, s, ok = strings.Cut(s, part)
	}
	return false
}

// IsGlob reports whether pattern has a star, and so may match more than one name.
func IsGlob(pattern string) bool { return strings.Contains(pattern, "*") }

// ValidPattern reports whether pattern is a name, or one with stars in it.
func ValidPattern(pattern string) bool {
	return protocol.ValidName(strings.ReplaceAll(pattern, "*", "x"))
}

// specificity ranks the patterns that match one name: an exact one is highest,
// and globs go by their literal characters.
func specificity(pattern string) int {
	if !IsGlob(pattern) {
		return protocol.MaxNameLength + 1
	}
	return len(pattern) - strings.Count(pattern, "*")
}
