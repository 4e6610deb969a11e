package broker

import (
	"errors"
	"math"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

// From its start until [Broker.Settle], a broker is waiting: its policies may be
// out of date, or lost. It puts off each step that a policy decides and that
// could not be undone. The functions here say which those are.

const (
	// forever is longer than any data is old, and can be added to a time.
	forever = time.Duration(math.MaxInt64 / 2)

	// A wait is first logged after waitLogAfter, and then every waitLogEvery.
	waitLogAfter = 2 * time.Second
	waitLogEvery = time.Minute
)

// topicWhileWaiting returns what stands in for p until it is known to be current.
func topicWhileWaiting(p policy.Topic) policy.Topic {
	p.Retention, p.PrepareTTL, p.MaxAge = forever, forever, 0
	if p.OnFull == policy.DropOldest {
		p.MaxBytes, p.OnFull = 0, policy.Reject
	}
	// DedupWindow stays, as a longer one would discard publishes. No id is
	// forgotten, because the ledger is not swept.
	return p
}

// channelWhileWaiting is topicWhileWaiting for a channel. MaxAttempts stays, so
// that a message which has none left is not delivered.
func channelWhileWaiting(p policy.Channel) policy.Channel {
	p.MaxDepth, p.ForwardTo = 0, ""
	return p
}

// A hold is what a channel puts off while the broker is waiting.
type hold struct {
	deadLetters bool
	// intake: a bind would skip messages for good, and no bind would deliver too many.
	intake bool
	// deliveries: each would finish its message, or some have outlived max_age.
	deliveries bool
}

// holdWhileWaiting returns the hold for a channel with the policy p. It is bound
// if it has had a bind, and overdue if max_age would drop one of its messages.
func holdWhileWaiting(p policy.Channel, bound, overdue bool) hold {
	return hold{
		deadLetters: true,
		intake:      bound || len(p.Bind) > 0,
		deliveries:  overdue || p.Delivery == policy.AtMostOnce,
	}
}

// applyChannelPolicy puts a channel's policy in force, as far as it can be
// trusted. The caller holds admin.
func (t *Topic) applyChannelPolicy(c *Channel, p policy.Channel) error {
	if t.waiting {
		// The first hold suits the old policy as well as p, and the second p alone.
		return errors.Join(c.updateHold(p), c.setPolicy(channelWhileWaiting(p)), c.updateHold(p))
	}
	if err := c.setPolicy(p); err != nil {
		return err
	}
	return c.setHold(hold{})
}

// updateHold holds back what the channel must not yet do under p. The caller
// holds the topic's admin.
func (c *Channel) updateHold(p policy.Channel) error {
	c.mu.Lock()
	floor, bound := c.queue.Floor(), c.hold.intake || len(c.bind) > 0
	if c.policy.Delivery == policy.AtMostOnce {
		p.Delivery = policy.AtMostOnce
	}
	c.mu.Unlock()
	t := c.topic
	overdue := floor < t.overdueBelow && t.count(floor, t.overdueBelow) > 0
	return c.setHold(holdWhileWaiting(p, bound, overdue))
}

// setHold saves a change of the intake's hold, so that a start does not take in
// under the old bind what arrived meanwhile. The caller holds the topic's admin.
func (c *Channel) setHold(h hold) error {
	intakeChanged := false
	c.topic.mu.Lock()
	err := c.change(func(int64) error {
		intakeChanged = h.intake != c.hold.intake
		c.hold, c.behind, c.rewrite = h, c.behind || h.intake, c.rewrite || intakeChanged
		return nil
	})
	c.topic.mu.Unlock()
	if err != nil || !intakeChanged {
		return err
	}
	return c.save()
}

func (b *Broker) logWaiting() error {
	if !b.settled.Load() {
		b.logger.Warn("waiting for the cluster's policies: until they are known, nothing is expired, dropped, " +
			"dead-lettered or forwarded, and channels with bind, at_most_once or messages past max_age are held back")
		b.waitLogJob.within(waitLogEvery)
	}
	return nil
}
