package nsqd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

const (
	// maxSize bounds a message or a body well inside the protocol's int32.
	maxSize = 1 << 30
	// maxDuration keeps now plus any setting within Unix nanoseconds.
	maxDuration = 100 * 365 * 24 * time.Hour
	// defaultMaxDefer is the least that --max-defer-timeout defaults to.
	defaultMaxDefer = 30 * 24 * time.Hour
	maxWeight       = 1_000_000
	maxPort         = math.MaxUint16
	maxUDPPayload   = 65507
	unbounded       = math.MaxInt

	topologyExperiment = "topology-aware-consumption"
)

// validate returns the first fault in o, in one line that names its flag.
func (o *Options) validate() error {
	return cmp.Or(o.validateRanges(), o.validateAddresses(), o.validateTLS(), o.validatePolicies())
}

func (o *Options) validateRanges() error {
	for _, p := range o.LatencyPercentiles {
		if ok := 0 < p && p <= 1; !ok {
			return fmt.Errorf("--e2e-processing-latency-percentile is %v: want a fraction above 0 and up to 1, such as 0.99", p)
		}
	}
	if m := o.AuthHTTPRequestMethod; m != "get" && m != "post" {
		return fmt.Errorf("--auth-http-request-method is %q: want get or post", m)
	}
	const ms = time.Millisecond
	return cmp.Or(
		within("node-id", o.NodeID, 0, maxNodeID),
		within("broadcast-tcp-port", o.BroadcastTCPPort, 0, maxPort),
		within("broadcast-http-port", o.BroadcastHTTPPort, 0, maxPort),
		within("weight", o.Weight, 1, maxWeight),
		within("mem-queue-size", o.MemQueueSize, 0, unbounded),
		within("max-bytes-per-file", o.MaxBytesPerFile, 1, unbounded),
		within("min-free-bytes", o.MinFreeBytes, 0, unbounded),
		within("sync-every", o.SyncEvery, 0, unbounded),
		within("sync-timeout", o.SyncTimeout, ms, maxDuration),
		within("msg-timeout", o.MsgTimeout, ms, maxDuration),
		within("max-msg-timeout", o.MaxMsgTimeout, ms, maxDuration),
		within("max-req-timeout", o.MaxReqTimeout, 0, maxDuration),
		within("max-defer-timeout", o.MaxDeferTimeout, 0, maxDuration),
		within("max-msg-size", o.MaxMsgSize, 1, maxSize),
		within("max-body-size", o.MaxBodySize, 1, maxSize),
		within("max-connections", o.MaxConnections, 0, unbounded),
		within("max-topics", o.MaxTopics, 0, unbounded),
		within("max-channels", o.MaxChannels, 0, unbounded),
		within("max-channel-consumers", o.MaxChannelConsumers, 0, unbounded),
		within("max-rdy-count", o.MaxRdyCount, 1, math.MaxInt32),
		within("max-heartbeat-interval", o.MaxHeartbeatInterval, ms, maxDuration),
		within("max-output-buffer-size", o.MaxOutputBufferSize, 0, maxSize),
		within("max-deflate-level", o.MaxDeflateLevel, 1, 9),
		within("http-client-connect-timeout", o.HTTPClientConnectTimeout, 0, maxDuration),
		within("http-client-request-timeout", o.HTTPClientRequestTimeout, 0, maxDuration),
		within("statsd-interval", o.StatsdInterval, ms, maxDuration),
		within("statsd-udp-packet-size", o.StatsdUDPPacketSize, 1, maxUDPPayload),
		within("e2e-processing-latency-window-time", o.LatencyWindow, ms, maxDuration),
		within("queue-scan-selection-count", o.QueueScanSelectionCount, 0, unbounded),
		within("queue-scan-worker-pool-max", o.QueueScanWorkerPoolMax, 0, unbounded),
		within("output-buffer-timeout", o.OutputBufferTimeout, 0, maxDuration),
		within("min-output-buffer-timeout", o.MinOutputBufferTimeout, 0, maxDuration),
		within("max-output-buffer-timeout", o.MaxOutputBufferTimeout, 0, maxDuration),
	)
}

