package delivery

import (
	"cmp"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/progress"
)

// This file has what a channel says of how it is getting on.

// A dated is a message, and since when it has been due, on the wall clock.
type dated struct {
	seq   uint64
	since int64
}

// A refusal is why a channel's last move failed. The zero value means that it did not.
type refusal struct {
	wait progress.Wait
	text string
}

// NoteMoves takes the outcomes of a run that dead-letters and forwards.
func (l Lender) NoteMoves(deadErr, forwardErr error) {
	var r refusal
	if forwardErr != nil {
		r = refusal{progress.Forward, forwardErr.Error()}
	} else if deadErr != nil {
		r = refusal{progress.DeadTopic, deadErr.Error()}
	}
	l.channel.mu.Lock()
	defer l.channel.mu.Unlock()
	l.channel.counts.refusal = r
}

// addProgress fills in s.Progress and s.OldestAge.
func (c *Channel) addProgress(s *broker.ChannelStats) {
	now := c.now()
	c.mu.Lock()
	s.Progress = progress.Report{FinishAge: time.Duration(max(now-c.counts.finishedAt, 0))}
	if r := c.counts.refusal; r.wait != progress.Nothing {
		s.Progress.WaitsFor, s.Progress.Refusal = r.wait, r.text
	} else if s.Depth > 0 {
		s.Progress.WaitsFor = c.waitsForLocked(now)
	}
	oldest, sent, due := c.queue.Oldest()
	first, ready := c.queue.OldestReady()
	known := &c.counts
	if item, ok := c.queue.Lookup(known.oldest.seq); !ok || item.State == queue.Deferred && item.Attempts == 0 {
		known.oldest = dated{}
	}
	if item, ok := c.queue.Lookup(known.oldestReady.seq); !ok || item.State != queue.Ready {
		known.oldestReady = dated{}
	}
	c.mu.Unlock()

	if s.Progress.OldestAttempts = int(oldest.Attempts); sent != 0 {
		s.Progress.OldestHeld = time.Duration(max(now-sent, 0))
	}
	if ready {
		s.Progress.WaitingAge = c.age(first, &known.oldestReady)
	}
	if due {
		s.OldestAge = max(c.age(oldest.Seq, &known.oldest), s.Progress.WaitingAge)
	}
}

// age returns how long a message has been due, or zero if it can't be read. The
// channel's mu guards known, the last answer. That stands if it is the older, since
// a delayed message may come due after later ones.
func (c *Channel) age(seq uint64, known *dated) time.Duration {
	c.mu.Lock()
	d := *known
	c.mu.Unlock()
	if d.since == 0 || d.seq != seq {
		if tags, stored, err := c.source.Log.Meta(seq); err == nil && (d.since == 0 || max(stored, tags.Due) <= d.since) {
			d = dated{seq, max(stored, tags.Due)}
			c.mu.Lock()
			*known = d
			c.mu.Unlock()
		}
	}
	if d.since == 0 {
		return 0
	}
	return time.Duration(max(c.source.Jobs.Wall()-d.since, 0))
}

// waitsForLocked says why dispatchLocked has left messages undelivered.
func (c *Channel) waitsForLocked(now int64) progress.Wait {
	cs := &c.consumers
	switch {
	case c.pausedLocked():
		return progress.Paused
	case c.held || c.Intake.Filter().Held:
		return progress.Policies
	case c.surrendered:
		return progress.Handover
	case now < c.stalled:
		return progress.Disk
	case cs.present == [kinds]int{} && c.policy.ForwardTo != "":
		return progress.Policies // or the forwarder would be here
	case cs.present == [kinds]int{}:
		return progress.NoConsumer
	case !cs.anyReady():
		return progress.RDYZero
	case !cs.anyWaiting():
		return progress.Answers
	case c.limiter != nil && c.limiter.TokensAt(time.Unix(0, now)) < float64(c.limiter.Burst()):
		return progress.Rate
	case c.queue.WantsKeys():
		return progress.Keys
	case c.policy.Order == policy.OrderNone && c.limiter != nil:
		return progress.Rate // its timer is about to fire
	case c.policy.Order == policy.OrderNone:
		return progress.Answers
	case c.queue.DeferredRetries() > 0:
		return progress.Backoff
	}
	return progress.Order
}

func (cs *consumers) anyReady() bool {
	for _, k := range cs.byID {
		if !k.left && k.ready > 0 {
			return true
		}
	}
	return false
}

// joinProgress returns the progress of two parts together.
func joinProgress(a, b *broker.ChannelStats) progress.Report {
	if a.OldestAge < b.OldestAge {
		a, b = b, a
	}
	p := a.Progress
	p.FinishAge, p.WaitingAge = min(p.FinishAge, b.Progress.FinishAge), max(p.WaitingAge, b.Progress.WaitingAge)
	if p.WaitsFor = cmp.Or(p.WaitsFor, b.Progress.WaitsFor); b.Progress.Refusal != "" {
		p.WaitsFor, p.Refusal = b.Progress.WaitsFor, b.Progress.Refusal
	}
	return p
}

// allowForPulls corrects the progress of a channel whose consumers come and go.
func (g *Group) allowForPulls(p *progress.Report, now int64) {
	if p.WaitsFor != progress.NoConsumer && p.WaitsFor != progress.RDYZero {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pulledAt != 0 && now < job.Later(g.pulledAt, pullGrace) {
		p.WaitsFor = progress.Answers
	}
}
