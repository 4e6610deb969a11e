package broker

import (
	"errors"
	"fmt"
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
	if until == 0 {
		return nil
	}
	if wait := until - t.broker.wall(); wait > 0 {
		names, settled := []string(nil), false
		if t.broker.settled.Load() {
			names, settled = t.broker.opts.Directory.Channels(t.name)
		}
		if !settled {
			t.sweepJob.by(t.broker.sched.now() + wait)
			return nil
		}
		if err := t.addChannels(names, true); err != nil {
			return err
		}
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
	set := t.broker.policies.Load()
	if t.inForce && t.applied == set {
		return nil
	}
	p := set.Topic(t.name, t.state.Dead)
	t.mu.Lock()
	old := t.policy
	t.policy = p
	t.mu.Unlock()
	t.ledger.SetWindows(windows(p))

	var errs []error
	if p.Paused && !old.Paused {
		errs = append(errs, t.saveState())
	}
	for _, c := range t.channels {
		errs = append(errs, c.setPolicy(t.channelPolicy(c.name)))
	}
	errs = append(errs, t.addChannels(set.Channels(t.name), false), t.release(arrivals))
	if p != old {
		t.sweepJob.within(0)
	}
	err := errors.Join(errs...)
	t.applied, t.inForce = set, err == nil
	return err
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
