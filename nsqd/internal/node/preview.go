package node

import (
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// Within returns a topic that keeps to a bound, as its channels do: emptying,
// trimming, seeking and redriving leave what lies past it, and deleting is refused if
// anything does.
func (t *Topic) Within(b broker.Bound) *Topic { return &Topic{t.node, t.whole, b} }

// hold is [topic.Whole.Hold], but refuses if a part that the bound names has gone.
func (t *Topic) hold(f func([]*topic.Topic) error) error {
	return t.whole.Hold(func(parts []*topic.Topic) error {
		if err := checkBound(parts, t.bound); err != nil {
			return err
		}
		return f(parts)
	})
}

// hold is [Topic.hold] for a channel.
func (c *Channel) hold(f func([]*topic.Channel) error) error {
	return c.whole.Hold(func(parts []*topic.Channel) error {
		if err := checkBound(topicsOf(parts), c.bound); err != nil {
			return err
		}
		return f(parts)
	})
}

func checkBound(parts []*topic.Topic, b broker.Bound) error {
	gone := func(id protocol.ID) bool { return !parts[owner(parts, id)].Log().Has(id) }
	if slices.ContainsFunc(b, gone) {
		return broker.ErrPartGone
	}
	return nil
}

// Preview counts the messages before a position.
func (t *Topic) Preview(before policy.Position) (p broker.Preview, err error) {
	err = t.hold(func(parts []*topic.Topic) error {
		first, end, err := span(parts, before)
		if err != nil {
			return err
		}
		return each(func(part *topic.Topic) error { return part.Preview(&p, before, t.bound) })(parts[first:end])
	})
	return p, err
}

// Preview counts what a seek would skip and replay.
func (c *Channel) Preview(to policy.Position) (p broker.Preview, err error) {
	err = c.hold(func(parts []*topic.Channel) error {
		first, end, err := span(topicsOf(parts), to)
		if err != nil {
			return err
		}
		return each(func(part *topic.Channel) error { return part.Preview(&p, to, c.bound) })(parts[first:end])
	})
	return p, err
}

// PreviewRedrive counts the dead letters that a redrive would take. Its bound is
// one for the dead topic.
func (c *Channel) PreviewRedrive(o broker.RedriveOptions) (broker.Preview, error) {
	parts, err := c.whole.Parts()
	if err != nil {
		return broker.Preview{}, err
	}
	o.Within = c.bound
	return parts[0].Mover.PreviewRedrive(o)
}
