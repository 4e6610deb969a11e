package tcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/version"
)

const (
	// handshakeTimeout bounds the TLS handshake.
	handshakeTimeout = 5 * time.Second
	// maxLabel bounds each text that a client gives for stats. More is cut off.
	maxLabel = 1024

	// NSQ's bounds and defaults for IDENTIFY.
	minTimeout          = time.Second // of heartbeat_interval and msg_timeout
	minBufferSize       = 64
	defaultBufferSize   = 16384
	unbuffered          = 1 // the buffer size reported when buffering is off
	maxSampleRate       = 99
	defaultDeflateLevel = 6
	off                 = -1 // in a request: none at all
)

// settings are what a client has chosen by IDENTIFY.
type settings struct {
	heartbeat     time.Duration // 0: none
	msgTimeout    time.Duration // 0: the channel's
	bufferSize    int64
	bufferTimeout time.Duration
	metadata      bool
	keepOpen      bool           // after a publish is refused with one of Millrace's own codes
	upgrade       *identifyReply // granted, and about to be carried out
}

func defaultSettings(cfg *Config) settings {
	return settings{heartbeat: defaultHeartbeat, bufferSize: defaultBufferSize, bufferTimeout: cfg.OutputBufferTimeout}
}

type identifyRequest struct {
	ClientID            string `json:"client_id"`
	Hostname            string `json:"hostname"`
	UserAgent           string `json:"user_agent"`
	FeatureNegotiation  bool   `json:"feature_negotiation"`
	HeartbeatInterval   int64  `json:"heartbeat_interval"`
	OutputBufferSize    int64  `json:"output_buffer_size"`
	OutputBufferTimeout int64  `json:"output_buffer_timeout"`
	MsgTimeout          int64  `json:"msg_timeout"`
	SampleRate          int32  `json:"sample_rate"`
	TLS                 bool   `json:"tls_v1"`
	Snappy              bool   `json:"snappy"`
	Deflate             bool   `json:"deflate"`
	DeflateLevel        int    `json:"deflate_level"`
	Region              string `json:"topology_region"`
	Zone                string `json:"topology_zone"`
	Metadata            optIn  `json:"metadata"`
	KeepOpen            optIn  `json:"keep_open"`
}

// An optIn is a field of IDENTIFY that NSQ lacks. A client may use its name for
// something else, so any value but true is false, and none is an error.
type optIn bool

func (o *optIn) UnmarshalJSON(value []byte) error {
	*o = string(value) == "true"
	return nil
}

type identifyReply struct {
	MaxRdyCount         int    `json:"max_rdy_count"`
	Version             string `json:"version"`
	MaxMsgTimeout       int64  `json:"max_msg_timeout"`
	MsgTimeout          int64  `json:"msg_timeout"`
	TLS                 bool   `json:"tls_v1"`
	Deflate             bool   `json:"deflate"`
	DeflateLevel        int    `json:"deflate_level"`
	MaxDeflateLevel     int    `json:"max_deflate_level"`
	Snappy              bool   `json:"snappy"`
	SampleRate          int32  `json:"sample_rate"`
	AuthRequired        bool   `json:"auth_required"`
	OutputBufferSize    int64  `json:"output_buffer_size"`
	OutputBufferTimeout int64  `json:"output_buffer_timeout"`
	Region              string `json:"topology_region"`
	Zone                string `json:"topology_zone"`
	MillraceVersion     string `json:"millrace_version"`
	Metadata            bool   `json:"metadata"`
	KeepOpen            bool   `json:"keep_open"`
}

func (c *conn) identify(tail []byte) (int, error) {
	if c.info.State != stateInit {
		return 0, wrongState("IDENTIFY")
	}
	body, n, err := c.body("IDENTIFY", &commandBody, tail, c.server.cfg.MaxBodySize)
	if err != nil || n > len(tail) {
		return n, err
	}
	var req identifyRequest
	if err := json.Unmarshal(body, &req); err != nil {
		return n, fail(protocol.CodeBadBody, "IDENTIFY failed to decode JSON body").because("%v", err)
	}
	if err := req.check(&c.server.cfg); err != nil {
		return n, err
	}
	c.apply(&req)

	response := protocol.OK
	if req.FeatureNegotiation {
		reply := c.negotiate(&req)
		if reply.Snappy && reply.Deflate {
			return n, fail(protocol.CodeIdentifyFailed, "cannot enable both deflate and snappy compression")
		}
		if reply.TLS || reply.Snappy || reply.Deflate {
			c.settings.upgrade = reply
			return n, errUpgrade
		}
		response = reply.String()
	}
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.reply(response)
	c.flushRepliesLocked()
	c.watchdog.restart(c.settings.heartbeat)
	return n, nil
}

func (r *identifyRequest) check(cfg *Config) error {
	for _, field := range []struct {
		name            string
		value, min, max int64
		mayBeOff        bool
	}{
		{"heartbeat interval", r.HeartbeatInterval, minTimeout.Milliseconds(), cfg.MaxHeartbeatInterval.Milliseconds(), true},
		{"output buffer timeout", r.OutputBufferTimeout, cfg.MinOutputBufferTimeout.Milliseconds(), cfg.MaxOutputBufferTimeout.Milliseconds(), true},
		{"output buffer size", r.OutputBufferSize, minBufferSize, int64(cfg.MaxOutputBufferSize), true},
		{"sample rate", int64(r.SampleRate), 0, maxSampleRate, false},
		{"msg timeout", r.MsgTimeout, minTimeout.Milliseconds(), cfg.MaxMsgTimeout.Milliseconds(), false},
	} {
		special := field.value == 0 || field.value == off && field.mayBeOff
		if !special && (field.value < field.min || field.value > field.max) {
			return fail(protocol.CodeBadBody, "IDENTIFY %s (%d) is invalid", field.name, field.value).
				because("want %d to %d", field.min, field.max)
		}
	}
	return nil
}

