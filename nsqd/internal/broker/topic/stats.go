package topic

import (
	"cmp"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// Stats describes the topic, and those of its channels that the filter names. It
// reports false if there is no part. FirstSeq and LastSeq are those of the last.
func (w *Whole) Stats(filter broker.StatsFilter) (s broker.TopicStats, ok bool) {
	m := w.load()
	s.Name = w.name
	if m.gone != nil {
		s.AddCounters(m.gone)
	}
	segments := make(map[*delivery.Source][]diskqueue.Segment, 1)
	for _, t := range m.ranked() {
		list := t.store.Log().Segments()
		segments[t.channels.source] = list
		s.Segments += len(list)
		t.addStats(&s, len(m.parts) > 1)
	}
	var channels []*WholeChannel
	if filter.Channel == "" {
		channels = w.allChannels()
	} else if c, err := w.Channel(filter.Channel); err == nil {
		channels = append(channels, c)
	}
	segmentsOf := func(source *delivery.Source) []diskqueue.Segment { return segments[source] }
	for _, c := range channels {
		if stats, ok := c.Stats(segmentsOf, filter.Clients); ok {
			if stats.DeadTopic == "" {
				stats.DeadTopic = c.existingDeadTopic()
			}
			s.Channels = append(s.Channels, stats)
		}
	}
	return s, len(m.parts) > 0
}

// existingDeadTopic returns the channel's dead topic if the node has it, as it does
// once a consumer has rejected a message, and else "".
func (c *WholeChannel) existingDeadTopic() string {
	for _, t := range c.whole.list() {
		if part := t.channels.get(c.name); part != nil && c.whole.index.get(part.Mover.DeadTopic()) != nil {
			return part.Mover.DeadTopic()
		}
	}
	return ""
}

func (t *Topic) counters() broker.TopicStats {
	return broker.TopicStats{
		Messages: t.publisher.messages.Load(), MessageBytes: t.publisher.messageBytes.Load(), Duplicates: t.publisher.duplicates.Load(),
		Dropped: t.dropped.Load(), Cancelled: t.cancelled.Load(),
		Unrouted: t.channels.unrouted.total.Load(), Damaged: t.store.Log().Damaged(),
	}
}

func (t *Topic) addStats(s *broker.TopicStats, several bool) {
	counters := t.counters()
	s.AddCounters(&counters)
	s.Paused, s.Dead = s.Paused || t.paused(), s.Dead || t.flags().Dead
	if at := t.channels.unrouted.loggedAt.Load(); at != 0 {
		age := time.Duration(max(t.jobs.Now()-at, 1))
		s.UnroutedAge = min(age, cmp.Or(s.UnroutedAge, age))
	}
	s.Depth += int64(t.log.Backlog())
	s.Staged += t.store.Ledger().Staged()
	if !t.Ephemeral() {
		s.DiskBytes += t.store.Bytes()
	}
	s.FirstSeq, s.LastSeq = 0, 0
	for first, end := range t.store.Log().Ranges(0, t.store.End()) {
		s.FirstSeq, s.LastSeq = cmp.Or(s.FirstSeq, first), end-1
	}
	if t.policies.current().Replicated() && !t.set.cfg.Replicated {
		s.UnreplicatedDepth += t.Outstanding()
	}
	if several || t.Volume() != broker.LocalVolume {
		s.Parts = append(s.Parts, broker.PartStats{Volume: t.Volume(), Depth: t.Outstanding(), FirstSeq: s.FirstSeq, LastSeq: s.LastSeq})
	}
}
