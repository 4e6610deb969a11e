// Package progress is a node's account of how a channel is getting on, as
// /stats gives it and the tools read it. It is not a public API.
package progress

import "time"

// A Wait is what a channel's ready messages wait for.
type Wait string

// The waits. A reader must expect others.
const (
	Nothing    Wait = ""            // no message is ready
	Paused     Wait = "unpause"     // the channel is paused
	Policies   Wait = "policies"    // the node's policies may be stale
	Handover   Wait = "handover"    // the channel is moving to another node
	Disk       Wait = "disk"        // a read has just failed
	Forward    Wait = "forward"     // the topic in forward_to refuses them
	DeadTopic  Wait = "dead_topic"  // the dead topic refuses those that have no attempt left
	NoConsumer Wait = "consumer"    // none is connected, or has pulled within a minute
	RDYZero    Wait = "rdy"         // every consumer has sent RDY 0, or no RDY
	Answers    Wait = "answers"     // the consumers hold all that they have room for
	Rate       Wait = "rate"        // the policy's rate is spent
	Keys       Wait = "keys"        // the keys of a backlog are being read
	Order      Wait = "order"       // earlier messages are in flight
	Backoff    Wait = "retry_delay" // earlier messages wait to be retried
)

// A Report describes one channel on one node. Making it takes no longer for a
// longer backlog.
type Report struct {
	WaitsFor Wait `json:"waits_for"`
	// Refusal is the error behind [Forward] and [DeadTopic].
	Refusal string `json:"refusal,omitempty"`
	// WaitingAge is how long the first ready message has been due.
	WaitingAge time.Duration `json:"waiting_age"`
	// FinishAge is the time since a consumer last finished a message, or else
	// since the node opened the channel.
	FinishAge time.Duration `json:"finish_age"`
	// OldestAttempts counts the deliveries of the message that oldest_age is of,
	// and OldestHeld is how long that has been in flight.
	OldestAttempts int           `json:"oldest_attempts,omitempty"`
	OldestHeld     time.Duration `json:"oldest_held,omitempty"`
}
