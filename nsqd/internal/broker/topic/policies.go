package topic

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/pkg/policy"
)

// A node is waiting while its policies may be out of date, or lost. It then puts
// off each step that a policy decides and that could not be undone. This file
// says which those are.

const (
	// forever is longer than any data is old, and can be added to a time.
	forever = time.Duration(math.MaxInt64 / 2)
	// ephemeralMaxBytes caps the memory of an ephemeral topic.
	ephemeralMaxBytes = 256 << 20
)

// settings is what holds for a topic. It is replaced, never changed.
type settings struct {
	// Topic is the policy, less whatever must wait.
	policy.Topic
	waiting bool
	// statedMaxAge is max_age even while waiting. What is older then stays, but
	// is not delivered.
	statedMaxAge time.Duration
	// durable answers publishes and confirmed finishes only after their fsync.
	durable bool
	// leftover says that the topic has a home, and that this part is not in it.
	leftover bool
}

// policies puts the node's policies in force on one topic. Its methods, except
// current and askCluster, run under the topic's admin.
type policies struct {
	topic    *Topic
	settings atomic.Pointer[settings]
	// applied is the set that is wholly in force, if inForce.
	applied *policy.Set
	inForce bool
	// adoptJob refreshes a provisional topic, for a sweep must not wait for the cluster.
	adoptJob job.Job
}

func (ps *policies) init(t *Topic) {
	ps.topic = t
	ps.choose(t.set.cfg.Policies())
}

func (ps *policies) current() *settings { return ps.settings.Load() }

// choose sets the topic's own settings.
func (ps *policies) choose(set *policy.Set, waiting bool) {
	t := ps.topic
	s := &settings{Topic: set.Topic(t.name, t.flags().Dead), waiting: waiting}
	cfg, home := &t.set.cfg, set.Home(t.name).Volume
	if s.leftover = home != "" && home != cfg.ID; cfg.Foreign {
		// The node's config file has no say in when another node's messages go.
		shared := set.Shared().Topic(t.name, t.flags().Dead)
		s.MaxAge, s.MaxBytes, s.OnFull = shared.MaxAge, shared.MaxBytes, shared.OnFull
		s.DedupWindow, s.PrepareTTL = max(s.DedupWindow, shared.DedupWindow), max(s.PrepareTTL, shared.PrepareTTL)
	}
	switch {
	case cfg.Foreign && home != cfg.ID:
		t.channels.source.SetRank(delivery.Foreign)
	case cfg.Replicated == s.Replicated() && !s.leftover:
		t.channels.source.SetRank(delivery.Home)
	default:
		t.channels.source.SetRank(delivery.Former)
	}
	s.statedMaxAge = s.MaxAge
	s.durable = t.set.cfg.Replicated || s.Sync == policy.SyncFsync || s.Sync == policy.SyncDefault && !t.set.cfg.Relaxed
	if waiting {
		// DedupWindow stays, as a longer one would discard publishes. No id is
		// forgotten, because the ledger is not swept.
		s.Retention, s.PrepareTTL, s.MaxAge = forever, forever, 0
		if s.OnFull == policy.DropOldest {
			s.MaxBytes, s.OnFull = 0, policy.Reject
		}
	} else {
		t.sweeper.uncounted.Store(0)
	}
	if t.Ephemeral() {
		s.Retention, s.durable = 0, false
		if s.MaxBytes == 0 || s.MaxBytes > ephemeralMaxBytes {
			s.MaxBytes = ephemeralMaxBytes
		}
	}
	ps.settings.Store(s)
	t.store.Ledger().SetWindows(ledger.Windows{Dedup: s.DedupWindow, Prepare: s.PrepareTTL})
}

// apply puts the node's policies in force, unless they are already.
func (ps *policies) apply() error {
	t, old := ps.topic, ps.current()
	set, waiting := t.set.cfg.Policies()
	if ps.inForce && ps.applied == set && old.waiting == waiting {
		return nil
	}
	ps.choose(set, waiting)
	var errs []error
	if ps.current().Paused && !old.Paused {
		t.publisher.setFlowing(false)
		errs = append(errs, t.changeFlags(func(*op.Flags) {})) // to save the mark
	}
	changed := *ps.current() != *old
	if changed || !ps.inForce {
		// What has expired must be gone before it is delivered, or counted against a limit.
		errs = append(errs, t.sweeper.expireMessages(), t.sweeper.expireLedger())
	}
	errs = append(errs, ps.applyToChannels(), t.channels.add(set.Channels(t.name), false))
	if changed {
		t.sweeper.job.Within(0)
	}
	err := errors.Join(errs...)
	ps.applied, ps.inForce = set, err == nil
	return err
}

func (ps *policies) applyToChannels() (err error) {
	for _, c := range ps.topic.channels.all() {
		err = errors.Join(err, ps.applyTo(c))
	}
	return err
}

