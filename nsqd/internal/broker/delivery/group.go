package delivery

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
)

// A Group is a channel as its clients see it: one [Channel] for each volume in
// which the node has the topic. These parts share the subscriptions and the
// rate, and take turns if they are ordered. The zero value has none yet. Once
// it has lost its last, it is of no more use.
type Group struct {
	members atomic.Pointer[members] // replaced under mu
	limiter atomic.Pointer[rate.Limiter]
	// lastLimited is the part that last spent some of the rate.
	lastLimited atomic.Pointer[Channel]

	mu            sync.Mutex
	subscriptions map[*Subscription]struct{}
	pulls         int
	pulledAt      int64
}

// members is a group's parts at one moment.
type members struct {
	parts []*Channel // as they joined
	// gone has the counters of those that have left, or is nil.
	gone *broker.ChannelStats
}

func (g *Group) load() members {
	if m := g.members.Load(); m != nil {
		return *m
	}
	return members{}
}

// Ended reports whether the group has no part.
func (g *Group) Ended() bool { return len(g.load().parts) == 0 }

// Add makes c a part, until it is closed. The subscriptions draw from it at once.
func (g *Group) Add(c *Channel) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := g.load()
	m.parts = append(slices.Clone(m.parts), c)
	g.members.Store(&m)
	c.group.Store(g)
	for _, part := range m.parts {
		_ = part.update(func(int64) { // one that is closed is about to leave
			part.siblings = len(m.parts) > 1
			part.limiter = g.limiterFor(part.policy.Rate)
		})
	}
	for s := range g.subscriptions {
		s.attach(c)
	}
}

// remove evicts the subscribers if c was the last part.
func (g *Group) remove(c *Channel) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := g.load()
	m.parts = slices.DeleteFunc(slices.Clone(m.parts), func(part *Channel) bool { return part == c })
	if len(m.parts) > 0 {
		gone, _, _ := c.countAll(nil, false)
		if m.gone != nil {
			gone.AddCounters(m.gone)
		}
		m.gone = &gone
	}
	g.members.Store(&m)
	for s := range g.subscriptions {
		s.detach(c)
	}
	for _, part := range m.parts {
		_ = part.update(func(int64) { part.siblings = len(m.parts) > 1 }) // as in Add
	}
}

// limiterFor returns the limiter that parts with this rate share, or nil for no
// limit. A nil Group shares with nobody.
func (g *Group) limiterFor(perSecond float64) *rate.Limiter {
	if perSecond == 0 {
		return nil
	}
	burst := min(math.Ceil(perSecond*rateBurst.Seconds()), math.MaxInt32)
	fresh := rate.NewLimiter(rate.Limit(perSecond), int(burst))
	for g != nil {
		if old := g.limiter.Load(); old != nil && old.Limit() == fresh.Limit() {
			return old
		} else if g.limiter.CompareAndSwap(old, fresh) {
			break
		}
	}
	return fresh
}

// Subscribe adds the subscription of a connection.
func (g *Group) Subscribe(o broker.ConsumerOptions) (*Subscription, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.subscribeLocked(&Subscription{options: o, kind: connection, grantLimit: firstGrant})
}

func (g *Group) subscribeLocked(s *Subscription) (*Subscription, error) {
	s.group = g
	for _, c := range g.load().parts {
		if limit := c.source.Limits.MaxChannelConsumers; s.kind == connection && limit > 0 &&
			len(s.consumers()) == 0 && c.connections() >= limit {
			return nil, broker.ConsumerLimitError{Limit: limit}
		}
		s.attach(c)
	}
	if len(s.consumers()) == 0 {
		return nil, broker.ErrClosed
	}
	if g.subscriptions == nil {
		g.subscriptions = make(map[*Subscription]struct{})
	}
	g.subscriptions[s] = struct{}{}
	return s, nil
}

func (c *Channel) connections() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.consumers.present[connection]
}

// pullGrace is how long an ephemeral channel outlives its last pull.
const pullGrace = time.Minute

// CloseIfAbandoned lets nobody subscribe to a channel that nobody is consuming,
// and reports whether it is one. Those who pull come and go, so they are given
// time to be back: then again, unless 0, is when to ask next.
func (g *Group) CloseIfAbandoned(now int64) (abandoned bool, again int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	parts := g.load().parts
	for _, c := range parts {
		c.mu.Lock()
		subscribed, busy := c.consumers.present[connection] > 0, c.queue.Counts().InFlight > 0 || c.consumers.present[pull] > 0
		c.mu.Unlock()
		if subscribed {
			return false, 0
		}
		if busy && g.pulledAt != 0 {
			g.pulledAt = now
		}
	}
	if back := job.Later(g.pulledAt, pullGrace); g.pulledAt != 0 && now < back {
		return false, back
	}
	for _, c := range parts {
		c.mu.Lock()
		c.closed = true
		c.mu.Unlock()
	}
	return true, 0
}
