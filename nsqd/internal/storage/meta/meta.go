// Package meta encodes what a log record says about its messages, beside
// their bodies: routing, headers, a due time, and publish-once marks.
//
// The encoding is a run of fields, each a uvarint tag, a uvarint length and
// that many bytes. A reader skips an even tag that it does not know and
// refuses an odd one, so a later version can add both kinds safely.
package meta

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/millrace/millrace/pkg/protocol"
)

// Meta holds one record's fields. The zero value encodes to nothing.
type Meta struct {
	// Timestamp is the first publish time, in Unix nanoseconds, of a message
	// that has since been moved. Zero means the record's own time.
	Timestamp int64
	// Due is when the messages may first be delivered, in Unix nanoseconds.
	Due int64
	// Delay is the wait, in nanoseconds, that a staged record starts when it
	// is committed.
	Delay int64
	// Attempts counts deliveries made before a move.
	Attempts uint16
	// Hops counts the times the messages have been forwarded.
	Hops int
	// Priority says how soon channels deliver the messages.
	Priority protocol.Priority

	Keys    []string
	To      []string
	Headers map[string][]string

	Dedup, Prepare, Commit, Abort string
}

const (
	tagTimestamp = 2 // always first, so that Timestamp need not parse
	tagDue       = 3
	tagKey       = 4
	tagTo        = 5
	tagHeader    = 6
	tagDedup     = 7
	tagAttempts  = 8
	tagPrepare   = 9
	tagHops      = 10
	tagCommit    = 11
	tagPriority  = 12
	tagAbort     = 13
	tagDelay     = 15

	numberSize = 8
)

var (
	// ErrMalformed means that the bytes are not a run of fields.
	ErrMalformed = errors.New("malformed record tags")
	// ErrTooNew means that a field must be understood, and is not.
	ErrTooNew = errors.New("record was written by a newer version")
)

// Append appends m's encoding to dst.
func (m *Meta) Append(dst []byte) []byte {
	dst = appendNumber(dst, tagTimestamp, m.Timestamp)
	dst = appendNumber(dst, tagDue, m.Due)
	dst = appendNumber(dst, tagDelay, m.Delay)
	dst = appendNumber(dst, tagAttempts, int64(m.Attempts))
	dst = appendNumber(dst, tagHops, int64(m.Hops))
	dst = appendNumber(dst, tagPriority, int64(m.Priority))
	for _, key := range m.Keys {
		dst = appendText(dst, tagKey, key)
	}
	for _, channel := range m.To {
		dst = appendText(dst, tagTo, channel)
	}
	if len(m.Headers) > 0 {
		dst = appendHeaders(dst, m.Headers)
	}
	dst = appendMark(dst, tagDedup, m.Dedup)
	dst = appendMark(dst, tagPrepare, m.Prepare)
	dst = appendMark(dst, tagCommit, m.Commit)
	return appendMark(dst, tagAbort, m.Abort)
}

func appendNumber(dst []byte, tag byte, n int64) []byte {
	if n == 0 {
		return dst
	}
	return binary.BigEndian.AppendUint64(append(dst, tag, numberSize), uint64(n))
}

func appendText(dst []byte, tag byte, s string) []byte {
	return append(binary.AppendUvarint(append(dst, tag), uint64(len(s))), s...)
}

func appendMark(dst []byte, tag byte, s string) []byte {
	if s == "" {
		return dst
	}
	return appendText(dst, tag, s)
}

// appendHeaders writes one field per value: the name's length, the name and
// the value.
func appendHeaders(dst []byte, headers map[string][]string) []byte {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		prefix := string(binary.AppendUvarint(nil, uint64(len(name)))) + name
		for _, value := range headers[name] {
			dst = appendText(dst, tagHeader, prefix+value)
		}
	}
	return dst
}

// Timestamp returns the publish time of a message whose record has these
// tags and that time. It is cheap enough to call for each delivery.
func Timestamp(tags []byte, recordTime int64) int64 {
	if len(tags) >= 2+numberSize && tags[0] == tagTimestamp {
		return int64(binary.BigEndian.Uint64(tags[2:]))
	}
	return recordTime
}

// Marks are the fields of a record that a ledger remembers.
type Marks struct{ Dedup, Commit string }

// MarksOf returns the marks among well-formed tags, without decoding the rest.
func MarksOf(tags []byte) (m Marks) {
	for tag, value := range fields(tags) {
		switch tag {
		case tagDedup:
			m.Dedup = string(value)
		case tagCommit:
			m.Commit = string(value)
		}
	}
	return m
}

// AppendKeys appends the keys among well-formed tags, whose memory they share, to dst.
func AppendKeys(dst [][]byte, tags []byte) [][]byte {
	for tag, value := range fields(tags) {
		if tag == tagKey {
			dst = append(dst, value)
		}
	}
	return dst
}

// fields yields each tag and its value.
func fields(tags []byte) iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		for rest := tags; len(rest) > 0; {
			tag, n := binary.Uvarint(rest)
			var value []byte
			if value, rest, _ = cut(rest[max(n, 1):]); !yield(tag, value) {
				return
			}
		}
	}
}

// Decode parses tags. The result shares no memory with them.
func Decode(tags []byte) (Meta, error) {
	var m Meta
	for len(tags) > 0 {
		tag, n := binary.Uvarint(tags)
		if n <= 0 {
			return Meta{}, ErrMalformed
		}
		value, rest, ok := cut(tags[n:])
		if !ok {
			return Meta{}, ErrMalformed
		}
		if err := m.set(tag, value); err != nil {
			return Meta{}, err
		}
		tags = rest
	}
	return m, nil
}

// cut splits b after the length-prefixed value at its start.
func cut(b []byte) (value, rest []byte, ok bool) {
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return nil, nil, false
	}
	return b[n : n+int(size)], b[n+int(size):], true
}

func (m *Meta) set(tag uint64, value []byte) error {
	switch tag {
	case tagTimestamp, tagDue, tagDelay, tagAttempts, tagHops, tagPriority:
		if len(value) != numberSize {
			return ErrMalformed
		}
		m.setNumber(tag, int64(binary.BigEndian.Uint64(value)))
	case tagKey:
		m.Keys = append(m.Keys, string(value))
	case tagTo:
		m.To = append(m.To, string(value))
	case tagHeader:
		name, text, ok := cut(value)
		if !ok {
			return ErrMalformed
		}
		if m.Headers == nil {
			m.Headers = make(map[string][]string)
		}
		m.Headers[string(name)] = append(m.Headers[string(name)], string(text))
	case tagDedup:
		m.Dedup = string(value)
	case tagPrepare:
		m.Prepare = string(value)
	case tagCommit:
		m.Commit = string(value)
	case tagAbort:
		m.Abort = string(value)
	default:
		if tag%2 == 1 {
			return fmt.Errorf("%w: it has tag %d", ErrTooNew, tag)
		}
	}
	return nil
}

func (m *Meta) setNumber(tag uint64, n int64) {
	switch tag {
	case tagTimestamp:
		m.Timestamp = n
	case tagDue:
		m.Due = n
	case tagDelay:
		m.Delay = n
	case tagAttempts:
		m.Attempts = uint16(min(uint64(n), math.MaxUint16))
	case tagHops:
		m.Hops = int(min(uint64(n), math.MaxUint16))
	case tagPriority:
		m.Priority = protocol.Priority(cmp.Compare(n, 0))
	}
}
