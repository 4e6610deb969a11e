package broker

import (
	"crypto/tls"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/latency"
	"github.com/millrace/millrace/pkg/progress"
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
	// UnreplicatedDepth counts what waits in a single copy, in the topic or in
	// its channels, although the topic's policy asks for three.
	UnreplicatedDepth int64

	Messages, MessageBytes, Dropped, Damaged uint64
	// Cancelled counts the messages that were cancelled or erased, each once.
	Cancelled uint64
	// Unrouted counts the messages that no channel binds.
	Unrouted uint64
	// Duplicates counts the publishes whose dedup id had been seen.
	Duplicates uint64
	// UnroutedAge is about how long ago the last of them came, or 0 if none has.
	UnroutedAge time.Duration

	// FirstSeq and LastSeq are zero when the log is empty.
	FirstSeq, LastSeq uint64
	DiskBytes         int64
	Segments, Staged  int
	Channels          []ChannelStats
	// Parts is empty if all of the topic is in the node's local volume.
	Parts []PartStats
}

// AddCounters adds to s those figures of another part that only ever rise.
func (s *TopicStats) AddCounters(part *TopicStats) {
	s.Messages += part.Messages
	s.MessageBytes += part.MessageBytes
	s.Dropped += part.Dropped
	s.Damaged += part.Damaged
	s.Cancelled += part.Cancelled
	s.Unrouted += part.Unrouted
	s.Duplicates += part.Duplicates
}

// LocalVolume names the volume of one copy that every node has.
const LocalVolume = "local"

// PartStats describes what one volume holds of a topic.
type PartStats struct {
	// Volume is the volume's id, or [LocalVolume].
	Volume string
	// Depth counts unfinished messages: the topic's own, and those of the
	// channel that has most.
	Depth             int64
	FirstSeq, LastSeq uint64
}

// ChannelStats describes a channel.
type ChannelStats struct {
	Name                      string
	Paused                    bool
	Depth, InFlight, Deferred int64

	Messages, Finished, Requeued, TimedOut, Dead, Dropped, Damaged uint64
	// Deliveries, by the consumer's locality.
	ZoneLocal, RegionLocal, Global uint64

	// Cursor is the oldest unfinished sequence, or else the next to come.
	Cursor uint64
	// OldestAge is how long the oldest unfinished message has been due. The delay
	// that it was published with does not count.
	OldestAge time.Duration
	Progress  progress.Report
	// PinnedBytes is the size of the segments that hold its unfinished messages.
	PinnedBytes int64
	// KeysFull says that it has no memory left to sort more of its backlog by key.
	KeysFull bool
	// DeadTopic is empty unless the channel has max_attempts or forward_to, or that topic exists.
	DeadTopic   string
	ClientCount int
	Clients     []ClientStats
	Latency     latency.Histogram
}

// AddCounters adds to s those figures of another part that only ever rise.
func (s *ChannelStats) AddCounters(part *ChannelStats) {
	s.Messages += part.Messages
	s.Finished += part.Finished
	s.Requeued += part.Requeued
	s.TimedOut += part.TimedOut
	s.Dead += part.Dead
	s.Dropped += part.Dropped
	s.Damaged += part.Damaged
	s.ZoneLocal += part.ZoneLocal
	s.RegionLocal += part.RegionLocal
	s.Global += part.Global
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

// AddCounters adds to c those figures of another part that only ever rise.
func (c *ConsumerCounts) AddCounters(part ConsumerCounts) {
	c.Delivered += part.Delivered
	c.Finished += part.Finished
	c.Requeued += part.Requeued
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
