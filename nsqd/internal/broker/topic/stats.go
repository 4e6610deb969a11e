package topic

import (
	"cmp"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

// Stats describes the topic, and those of its channels that the filter names.
func (t *Topic) Stats(filter broker.StatsFilter) broker.TopicStats {
	log := t.store.Log()
	segments := log.Segments()
	s := broker.TopicStats{
		Name: t.name, Paused: t.paused(), Dead: t.flags().Dead, Depth: int64(t.log.Backlog()),
		Messages: t.publisher.messages.Load(), MessageBytes: t.publisher.messageBytes.Load(),
		Dropped: t.dropped.Load(), Unrouted: t.channels.unrouted.total.Load(), Damaged: log.Damaged(),
		Segments: len(segments), Staged: t.store.Ledger().Staged(),
	}
	if !t.Ephemeral() {
		s.DiskBytes = t.store.Bytes()
	}
	for first, end := range log.Ranges(0, t.store.End()) {
		s.FirstSeq, s.LastSeq = cmp.Or(s.FirstSeq, first), end-1
	}
	if filter.Channel == "" {
		for _, c := range t.channels.sorted() {
			s.Channels = append(s.Channels, c.Stats(segments, filter.Clients))
		}
	} else if c := t.channels.get(filter.Channel); c != nil {
		s.Channels = append(s.Channels, c.Stats(segments, filter.Clients))
	}
	return s
}
