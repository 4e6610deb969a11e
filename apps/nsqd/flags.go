package main

import (
	"crypto/tls"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/apps/internal/config"
	"github.com/millrace/millrace/apps/internal/daemon"
	"github.com/millrace/millrace/nsqd"
)

// program defines the flags and keys that fill in o.
func program(o *nsqd.Options) *daemon.Program {
	p := daemon.New("nsqd")
	p.GossipFlags(&o.Gossip)
	p.AccessFlags(&o.TokenFile, &o.HTTPOpen)
	for _, define := range []func(*config.Set, *nsqd.Options){network, storage, limits, security, monitoring, obsolete} {
		define(p.Settings, o)
	}
	return p
}

func network(s *config.Set, o *nsqd.Options) {
	s.String(&o.TCPAddress, "tcp-address", "`host:port` or unix socket path for TCP clients")
	s.String(&o.HTTPAddress, "http-address", "`host:port` or unix socket path for HTTP; empty turns it off")
	s.String(&o.HTTPSAddress, "https-address", "`host:port` for HTTPS, opened only with --tls-cert; empty turns it off")
	s.String(&o.BroadcastAddress, "broadcast-address", "`host` name or IP address at which clients reach this node")
	s.Int(&o.BroadcastTCPPort, "broadcast-tcp-port", "TCP `port` to announce, if not the listening one")
	s.Int(&o.BroadcastHTTPPort, "broadcast-http-port", "HTTP `port` to announce, if not the listening one")
	s.Strings(&o.LookupdAddresses, "lookupd-tcp-address", "`host:port` of an nsqlookupd to register with as NSQ does").Key = "nsqlookupd_tcp_addresses"
	s.Int(&o.Weight, "weight", "this node's share of a producer pool's publishes, relative to other nodes")
	s.String(&o.TopologyRegion, "topology-region", "`region` that this node is in")
	s.String(&o.TopologyZone, "topology-zone", "`zone` that this node is in")
	s.Strings(&o.Experiments, "enable-experiment", "`name` of a feature to turn on: topology-aware-consumption")
	s.Duration(&o.HTTPClientConnectTimeout, "http-client-connect-timeout", "time to connect to an auth server or an nsqlookupd's HTTP port")
	s.Duration(&o.HTTPClientRequestTimeout, "http-client-request-timeout", "time for a whole request to an auth server or nsqlookupd")
	s.Bool(&o.Snappy, "snappy", "let clients ask for snappy compression")
	s.Bool(&o.Deflate, "deflate", "let clients ask for deflate compression")
	s.Int(&o.MaxDeflateLevel, "max-deflate-level", "highest deflate level that a client gets, 1 to 9")
}

func storage(s *config.Set, o *nsqd.Options) {
	s.String(&o.DataPath, "data-path", "`directory` for the data, which must exist (default the working directory)")
	s.Int(&o.MemQueueSize, "mem-queue-size", "most messages waiting in an ephemeral topic or channel; the part of a depth that backend_depth leaves out")
	s.Size(&o.MaxBytesPerFile, "max-bytes-per-file", "size at which a topic starts a new segment file")
	s.Size(&o.MinFreeBytes, "min-free-bytes", "free disk space below which publishes are refused; 0 turns the check off")
	s.Int(&o.SyncEvery, "sync-every", "1 answers publishes only after fsync; more answers at once, and fsyncs a topic when this many messages wait; 0 fsyncs by time alone")
	s.Duration(&o.SyncTimeout, "sync-timeout", "longest that a written message waits for fsync")
	s.Duration(&o.ReplaceAfter, "replace-after", "how long a node may be away before its copies of replicated volumes are made again on another")
	s.Bool(&o.HoldReplicas, "hold-replicas", "take copies of other nodes' replicated volumes; turn it off on a short-lived node")
	s.Policies(&o.Policies)
}

func limits(s *config.Set, o *nsqd.Options) {
	s.Duration(&o.MsgTimeout, "msg-timeout", "time to finish a message, unless the client or a policy says otherwise")
	s.Duration(&o.MaxMsgTimeout, "max-msg-timeout", "longest that a client may hold a message")
	s.Duration(&o.MaxReqTimeout, "max-req-timeout", "longest delay of a requeue")
	s.Duration(&o.MaxDeferTimeout, "max-defer-timeout", "longest delay of a publish (default 720h, or --max-req-timeout if that is longer)")
	s.Size(&o.MaxMsgSize, "max-msg-size", "largest message")
	s.Size(&o.MaxBodySize, "max-body-size", "largest body of one command or request, such as a batch of messages")
	s.Int(&o.MaxConnections, "max-connections", "most TCP clients at once; 0 means no limit")
	s.Int(&o.MaxDedupIDs, "max-dedup-ids", "most dedup ids to remember, and apart from them most transaction tokens")
	s.Int(&o.MaxTopics, "max-topics", "most topics; 0 means no limit")
	s.Int(&o.MaxChannels, "max-channels", "most channels of one topic; 0 means no limit")
	s.Int(&o.MaxChannelConsumers, "max-channel-consumers", "most consumers of one channel; 0 means no limit")
	s.Int(&o.MaxRdyCount, "max-rdy-count", "highest RDY count of one connection")
	s.Duration(&o.MaxHeartbeatInterval, "max-heartbeat-interval", "longest heartbeat interval that a client may ask for")
	s.Size(&o.MaxOutputBufferSize, "max-output-buffer-size", "largest output buffer that a client may ask for")
}

