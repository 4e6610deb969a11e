package protocol

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// MaxReasonLength bounds, in bytes, the header millrace-reason of a rejected message.
const MaxReasonLength = 1024

// Metadata is what a consumer that asked for it gets in front of each body:
//
//	ff 4d 52   magic (no UTF-8 text starts with 0xff)
//	01         version
//	uint32     length of the query
//	query      seq=7&key=eu.paid&h.tenant=acme, URL-encoded
type Metadata struct {
	Seq      uint64
	Keys     []string
	Headers  map[string][]string
	Priority Priority
}

const (
	metadataMagic      = "\xffMR"
	metadataVersion    = 1
	metadataHeaderSize = 8
	headerPrefix       = "h."
)

// ErrNoMetadata means that a message does not start with the metadata magic,
// as none from a stock nsqd will.
var ErrNoMetadata = errors.New("message has no metadata prefix")

// AppendMetadata appends the prefix for m to dst. Headers are sorted by name.
func AppendMetadata(dst []byte, m Metadata) []byte {
	dst = append(dst, metadataMagic...)
	dst = append(dst, metadataVersion, 0, 0, 0, 0)
	start := len(dst)
	dst = strconv.AppendUint(append(dst, "seq="...), m.Seq, 10)
	for _, key := range m.Keys {
		dst = append(append(dst, "&key="...), url.QueryEscape(key)...)
	}
	if m.Priority != PriorityNormal {
		dst = append(append(dst, "&priority="...), m.Priority.String()...)
	}
	if len(m.Headers) > 0 {
		dst = appendHeaders(dst, m.Headers)
	}
	binary.BigEndian.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

func appendHeaders(dst []byte, headers map[string][]string) []byte {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for _, value := range headers[name] {
			dst = append(append(dst, "&"+headerPrefix...), url.QueryEscape(name)...)
			dst = append(append(dst, '='), url.QueryEscape(value)...)
		}
	}
	return dst
}

// ParseMetadata splits a message into its metadata and its body, which is a
// slice of message. Fields that it does not know are skipped.
func ParseMetadata(message []byte) (m Metadata, body []byte, err error) {
	if !bytes.HasPrefix(message, []byte(metadataMagic)) {
		return Metadata{}, nil, ErrNoMetadata
	}
	if len(message) < metadataHeaderSize {
		return Metadata{}, nil, errors.New("metadata prefix is cut short")
	}
	if v := message[len(metadataMagic)]; v != metadataVersion {
		return Metadata{}, nil, fmt.Errorf("metadata prefix has version %d, want %d", v, metadataVersion)
	}
	size, rest := binary.BigEndian.Uint32(message[4:]), message[metadataHeaderSize:]
	if uint64(size) > uint64(len(rest)) {
		return Metadata{}, nil, fmt.Errorf("metadata prefix claims %d bytes of %d", size, len(rest))
	}
	query, err := url.ParseQuery(string(rest[:size]))
	if err != nil {
		return Metadata{}, nil, fmt.Errorf("metadata prefix: %w", err)
	}
	if m.Seq, err = strconv.ParseUint(query.Get("seq"), 10, 64); err != nil {
		return Metadata{}, nil, fmt.Errorf("metadata prefix: seq: %w", err)
	}
	m.Keys = query["key"]
	m.Priority, _ = ParsePriority(query.Get("priority")) // normal, if absent
	for field, values := range query {
		if name, ok := strings.CutPrefix(field, headerPrefix); ok {
			if m.Headers == nil {
				m.Headers = make(map[string][]string)
			}
			m.Headers[name] = values
		}
	}
	return m, rest[size:], nil
}
