package nsqd

import (
	"crypto/md5"
	"crypto/tls"
	"hash/crc32"
	"log/slog"
	"os"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/policy"
)

// Options configure a [Daemon]. Start from [DefaultOptions]: many zero values
// are refused. Each tagged field is one of nsqd's flags, all described in
// docs/configuration.md, and errors call it by that name. Its tag is its key in
// the config file and at /config. A daemon keeps the slices and maps that it is
// given, so do not change them afterwards.
type Options struct {
	// Listeners and identity. An address that is not host:port is the path of
	// a unix socket; an empty HTTP or HTTPS address opens nothing.
	TCPAddress        string `key:"tcp_address"`
	HTTPAddress       string `key:"http_address"`
	HTTPSAddress      string `key:"https_address"` // opened only with a certificate
	BroadcastAddress  string `key:"broadcast_address"`
	BroadcastTCPPort  int    `key:"broadcast_tcp_port"`  // 0: the listening port
	BroadcastHTTPPort int    `key:"broadcast_http_port"` // 0: the listening port

	// Discovery.
	Gossip           cluster.Gossip
	LookupdAddresses []string `key:"nsqlookupd_tcp_addresses"` // for NSQ's V1 registration
	Weight           int      `key:"weight"`                   // share of a producer pool's publishes
	TopologyRegion   string   `key:"topology_region"`
	TopologyZone     string   `key:"topology_zone"`
	Experiments      []string `key:"enable_experiment"`

	// Storage.
	DataPath        string          `key:"data_path"` // must exist; empty: the working directory
	MemQueueSize    int             `key:"mem_queue_size"`
	MaxBytesPerFile int64           `key:"max_bytes_per_file"`
	MinFreeBytes    int64           `key:"min_free_bytes"`
	SyncEvery       int             `key:"sync_every"` // 1 answers only after fsync; any other value relaxes that
	SyncTimeout     time.Duration   `key:"sync_timeout"`
	Policies        []policy.Policy // this node's defaults, below the cluster's

	// Replication.
	ReplaceAfter time.Duration `key:"replace_after"` // how long a copy's node may be away
	HoldReplicas bool          `key:"hold_replicas"` // take copies of other nodes' volumes

	// Messages.
	MsgTimeout      time.Duration `key:"msg_timeout"`
	MaxMsgTimeout   time.Duration `key:"max_msg_timeout"`
	MaxReqTimeout   time.Duration `key:"max_req_timeout"`
	MaxDeferTimeout time.Duration `key:"max_defer_timeout"` // 0: 30 days, or MaxReqTimeout if longer
	MaxMsgSize      int64         `key:"max_msg_size"`
	MaxBodySize     int64         `key:"max_body_size"`

	// Limits on clients. For the first four, 0 means none.
	MaxConnections       int           `key:"max_connections"` // on TCP
	MaxTopics            int           `key:"max_topics"`
	MaxChannels          int           `key:"max_channels"` // per topic
	MaxChannelConsumers  int           `key:"max_channel_consumers"`
	MaxRdyCount          int           `key:"max_rdy_count"`
	MaxHeartbeatInterval time.Duration `key:"max_heartbeat_interval"`
	MaxOutputBufferSize  int64         `key:"max_output_buffer_size"`
	MaxDedupIDs          int           `key:"max_dedup_ids"`

	// Compression.
	Snappy          bool `key:"snappy"`
	Deflate         bool `key:"deflate"`
	MaxDeflateLevel int  `key:"max_deflate_level"`

	// TLS. The files hold PEM.
	TLSCert             string      `key:"tls_cert"`
	TLSKey              string      `key:"tls_key"`
	TLSRootCAFile       string      `key:"tls_root_ca_file"`
	TLSClientAuthPolicy string      `key:"tls_client_auth_policy"` // "", "require" or "require-verify"
	TLSRequired         TLSRequired `key:"tls_required"`
	TLSMinVersion       uint16      `key:"tls_min_version"` // a constant of crypto/tls

	// Access.
	AuthHTTPAddresses     []string `key:"auth_http_addresses"`
	AuthHTTPRequestMethod string   `key:"auth_http_request_method"` // "get" or "post"
	TokenFile             string   `key:"token_file"`
	AuthTokens            bool     `key:"auth_tokens"` // TCP clients must AUTH, and may do so with a token
	HTTPOpen              bool     `key:"http_open"`

	// Requests to auth servers and nsqlookupds.
	HTTPClientConnectTimeout time.Duration `key:"http_client_connect_timeout"`
	HTTPClientRequestTimeout time.Duration `key:"http_client_request_timeout"`

	// Monitoring.
	StatsdAddress          string        `key:"statsd_address"`
	StatsdPrefix           string        `key:"statsd_prefix"`
	StatsdInterval         time.Duration `key:"statsd_interval"`
	StatsdMemStats         bool          `key:"statsd_mem_stats"`
	StatsdExcludeEphemeral bool          `key:"statsd_exclude_ephemeral"`
	StatsdUDPPacketSize    int           `key:"statsd_udp_packet_size"`
	LatencyPercentiles     []float64     `key:"e2e_processing_latency_percentiles"`
	LatencyWindow          time.Duration `key:"e2e_processing_latency_window_time"`

	// Checked and reported as NSQ does, but no longer needed.
	NodeID                  int           `key:"id"`
	QueueScanSelectionCount int           `key:"queue_scan_selection_count"`
	QueueScanWorkerPoolMax  int           `key:"queue_scan_worker_pool_max"`
	OutputBufferTimeout     time.Duration `key:"output_buffer_timeout"`
	MinOutputBufferTimeout  time.Duration `key:"min_output_buffer_timeout"`
	MaxOutputBufferTimeout  time.Duration `key:"max_output_buffer_timeout"`

	// Logger receives the log. Nil discards it.
	Logger *slog.Logger
	// LogLevel, if it is Logger's level, can be read and set at
	// /config/log_level.
	LogLevel *slog.LevelVar
	// Reported holds further keys for /config to show, for settings that
	// belong to the embedding program.
	Reported map[string]string
}

