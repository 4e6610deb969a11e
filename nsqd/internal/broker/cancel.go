package broker

import "github.com/millrace/millrace/pkg/protocol"

// A Cancellation picks the messages of a topic that have a key, or without one
// the message with an id.
type Cancellation struct {
	Key string
	ID  protocol.ID
	// Erase takes the finished ones too, and leaves their bytes in no file.
	Erase bool
	// Within spares the messages past it, and their dead letters.
	Within Bound
	// Preview only counts.
	Preview bool
}

// Cancelled counts what a [Cancellation] has taken.
type Cancelled struct {
	Messages, DeadLetters int
	// Bound covers the messages that it has looked at. It is nil if it met only dead letters.
	Bound Bound
}
