package broker

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// The errors that edges turn into their protocols' codes. Any other error is
// a failed file operation.
var (
	ErrTopicNotFound    = errors.New("no such topic")
	ErrChannelNotFound  = errors.New("no such channel")
	ErrClientNotFound   = errors.New("no such client on this channel")
	ErrClosed           = store.ErrClosed
	ErrDraining         = errors.New("the node is draining")
	ErrDiskFull         = disk.ErrFull
	ErrTopicFull        = errors.New("the topic is full")
	ErrLimit            = errors.New("limit reached")
	ErrTooManyConsumers = errors.New("the channel has as many consumers as it may")
	ErrNoRoute          = errors.New("no channel on this node would get the message")
	ErrNoTransaction    = ledger.ErrNoTransaction
	ErrNoRequest        = errors.New("no such request")
	ErrStaleReceipt     = errors.New("no such delivery")
	ErrBadReceipt       = errors.New("not a receipt")
	ErrUndelivered      = errors.New("that would finish a message that has not been delivered")
	ErrOutOfRange       = errors.New("position out of range")
	ErrInvalid          = errors.New("invalid request")

	// ErrChanged means that an action can't keep to its [Bound], for one of two causes.
	ErrChanged  = errors.New("the preview no longer holds")
	ErrArrivals = fmt.Errorf("%w: more messages have arrived", ErrChanged)
	ErrPartGone = fmt.Errorf("%w: the messages that it counted have left this node", ErrChanged)

	// ErrFrozen is the ErrDraining of a topic in the last step of its handover.
	ErrFrozen = fmt.Errorf("%w, and is handing the topic to another", ErrDraining)
	// ErrNoLeader means that a replicated topic's volume is not led here.
	ErrNoLeader = volume.ErrNoLeader
	// ErrUnknownOutcome means that a publish may or may not be delivered.
	ErrUnknownOutcome = volume.ErrInDoubt
)

// A ConsumerLimitError is [ErrTooManyConsumers], with the limit.
type ConsumerLimitError struct{ Limit int }

func (e ConsumerLimitError) Error() string {
	return fmt.Sprintf("%v: %d (--max-channel-consumers)", ErrTooManyConsumers, e.Limit)
}

func (ConsumerLimitError) Unwrap() error { return ErrTooManyConsumers }
