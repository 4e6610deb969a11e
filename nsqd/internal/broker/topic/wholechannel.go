package topic

import (
	"errors"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/pkg/protocol"
)

// A WholeChannel is one channel of a [Whole], with a [Channel] in each part.
type WholeChannel struct {
	delivery.Group
	whole *Whole
	name  string
	// abandonJob deletes an ephemeral channel whose pulls have ceased. Others have none.
	abandonJob *job.Job
}

func newWholeChannel(w *Whole, name string) *WholeChannel {
	c := &WholeChannel{whole: w, name: name}
	if protocol.IsEphemeral(name) {
		c.abandonJob = new(job.Job)
		c.abandonJob.Init(w.index.jobs, c.DeleteIfAbandoned)
	}
	return c
}

func (c *WholeChannel) stopTimer() {
	if c.abandonJob != nil {
		c.abandonJob.End()
	}
}

// Parts is [Whole.Parts]. Without an error there is at least one.
func (c *WholeChannel) Parts() (parts []*Channel, err error) {
	for _, t := range c.whole.Parts() {
		if part := t.channels.get(c.name); part != nil {
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 || c.Ended() {
		return nil, broker.ErrClosed
	}
	return parts, nil
}

// Hold is [Whole.Hold].
func (c *WholeChannel) Hold(f func([]*Channel) error) error {
	return c.whole.Hold(func([]*Topic) error {
		parts, err := c.Parts()
		if err != nil {
			return err
		}
		return f(parts)
	})
}

// DeleteIfAbandoned deletes an ephemeral channel that nobody is consuming.
func (c *WholeChannel) DeleteIfAbandoned() error {
	if c.abandonJob == nil || c.Ended() {
		return nil
	}
	err := c.whole.deleteChannelIf(c.name, func(found *WholeChannel) bool {
		if found != c {
			return false
		}
		abandoned, again := c.CloseIfAbandoned(c.whole.index.jobs.Now())
		if again != 0 {
			c.abandonJob.By(again)
		}
		return abandoned
	})
	if errors.Is(err, broker.ErrChannelNotFound) || errors.Is(err, broker.ErrClosed) {
		return nil
	}
	return err
}
