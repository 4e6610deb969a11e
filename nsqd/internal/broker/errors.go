package broker

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
)

// The errors that edges turn into their protocols' codes. Any other error is
// a failed file operation.
var (
	ErrTopicNotFound    = errors.New("no such topic")
	ErrChannelNotFound  = errors.New("no such channel")
	ErrClientNotFound   = errors.New("no such client on this channel")
	ErrClosed           = errors.New("the node is stopping, or the topic or channel is being deleted")
	ErrDraining         = errors.New("the node is draining")
	ErrDiskFull         = errors.New("the disk is full")
	ErrTopicFull        = errors.New("the topic is full")
	ErrLimit            = errors.New("limit reached")
	ErrTooManyConsumers = errors.New("the channel has as many consumers as it may")
	ErrNoRoute          = errors.New("no channel on this node would get the message")
	ErrNoTransaction    = ledger.ErrNoTransaction
	ErrNoRequest        = errors.New("no such request")
	ErrStaleReceipt     = errors.New("the delivery is over: it timed out, was requeued or was voided")
	ErrBadReceipt       = errors.New("not a receipt")
	ErrOutOfRange       = errors.New("position out of range")
	ErrInvalid          = errors.New("invalid request")

	// ErrUnknownOutcome means that a publish may or may not be delivered.
	ErrUnknownOutcome = errors.New("the disk failed while the message was being stored")
)

// A ConsumerLimitError is [ErrTooManyConsumers], with the limit.
type ConsumerLimitError struct{ Limit int }

func (e ConsumerLimitError) Error() string {
	return fmt.Sprintf("%v: %d (--max-channel-consumers)", ErrTooManyConsumers, e.Limit)
}

func (ConsumerLimitError) Unwrap() error { return ErrTooManyConsumers }
