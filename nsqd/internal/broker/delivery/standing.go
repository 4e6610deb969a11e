package delivery

import (
	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// Standing says where a message with the tags m stands. The channel keeps no
// history: one that it no longer has is finished if today's filter would pass it.
func (c *Channel) Standing(seq uint64, m *meta.Meta) broker.Standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := broker.Standing{Channel: c.name}
	item, unfinished := c.queue.Lookup(seq)
	switch {
	case unfinished:
	case !c.Intake.Wants(m):
		s.State = broker.IsNotRouted
		return s
	case c.source.Lane.Topic().Cancelled(seq):
		s.State = broker.IsCancelled
		return s
	case seq < c.queue.Cursor():
		s.State = broker.IsFinished
		return s
	case m.Due > c.now(): // it still waits in the topic
		item = queue.Item{State: queue.Deferred, Until: m.Due}
	}
	s.Attempts, s.Until = item.Attempts, c.source.Jobs.ToWall(item.Until)
	switch item.State {
	case queue.InFlight:
		s.State, s.Holder = broker.IsInFlight, c.addressLocked(item.Holder)
	case queue.Deferred:
		s.State = broker.IsDeferred
	default:
		s.State = broker.IsReady
	}
	return s
}

// addressLocked returns the remote address of a holder, which may be nil.
func (c *Channel) addressLocked(h *queue.Holder) string {
	if h == nil || c.consumers.byID[h.ID] == nil {
		return ""
	}
	return c.consumers.byID[h.ID].address
}
