// Package protocol holds the vocabulary of NSQ's two TCP protocols: names,
// message ids, the frames and error codes of V2 (clients to nsqd), the framing
// of V1 (nsqd to nsqlookupd), and Millrace's metadata prefix.
//
// All binary integers are big-endian. The Append functions allocate only to
// grow their destination.
package protocol

import "strings"

// MaxNameLength is the most bytes in a topic or channel name, including any
// [EphemeralSuffix].
const MaxNameLength = 64

// EphemeralSuffix ends the name of a topic or channel that lives in memory and
// goes when its last user does.
const EphemeralSuffix = "#ephemeral"

// NameRule says what [ValidName] accepts, for use in error messages.
const NameRule = "1 to 64 of the characters a-z A-Z 0-9 . _ -, optionally ending in #ephemeral"

// ValidName reports whether name may name a topic or a channel.
func ValidName(name string) bool {
	stem := strings.TrimSuffix(name, EphemeralSuffix)
	if stem == "" || len(name) > MaxNameLength {
		return false
	}
	for i := range len(stem) {
		switch c := stem[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9':
		case c == '.', c == '_', c == '-':
		default:
			return false
		}
	}
	return true
}

// IsEphemeral reports whether name ends in [EphemeralSuffix].
func IsEphemeral(name string) bool { return strings.HasSuffix(name, EphemeralSuffix) }