// TLSRequired says which clients must use TLS.
type TLSRequired int

// The values of --tls-required, numbered as /config shows them.
const (
	TLSOptional      TLSRequired = iota // false
	TLSRequiredOnTCP                    // tcp-https: plain HTTP stays open
	TLSRequiredOnAll                    // true
)

// maxNodeID is the most that fitted in NSQ's message ids.
const maxNodeID = 1023

// DefaultOptions returns the options of an nsqd that is given no flags.
func DefaultOptions() Options {
	host := hostname()
	digest := md5.Sum([]byte(host))
	return Options{
		TCPAddress:       "0.0.0.0:4150",
		HTTPAddress:      "0.0.0.0:4151",
		HTTPSAddress:     "0.0.0.0:4152",
		BroadcastAddress: host,
		Weight:           1,

		MemQueueSize:    10000,
		MaxBytesPerFile: 100 << 20,
		MinFreeBytes:    32 << 20,
		SyncEvery:       1,
		SyncTimeout:     2 * time.Second,

		ReplaceAfter: 5 * time.Minute,
		HoldReplicas: true,

		MsgTimeout:    time.Minute,
		MaxMsgTimeout: 15 * time.Minute,
		MaxReqTimeout: time.Hour,
		MaxMsgSize:    1 << 20,
		MaxBodySize:   5 << 20,

		MaxConnections:       100_000,
		MaxDedupIDs:          node.DefaultOptions().MaxLedgerEntries,
		MaxTopics:            100_000,
		MaxChannels:          100_000,
		MaxRdyCount:          2500,
		MaxHeartbeatInterval: time.Minute,
		MaxOutputBufferSize:  64 << 10,

		Snappy:          true,
		Deflate:         true,
		MaxDeflateLevel: 6,
		TLSMinVersion:   tls.VersionTLS12,

		AuthHTTPRequestMethod:    "get",
		HTTPClientConnectTimeout: 2 * time.Second,
		HTTPClientRequestTimeout: 5 * time.Second,

		StatsdPrefix:        "nsq.%s",
		StatsdInterval:      time.Minute,
		StatsdMemStats:      true,
		StatsdUDPPacketSize: 508,
		LatencyWindow:       10 * time.Minute,

		NodeID:                  int(crc32.ChecksumIEEE(digest[:]) % (maxNodeID + 1)),
		QueueScanSelectionCount: 20,
		QueueScanWorkerPoolMax:  4,
		OutputBufferTimeout:     250 * time.Millisecond,
		MinOutputBufferTimeout:  25 * time.Millisecond,
		MaxOutputBufferTimeout:  30 * time.Second,
	}
}

func hostname() string {
	if name, err := os.Hostname(); err == nil {
		return name
	}
	return "localhost"
}
