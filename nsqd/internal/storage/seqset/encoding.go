package seqset

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that bytes are not the encoding of a set.
var ErrMalformed = errors.New("seqset: malformed encoding")

// Append appends the set's encoding to dst. Each run is two uvarints: its
// length, and its distance from the end of the run before (or from 0). A zero
// length ends the set.
func (s *Set) Append(dst []byte) []byte {
	var at uint64
	for first, end := range s.All() {
		dst = binary.AppendUvarint(dst, end-first)
		dst = binary.AppendUvarint(dst, first-at)
		at = end
	}
	return append(dst, 0)
}

// Decode replaces s with the set encoded at the start of src, and returns the
// bytes that follow it. On error s is unchanged.
func (s *Set) Decode(src []byte) (rest []byte, err error) {
	var decoded Set
	for at := uint64(0); ; {
		length, n := binary.Uvarint(src)
		if n <= 0 {
			return nil, ErrMalformed
		}
		if length == 0 {
			*s = decoded
			return src[n:], nil
		}
		gap, m := binary.Uvarint(src[n:])
		if m <= 0 || gap > Limit-at || length > Limit-at-gap {
			return nil, ErrMalformed
		}
		src = src[n+m:]
		at += gap + length
		decoded.Add(at-length, at)
	}
}