func security(s *config.Set, o *nsqd.Options) {
	s.String(&o.TLSCert, "tls-cert", "`path` of the PEM certificate chain; read again on SIGHUP")
	s.String(&o.TLSKey, "tls-key", "`path` of the certificate's PEM key; read again on SIGHUP")
	s.String(&o.TLSRootCAFile, "tls-root-ca-file", "`path` of the PEM authorities that sign clients' and auth servers' certificates")
	s.String(&o.TLSClientAuthPolicy, "tls-client-auth-policy", "`policy` on client certificates: require or require-verify; implies --tls-required")
	config.BoolFunc(s, &o.TLSRequired, "tls-required", "refuse clients without TLS: true, false, or tcp-https to leave plain HTTP open", parseTLSRequired, formatTLSRequired)
	config.Func(s, &o.TLSMinVersion, "tls-min-version", "oldest TLS `version` for clients and auth servers: tls1.0 to tls1.3", parseTLSVersion, formatTLSVersion)
	s.Bool(&o.AuthTokens, "auth-tokens", "make TCP clients AUTH, and take the tokens of --token-file as secrets")
	s.Strings(&o.AuthHTTPAddresses, "auth-http-address", "`host:port` or URL of an auth server; makes TCP clients AUTH").Key = "auth_http_addresses"
	s.String(&o.AuthHTTPRequestMethod, "auth-http-request-method", "`method` with which to ask auth servers: get or post")
}

func monitoring(s *config.Set, o *nsqd.Options) {
	s.String(&o.StatsdAddress, "statsd-address", "UDP `host:port` of a statsd server to push to")
	s.String(&o.StatsdPrefix, "statsd-prefix", "`prefix` of statsd keys, in which %s stands for this node")
	s.Duration(&o.StatsdInterval, "statsd-interval", "time between pushes to statsd")
	s.Bool(&o.StatsdMemStats, "statsd-mem-stats", "push memory and garbage collector figures too")
	s.Bool(&o.StatsdExcludeEphemeral, "statsd-exclude-ephemeral", "do not push ephemeral topics and channels")
	s.Int(&o.StatsdUDPPacketSize, "statsd-udp-packet-size", "most `bytes` in one statsd datagram")
	s.Floats(&o.LatencyPercentiles, "e2e-processing-latency-percentile", "`quantile` of publish-to-finish time to report, such as 0.99").Key = "e2e_processing_latency_percentiles"
	s.Duration(&o.LatencyWindow, "e2e-processing-latency-window-time", "period over which those quantiles are taken")
}

// obsolete defines what NSQ needed and Millrace only checks and reports.
func obsolete(s *config.Set, o *nsqd.Options) {
	s.Int(&o.NodeID, "node-id", "no effect: message ids need no node number; 0 to 1023").Key = "id"
	s.Bool(new(bool), "worker-id", "no effect").Key = ""
	s.Int(&o.QueueScanSelectionCount, "queue-scan-selection-count", "no effect: timers are exact")
	s.Int(&o.QueueScanWorkerPoolMax, "queue-scan-worker-pool-max", "no effect: timers are exact")
	s.Duration(&o.OutputBufferTimeout, "output-buffer-timeout", "output_buffer_timeout reported to clients; output never waits for it")
	s.Duration(&o.MinOutputBufferTimeout, "min-output-buffer-timeout", "least output_buffer_timeout that a client may ask for")
	s.Duration(&o.MaxOutputBufferTimeout, "max-output-buffer-timeout", "greatest output_buffer_timeout that a client may ask for")
}

const tcpHTTPS = "tcp-https"

func parseTLSRequired(text string) (nsqd.TLSRequired, error) {
	switch required, err := strconv.ParseBool(text); {
	case strings.EqualFold(text, tcpHTTPS):
		return nsqd.TLSRequiredOnTCP, nil
	case err != nil:
		return 0, errors.New("want true, false or " + tcpHTTPS)
	case required:
		return nsqd.TLSRequiredOnAll, nil
	}
	return nsqd.TLSOptional, nil
}

func formatTLSRequired(r nsqd.TLSRequired) string {
	if r == nsqd.TLSRequiredOnTCP {
		return tcpHTTPS
	}
	return strconv.FormatBool(r == nsqd.TLSRequiredOnAll)
}

// tlsVersions are in the order of their numbers, from tls.VersionTLS10.
var tlsVersions = []string{"tls1.0", "tls1.1", "tls1.2", "tls1.3"}

func parseTLSVersion(text string) (uint16, error) {
	if text == "" {
		return nsqd.DefaultOptions().TLSMinVersion, nil
	}
	i := slices.Index(tlsVersions, strings.ToLower(text))
	if i < 0 {
		return 0, errors.New("want one of " + strings.Join(tlsVersions, ", "))
	}
	return tls.VersionTLS10 + uint16(i), nil
}

func formatTLSVersion(v uint16) string { return tlsVersions[v-tls.VersionTLS10] }
