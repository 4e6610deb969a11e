// Package stats describes a node in the terms of NSQ's /stats, as JSON and as
// text.
//
// Invariant: every key that NSQ reports is here with the same type, and is
// null or absent in the same cases. The JSON only ever gains keys.
package stats

import (
	"time"

	"github.com/millrace/millrace/pkg/progress"
)

// A Report is a node at one moment.
type Report struct {
	Version   string   `json:"version"`
	Health    string   `json:"health"`
	StartTime int64    `json:"start_time"`
	Topics    []Topic  `json:"topics"`
	Memory    *Memory  `json:"memory,omitempty"`
	Producers []Client `json:"producers"`

	MillraceVersion  string `json:"millrace_version"`
	Draining         bool   `json:"draining"`
	AwaitingPolicies bool   `json:"awaiting_policies"`
	FreeBytes        int64  `json:"free_bytes"` // -1 if unknown

	FullTables []string `json:"full_tables,omitempty"`
	Setup

	started, taken time.Time
}

// A Setup is what operators are to be told of a node's options.
type Setup struct {
	// ConfigPolicies is a digest of the policies in its config file.
	ConfigPolicies string `json:"config_policies"`
	// HTTPSkipsAuth says that TCP clients need AUTH, and NSQ's HTTP routes nothing.
	HTTPSkipsAuth bool `json:"http_skips_auth,omitempty"`
}

// A Topic is one topic of a [Report].
type Topic struct {
	Name         string    `json:"topic_name"`
	Channels     []Channel `json:"channels"`
	Depth        int64     `json:"depth"`
	BackendDepth int64     `json:"backend_depth"`
	Messages     uint64    `json:"message_count"`
	MessageBytes uint64    `json:"message_bytes"`
	Paused       bool      `json:"paused"`
	Latency      Latency   `json:"e2e_processing_latency"`

	FirstSeq   uint64 `json:"first_seq"`
	LastSeq    uint64 `json:"last_seq"`
	DiskBytes  int64  `json:"disk_bytes"`
	Segments   int    `json:"segment_count"`
	Staged     int    `json:"staged_count"`
	Dropped    uint64 `json:"dropped_count"`
	Damaged    uint64 `json:"damaged_count"`
	Cancelled  uint64 `json:"cancelled_count"`
	Unrouted   uint64 `json:"unrouted_count"`
	Duplicates uint64 `json:"duplicate_count"`
	Dead       bool   `json:"dead,omitempty"`

	UnroutedAge       time.Duration `json:"unrouted_age,omitempty"`
	UnreplicatedDepth int64         `json:"unreplicated_depth"`
	Parts             []Part        `json:"parts,omitempty"`
}

// A Part is what one volume holds of a [Topic].
type Part struct {
	Volume   string `json:"volume"`
	Depth    int64  `json:"depth"`
	FirstSeq uint64 `json:"first_seq"`
	LastSeq  uint64 `json:"last_seq"`
}

// A Channel is one channel of a [Topic].
type Channel struct {
	Name         string   `json:"channel_name"`
	Depth        int64    `json:"depth"`
	BackendDepth int64    `json:"backend_depth"`
	InFlight     int64    `json:"in_flight_count"`
	Deferred     int64    `json:"deferred_count"`
	Messages     uint64   `json:"message_count"`
	ZoneLocal    uint64   `json:"zone_local_msg_count,omitempty"`
	RegionLocal  uint64   `json:"region_local_msg_count,omitempty"`
	Global       uint64   `json:"global_msg_count,omitempty"`
	Finished     uint64   `json:"finish_count"`
	Requeued     uint64   `json:"requeue_count"`
	TimedOut     uint64   `json:"timeout_count"`
	ClientCount  int      `json:"client_count"`
	Clients      []Client `json:"clients"`
	Paused       bool     `json:"paused"`
	Latency      Latency  `json:"e2e_processing_latency"`

	Cursor      uint64        `json:"cursor"`
	OldestAge   time.Duration `json:"oldest_age"`
	PinnedBytes int64         `json:"pinned_bytes"`
	KeysFull    bool          `json:"keys_full,omitempty"`
	Dead        uint64        `json:"dead_count"`
	Dropped     uint64        `json:"dropped_count"`
	Damaged     uint64        `json:"damaged_count"`
	DeadTopic   string        `json:"dead_topic,omitempty"`

	Progress progress.Report `json:"progress"`
}

// A Client is one TCP connection.
type Client struct {
	ID            string `json:"client_id"`
	Hostname      string `json:"hostname"`
	Version       string `json:"version"`
	RemoteAddress string `json:"remote_address"`
	State         int    `json:"state"`
	Ready         int    `json:"ready_count"`
	InFlight      int    `json:"in_flight_count"`
	Messages      uint64 `json:"message_count"`
	Finished      uint64 `json:"finish_count"`
	Requeued      uint64 `json:"requeue_count"`
	ConnectTime   int64  `json:"connect_ts"`
	SampleRate    int    `json:"sample_rate"`
	Deflate       bool   `json:"deflate"`
	Snappy        bool   `json:"snappy"`
	UserAgent     string `json:"user_agent"`
	Zone          string `json:"topology_zone"`
	Region        string `json:"topology_region"`

	Authed          bool       `json:"authed,omitempty"`
	AuthIdentity    string     `json:"auth_identity,omitempty"`
	AuthIdentityURL string     `json:"auth_identity_url,omitempty"`
	Published       []PubCount `json:"pub_counts,omitempty"`

	TLS               bool   `json:"tls"`
	TLSCipherSuite    string `json:"tls_cipher_suite"`
	TLSVersion        string `json:"tls_version"`
	TLSProtocol       string `json:"tls_negotiated_protocol"`
	TLSProtocolMutual bool   `json:"tls_negotiated_protocol_is_mutual"`
}

// A PubCount is the number of messages that a client published to a topic.
type PubCount struct {
	Topic string `json:"topic"`
	Count uint64 `json:"count"`
}

// Latency summarises the time from publish to finish.
type Latency struct {
	Count       uint64       `json:"count"`
	Percentiles []Percentile `json:"percentiles"`
}

// A Percentile is the latency at one quantile.
type Percentile struct {
	Quantile float64       `json:"quantile"`
	Value    time.Duration `json:"value"`
}
