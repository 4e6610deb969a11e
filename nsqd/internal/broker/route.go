package broker

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/policy"
)

// describe turns options into tags, with the channels that they name resolved
// against those that the topic has now. The caller holds mu.
func (t *Topic) describe(o *PublishOptions) (*meta.Meta, error) {
	m := &meta.Meta{Keys: o.Keys, Headers: o.Headers, Dedup: o.Dedup}
	if o.ReplyTo != "" {
		m.Headers = withHeader(m.Headers, headerReplyTo, o.ReplyTo)
	}
	if o.Corr != "" {
		m.Headers = withHeader(m.Headers, headerCorr, o.Corr)
	}
	if len(o.To) > 0 || o.ToPattern != nil {
		for _, c := range t.channels {
			if slices.Contains(o.To, c.name) || o.ToPattern != nil && o.ToPattern.MatchString(c.name) {
				m.To = append(m.To, c.name)
			}
		}
		if len(m.To) == 0 {
			return nil, ErrNoRoute
		}
	} else if o.Mandatory && !t.routes(m) {
		return nil, ErrNoRoute
	}
	return m, nil
}

// routes reports whether any channel gets a record with these tags, which may
// be nil. The caller holds a lock.
func (t *Topic) routes(m *meta.Meta) bool {
	return slices.ContainsFunc(t.channels, func(c *Channel) bool { return c.wants(m) })
}

// unroutedLogEvery spaces a topic's log lines about unrouted messages.
const unroutedLogEvery = 10 * time.Second

// unroutedCount counts the messages that were released to no channel.
type unroutedCount struct {
	total    uint64
	loggedAt int64
}

// countUnrouted counts n messages with the tags m, unless a channel gets them.
// The caller holds mu.
func (t *Topic) countUnrouted(m *meta.Meta, n uint64) {
	if t.routes(m) {
		return
	}
	u := &t.unrouted
	u.total += n
	if now := t.broker.sched.now(); now >= later(u.loggedAt, unroutedLogEvery) {
		u.loggedAt = now
		t.logger.Warn("messages match no channel's bind, so none will deliver them", "unrouted_count", u.total)
	}
}

// countUnroutedBacklog is countUnrouted for a backlog that has just been
// released. The caller holds admin.
func (t *Topic) countUnroutedBacklog(from, to uint64) error {
	if from >= to || t.routes(nil) {
		return nil // a channel takes all
	}
	return t.walk(from, to, func(first, end uint64, m *meta.Meta) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.countUnrouted(m, end-first)
	})
}

// withHeader returns a copy of headers in which name has that one value.
func withHeader(headers map[string][]string, name, value string) map[string][]string {
	with := make(map[string][]string, len(headers)+1)
	maps.Copy(with, headers)
	with[name] = []string{value}
	return with
}

func header(m *meta.Meta, name string) string {
	if values := m.Headers[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// wants reports whether the channel gets a record with these tags, which may
// be nil. The caller holds the topic's mu or the channel's.
func (c *Channel) wants(m *meta.Meta) bool {
	switch {
	case m != nil && len(m.To) > 0:
		return slices.Contains(m.To, c.name)
	case len(c.bind) == 0:
		return true
	case m == nil:
		return false
	}
	for _, key := range m.Keys {
		for _, glob := range c.bind {
			if policy.Match(glob, key) {
				return true
			}
		}
	}
	return false
}
