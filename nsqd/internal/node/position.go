package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// owner returns the index of the part whose log has an id. If none has, it is
// that of the last, which will say so.
func owner(parts []*topic.Topic, id protocol.ID) int {
	if i := slices.IndexFunc(parts, func(t *topic.Topic) bool { return t.Log().Has(id) }); i >= 0 {
		return i
	}
	return len(parts) - 1
}

// span returns the range of the parts that a position is in: one for a sequence,
// an id or a part that it names, and else all.
func span(parts []*topic.Topic, p policy.Position) (first, end int, err error) {
	switch {
	case p.Kind == policy.AtID:
		first = owner(parts, p.ID)
	case p.Part == "" && (p.Kind != policy.AtSeq || len(parts) == 1):
		return 0, len(parts), nil
	case p.Part == "":
		return 0, 0, fmt.Errorf("%w: the topic has several parts on this node, each with sequences of its own: want %s@PART, where PART is one of %s",
			broker.ErrInvalid, p, volumesOf(parts))
	default:
		if first = slices.IndexFunc(parts, func(t *topic.Topic) bool { return t.Volume() == p.Part }); first < 0 {
			return 0, 0, fmt.Errorf("%w: this node has no part %s of the topic, only %s", broker.ErrOutOfRange, p.Part, volumesOf(parts))
		}
	}
	return first, first + 1, nil
}

// Holds reports whether a position's id, or the part that it names, is on this node.
func (t *Topic) Holds(p policy.Position) bool {
	return slices.ContainsFunc(t.whole.Parts(), func(part *topic.Topic) bool {
		return p.Kind == policy.AtID && part.Log().Has(p.ID) || p.Part == part.Volume()
	})
}

// HoldsReceipt reports whether a receipt is for a message of a part on this node.
func (t *Topic) HoldsReceipt(receipt string) bool {
	id, err := delivery.ReceiptID(receipt)
	return err == nil && t.Holds(policy.Position{Kind: policy.AtID, ID: id})
}

func volumesOf(parts []*topic.Topic) string {
	ids := make([]string, len(parts))
	for i, t := range parts {
		ids[i] = t.Volume()
	}
	return strings.Join(ids, ", ")
}

// atSeq returns the position of a sequence in parts[i]. It names the part, unless
// all of the topic is in the local volume.
func atSeq(parts []*topic.Topic, i int, seq uint64) policy.Position {
	p := policy.Position{Kind: policy.AtSeq, Seq: seq}
	if id := parts[i].Volume(); len(parts) > 1 || id != broker.LocalVolume {
		p.Part = id
	}
	return p
}

func topicsOf(parts []*topic.Channel) []*topic.Topic {
	topics := make([]*topic.Topic, len(parts))
	for i, c := range parts {
		topics[i] = c.Topic()
	}
	return topics
}

// each returns a function that calls f for all parts, and joins the errors.
func each[P any](f func(P) error) func([]P) error {
	return func(parts []P) (err error) {
		for _, part := range parts {
			err = errors.Join(err, f(part))
		}
		return err
	}
}
