package delivery

import (
	"math"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
)

const (
	// timerSlack lets timers that are this close share a wake-up.
	timerSlack = time.Millisecond
	// rateYield is how much later than the others the part that last spent some of
	// a shared rate sees it come back, so that it can't starve them.
	rateYield = 2 * timerSlack
	// stallFor is how long deliveries rest after a read has failed.
	stallFor = 250 * time.Millisecond

	localities = broker.SameZone + 1
)

// consumers is who takes from a channel.
type consumers struct {
	// byID has those that are here, and those that have left with messages in flight.
	byID    map[uint64]*Consumer
	lastID  uint64
	present [kinds]int
	lines   [localities]line
}

// review puts k in line or out of it, as its state requires. One that is still
// sending stays out, so a consumer that stops reading holds up nobody. One
// that has left is forgotten once it holds nothing.
func (cs *consumers) review(k *Consumer) {
	if k.credit != nil {
		k.recountLocked()
		k.busy = k.busy || k.freeLocked() == 0
	}
	switch waits := !k.busy && k.freeLocked() > 0; {
	case waits && !k.inLine:
		cs.lines[k.locality].push(k)
	case !waits && k.inLine:
		cs.lines[k.locality].remove(k)
	}
	if k.left && k.holder.Held() == 0 {
		delete(cs.byID, k.holder.ID)
	}
}

func (cs *consumers) anyWaiting() bool {
	return cs.lines[broker.Global].len+cs.lines[broker.SameRegion].len+cs.lines[broker.SameZone].len > 0
}

// A line holds the consumers that wait for messages, longest first.
type line struct {
	head, tail *Consumer
	len        int
}

func (l *line) push(k *Consumer) {
	k.inLine, k.prev, k.next = true, l.tail, nil
	if l.tail == nil {
		l.head = k
	} else {
		l.tail.next = k
	}
	l.tail = k
	l.len++
}

func (l *line) remove(k *Consumer) {
	if k.prev == nil {
		l.head = k.next
	} else {
		k.prev.next = k.next
	}
	if k.next == nil {
		l.tail = k.prev
	} else {
		k.next.prev = k.prev
	}
	k.inLine, k.prev, k.next = false, nil, nil
	l.len--
}

func (c *Channel) pausedLocked() bool { return c.queue.Paused() || c.policy.Paused }

// mayDeliverLocked reports whether the channel may make grants. If its lane has ended,
// it may have skipped damaged messages that another copy has yet to deliver.
func (c *Channel) mayDeliverLocked() bool {
	return c.suspended == 0 && !c.held && !c.surrendered && !c.pausedLocked() && c.source.Lane.Ended() == nil && c.hasTurnLocked()
}

// dispatchLocked ends every change of state: it shares the ready messages among
// the waiting consumers, and sets the timers.
func (c *Channel) dispatchLocked(now int64) {
	if c.closed {
		return
	}
	if now < c.stalled {
		c.wakeJob.By(c.stalled)
	} else if c.mayDeliverLocked() {
		for l := localities - 1; l >= 0 && c.serveLocked(&c.consumers.lines[l], now); l-- {
		}
		if c.keys.neededLocked(now) && !c.keys.reading {
			c.keys.job.By(now)
		}
	}

	counts := c.queue.Counts()
	if limit := c.policy.MaxDepth; limit > 0 && int64(counts.Ready) > limit {
		c.countDropsLocked(c.queue.DropOldest(counts.Ready-int(limit)), now)
	}
	c.tellNeedLocked()
	if counts.Dying > 0 && c.dyingJob != nil {
		c.dyingJob.By(now)
	}
	if at, ok := c.queue.NextWake(); ok {
		c.wakeJob.By(max(at, job.Later(now, timerSlack)))
	}
	if c.Journal.behindLocked() {
		c.Journal.job.By(job.Later(now, saveDelay))
	}
}

// serveLocked grants each consumer in l an equal share of what is ready, and
// reports whether there may be more for others.
func (c *Channel) serveLocked(l *line, now int64) bool {
	for next := l.head; next != nil; {
		k := next
		next = k.next
		available := min(c.queue.Counts().Ready, c.allowanceLocked(now))
		if available == 0 {
			return false
		}
		taken, ok := k.takeLocked((available+l.len-1)/l.len, now)
		if !ok {
			c.consumers.review(k)
			continue
		}
		if taken == 0 && c.queue.Suspects() > 0 {
			continue // k must first answer what it was sent
		} else if taken == 0 {
			return false // the channel's order holds the rest back
		}
		if c.limiter != nil {
			c.limiter.AllowN(time.Unix(0, now), taken)
			if g := c.group.Load(); g != nil {
				g.lastLimited.Store(c)
			}
		}
		k.busy, k.doubtful = true, false
		l.remove(k)
		if !k.asking {
			k.peer.Wake()
		}
	}
	return true
}

// allowanceLocked returns how many messages the rate limit lets out now.
func (c *Channel) allowanceLocked(now int64) int {
	if c.limiter == nil {
		return math.MaxInt
	}
	at := now
	if g := c.group.Load(); c.siblings && g != nil && g.lastLimited.Load() == c {
		at -= int64(rateYield)
	}
	tokens := c.limiter.TokensAt(time.Unix(0, at))
	if tokens < 1 && c.queue.Counts().Ready > 0 {
		wait := min((1-tokens)/c.policy.Rate, time.Hour.Seconds())
		c.wakeJob.By(job.Later(now, max(time.Duration(wait*float64(time.Second)), timerSlack)))
	}
	return max(int(tokens), 0)
}

// stall rests the channel after a failure that may pass, such as a lack of
// descriptors.
func (c *Channel) stall(cause error) {
	if c.update(func(now int64) { c.stalled = job.Later(now, stallFor) }) == nil {
		c.source.Jobs.Report(c.describe(cause))
	}
}

// wake times out deliveries, readies deferred messages, and logs drops.
func (c *Channel) wake() error {
	return c.update(func(now int64) {
		c.counts.timedOut += uint64(c.queue.Expire(now))
		c.countDropsLocked(0, now)
	})
}
