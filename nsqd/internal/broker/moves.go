package broker

import (
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// HeldChannel is the channel that keeps a dead topic's messages.
const HeldChannel = "held"

// RedriveOptions chooses dead letters.
type RedriveOptions struct {
	// Limit caps how many; zero means all.
	Limit int
	// IDs, unless empty, names them: by their ids in the dead topic, or by
	// those that they had before.
	IDs []protocol.ID
	// Discard drops them instead.
	Discard bool
	// Within is a bound in the dead topic.
	Within Bound
}

// A Transfer is a message that enters or leaves the node with its history.
type Transfer struct {
	Body      []byte
	Timestamp int64
	Attempts  uint16
	// Due is zero for a message that may be delivered at once.
	Due      time.Time
	Keys     []string
	Headers  map[string][]string
	Priority protocol.Priority
	// To names the only channels to get a message of a topic's own backlog.
	To []string
}

// A Shipment is messages of one channel, or if Channel is empty of a topic's
// own backlog.
type Shipment struct {
	Topic, Channel string
	// Dead says that the topic holds dead letters.
	Dead     bool
	Messages []Transfer
}