// channel returns what the policies say of a channel.
func (ps *policies) channel(name string) policy.Channel {
	t := ps.topic
	set, _ := t.set.cfg.Policies()
	dead := t.flags().Dead
	p := set.Channel(t.name, name, dead)
	if t.set.cfg.Foreign {
		// The node's config file may not drop or skip another node's messages.
		shared := set.Shared().Channel(t.name, name, dead)
		p.MaxDepth, p.Start = shared.MaxDepth, shared.Start
		if !slices.Equal(p.Bind, shared.Bind) {
			p.Bind = nil
			if c := t.channels.get(name); c != nil {
				p.Bind = c.Intake.Filter().Bind
			}
		}
	}
	if dead && name == broker.HeldChannel {
		p.Bind = nil // it must take every dead letter, whatever its keys
	}
	return p
}

// filter returns the filter that follows old under p. While waiting, a channel
// that has or had a bind takes nothing in: a wrong bind would skip messages for
// good, and a lost one would deliver too many.
func (ps *policies) filter(p policy.Channel, old delivery.Filter) delivery.Filter {
	bound := old.Held || len(old.Bind) > 0 || len(p.Bind) > 0
	return delivery.Filter{Bind: p.Bind, Held: bound && ps.current().waiting}
}

// applyTo puts a channel's policy in force, as far as it can be trusted.
func (ps *policies) applyTo(c *Channel) (err error) {
	t, p := ps.topic, ps.channel(c.Name())
	if p.Ignored != "" && p.Ignored != c.ignored {
		t.logger.Warn("a policy names an ephemeral topic, which would lose this channel's messages: the field is ignored",
			"channel", c.Name(), "field", p.Ignored)
	}
	c.ignored = p.Ignored
	old := c.Intake.Filter()
	if filter := ps.filter(p, old); !filter.Equal(old) {
		err = c.Intake.SetFilter(filter, t.publisher.whileRerouting)
	}
	waiting, held := ps.current().waiting, false
	if waiting {
		// MaxAttempts stays, so that a message which has none left is not delivered.
		p.MaxDepth, p.ForwardTo = 0, ""
		held = p.Delivery == policy.AtMostOnce || c.Aging.Overdue(t.sweeper.expiry.Young)
	}
	return errors.Join(err, c.SetPolicy(p, held), c.Mover.SetPolicy(p, waiting))
}

// clusterChannels is what the cluster has said of a provisional topic.
type clusterChannels struct {
	names     []string
	settled   bool
	deletions uint64 // the topic's, when it was asked
}

// awaitsCluster reports whether a provisional topic may end its wait.
func (ps *policies) awaitsCluster() bool {
	_, waiting := ps.topic.set.cfg.Policies()
	return ps.topic.flags().ProvisionalUntil != 0 && !waiting
}

// askCluster returns nil if there is nothing to ask. It may wait for the network.
func (ps *policies) askCluster() *clusterChannels {
	if !ps.awaitsCluster() {
		return nil
	}
	t := ps.topic
	answer := &clusterChannels{deletions: t.channels.deletions.Load()}
	answer.names, answer.settled = t.set.cfg.Index.directory.Channels(t.name)
	return answer
}

// adopt ends a provisional topic's wait: the channels that the cluster has for it
// start at its beginning. Without a current answer, it sees that one is asked for.
func (ps *policies) adopt(answer *clusterChannels) error {
	t := ps.topic
	if !ps.awaitsCluster() {
		return nil
	}
	if answer == nil || answer.deletions != t.channels.deletions.Load() {
		ps.adoptJob.Within(0)
		return nil
	}
	if wait := t.flags().ProvisionalUntil - t.jobs.Wall(); !answer.settled && wait > 0 {
		ps.adoptJob.Within(time.Duration(wait))
		return nil
	}
	if err := t.channels.add(answer.names, true); err != nil {
		return err
	}
	t.sweeper.job.Within(sweepDelay)
	return t.changeFlags(func(f *op.Flags) { f.ProvisionalUntil = 0 })
}

// update brings the topic up to date with the policies, and with the cluster's
// answer unless that is nil.
func (ps *policies) update(answer *clusterChannels) error {
	var err error
	if len(ps.topic.flags().Expected) > 0 {
		err = ps.topic.addExpected()
	}
	return errors.Join(err, ps.adopt(answer), ps.apply())
}

// refresh is update for a caller that does not hold admin.
func (t *Topic) refresh() error {
	answer := t.policies.askCluster()
	if err := t.exclusively(func() error { return t.policies.update(answer) }); err != nil && !errors.Is(err, broker.ErrClosed) {
		t.sweeper.job.Within(job.RetryDelay)
		return fmt.Errorf("topic %s: %w", t.name, err)
	}
	return nil
}
