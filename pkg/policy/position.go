package policy

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// A Position names a place in a topic's log. Only the field that belongs to
// its Kind is set.
type Position struct {
	Kind PositionKind
	Seq  uint64
	Part string // whose sequence Seq is, where a node has a topic in several volumes
	ID   protocol.ID
	Time time.Time
	Ago  time.Duration // how far back from now; never negative
}

// PositionKind says how a [Position] is given.
type PositionKind uint8

// The kinds of position.
const (
	Unset  PositionKind = iota
	Oldest              // the oldest message held
	Newest              // just past the last message
	AtSeq               // seq:N, or seq:N@PART
	AtID                // id:HEX
	AtTime              // time:2026-01-02T15:04:05Z
	Ago                 // time:-2h
)

var errPosition = errors.New("want oldest, newest, seq:N, id: with 16 hex digits, " +
	"or time: with an RFC 3339 time or a negative duration such as time:-2h")

// ParsePosition reads a position. Its error says what is accepted, and leaves
// it to the caller to name the field and the value.
func ParsePosition(s string) (Position, error) {
	switch s {
	case "oldest":
		return Position{Kind: Oldest}, nil
	case "newest":
		return Position{Kind: Newest}, nil
	}
	switch kind, value, _ := strings.Cut(s, ":"); kind {
	case "seq":
		number, part, named := strings.Cut(value, "@")
		if seq, err := strconv.ParseUint(number, 10, 64); err == nil && (!named || protocol.ValidName(part)) {
			return Position{Kind: AtSeq, Seq: seq, Part: part}, nil
		}
	case "id":
		if id, ok := protocol.ParseID([]byte(strings.ToLower(value))); ok {
			return Position{Kind: AtID, ID: id}, nil
		}
	case "time":
		return parseTime(value)
	}
	return Position{}, errPosition
}

func parseTime(s string) (Position, error) {
	if back, ok := strings.CutPrefix(s, "-"); ok {
		d, err := time.ParseDuration(back)
		if err != nil || d < 0 {
			return Position{}, errPosition
		}
		return Position{Kind: Ago, Ago: d}, nil
	}
	// The + of a zone offset arrives as a space from an unescaped URL query.
	t, err := time.Parse(time.RFC3339Nano, strings.Replace(s, " ", "+", 1))
	if err != nil {
		return Position{}, errPosition
	}
	// The log counts in Unix nanoseconds, which cannot hold every year.
	if !time.Unix(0, t.UnixNano()).Equal(t) {
		return Position{}, errors.New("want a time between the years 1678 and 2262")
	}
	return Position{Kind: AtTime, Time: t.UTC()}, nil
}

// String returns the form that [ParsePosition] reads, or "" if p is unset.
func (p Position) String() string {
	switch p.Kind {
	case Oldest:
		return "oldest"
	case Newest:
		return "newest"
	case AtSeq:
		if p.Part != "" {
			return "seq:" + strconv.FormatUint(p.Seq, 10) + "@" + p.Part
		}
		return "seq:" + strconv.FormatUint(p.Seq, 10)
	case AtID:
		return "id:" + p.ID.String()
	case AtTime:
		return "time:" + p.Time.UTC().Format(time.RFC3339Nano)
	case Ago:
		return "time:-" + p.Ago.String()
	}
	return ""
}
