package node

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
)

// A Channel is one of a [Topic]'s.
type Channel struct {
	node *Node
	part *topic.Channel
}

func (n *Node) channel(part *topic.Channel, err error) (*Channel, error) {
	if err != nil {
		return nil, err
	}
	return &Channel{n, part}, nil
}

// SetPaused stops or resumes deliveries.
func (c *Channel) SetPaused(paused bool) error { return c.part.SetPaused(paused) }

// Empty drops every unfinished message, those in flight and deferred too.
func (c *Channel) Empty() error { return c.part.Empty() }

// Seek makes the channel go on from a position, as if it had finished all
// before that and nothing after. It returns the oldest unfinished sequence as
// it was, and the one that it goes on from, which is past any that have expired.
func (c *Channel) Seek(to policy.Position) (previous, now uint64, err error) { return c.part.Seek(to) }

// Kick closes the connections with this remote address and requeues what they
// hold, spending no attempt. It returns how many messages that was.
func (c *Channel) Kick(remoteAddress string) (requeued int, err error) {
	return c.part.Kick(remoteAddress)
}

// Peek returns up to limit messages in a state, and changes nothing.
func (c *Channel) Peek(state broker.State, limit int, fits broker.Fits) ([]broker.Peeked, error) {
	return c.part.Peek(state, limit, fits)
}

// Redrive gives the channel's dead letters back to it alone, and returns how
// many there were. Those that a consumer of the dead topic holds stay there.
// So do those that the topic has no room for, and then the error is ErrTopicFull.
func (c *Channel) Redrive(o broker.RedriveOptions) (int, error) { return c.part.Mover.Redrive(o) }

// Requeue gives pulled messages back, to be delivered again after delay.
func (c *Channel) Requeue(receipts []string, delay time.Duration) error {
	return c.part.Receipts().Requeue(receipts, delay)
}

// Touch restarts the timeouts of pulled messages.
func (c *Channel) Touch(receipts []string) error { return c.part.Receipts().Touch(receipts) }

// Abandon puts back messages that never reached whoever pulled them. They
// spend no attempt, unless the channel delivers at most once.
func (c *Channel) Abandon(pulled []broker.Pulled) { c.part.Receipts().Abandon(pulled) }

// Finish finishes messages, and returns how many were not finished before. It
// returns once that is as durable as the topic's publishes.
func (c *Channel) Finish(o broker.FinishOptions) (finished int, err error) {
	if o.Reply != nil {
		if err := c.reply(o); err != nil {
			return 0, err
		}
	}
	return c.part.Finish(o)
}

// reply answers a request, unless an earlier call has finished it.
func (c *Channel) reply(o broker.FinishOptions) error {
	if o.UpTo.Kind != policy.Unset || len(o.Receipts)+len(o.IDs) != 1 {
		return fmt.Errorf("%w: a reply answers exactly one receipt or id", broker.ErrInvalid)
	}
	seqs, err := c.part.Receipts().Outstanding(o)
	if len(seqs) == 0 {
		return err
	}
	var pending Pending
	if err := c.node.answer(c.part.Topic(), seqs[0], &broker.Publish{Count: 1, Body: o.Reply}, &pending); err != nil {
		return err
	}
	return pending.Wait()
}
