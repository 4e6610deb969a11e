package broker

import (
	"strings"

	"github.com/millrace/millrace/pkg/protocol"
)

// A Bound keeps an action to the messages that its [Preview] counted. It has the
// id of the last of those in each part of the topic. A nil Bound covers everything.
//
// Ids belong to one log, so a Bound covers nothing in a part that has come to the
// node since, or in a topic that was deleted and made again.
type Bound []protocol.ID

// ParseBound undoes [Bound.String].
func ParseBound(text string) (b Bound, ok bool) {
	for field := range strings.SplitSeq(text, ",") {
		id, ok := protocol.ParseID([]byte(field))
		if !ok {
			return nil, false
		}
		b = append(b, id)
	}
	return b, true
}

// String returns the ids, with commas between them.
func (b Bound) String() string {
	fields := make([]string, len(b))
	for i, id := range b {
		fields[i] = id.String()
	}
	return strings.Join(fields, ",")
}

// A Preview counts what an action at some position would touch.
type Preview struct {
	Bound Bound
	// Unfinished counts the messages before the position, once for each channel that has yet to finish them.
	Unfinished int64
	// Of a topic's messages before the position, Stored counts all, and Backlog those
	// that have not reached the channels.
	Stored, Backlog int64
	// Staged counts a topic's publishes that wait for their commit.
	Staged int64
	// Replayed is the most messages that a channel has finished from the position on.
	Replayed int64
	// Dead counts a channel's dead letters.
	Dead int64
}
