package fleet

import (
	"context"
	"time"

	"github.com/millrace/millrace/pkg/progress"
)

// Stats is a node's /stats. The fields that stock NSQ lacks are then zero.
type Stats struct {
	Version   string     `json:"version"`
	Health    string     `json:"health"`     // OK, or NOK - reason
	StartTime int64      `json:"start_time"` // Unix seconds
	Topics    []Topic    `json:"topics"`
	Producers []Consumer `json:"producers"`

	MillraceVersion string `json:"millrace_version"`
	Draining        bool   `json:"draining"`
	FreeBytes       int64  `json:"free_bytes"` // -1 if unknown, as on stock NSQ

	ConfigPolicies string   `json:"config_policies,omitempty"` // a digest; empty from an older node
	FullTables     []string `json:"full_tables,omitempty"`
	HTTPSkipsAuth  bool     `json:"http_skips_auth,omitempty"`
}

// A Topic is one node's figures for a topic, or a sum of them.
type Topic struct {
	Name         string    `json:"topic_name"`
	Channels     []Channel `json:"channels"`
	Depth        int64     `json:"depth"`
	BackendDepth int64     `json:"backend_depth"`
	Messages     int64     `json:"message_count"`
	MessageBytes int64     `json:"message_bytes"`
	Paused       bool      `json:"paused"`
	Latency      Latency   `json:"e2e_processing_latency"`

	FirstSeq  uint64 `json:"first_seq"`
	LastSeq   uint64 `json:"last_seq"`
	DiskBytes int64  `json:"disk_bytes"`
	Segments  int64  `json:"segment_count"`
	Staged    int64  `json:"staged_count"`
	Dropped   int64  `json:"dropped_count"`
	Damaged   int64  `json:"damaged_count"`
	Dead      bool   `json:"dead,omitempty"` // it holds dead letters

	Unrouted    int64         `json:"unrouted_count,omitempty"`
	UnroutedAge time.Duration `json:"unrouted_age,omitempty"` // since the last of them
	Spread

	Parts []Part `json:"parts,omitempty"` // only if some of it is in a replicated volume
}

// A Part is what one volume holds of a topic.
type Part struct {
	Volume string `json:"volume"` // an id, or "local"
	Depth  int64  `json:"depth"`  // unfinished messages
}

// A Channel is one node's figures for a channel, or a sum of them.
type Channel struct {
	Name         string     `json:"channel_name"`
	Depth        int64      `json:"depth"`
	BackendDepth int64      `json:"backend_depth"`
	InFlight     int64      `json:"in_flight_count"`
	Deferred     int64      `json:"deferred_count"`
	Messages     int64      `json:"message_count"`
	Requeued     int64      `json:"requeue_count"`
	TimedOut     int64      `json:"timeout_count"`
	ZoneLocal    int64      `json:"zone_local_msg_count,omitempty"`
	RegionLocal  int64      `json:"region_local_msg_count,omitempty"`
	Global       int64      `json:"global_msg_count,omitempty"`
	ClientCount  int64      `json:"client_count"`
	Clients      []Consumer `json:"clients"`
	Paused       bool       `json:"paused"`
	Latency      Latency    `json:"e2e_processing_latency"`

	Cursor      uint64        `json:"cursor"`
	OldestAge   time.Duration `json:"oldest_age"`
	PinnedBytes int64         `json:"pinned_bytes"`
	Dead        int64         `json:"dead_count"`
	Dropped     int64         `json:"dropped_count"`
	Damaged     int64         `json:"damaged_count"`
	DeadTopic   string        `json:"dead_topic,omitempty"`

	KeysFull bool             `json:"keys_full,omitempty"`
	Progress *progress.Report `json:"progress,omitempty"` // nil in a sum, and from an older node
	Spread
	TopicPaused bool `json:"topic_paused,omitempty"` // only from [Sum]
}

