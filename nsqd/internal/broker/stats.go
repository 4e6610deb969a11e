package broker

import (
	"cmp"
	"crypto/tls"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/latency"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

// StatsFilter narrows what Stats returns. An empty name matches all.
type StatsFilter struct {
	Topic string
	// Channel also hides the topics that lack it.
	Channel string
	Clients bool
}

// TopicStats describes a topic. Counters start at zero with the process.
type TopicStats struct {
	Name         string
	Paused, Dead bool
	// Depth counts the messages that no channel has been given yet.
	Depth int64

	Messages, MessageBytes, Dropped, Damaged uint64
	// Unrouted counts the messages that no channel binds.
	Unrouted uint64

	// FirstSeq and LastSeq are zero when the log is empty.
	FirstSeq, LastSeq uint64
	DiskBytes         int64
	Segments, Staged  int
	Channels          []ChannelStats
}

// ChannelStats describes a channel.
type ChannelStats struct {
	Name                      string
	Paused                    bool
	Depth, InFlight, Deferred int64

	Messages, Requeued, TimedOut, Dead, Dropped, Damaged uint64
	// Deliveries, by the consumer's locality.
	ZoneLocal, RegionLocal, Global uint64

	// Cursor is the oldest unfinished sequence, or else the next to come.
	Cursor    uint64
	OldestAge time.Duration
	// PinnedBytes is the size of the segments that hold its unfinished messages.
	PinnedBytes int64
	// DeadTopic is empty unless the channel has max_attempts or forward_to.
	DeadTopic   string
	ClientCount int
	Clients     []ClientStats
	Latency     latency.Histogram
}

// ClientStats describes a connection.
type ClientStats struct {
	ClientInfo
	ConsumerCounts
}

// ConsumerCounts is what the broker knows of a consumer.
type ConsumerCounts struct {
	Ready, InFlight               int
	Delivered, Finished, Requeued uint64
}

// ClientInfo is what a connection knows of itself.
type ClientInfo struct {
	ClientID, Hostname, UserAgent, RemoteAddress string
	Region, Zone                                 string

	Connected         time.Time
	State, SampleRate int
	Deflate, Snappy   bool
	TLS               *tls.ConnectionState

	Authed                        bool
	AuthIdentity, AuthIdentityURL string
	// Published counts its messages by topic.
	Published map[string]uint64
}

// Stats describes the topics and their channels, sorted by name.
func (b *Broker) Stats(filter StatsFilter) []TopicStats {
	var topics []*Topic
	if filter.Topic == "" {
		topics = b.all()
	} else if t, err := b.Topic(filter.Topic); err == nil {
		topics = []*Topic{t}
	}
	stats := make([]TopicStats, 0, len(topics))
	for _, t := range topics {
		if s := t.stats(filter); filter.Channel == "" || len(s.Channels) > 0 {
			stats = append(stats, s)
		}
	}
	return stats
}

func (t *Topic) stats(filter StatsFilter) TopicStats {
	t.mu.Lock()
	channels, mark := slices.Clone(t.channels), t.state.Mark
	s := TopicStats{
		Name: t.name, Paused: t.paused(), Dead: t.state.Dead, Depth: int64(t.depth()),
		Messages: t.messages, MessageBytes: t.messageBytes, Dropped: t.dropped, Unrouted: t.unrouted.total,
	}
	t.mu.Unlock()

	segments := t.log.Segments()
	s.Segments, s.Damaged = len(segments), t.log.Damaged()
	s.Staged = t.ledger.Staged()
	if !t.ephemeral {
		s.DiskBytes = t.diskBytes()
	}
	for first, end := range t.log.Ranges(0, t.log.Next()) {
		s.FirstSeq, s.LastSeq = cmp.Or(s.FirstSeq, first), end-1
	}
	for _, c := range channels {
		if filter.Channel == "" || filter.Channel == c.name {
			s.Channels = append(s.Channels, c.stats(segments, mark, filter.Clients))
		}
	}
	return s
}

func (c *Channel) stats(segments []diskqueue.Segment, mark uint64, withClients bool) ChannelStats {
	c.mu.Lock()
	counts := c.queue.Counts()
	s := ChannelStats{
		Name: c.name, Paused: c.paused(), Cursor: c.queue.Floor(), ClientCount: c.clients,
		Depth: int64(counts.Ready + counts.Dying), InFlight: int64(counts.InFlight), Deferred: int64(counts.Deferred),
		Messages: c.messages, Requeued: c.requeued, TimedOut: c.timedOut, Dead: c.dead, Dropped: c.dropped, Damaged: c.damaged,
		ZoneLocal: c.deliveries[SameZone].Load(), RegionLocal: c.deliveries[SameRegion].Load(), Global: c.deliveries[Global].Load(),
	}
	if c.behind { // any of the rest may be its own, so it must not look empty
		s.Depth += int64(c.topic.count(c.queue.Cursor(), mark))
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
	unfinished := s.Cursor < c.queue.Cursor()
	var clients []*Consumer
	for _, k := range c.holders {
		if withClients && k.client && !k.left {
			clients = append(clients, k)
		}
	}
	c.mu.Unlock()

	slices.SortFunc(clients, func(x, y *Consumer) int { return cmp.Compare(x.holder.ID, y.holder.ID) })
	for _, k := range clients {
		s.Clients = append(s.Clients, ClientStats{k.peer.Info(), k.Counts()})
	}
	if unfinished {
		s.OldestAge = c.age(s.Cursor)
	}
	if c.latency != nil {
		s.Latency = c.latency.Histogram(c.now())
	}
	return s
}

// age returns how long a message has been in the log, or zero if it can't be read.
func (c *Channel) age(seq uint64) time.Duration {
	c.mu.Lock()
	known, born := c.oldestSeq == seq, c.oldestTime
	c.mu.Unlock()
	if !known {
		var err error
		if born, err = c.topic.recordTime(seq); err != nil {
			return 0
		}
		c.mu.Lock()
		c.oldestSeq, c.oldestTime = seq, born
		c.mu.Unlock()
	}
	return time.Duration(max(c.topic.broker.wall()-born, 0))
}
