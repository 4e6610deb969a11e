package nsqd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxSize bounds a message or a body well inside the protocol's int32.
	maxSize = 1 << 30
	// maxDuration keeps now plus any setting within Unix nanoseconds.
	maxDuration = 100 * 365 * 24 * time.Hour
	// defaultMaxDefer is the least that --max-defer-timeout defaults to.
	defaultMaxDefer = 30 * 24 * time.Hour
	maxPort         = math.MaxUint16
	maxUDPPayload   = 65507
	unbounded       = math.MaxInt

	topologyExperiment = "topology-aware-consumption"
)

// validate returns the first fault in o, in one line that names its flag. Of
// NSQ's flags it refuses only what NSQ cannot work with: see [Options.correct].
func (o *Options) validate() error {
	if o.TCPAddress == "" {
		return errors.New("--tcp-address is empty: want host:port or the path of a unix socket")
	}
	return cmp.Or(o.validateRanges(), o.validateTLS(), o.validatePolicies())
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
	if o.AuthTokens && o.TokenFile == "" {
		return errors.New("--auth-tokens needs tokens: set --token-file")
	}
	return cmp.Or(
		within("node-id", o.NodeID, 0, maxNodeID),
		within("weight", o.Weight, 1, protocol.MaxWeight),
		within("mem-queue-size", o.MemQueueSize, 0, unbounded),
		within("min-free-bytes", o.MinFreeBytes, 0, unbounded),
		within("replace-after", o.ReplaceAfter, time.Second, maxDuration),
		within("max-defer-timeout", o.MaxDeferTimeout, 0, maxDuration),
		within("max-msg-size", o.MaxMsgSize, 1, unbounded),
		within("max-body-size", o.MaxBodySize, 1, unbounded),
		within("max-connections", o.MaxConnections, 0, unbounded),
		within("max-dedup-ids", o.MaxDedupIDs, 1, 100_000_000),
		within("max-topics", o.MaxTopics, 0, unbounded),
		within("max-channels", o.MaxChannels, 0, unbounded),
		within("max-channel-consumers", o.MaxChannelConsumers, 0, unbounded),
		within("max-rdy-count", o.MaxRdyCount, 1, unbounded),
		within("max-deflate-level", o.MaxDeflateLevel, 1, 9),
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

// complete fills in the options whose values follow from others, or are unusable.
func (o *Options) complete() {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.correct()
	o.MaxDeferTimeout = cmp.Or(o.MaxDeferTimeout, max(defaultMaxDefer, o.MaxReqTimeout))
	if o.TLSClientAuthPolicy != "" && o.TLSRequired == TLSOptional {
		o.TLSRequired = TLSRequiredOnAll
	}
}

// warn logs what NSQ accepts, and so must we, but is probably a mistake.
func (o *Options) warn() {
	if o.SyncEvery == 1 {
		o.Logger.Info("durability: fsync. OK means on disk, unless a topic's policy has sync=write")
	} else {
		o.Logger.Warn("durability: relaxed. A power cut can take messages that got OK, unless a topic's policy has sync=fsync",
			"sync_every", o.SyncEvery, "sync_timeout", o.SyncTimeout)
	}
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