func within[T int | int64 | time.Duration](flag string, v, least, most T) error {
	switch {
	case least <= v && v <= most:
		return nil
	case most == unbounded, v < least && int64(most) == int64(maxDuration):
		return fmt.Errorf("--%s is %v: want at least %v", flag, v, least)
	}
	return fmt.Errorf("--%s is %v: want %v to %v", flag, v, least, most)
}

func (o *Options) validateAddresses() error {
	if o.TCPAddress == "" {
		return errors.New("--tcp-address is empty: want host:port or the path of a unix socket")
	}
	if o.BroadcastAddress == "" || strings.ContainsAny(o.BroadcastAddress, " /\t\r\n") {
		return fmt.Errorf("--broadcast-address is %q: want the host name or IP address at which clients reach this node", o.BroadcastAddress)
	}
	for _, address := range o.LookupdAddresses {
		if err := hostPort("lookupd-tcp-address", address); err != nil {
			return err
		}
	}
	if o.StatsdAddress != "" {
		return hostPort("statsd-address", o.StatsdAddress)
	}
	return nil
}

func hostPort(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("--%s is %q: want host:port", flag, address)
	}
	return nil
}

func (o *Options) validateTLS() error {
	switch {
	case o.TLSRequired < TLSOptional || o.TLSRequired > TLSRequiredOnAll:
		return fmt.Errorf("--tls-required is %d: want false, tcp-https or true", o.TLSRequired)
	case o.TLSMinVersion < tls.VersionTLS10 || o.TLSMinVersion > tls.VersionTLS13:
		return fmt.Errorf("--tls-min-version is %s: want tls1.0 to tls1.3", tls.VersionName(o.TLSMinVersion))
	case (o.TLSCert == "") != (o.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together, and only one is set")
	case o.TLSCert == "" && o.TLSRequired != TLSOptional:
		return errors.New("--tls-required needs a certificate: set --tls-cert and --tls-key")
	case o.TLSCert == "" && o.TLSClientAuthPolicy != "":
		return errors.New("--tls-client-auth-policy needs a certificate: set --tls-cert and --tls-key")
	}
	return nil
}

func (o *Options) validatePolicies() error {
	for _, p := range o.Policies {
		if err := p.Validate(); err != nil {
			return fmt.Errorf("policy %q: %w", p, err)
		}
	}
	return policy.NewSet(nil, o.Policies).CheckLoops()
}

// complete fills in the options whose values follow from others.
func (o *Options) complete() {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.MaxDeferTimeout = cmp.Or(o.MaxDeferTimeout, max(defaultMaxDefer, o.MaxReqTimeout))
	if o.TLSClientAuthPolicy != "" && o.TLSRequired == TLSOptional {
		o.TLSRequired = TLSRequiredOnAll
	}
}

// warn logs what NSQ accepts, and so must we, but is probably a mistake.
func (o *Options) warn() {
	for _, name := range o.Experiments {
		if name != topologyExperiment {
			o.Logger.Warn("ignoring an unknown --enable-experiment", "name", name, "known", topologyExperiment)
		}
	}
	if _, known := clientAuthPolicies[o.TLSClientAuthPolicy]; !known {
		o.Logger.Warn("--tls-client-auth-policy is neither require nor require-verify, so clients need TLS but no certificate",
			"value", o.TLSClientAuthPolicy)
	}
	if o.HTTPOpen && (o.TokenFile != "" || len(o.AuthHTTPAddresses) > 0) {
		o.Logger.Warn("--http-open has no effect with --token-file or --auth-http-address")
	}
	for _, p := range o.Policies {
		for _, warning := range p.Warnings() {
			o.Logger.Warn(warning, "policy", p.String())
		}
	}
}
