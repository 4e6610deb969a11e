// Package history holds what clients saw during a run with faults, and checks
// it against the broker's promises.
//
// Invariant: a history holds only facts seen from outside, and each is timed so
// that a slow machine can hide a violation but not invent one. The exceptions
// are the two stated waits: for progress after a [Heal], and the length of a
// [Lapse].
package history

import "time"

// A History is the record of one run. All its times count from the run's start.
type History struct {
	Replicated    bool      // any node may deliver any message
	OneHome       bool      // and order, dedup and ids hold across the nodes
	Messages      []Message // indexed by the number that the body carries
	Deliveries    []Delivery
	Deferrals     []Deferral
	Lapses        []Lapse
	Heals         []Heal
	Departures    []Departure
	Counts        []Count
	Confirmations []Confirmation
}

// An Outcome is what a producer knows about a publish.
type Outcome string

// The outcomes, and what each obliges the broker to do.
const (
	Unknown  Outcome = "unknown"  // no answer: it may be delivered
	Acked    Outcome = "acked"    // it must be delivered
	Refused  Outcome = "refused"  // an error was the answer: it must not be
	Withheld Outcome = "withheld" // cut short, aborted or never committed: it must not be
)

// A Message is one body and the attempt to publish it. Repeats under one dedup
// id or transaction token are one Message.
type Message struct {
	Node     int
	Topic    string
	Channels []string // those that should get it
	Key      string
	Batch    int           // the number of the first message of its publish
	Delay    time.Duration // asked for with the publish
	Sent     time.Duration // just before the publish or commit was first written
	Answered time.Duration // just after its outcome was known
	Outcome  Outcome
}

// An Order is what a channel promises about messages of one producer.
type Order string

// The orders, named as in a policy. The zero value promises nothing.
const (
	Strict Order = "strict"
	ByKey  Order = "key"
)

// A Delivery is one arrival at a consumer.
type Delivery struct {
	Node           int
	Topic, Channel string
	Order          Order // of the channel
	Moved          bool  // it left that channel as a dead letter or by forwarding, and was read there
	ID             string
	Attempts       int
	Number         int
	Garbled        bool          // the body failed its check, so Number means nothing
	Asked          time.Duration // if it was pulled, just before that
	At             time.Duration // after it arrived, and before it was answered
	Finished       bool          // otherwise it was requeued
	Delay          time.Duration // of the requeue
}

// A Confirmation is the answer to a finish over HTTP.
type Confirmation struct {
	Channel string
	Numbers []int
	At      time.Duration // just after it came
}

// A Deferral is a node's word that it holds a message back. REQ has no answer,
// so only this shows that a requeue took effect.
type Deferral struct {
	Node            int
	Topic, Channel  string
	ID              string
	Attempts        int
	Due             time.Duration
	Asked, Answered time.Duration
}

// A Lapse is a period in which a node's requeues may not have reached its
// files: just before it was killed, or while it could not write. On
// replicated topics it is one for all nodes, whose majorities it may have cost.
type Lapse struct {
	Node     int
	From, To time.Duration
}

// A Heal is the end of a fault. A message published to the node after At must
// have been delivered by Deadline.
type Heal struct {
	Node         int
	Fault        string
	At, Deadline time.Duration
}

// A Departure is a period in which a node was drained, wiped, or away until it was
// replaced. Other nodes may deliver what it had stored, and after To it knows nothing
// of that any more: neither order nor dedup reaches across.
type Departure struct {
	Node     int
	From, To time.Duration
}

// A Count is the sum over all nodes of the depth of a topic's only channel,
// before anything was consumed from it.
type Count struct {
	Topic           string
	Depth           int
	Asked, Answered time.Duration
}
