package topic

import (
	"errors"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/policy"
)

// Preview adds to p the part's messages that lie before a position and within a bound.
func (t *Topic) Preview(p *broker.Preview, before policy.Position, within broker.Bound) error {
	last := min(t.store.End(), t.log.EndOf(within))
	end, err := t.log.LocateWithin(before, 0)
	if err != nil {
		return err
	}
	end = min(end, last)
	p.Bound = t.log.Extend(p.Bound, last)
	p.Stored += int64(t.log.Count(0, end))
	p.Backlog += int64(t.log.Count(t.store.Mark(), end))
	p.Staged += int64(t.store.Ledger().Staged())
	for _, c := range t.channels.all() {
		p.Unfinished += c.OutstandingIn(0, end)
	}
	return nil
}

// Preview adds to p what a [Channel.Seek] would skip and replay.
func (c *Channel) Preview(p *broker.Preview, to policy.Position, within broker.Bound) error {
	t := c.topic
	mark := t.store.Mark()
	if t.log.EndOf(within) == 0 {
		return nil
	}
	landing, err := c.landing(to, within)
	if err != nil {
		return err
	}
	landing = min(landing, mark)
	p.Bound = t.log.Extend(p.Bound, min(mark, t.log.EndOf(within)))
	p.Unfinished += c.OutstandingIn(0, landing)
	p.Replayed += max(int64(t.log.Count(landing, mark))-c.OutstandingIn(landing, mark), 0)
	return nil
}

// landing returns the sequence that a seek would go on from.
func (c *Channel) landing(to policy.Position, within broker.Bound) (uint64, error) {
	t := c.topic
	seq, err := t.log.LocateWithin(to, t.log.First())
	if err != nil {
		return 0, err
	}
	seq, err = t.sweeper.firstUnexpired(min(seq, max(t.log.EndOf(within), t.log.First())))
	return min(seq, t.store.Mark()), err
}

// Delete deletes every part of a topic, with its channels and its files. With a
// bound, it refuses if any message lies past that.
func (x *Index) Delete(name string, within broker.Bound) error {
	defer x.names.lock(name)()
	w, err := x.Topic(name)
	if err != nil {
		return err
	}
	parts := w.Parts()
	for _, t := range parts {
		if t.log.Count(t.log.EndOf(within), t.store.End()) > 0 {
			return broker.ErrArrivals
		}
	}
	for _, t := range slices.Backward(parts) { // the one that takes publishes first
		doomed := true
		err = errors.Join(err, t.deleteLocked(x.directory.Removed, func() bool {
			doomed = within == nil || t.closeIfWithin(within)
			return doomed
		}))
		if !doomed {
			return errors.Join(err, broker.ErrArrivals)
		}
	}
	return err
}

// closeIfWithin refuses publishes from now on, unless one is under way or lies past
// the bound, and reports whether it does. It runs under admin.
func (t *Topic) closeIfWithin(b broker.Bound) bool {
	p := &t.publisher
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending.head != nil || t.log.Count(t.log.EndOf(b), t.store.End()) > 0 {
		return false
	}
	p.closed = true
	return true
}

// DeleteChannel deletes a channel and closes its consumers' connections. An
// ephemeral topic goes with its last channel. With a bound, it refuses if an
// unfinished message lies past that.
func (w *Whole) DeleteChannel(name string, within broker.Bound) error {
	var refusal error
	err := w.deleteChannelIf(name, func(c *WholeChannel) bool {
		parts, _ := c.Parts() // a channel that has none has no messages
		for _, part := range parts {
			if t := part.topic; part.OutstandingIn(t.log.EndOf(within), t.store.Mark()) > 0 {
				refusal = broker.ErrArrivals
			}
		}
		return refusal == nil
	})
	return errors.Join(refusal, err)
}
