package policy

import (
	"cmp"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// A Position names a place in a topic's log. Only the fields that belong to
// its Kind are set. A read that began at a time goes on with a sequence that keeps
// that Time, for the parts that it has yet to come to.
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
	AtSeq               // seq:N, seq:N@PART or seq:N@PART,TIME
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
		return parseSeq(value)
	case "id":
		if id, ok := protocol.ParseID([]byte(strings.ToLower(value))); ok {
			return Position{Kind: AtID, ID: id}, nil
		}
	case "time":
		return parseTime(value)
	}
	return Position{}, errPosition
}

func parseSeq(s string) (Position, error) {
	number, rest, named := strings.Cut(s, "@")
	part, since, timed := strings.Cut(rest, ",")
	seq, err := strconv.ParseUint(number, 10, 64)
	if err != nil || named && !protocol.ValidName(part) {
		return Position{}, errPosition
	}
	var at Position
	if timed {
		if at, err = parseTime(since); at.Kind != AtTime {
			return Position{}, cmp.Or(err, errPosition)
		}
	}
	return Position{Kind: AtSeq, Seq: seq, Part: part, Time: at.Time}, nil
}

func parseTime(s string) (Position, error) {
	if back, ok := strings.CutPrefix(s, "-"); ok {
		d, err := ParseDuration(back)
		if err != nil || d < 0 {
			return Position{}, errPosition
		}
		return Position{Kind: Ago, Ago: d}, nil
	}
	t, err := ParseTime(s)
	if errors.Is(err, errTime) {
		return Position{}, errPosition
	} else if err != nil {
		return Position{}, err
	}
	return Position{Kind: AtTime, Time: t}, nil
}

// String returns the form that [ParsePosition] reads, or "" if p is unset.
func (p Position) String() string {
	switch p.Kind {
	case Oldest:
		return "oldest"
	case Newest:
		return "newest"
	case AtSeq:
		s := "seq:" + strconv.FormatUint(p.Seq, 10)
		if p.Part != "" {
			if s += "@" + p.Part; !p.Time.IsZero() {
				s += "," + p.Time.UTC().Format(time.RFC3339Nano)
			}
		}
		return s
	case AtID:
		return "id:" + p.ID.String()
	case AtTime:
		return "time:" + p.Time.UTC().Format(time.RFC3339Nano)
	case Ago:
		return "time:-" + p.Ago.String()
	}
	return ""
}
