package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
)

// A share is those of the messages named in a call that one part has.
type share struct {
	part *topic.Channel
	broker.FinishOptions
}

// split returns the share of each part that has any of the messages.
func (c *Channel) split(o broker.FinishOptions) ([]share, error) {
	parts, err := c.whole.Parts()
	if err != nil {
		return nil, err
	}
	topics, shares := topicsOf(parts), make([]share, len(parts))
	first, end, err := span(topics, o.UpTo)
	if err != nil {
		return nil, err
	} else if len(parts) == 1 {
		return []share{{parts[0], o}}, nil
	}
	for i, part := range parts {
		if shares[i] = (share{part, broker.FinishOptions{Undelivered: o.Undelivered}}); first <= i && i < end {
			shares[i].UpTo = o.UpTo
		}
	}
	for _, receipt := range o.Receipts {
		id, err := delivery.ReceiptID(receipt)
		if err != nil {
			return nil, err
		}
		s := &shares[owner(topics, id)]
		s.Receipts = append(s.Receipts, receipt)
	}
	for _, id := range o.IDs {
		s := &shares[owner(topics, id)]
		s.IDs = append(s.IDs, id)
	}
	return slices.DeleteFunc(shares, func(s share) bool { return len(s.Receipts)+len(s.IDs) == 0 && s.UpTo.Kind == policy.Unset }), nil
}

// answer calls f for each part's receipts, or for none if a delivery is over.
func (c *Channel) answer(receipts []string, f func(delivery.Receipts, []string) error) error {
	shares, err := c.split(broker.FinishOptions{Receipts: receipts})
	if err == nil && len(shares) > 1 {
		err = each(func(s share) error { return s.part.Receipts().Check(s.Receipts) })(shares)
	}
	if err != nil {
		return err
	}
	return each(func(s share) error { return f(s.part.Receipts(), s.Receipts) })(shares)
}

// Requeue gives pulled messages back, to be delivered again after delay.
func (c *Channel) Requeue(receipts []string, delay time.Duration) error {
	return c.answer(receipts, func(rs delivery.Receipts, receipts []string) error { return rs.Requeue(receipts, delay) })
}

// Touch restarts the timeouts of pulled messages.
func (c *Channel) Touch(receipts []string) error { return c.answer(receipts, delivery.Receipts.Touch) }

// Abandon puts back messages that never reached whoever pulled them. They
// spend no attempt, unless the channel delivers at most once.
func (c *Channel) Abandon(pulled []broker.Pulled) {
	parts, _ := c.whole.Parts() // a channel that is gone takes nothing back
	for _, part := range parts {
		part.Receipts().Abandon(pulled)
	}
}

// Finish finishes messages, and returns how many were not finished before. It
// returns once that is as durable as the topic's publishes.
func (c *Channel) Finish(o broker.FinishOptions) (finished int, err error) {
	if o.Reply != nil && (o.UpTo.Kind != policy.Unset || len(o.Receipts)+len(o.IDs) != 1) {
		return 0, fmt.Errorf("%w: a reply answers exactly one receipt or id", broker.ErrInvalid)
	}
	shares, err := c.split(o)
	if err == nil && len(shares) > 1 {
		err = each(func(s share) error { return s.part.Receipts().CheckFinish(s.FinishOptions) })(shares)
	} else if err == nil && o.Reply != nil {
		err = c.reply(shares[0].part, o)
	}
	if err != nil {
		return 0, err
	}
	err = each(func(s share) error {
		n, err := s.part.Finish(s.FinishOptions)
		finished += n
		return err
	})(shares)
	return finished, err
}

// Reject makes dead letters of the messages that o names by receipt or id, with a
// reason that may be "". It returns how many, once that is as durable as a Finish.
func (c *Channel) Reject(o broker.FinishOptions, reason string) (rejected int, err error) {
	shares, err := c.split(o)
	if err == nil && len(shares) > 1 {
		err = each(func(s share) error { return s.part.Receipts().CheckFinish(s.FinishOptions) })(shares)
	}
	if err != nil {
		return 0, err
	}
	err = each(func(s share) error {
		n, err := s.part.Reject(s.FinishOptions, reason)
		rejected += n
		return err
	})(shares)
	if rejected > 0 && err != nil {
		err = fmt.Errorf("%d became dead letters, and then: %w", rejected, err)
	}
	return rejected, err
}

// reply answers a request, unless an earlier call has finished it.
func (c *Channel) reply(part *topic.Channel, o broker.FinishOptions) error {
	seqs, err := part.Receipts().Outstanding(o)
	if len(seqs) == 0 {
		return err
	}
	s := submission{node: c.node}
	if err := s.answer(part.Topic(), seqs[0], &broker.Publish{Count: 1, Body: o.Reply}); err != nil {
		return err
	}
	return s.pending.Wait()
}
