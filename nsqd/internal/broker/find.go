package broker

import (
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// A Search picks the messages that match all of its fields which are set.
type Search struct {
	ID         *protocol.ID
	Key, Dedup string
	// Headers has, for each name, the values of which a message must have one.
	Headers map[string][]string
	// Contains is bytes of the body.
	Contains []byte
}

// Found is a message that a [Search] has picked.
type Found struct {
	Message
	Channels []Standing
}

// A Standing is where a message stands in one channel.
type Standing struct {
	Channel string
	State   Progress
	// Attempts counts the deliveries of an unfinished message.
	Attempts uint16
	// Holder is the remote address of whoever has it in flight.
	Holder string
	// Until is its deadline or due time, if it has one.
	Until time.Time
}

// Progress is how far a channel has come with a message.
type Progress string

// The values of Progress, as replies spell them.
const (
	IsReady     Progress = "ready"
	IsInFlight  Progress = "in_flight"
	IsDeferred  Progress = "deferred"
	IsFinished  Progress = "finished"
	IsCancelled Progress = "cancelled"
	IsNotRouted Progress = "not_routed"
)
