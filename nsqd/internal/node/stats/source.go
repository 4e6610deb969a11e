package stats

import (
	"cmp"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/latency"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/version"
)

// A Source makes reports. It holds no state, and is safe for concurrent use.
type Source struct {
	Broker *node.Node
	// Producers lists the connections that have published. Nil means none.
	Producers func() []broker.ClientStats
	// Started is when the process began.
	Started time.Time
	// MemQueueSize is the part of a depth that backend_depth leaves out.
	MemQueueSize int
	// Percentiles are the latency quantiles to report, each in (0, 1].
	Percentiles []float64
	Setup       Setup
}

// A Filter chooses what a report holds. The zero value means every topic and
// channel, with neither clients nor memory.
type Filter struct {
	Topic, Channel  string // exact names; a channel hides the topics that lack it
	Clients, Memory bool
	// Shows, unless nil, hides the topics that it refuses, and their producers.
	Shows func(topic string) bool
}

func (f Filter) hides(topic string) bool {
	return f.Topic != "" && f.Topic != topic || f.Shows != nil && !f.Shows(topic)
}

// Report describes the node as it is now.
func (s *Source) Report(f Filter) *Report {
	r := &Report{
		Version:          version.NSQ,
		Health:           Health(s.Broker.Health()),
		StartTime:        s.Started.Unix(),
		MillraceVersion:  version.Millrace,
		AwaitingPolicies: s.Broker.AwaitingPolicies(),
		Draining:         errors.Is(s.Broker.Ready(), broker.ErrDraining),
		FreeBytes:        -1,
		FullTables:       s.Broker.FullTables(),
		Setup:            s.Setup,
		started:          s.Started,
		taken:            time.Now(),
	}
	if free, err := s.Broker.FreeBytes(); err == nil {
		r.FreeBytes = free
	}
	if f.Memory {
		r.Memory = readMemory()
	}
	if f.Topic != "" {
		if _, err := s.Broker.Topic(f.Topic); err != nil || f.hides(f.Topic) {
			return r
		}
	}
	topics := s.Broker.Stats(broker.StatsFilter{Topic: f.Topic, Channel: f.Channel, Clients: f.Clients})
	topics = slices.DeleteFunc(topics, func(t broker.TopicStats) bool { return f.hides(t.Name) })
	r.Topics = make([]Topic, len(topics))
	for i := range topics {
		r.Topics[i] = s.topic(&topics[i], f)
	}
	if f.Clients && s.Producers != nil {
		for _, p := range s.Producers() {
			if c := client(&p, f); f.Shows == nil || len(c.Published) > 0 {
				r.Producers = append(r.Producers, c)
			}
		}
	}
	return r
}

// Health returns NSQ's text for a node whose trouble is err, or nil for none.
func Health(err error) string {
	if err != nil {
		return "NOK - " + err.Error()
	}
	return "OK"
}

func (s *Source) topic(t *broker.TopicStats, f Filter) Topic {
	out := Topic{
		Name:         t.Name,
		Channels:     make([]Channel, len(t.Channels)),
		Depth:        t.Depth,
		BackendDepth: s.backendDepth(t.Depth),
		Messages:     t.Messages,
		MessageBytes: t.MessageBytes,
		Paused:       t.Paused,
		FirstSeq:     t.FirstSeq,
		LastSeq:      t.LastSeq,
		DiskBytes:    t.DiskBytes,
		Segments:     t.Segments,
		Staged:       t.Staged,
		Dropped:      t.Dropped,
		Damaged:      t.Damaged,
		Cancelled:    t.Cancelled,
		Unrouted:     t.Unrouted,
		Duplicates:   t.Duplicates,
		Dead:         t.Dead,

		UnroutedAge:       t.UnroutedAge,
		UnreplicatedDepth: t.UnreplicatedDepth,
	}
	for _, p := range t.Parts {
		out.Parts = append(out.Parts, Part(p))
	}
	var all latency.Histogram
	for i := range t.Channels {
		out.Channels[i] = s.channel(&t.Channels[i], f)
		all.Merge(t.Channels[i].Latency)
	}
	if len(t.Channels) > 0 {
		out.Latency = s.latency(all)
	}
	return out
}

func (s *Source) channel(c *broker.ChannelStats, f Filter) Channel {
	out := Channel{
		Name:         c.Name,
		Depth:        c.Depth,
		BackendDepth: s.backendDepth(c.Depth),
		InFlight:     c.InFlight,
		Deferred:     c.Deferred,
		Messages:     c.Messages,
		ZoneLocal:    c.ZoneLocal,
		RegionLocal:  c.RegionLocal,
		Global:       c.Global,
		Finished:     c.Finished,
		Requeued:     c.Requeued,
		TimedOut:     c.TimedOut,
		ClientCount:  c.ClientCount,
		Paused:       c.Paused,
		Latency:      s.latency(c.Latency),
		Cursor:       c.Cursor,
		OldestAge:    c.OldestAge,
		PinnedBytes:  c.PinnedBytes,
		KeysFull:     c.KeysFull,
		Dead:         c.Dead,
		Dropped:      c.Dropped,
		Damaged:      c.Damaged,
		DeadTopic:    c.DeadTopic,
		Progress:     c.Progress,
	}
	if f.Clients {
		out.Clients = make([]Client, len(c.Clients))
		for i := range c.Clients {
			out.Clients[i] = client(&c.Clients[i], f)
		}
	}
	return out
}

// backendDepth is what NSQ would have spilled to disk at this depth. All of it
// is on disk here, but alerts on the figure mean "the consumers are far behind".
func (s *Source) backendDepth(depth int64) int64 {
	return max(0, depth-int64(s.MemQueueSize))
}

func (s *Source) latency(h latency.Histogram) Latency {
	if len(s.Percentiles) == 0 {
		return Latency{}
	}
	l := Latency{Count: h.Count(), Percentiles: make([]Percentile, len(s.Percentiles))}
	for i, q := range s.Percentiles {
		l.Percentiles[i] = Percentile{Quantile: q, Value: h.Quantile(q)}
	}
	return l
}

func client(c *broker.ClientStats, f Filter) Client {
	out := Client{
		ID:              c.ClientID,
		Hostname:        c.Hostname,
		Version:         "V2",
		RemoteAddress:   c.RemoteAddress,
		State:           c.State,
		Ready:           c.Ready,
		InFlight:        c.InFlight,
		Messages:        c.Delivered,
		Finished:        c.Finished,
		Requeued:        c.Requeued,
		ConnectTime:     c.Connected.Unix(),
		SampleRate:      c.SampleRate,
		Deflate:         c.Deflate,
		Snappy:          c.Snappy,
		UserAgent:       c.UserAgent,
		Zone:            c.Zone,
		Region:          c.Region,
		Authed:          c.Authed,
		AuthIdentity:    c.AuthIdentity,
		AuthIdentityURL: c.AuthIdentityURL,
	}
	for topic, n := range c.Published {
		if !f.hides(topic) {
			out.Published = append(out.Published, PubCount{Topic: topic, Count: n})
		}
	}
	slices.SortFunc(out.Published, func(a, b PubCount) int { return cmp.Compare(a.Topic, b.Topic) })
	if c.TLS != nil {
		out.TLS = true
		out.TLSCipherSuite = tls.CipherSuiteName(c.TLS.CipherSuite)
		out.TLSVersion = strings.ReplaceAll(tls.VersionName(c.TLS.Version), " ", "")
		out.TLSProtocol = c.TLS.NegotiatedProtocol
		out.TLSProtocolMutual = true // crypto/tls knows no other kind
	}
	return out
}
