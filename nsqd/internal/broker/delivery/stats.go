package delivery

import (
	"cmp"
	"errors"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// Stats describes the channel, given the segments of each part's topic. It
// reports false if there is no part. Cursor is that of the last by rank.
func (g *Group) Stats(segments func(*Source) []diskqueue.Segment, withClients bool) (total broker.ChannelStats, ok bool) {
	m := g.load()
	parts := m.parts
	if len(parts) > 1 {
		parts = m.ranked()
	}
	for i, c := range parts {
		s := c.stats(segments(c.source), withClients && i == len(parts)-1)
		if s.AddCounters(&total); i > 0 {
			s.Progress = joinProgress(&s, &total)
		}
		s.Paused, s.OldestAge = s.Paused || total.Paused, max(s.OldestAge, total.OldestAge)
		s.KeysFull = s.KeysFull || total.KeysFull
		s.Depth += total.Depth
		s.InFlight += total.InFlight
		s.Deferred += total.Deferred
		s.PinnedBytes += total.PinnedBytes
		s.Latency.Merge(total.Latency)
		total = s
	}
	if len(parts) > 0 {
		g.allowForPulls(&total.Progress, parts[0].now())
	}
	if m.gone != nil {
		total.AddCounters(m.gone)
	}
	return total, len(parts) > 0
}

// notTakenIn counts the released messages from the cursor on. Any may be the
// channel's own, so it must not look empty.
func (c *Channel) notTakenIn(cursor uint64) int64 {
	return int64(c.source.Log.Count(cursor, c.source.Lane.Topic().Mark()))
}

func (c *Channel) stats(segments []diskqueue.Segment, withClients bool) broker.ChannelStats {
	s, cursor, clients := c.countAll(segments, withClients)
	s.Depth += c.notTakenIn(cursor)
	slices.SortFunc(clients, func(x, y *Consumer) int { return cmp.Compare(x.holder.ID, y.holder.ID) })
	for _, k := range clients {
		s.Clients = append(s.Clients, broker.ClientStats{ClientInfo: k.peer.Info(), ConsumerCounts: k.subscription.Counts()})
	}
	c.addProgress(&s)
	if c.latency != nil {
		s.Latency = c.latency.Histogram(c.now())
	}
	return s
}

func (c *Channel) countAll(segments []diskqueue.Segment, withClients bool) (s broker.ChannelStats, cursor uint64, clients []*Consumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, ever := c.queue.Counts(), &c.counts
	s = broker.ChannelStats{
		Name: c.name, Paused: c.pausedLocked(), Cursor: c.queue.Floor(), ClientCount: c.consumers.present[connection],
		Depth: int64(now.Ready + now.Dying), InFlight: int64(now.InFlight), Deferred: int64(now.Deferred),
		Messages: ever.messages, Finished: ever.finished, Requeued: ever.requeued, TimedOut: ever.timedOut,
		Dead: ever.dead, Dropped: ever.dropped, Damaged: ever.damaged, KeysFull: c.queue.KeysFull(),
		ZoneLocal:   c.deliveries[broker.SameZone].Load(),
		RegionLocal: c.deliveries[broker.SameRegion].Load(),
		Global:      c.deliveries[broker.Global].Load(),
	}
	if c.policy.MaxAttempts > 0 || c.policy.ForwardTo != "" {
		s.DeadTopic = c.policy.DeadTopic
	}
	for _, segment := range segments {
		for range c.queue.Unfinished(segment.First, segment.End) {
			s.PinnedBytes += segment.Bytes
			break
		}
	}
	for _, k := range c.consumers.byID {
		if withClients && k.kind == connection && !k.left {
			clients = append(clients, k)
		}
	}
	return s, c.queue.Cursor(), clients
}

// Headroom returns how many more messages the channel takes before its
// max_depth drops any, and that limit. Without one, limit is 0.
func (c *Channel) Headroom() (room, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.policy.MaxDepth - int64(c.queue.Counts().Ready), c.policy.MaxDepth
}

// Peek returns up to limit messages in a state, and changes nothing.
func (c *Channel) Peek(state broker.State, limit int, fits broker.Fits) (peeked []broker.Peeked, err error) {
	items, holders := c.list(state, limit)
	f := c.source.Log.NewFetcher(fits)
	defer f.Close()
	for i, item := range items {
		switch m, err := f.Fetch(item.Seq, item.Attempts); {
		case err == nil:
			peeked = append(peeked, broker.Peeked{Message: m, Holder: holders[i], Until: c.source.Jobs.ToWall(item.Until)})
		case errors.Is(err, read.ErrFull):
			return peeked, nil
		case !errors.Is(err, diskqueue.ErrMissing):
			return nil, err
		}
	}
	return peeked, nil
}

// list returns up to limit messages in a state, and the addresses of their holders.
func (c *Channel) list(state broker.State, limit int) (items []queue.Item, holders []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for item := range c.queue.Items(state) {
		if len(items) >= limit {
			break
		}
		items, holders = append(items, item), append(holders, c.addressLocked(item.Holder))
	}
	return items, holders
}
