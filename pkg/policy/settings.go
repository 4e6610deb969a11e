// Package policy defines the settings that operators give to topics and
// channels by name or glob, and works out which of them apply.
//
// A [Policy] is one rule, kept as the JSON it was written in, so that a node
// relays fields that only a newer one understands. A [Set] compiles rules into
// effective [Topic] and [Channel] values. Every node derives the same values
// from the same rules, in whatever order it learned them.
package policy

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
)

// Topic holds a topic's effective settings. A zero limit means none.
type Topic struct {
	Sync        Sync
	Retention   time.Duration // keep finished messages this long
	SegmentAge  time.Duration // start a new segment at least this often
	MaxAge      time.Duration // drop even unfinished messages this old
	MaxBytes    int64         // cap on disk use
	OnFull      OnFull
	DedupWindow time.Duration // how long dedup ids are kept
	PrepareTTL  time.Duration // how long staged messages are kept
	Paused      bool
	Replicas    int // copies of each new message: 1 or 3
	Scope       Scope
}

// Replicated reports whether new messages are kept on several nodes.
func (t Topic) Replicated() bool { return t.Replicas > 1 }

// Channel holds a channel's effective settings. A zero limit means none.
type Channel struct {
	Start               Position // where the channel starts, if it is new
	Delivery            Delivery
	MsgTimeout          time.Duration // where the client asks for none; 0 means the daemon's
	MaxAttempts         int           // deliveries before a message moves to DeadTopic
	DeadTopic           string        // never empty
	RetryBackoff        time.Duration // least delay before a retry; doubles per attempt
	MaxDepth            int64         // drop the oldest beyond this
	Rate                float64       // messages per second
	RequeueOnDisconnect bool
	Paused              bool
	Bind                []string // globs over routing keys; empty means all. Shared: do not modify
	Order               Order
	Fair                bool   // deliveries go round the first keys in turn
	ForwardTo           string // topic that the broker consumes the channel into; never part of a loop
	// Ignored names the fields that a policy sets to no effect, as they would lose messages.
	Ignored string
}

// keepDurable unsets the fields that would move a durable channel's messages to
// an ephemeral topic. Such a policy is refused, but an older node may have saved it.
func (c *Channel) keepDurable(topic, channel string) {
	if isEphemeral(topic, channel) {
		return
	}
	if protocol.IsEphemeral(c.DeadTopic) {
		c.DeadTopic, c.Ignored = "", "dead_topic"
	}
	if protocol.IsEphemeral(c.ForwardTo) {
		c.ForwardTo, c.Ignored = "", strings.TrimSpace(c.Ignored+" forward_to")
	}
}

// isEphemeral reports whether a channel lives only in memory. Given globs, it
// reports whether all that they match do.
func isEphemeral(topic, channel string) bool {
	return protocol.IsEphemeral(topic) || protocol.IsEphemeral(channel)
}

// Sync says when a publish is answered.
type Sync uint8

// The values of the sync field.
const (
	SyncFsync   Sync = iota // once on the disk
	SyncWrite               // once written to the operating system
	SyncDefault             // as each node's --sync-every says
)

// Scope says how far a topic's order, dedup, transactions and limits reach.
type Scope uint8

// The values of the scope field.
const (
	ScopeNode    Scope = iota // each node stores what it is sent
	ScopeCluster              // every node relays to the topic's [Home]
)

// OnFull says what a topic does at its size cap.
type OnFull uint8

// The values of the on_full field.
const (
	Reject     OnFull = iota // refuse publishes
	DropOldest               // make room
)

// Delivery says whether a message may be delivered again.
type Delivery uint8

// The values of the delivery field.
const (
	AtLeastOnce Delivery = iota // until it is finished
	AtMostOnce                  // never
)

// Order says which of a channel's messages may be outstanding together.
type Order uint8

// The values of the order field.
const (
	OrderNone   Order = iota // any
	OrderStrict              // one at a time
	OrderKey                 // one per first key
)

// DefaultDeadTopic returns TOPIC.CHANNEL.dead. A name that would be too long is
// cut, and kept distinct by a hash. It is ephemeral if either part is.
func DefaultDeadTopic(topic, channel string) string {
	suffix := ".dead"
	if isEphemeral(topic, channel) {
		suffix += protocol.EphemeralSuffix
	}
	stem := strings.ReplaceAll(topic+"."+channel, protocol.EphemeralSuffix, "")
	if len(stem)+len(suffix) > protocol.MaxNameLength {
		sum := sha256.Sum256([]byte(topic + " " + channel))
		suffix = fmt.Sprintf("-%x%s", sum[:6], suffix)
		stem = stem[:protocol.MaxNameLength-len(suffix)]
	}
	return stem + suffix
}