// A Consumer is a TCP connection. Those in [Stats.Producers] have the same keys.
type Consumer struct {
	ID            string `json:"client_id"`
	Hostname      string `json:"hostname"`
	Version       string `json:"version"`
	RemoteAddress string `json:"remote_address"`
	UserAgent     string `json:"user_agent"`
	Ready         int64  `json:"ready_count"`
	InFlight      int64  `json:"in_flight_count"`
	Messages      int64  `json:"message_count"`
	Finished      int64  `json:"finish_count"`
	Requeued      int64  `json:"requeue_count"`
	ConnectTime   int64  `json:"connect_ts"` // Unix seconds
	SampleRate    int    `json:"sample_rate"`
	Deflate       bool   `json:"deflate"`
	Snappy        bool   `json:"snappy"`
	Zone          string `json:"topology_zone,omitempty"`
	Region        string `json:"topology_region,omitempty"`

	Authed          bool   `json:"authed"`
	AuthIdentity    string `json:"auth_identity"`
	AuthIdentityURL string `json:"auth_identity_url"`

	TLS               bool   `json:"tls"`
	TLSCipherSuite    string `json:"tls_cipher_suite"`
	TLSVersion        string `json:"tls_version"`
	TLSProtocol       string `json:"tls_negotiated_protocol"`
	TLSProtocolMutual bool   `json:"tls_negotiated_protocol_is_mutual"`
}

// Latency summarises the time from publish to finish.
type Latency struct {
	Count       int64        `json:"count"`
	Percentiles []Percentile `json:"percentiles"`
}

// A Percentile is the latency at one quantile.
type Percentile struct {
	Quantile float64 `json:"quantile"`
	Value    float64 `json:"value"` // nanoseconds
}

// A Filter narrows /stats. The zero value is every topic, without clients.
type Filter struct {
	Topic, Channel string
	Clients        bool
}

// Stats returns a node's figures.
func (c *Client) Stats(ctx context.Context, addr string, f Filter) (Stats, error) {
	query := Target{f.Topic, f.Channel}.query()
	query.Set("format", "json")
	query.Set("include_mem", "false")
	if !f.Clients {
		query.Set("include_clients", "false")
	}
	s, err := get[Stats](ctx, c, addr, "/stats", query)
	if s.MillraceVersion == "" {
		s.FreeBytes = -1
	}
	return s, err
}

// Gather returns the figures of every node.
func (c *Client) Gather(ctx context.Context, nodes []Node, f Filter) Results[Stats] {
	return Each(ctx, nodes, func(ctx context.Context, n Node) (Stats, error) { return c.Stats(ctx, n.Address, f) })
}

// Topic finds a topic by name.
func (s Stats) Topic(name string) (Topic, bool) {
	for _, t := range s.Topics {
		if t.Name == name {
			return t, true
		}
	}
	return Topic{}, false
}

// Channel finds a channel by name.
func (s Stats) Channel(topic, name string) (Channel, bool) {
	t, _ := s.Topic(topic)
	for _, c := range t.Channels {
		if c.Name == name {
			return c, true
		}
	}
	return Channel{}, false
}

// Unfinished counts the messages in the topics, and those that each channel has yet to finish.
func (s Stats) Unfinished() (n int64) {
	for _, t := range s.Topics {
		n += t.Depth
		for _, c := range t.Channels {
			n += c.Unfinished()
		}
	}
	return n
}

// DeadOrigins returns, by dead topic, the channels that send their dead letters there.
func (s Stats) DeadOrigins() map[string][]Target {
	origins := make(map[string][]Target)
	for _, t := range s.Topics {
		for _, c := range t.Channels {
			if c.DeadTopic != "" {
				origins[c.DeadTopic] = append(origins[c.DeadTopic], Target{t.Name, c.Name})
			}
		}
	}
	return origins
}

// Unfinished counts the messages that wait, are in flight or are deferred.
func (c Channel) Unfinished() int64 { return c.Depth + c.InFlight + c.Deferred }
