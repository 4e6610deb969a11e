package topic

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// tagsFor turns options into tags, with the channels that they name resolved
// against those that the topic has now.
func (cs *channels) tagsFor(o *broker.PublishOptions) (*meta.Meta, error) {
	m := &meta.Meta{Keys: o.Keys, Headers: o.Headers, Priority: o.Priority, Dedup: o.Dedup}
	if jobs := cs.topic.jobs; !o.At.IsZero() && jobs.Until(o.At) > 0 {
		m.Due = jobs.FromWall(o.At)
	}
	if o.ReplyTo != "" {
		m.Headers = broker.WithHeader(m.Headers, broker.HeaderReplyTo, o.ReplyTo)
	}
	if o.Corr != "" {
		m.Headers = broker.WithHeader(m.Headers, broker.HeaderCorr, o.Corr)
	}
	if len(o.To) > 0 || o.ToPattern != nil {
		for c := range cs.each {
			if name := c.Name(); slices.Contains(o.To, name) || o.ToPattern != nil && o.ToPattern.MatchString(name) {
				m.To = append(m.To, name)
			}
		}
		if slices.Sort(m.To); len(m.To) == 0 {
			return nil, broker.ErrNoRoute
		}
	} else if o.Mandatory && !cs.anyWants(m) {
		return nil, broker.ErrNoRoute
	}
	return m, nil
}

// anyWants reports whether any channel gets a record with these tags, which may be nil.
func (cs *channels) anyWants(m *meta.Meta) bool {
	for c := range cs.each {
		if c.Intake.Wants(m) {
			return true
		}
	}
	return false
}

// unroutedLogEvery spaces a topic's log lines about unrouted messages.
const unroutedLogEvery = 10 * time.Second

// unroutedCount counts the messages that were released to no channel.
type unroutedCount struct {
	total    atomic.Uint64
	loggedAt atomic.Int64
}

// countUnrouted counts n messages with the tags m, unless a channel gets them.
func (cs *channels) countUnrouted(m *meta.Meta, n uint64) {
	if cs.anyWants(m) {
		return
	}
	u, now := &cs.unrouted, cs.topic.jobs.Now()
	total := u.total.Add(n)
	if last := u.loggedAt.Load(); now >= job.Later(last, unroutedLogEvery) && u.loggedAt.CompareAndSwap(last, now) {
		cs.topic.logger.Warn("messages match no channel's bind, so none will deliver them", "unrouted_count", total)
	}
}

// countUnroutedIn is countUnrouted for a backlog that has just been released.
func (cs *channels) countUnroutedIn(from, to uint64) error {
	if from >= to || cs.anyWants(nil) {
		return nil // a channel takes all
	}
	return cs.topic.log.Walk(from, to, func(first, end uint64, m *meta.Meta) { cs.countUnrouted(m, end-first) })
}
