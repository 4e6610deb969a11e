package drain

import (
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/nsqd/internal/fill"
	"github.com/millrace/millrace/nsqd/internal/framing"
)

// A handover's stream goes like this, with an answer after each step:
//
//  1. An offer.
//  2. A fill with most of the messages, while the sender goes on delivering them.
//  3. A fill with all the rest, while the volume is frozen.
//  4. A commit.
//
// A sender that has missed the last answer opens a stream with an inquiry.
const (
	service = "adopt"

	frameOffer  = 'f'
	frameAnswer = 'a'
	frameCommit = 'c'

	// An offer that is no inquiry is answered within offerTimeout. After that, either
	// end may keep the other waiting for streamTimeout.
	offerTimeout  = 5 * time.Second
	streamTimeout = 30 * time.Second
)

// An offer ends any earlier stream for its volume.
type offer struct {
	// Volume is the id that it is to have on the receiver.
	Volume string `json:"volume"`
	Bytes  int64  `json:"bytes,omitempty"`
	// Inquiry asks only whether it has been adopted.
	Inquiry bool `json:"inquiry,omitempty"`
}

type answer struct {
	Refusal string `json:"refusal,omitempty"`
	Adopted bool   `json:"adopted,omitempty"`
}

// A refusal is the cause that the other node has given.
type refusal string

func (r refusal) Error() string { return "it has refused: " + string(r) }

func receiveAnswer(s *framing.Stream) (adopted bool, err error) {
	a, err := framing.ReceiveJSON[answer](s, frameAnswer)
	if err == nil && a.Refusal != "" {
		return false, refusal(a.Refusal)
	}
	return a.Adopted, err
}

// ask sends a frame, and returns its answer.
func ask[T any](s *framing.Stream, kind byte, value T) (adopted bool, err error) {
	if err := framing.SendJSON(s, kind, value); err != nil {
		return false, err
	}
	return receiveAnswer(s)
}

// sendFill runs one fill, and waits until the receiver has it on disk.
func sendFill(s *framing.Stream, send func() error) error {
	err := send()
	if err == nil {
		if err = fill.End(s, struct{}{}); err == nil {
			_, err = receiveAnswer(s)
			return err
		}
	}
	// The receiver may have said why, before it hung up.
	s.Timeout = 100 * time.Millisecond
	if _, cause := receiveAnswer(s); errors.As(cause, new(refusal)) {
		return cause
	}
	return err
}

// shipmentService is what a node of an older release calls to hand over messages.
const shipmentService = "handover"

func refuseShipment(context.Context, []byte) ([]byte, error) {
	return nil, errors.New("this node adopts whole volumes, which the draining one is too old to send: upgrade that, or let consumers empty it")
}
