package node

import (
	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/pkg/policy"
)

// A Channel is one of a [Topic]'s. Its methods cover every part.
type Channel struct {
	node  *Node
	whole *topic.WholeChannel
	bound broker.Bound
}

func (n *Node) channel(whole *topic.WholeChannel, err error) (*Channel, error) {
	if err != nil {
		return nil, err
	}
	return &Channel{node: n, whole: whole}, nil
}

// SetPaused stops or resumes deliveries.
func (c *Channel) SetPaused(paused bool) error {
	return c.whole.Hold(each(func(part *topic.Channel) error { return part.SetPaused(paused) }))
}

// Empty drops every unfinished message, those in flight and deferred too, and returns how many.
func (c *Channel) Empty() (dropped int64, err error) {
	err = c.hold(each(func(part *topic.Channel) error {
		n, err := part.Empty(c.bound)
		dropped += n
		return err
	}))
	return dropped, err
}

// Seek makes the channel go on from a position, as if it had finished all
// before that and nothing after. A sequence or an id moves its own part alone.
// It returns, for the last part that it moves, the oldest unfinished sequence as
// it was, and the one that it goes on from, which is past any that have expired.
func (c *Channel) Seek(to policy.Position) (previous, now policy.Position, err error) {
	err = c.hold(func(parts []*topic.Channel) error {
		topics := topicsOf(parts)
		first, end, err := span(topics, to)
		for i := first; i < end && err == nil; i++ {
			if topics[i].Log().EndOf(c.bound) == 0 {
				continue // it came after the preview
			}
			var was, is uint64
			was, is, err = parts[i].Seek(to, c.bound)
			previous, now = atSeq(topics, i, was), atSeq(topics, i, is)
		}
		return err
	})
	return previous, now, err
}

// Kick closes the connections with this remote address and requeues what they
// hold, spending no attempt. It returns how many messages that was.
func (c *Channel) Kick(remoteAddress string) (requeued int, err error) {
	parts, err := c.whole.Parts()
	found := false
	for _, part := range parts {
		n, kickErr := part.Kick(remoteAddress)
		requeued, found, err = requeued+n, found || kickErr == nil, kickErr
	}
	if found {
		return requeued, nil
	}
	return 0, err
}

// Peek returns up to limit messages in a state, and changes nothing.
func (c *Channel) Peek(state broker.State, limit int, fits broker.Fits) (peeked []broker.Peeked, err error) {
	parts, err := c.whole.Parts()
	fits = fits.OneBatch()
	for _, part := range parts {
		batch, err := part.Peek(state, limit-len(peeked), fits)
		if err != nil {
			return nil, err
		}
		peeked = append(peeked, batch...)
	}
	return peeked, err
}

// Redrive gives the channel's dead letters back to it alone, and returns how
// many there were. Those that a consumer of the dead topic holds stay there.
// So do those that the topic has no room for, and then the error is ErrTopicFull.
func (c *Channel) Redrive(o broker.RedriveOptions) (int, error) {
	parts, err := c.whole.Parts()
	if err != nil {
		return 0, err
	}
	o.Within = c.bound
	return parts[0].Mover.Redrive(o)
}
