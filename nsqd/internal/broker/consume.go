package broker

import (
	"time"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// A Peer is the connection behind a consumer.
type Peer interface {
	// Wake says that messages may wait for a call of Deliver. Like Evict, it is
	// called under a channel's lock: it must not block or call back.
	Wake()
	// Evict closes the connection.
	Evict()
	// Info describes the connection. It is called with no lock held.
	Info() ClientInfo
}

// Locality says how near a consumer is. Nearer ones are served first.
type Locality int

// The localities, from far to near.
const (
	Global Locality = iota
	SameRegion
	SameZone
)

// ConsumerOptions configures a subscription.
type ConsumerOptions struct {
	Peer          Peer
	RemoteAddress string
	// MsgTimeout, if zero, is the channel's policy, or else the node's.
	MsgTimeout time.Duration
	// SampleRate, unless zero, is the percentage of this consumer's messages
	// that are delivered. The rest are finished unseen.
	SampleRate int
	Locality   Locality
}

// PullOptions configures one pull.
type PullOptions struct {
	Max           int
	Wait          time.Duration
	RemoteAddress string
	Fits          Fits
}

// Pulled is a delivery, with the receipt by which to answer for it.
type Pulled struct {
	Message
	Receipt string
}

// FinishOptions names the messages of a confirmed finish.
type FinishOptions struct {
	Receipts []string
	// IDs are finished whoever holds them.
	IDs []protocol.ID
	// UpTo, if set, finishes all before that position, and the message there
	// too if the position is a sequence or an id.
	UpTo policy.Position
	// Reply, unless nil, answers the one message named, before it is finished.
	Reply []byte
	// Undelivered lets IDs and UpTo cover messages that no consumer has had.
	Undelivered bool
}
