package broker

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

// refresh brings the topic up to date with the policies and the cluster.
func (t *Topic) refresh() error {
	err := t.administer(func() error { return errors.Join(t.settle(), t.applyPolicies()) })
	if err != nil && !errors.Is(err, ErrClosed) {
		t.sweepJob.within(retryDelay)
		return fmt.Errorf("topic %s: %w", t.name, err)
	}
	return nil
}

// settle ends a provisional topic's wait: the channels that the cluster has
// for it start at its beginning. The caller holds admin.
func (t *Topic) settle() error {
	until := t.state.ProvisionalUntil
	if until == 0 || !t.broker.settled.Load() {
		return nil
	}
	names, settled := t.broker.opts.Directory.Channels(t.name)
	if wait := until - t.broker.wall(); !settled && wait > 0 {
		t.sweepJob.within(time.Duration(wait))
		return nil
	}
	if err := t.addChannels(names, true); err != nil {
		return err
	}
	t.mu.Lock()
	t.state.ProvisionalUntil = 0
	t.mu.Unlock()
	t.saveStateLater()
	return nil
}

// applyPolicies puts the broker's policies in force, unless they are already.
// The caller holds admin.
func (t *Topic) applyPolicies() error {
	waiting, set := t.broker.currentPolicies()
	if t.inForce && t.applied == set && t.waiting == waiting {
		return nil
	}
	old, oldMaxAge := t.policy, t.maxAge
	t.setPolicy(waiting, set)
	p := t.policy
	t.ledger.SetWindows(windows(p))
	changed := p != old || t.maxAge != oldMaxAge

	var errs []error
	if p.Paused && !old.Paused {
		errs = append(errs, t.saveState())
	}
	if changed || !t.inForce {
		errs = append(errs, t.expire(t.broker.wall())) // before a channel can deliver what has expired
	}
	for _, c := range t.channels {
		errs = append(errs, t.applyChannelPolicy(c, t.channelPolicy(c.name)))
	}
	errs = append(errs, t.addChannels(set.Channels(t.name), false), t.release(arrivals))
	if changed {
		t.sweepJob.within(0)
	}
	err := errors.Join(errs...)
	t.applied, t.inForce = set, err == nil
	return err
}

// setPolicy chooses the topic's own policy from a set. The caller holds admin.
func (t *Topic) setPolicy(waiting bool, set *policy.Set) {
	p := set.Topic(t.name, t.state.Dead)
	t.waiting, t.maxAge = waiting, p.MaxAge
	if waiting {
		p = topicWhileWaiting(p)
	} else {
		t.uncounted.Store(0)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.policy = p
}

// markDead makes the topic one whose messages no glob may drop.
func (t *Topic) markDead() error {
	return t.administer(func() error {
		if t.state.Dead && !t.stateStale {
			return nil
		}
		t.mu.Lock()
		t.state.Dead = true
		t.mu.Unlock()
		t.inForce = false
		return errors.Join(t.saveState(), t.applyPolicies())
	})
}