// apply adopts a checked request. A size or time of 0 changes nothing.
func (c *conn) apply(r *identifyRequest) {
	s := &c.settings
	s.heartbeat = max(cmp.Or(millis(r.HeartbeatInterval), s.heartbeat), 0)
	s.bufferTimeout = max(cmp.Or(millis(r.OutputBufferTimeout), s.bufferTimeout), 0)
	s.bufferSize = cmp.Or(r.OutputBufferSize, s.bufferSize)
	if r.OutputBufferSize == off {
		s.bufferSize, s.bufferTimeout = unbuffered, 0
	}
	s.msgTimeout = cmp.Or(millis(r.MsgTimeout), s.msgTimeout)
	s.metadata = bool(r.Metadata) || strings.Contains(r.UserAgent, "+metadata")
	s.keepOpen = bool(r.KeepOpen) || strings.Contains(r.UserAgent, protocol.GoNSQAgent)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.info.ClientID, c.info.Hostname, c.info.UserAgent = label(r.ClientID), label(r.Hostname), label(r.UserAgent)
	c.info.Region, c.info.Zone = label(r.Region), label(r.Zone)
	c.info.SampleRate = int(r.SampleRate)
}

func label(s string) string {
	if len(s) > maxLabel {
		return strings.Clone(strings.ToValidUTF8(s[:maxLabel], ""))
	}
	return s
}

// negotiate grants the upgrades that are possible. Each layer goes on once,
// and TLS cannot go under a compression that has begun.
func (c *conn) negotiate(r *identifyRequest) *identifyReply {
	cfg := &c.server.cfg
	compressed := c.info.Snappy || c.info.Deflate
	reply := &identifyReply{
		MaxRdyCount:         cfg.MaxRdyCount,
		Version:             version.NSQ,
		MaxMsgTimeout:       cfg.MaxMsgTimeout.Milliseconds(),
		MsgTimeout:          cmp.Or(c.settings.msgTimeout, cfg.MsgTimeout).Milliseconds(),
		TLS:                 r.TLS && cfg.TLS != nil && c.info.TLS == nil && !compressed,
		Deflate:             r.Deflate && cfg.Deflate && !compressed,
		DeflateLevel:        defaultDeflateLevel,
		MaxDeflateLevel:     cfg.MaxDeflateLevel,
		Snappy:              r.Snappy && cfg.Snappy && !compressed,
		SampleRate:          r.SampleRate,
		AuthRequired:        cfg.authRequired(),
		OutputBufferSize:    c.settings.bufferSize,
		OutputBufferTimeout: c.settings.bufferTimeout.Milliseconds(),
		Region:              cfg.Region,
		Zone:                cfg.Zone,
		MillraceVersion:     version.Millrace,
		Metadata:            c.settings.metadata,
		KeepOpen:            c.settings.keepOpen,
	}
	if reply.Deflate && r.DeflateLevel > 0 {
		reply.DeflateLevel = r.DeflateLevel
	}
	reply.DeflateLevel = min(reply.DeflateLevel, cfg.MaxDeflateLevel)
	return reply
}

func (r *identifyReply) String() string {
	text, _ := json.Marshal(r) // strings, integers and booleans cannot fail
	return string(text)
}

// upgrade sends the reply to an IDENTIFY, and adds the layers that it grants.
// The write lock keeps heartbeats out. Input that came behind the IDENTIFY
// goes to the first new layer: it is never taken for commands, which would let
// an outsider put words into a TLS session.
func (c *conn) upgrade() error {
	reply := c.settings.upgrade
	c.settings.upgrade = nil
	early := bytes.Clone(c.inbox.bytes())
	c.inbox.reset()

	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	defer c.watchdog.restart(c.settings.heartbeat)
	if err := c.respondLocked(reply.String()); err != nil {
		return err
	}
	if reply.TLS {
		if err := c.startTLSLocked(early); err != nil {
			return err
		}
		early = nil
	}
	if reply.Snappy || reply.Deflate {
		if err := c.startCompressionLocked(reply, early); err != nil {
			return err
		}
	}
	c.awaitCommand(c.watchdog.now())
	return nil
}

func (c *conn) startTLSLocked(early []byte) error {
	ctx, cancel := context.WithTimeout(c.ctx, handshakeTimeout)
	defer cancel()
	if err := c.transport.startTLS(ctx, c.server.cfg.TLS, early); err != nil {
		return fail(protocol.CodeIdentifyFailed, "IDENTIFY failed %v", err)
	}
	state := c.transport.tls.ConnectionState()
	c.mu.Lock()
	c.info.TLS = &state
	c.mu.Unlock()
	return c.respondLocked(protocol.OK)
}

func (c *conn) startCompressionLocked(reply *identifyReply, early []byte) error {
	r := io.MultiReader(bytes.NewReader(early), c.transport.r)
	if reply.Snappy {
		c.transport.startSnappy(r)
	} else if err := c.transport.startDeflate(r, reply.DeflateLevel); err != nil {
		return fail(protocol.CodeIdentifyFailed, "IDENTIFY failed %v", err)
	}
	c.mu.Lock()
	c.info.Snappy, c.info.Deflate = reply.Snappy, reply.Deflate
	c.mu.Unlock()
	return c.respondLocked(protocol.OK)
}
