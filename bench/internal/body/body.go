// Package body makes message bodies that can be checked on arrival, and keeps
// the account of which have arrived.
//
// A body is its sequence number, a fixed filler, and a seal derived from the
// number. So a body that was cut, altered, or spliced from two others fails
// its check, which costs one memory comparison and no allocation.
package body

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// MinSize is the size of a body with no filler.
const MinSize = 2 * word

const word = 8

// A Template describes all the bodies of one size. It is never modified.
type Template []byte

// NewTemplate returns the template of size bytes, or of MinSize if that is more.
func NewTemplate(size int) Template {
	t := make(Template, max(size, MinSize))
	letters := rand.New(rand.NewPCG(1, uint64(size)))
	for i := range t {
		t[i] = 'a' + byte(letters.IntN(26))
	}
	return t
}

// Append appends the body numbered seq to dst.
func (t Template) Append(dst []byte, seq uint64) []byte {
	dst = append(dst, t...)
	Stamp(dst[len(dst)-len(t):], seq)
	return dst
}

// Stamp renumbers a body in place.
func Stamp(body []byte, seq uint64) {
	binary.LittleEndian.PutUint64(body, seq)
	binary.LittleEndian.PutUint64(body[len(body)-word:], seal(seq))
}

// Check returns the number of an intact body, and an error for any other.
func (t Template) Check(body []byte) (uint64, error) {
	if len(body) != len(t) {
		return 0, fmt.Errorf("a body of %d bytes arrived, want %d", len(body), len(t))
	}
	seq, end := binary.LittleEndian.Uint64(body), len(t)-word
	if binary.LittleEndian.Uint64(body[end:]) != seal(seq) || !bytes.Equal(body[word:end], t[word:end]) {
		return 0, fmt.Errorf("message %d arrived damaged", seq)
	}
	return seq, nil
}

// seal is one-to-one, since the multiplier is odd.
func seal(seq uint64) uint64 { return (seq + 1) * 0x9e3779b97f4a7c15 }
