package broker

import (
	"fmt"
	"math"
	"time"
)

const (
	// timerSlack lets timers that are this close share a wake-up.
	timerSlack = time.Millisecond
	// stallFor is how long deliveries rest after a read has failed.
	stallFor = 250 * time.Millisecond
)

// Locality says how near a consumer is. Nearer ones are served first.
type Locality int

// The localities, from far to near.
const (
	Global Locality = iota
	SameRegion
	SameZone

	localities
)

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

// The rest of this file runs under Channel.mu, but for wake.

func (c *Channel) paused() bool { return c.queue.Paused() || c.policy.Paused }

// enlist puts k in line or out of it, as its state requires. One that is still
// sending stays out, so a consumer that stops reading holds up nobody. One
// that has left is forgotten once it holds nothing.
func (c *Channel) enlist(k *Consumer) {
	switch waits := !k.busy && k.free() > 0; {
	case waits && !k.inLine:
		c.lines[k.locality].push(k)
	case !waits && k.inLine:
		c.lines[k.locality].remove(k)
	}
	if k.left && k.holder.Held() == 0 {
		delete(c.holders, k.holder.ID)
	}
}

// dispatch ends every change of state: it shares the ready messages among the
// waiting consumers, and sets the timers.
func (c *Channel) dispatch(now int64) {
	if c.closed {
		return
	}
	if now < c.stalled {
		c.wakeJob.by(c.stalled)
	} else if c.suspended == 0 && !c.hold.deliveries && !c.paused() {
		for l := localities - 1; l >= 0 && c.serve(&c.lines[l], now); l-- {
		}
	}

	counts := c.queue.Counts()
	if limit := c.policy.MaxDepth; limit > 0 && int64(counts.Ready) > limit {
		c.countDrops(c.queue.DropOldest(counts.Ready-int(limit)), now)
	}
	if counts.Dying > 0 && !c.hold.deadLetters {
		c.choreJob.by(now)
	}
	if at, ok := c.queue.NextWake(); ok {
		c.wakeJob.by(max(at, later(now, timerSlack)))
	}
	if c.stale || c.rewrite || c.queue.Dirty() {
		c.saveJob.by(later(now, saveDelay))
	}
}

// serve grants each consumer in l an equal share of what is ready, and reports
// whether there may be more for others.
func (c *Channel) serve(l *line, now int64) bool {
	for next := l.head; next != nil; {
		k := next
		next = k.next
		available := min(c.queue.Counts().Ready, c.allowance(now))
		if available == 0 {
			return false
		}
		share := min((available+l.len-1)/l.len, k.free(), k.grantLimit)
		held := k.holder.Held()
		k.grant = c.queue.Take(&k.holder, share, now, int64(k.timeout()), k.grant)
		taken := k.holder.Held() - held
		if taken == 0 && c.queue.Suspects() > 0 {
			continue // k must first answer what it was sent
		} else if taken == 0 {
			return false // the channel's order holds the rest back
		}
		if c.limiter != nil {
			c.limiter.AllowN(time.Unix(0, now), taken)
		}
		k.busy, k.doubtful = true, false
		l.remove(k)
		if !k.asking {
			k.peer.Wake()
		}
	}
	return true
}

// allowance returns how many messages the rate limit lets out now.
func (c *Channel) allowance(now int64) int {
	if c.limiter == nil {
		return math.MaxInt
	}
	tokens := c.limiter.TokensAt(time.Unix(0, now))
	if tokens < 1 && c.queue.Counts().Ready > 0 {
		wait := min((1-tokens)/c.policy.Rate, time.Hour.Seconds())
		c.wakeJob.by(later(now, max(time.Duration(wait*float64(time.Second)), timerSlack)))
	}
	return max(int(tokens), 0)
}

// stall rests the channel after a failure that may pass, such as a lack of
// descriptors.
func (c *Channel) stall(err error) {
	c.stalled = later(c.now(), stallFor)
	c.wakeJob.by(c.stalled)
	c.topic.broker.failed(fmt.Errorf("channel %s of topic %s: %w", c.name, c.topic.name, err))
}

// wake times out deliveries and readies deferred messages.
func (c *Channel) wake() error {
	return c.change(func(now int64) error {
		c.timedOut += uint64(c.queue.Expire(now))
		return nil
	})
}
