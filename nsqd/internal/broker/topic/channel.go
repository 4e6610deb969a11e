package topic

import (
	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/pkg/policy"
)

// A Channel is a delivery channel as a member of its topic. Its own methods are
// those that change what the topic may free, and so take the topic's admin.
type Channel struct {
	*delivery.Channel
	Mover move.Mover

	topic   *Topic
	place   int    // in the topic's list
	ignored string // the fields of its policy that were last logged as ignored
}

func newChannel(t *Topic, d *delivery.Channel) *Channel {
	c := &Channel{Channel: d, topic: t}
	c.Mover.Init(&t.channels.moveSource, d)
	return c
}

// Topic returns the channel's topic.
func (c *Channel) Topic() *Topic { return c.topic }

// shut ends deliveries, moves and timers.
func (c *Channel) shut() {
	c.Close()
	c.Mover.Close()
	c.topic.set.ChannelGone(c.topic.name, c.Name())
}

// administer runs f under the topic's admin, and makes the result durable.
func (c *Channel) administer(f func() error) error {
	return c.topic.administer(func() error {
		if err := f(); err != nil {
			return err
		}
		return c.topic.withRoom(c.Journal.Sync)
	})
}

// SetPaused stops or resumes deliveries.
func (c *Channel) SetPaused(paused bool) error {
	return c.administer(func() error { return c.Channel.SetPaused(paused) })
}

// Empty drops every unfinished message within a bound, those in flight and deferred
// too, and returns how many there were.
func (c *Channel) Empty(within broker.Bound) (dropped int64, err error) {
	err = c.administer(func() (err error) {
		dropped, err = c.Channel.Empty(within)
		return err
	})
	return dropped, err
}

// Seek makes the channel go on from a position, or from the end of a bound if that
// is sooner, as if it had finished all before that and nothing after. It returns the
// oldest unfinished sequence as it was, and the one that it goes on from, which is
// past any that have expired.
func (c *Channel) Seek(to policy.Position, within broker.Bound) (previous, now uint64, err error) {
	err = c.administer(func() (err error) {
		if now, err = c.landing(to, within); err != nil {
			return err
		}
		previous, err = c.Intake.Seek(now)
		return err
	})
	return previous, now, err
}

// Finish finishes messages, and returns how many were not finished before. It
// returns once that is as durable as the topic's publishes.
func (c *Channel) Finish(o broker.FinishOptions) (finished int, err error) {
	if finished, err = c.Receipts().Finish(o); err != nil {
		return 0, err
	}
	return finished, c.keepProgress()
}

// Reject is Finish that first makes dead letters of the messages.
func (c *Channel) Reject(o broker.FinishOptions, reason string) (rejected int, err error) {
	if rejected, err = c.Mover.Reject(o, reason); err != nil {
		return rejected, err
	}
	return rejected, c.keepProgress()
}

func (c *Channel) keepProgress() error {
	if c.topic.policies.current().durable {
		return c.Journal.Sync()
	}
	return c.Journal.Save()
}
