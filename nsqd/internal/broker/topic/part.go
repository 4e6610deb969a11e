package topic

import (
	"errors"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/pkg/protocol"
)

// This file has how a Topic comes and goes as one part among others.

const (
	// spareAfter is how long a part that takes no publishes goes unused before it
	// is deleted. Moves may still come to it.
	spareAfter = 5 * time.Second
	// retainedCheck spaces the looks at a part that is kept only for its retention.
	retainedCheck = time.Minute
)

// firstFlagsLocked returns the flags of a topic that is about to be made. It gets the
// channels and the pause of its other parts. Unless one of those is the node's
// own, it is new to the node, and gets the channels that the cluster knows too.
func (s *Set) firstFlagsLocked(name string) (flags op.Flags) {
	known := false
	if w := s.cfg.Index.get(name); w != nil {
		for _, t := range w.list() {
			other := t.flags()
			flags.Paused, flags.Dead = flags.Paused || other.Paused, flags.Dead || other.Dead
			if !t.set.cfg.Foreign {
				known, flags.ProvisionalUntil = true, max(flags.ProvisionalUntil, other.ProvisionalUntil)
			}
		}
		flags.Expected = w.channelNames() // only now, as a part's wait may end meanwhile
	}
	if !known {
		expected, settled := s.cfg.Index.directory.Channels(name)
		if flags.Expected = slices.Concat(flags.Expected, expected); !settled {
			flags.ProvisionalUntil = job.Later(s.cfg.Jobs.Wall(), provisionalFor)
		}
	}
	return flags
}

// pausedElsewhere reports whether another part has a channel of this name paused.
func (t *Topic) pausedElsewhere(channel string) bool {
	for other := range t.siblings {
		if c := other.channels.get(channel); c != nil && c.Paused() {
			return true
		}
	}
	return false
}

// takePausesLocked pauses what the node's own parts have paused. It is for a part
// that was elsewhere, or closed. Nothing is unpaused or deleted in this way: what
// a part has may be newer than what the node has.
func (t *Topic) takePausesLocked() (err error) {
	for other := range t.siblings {
		if other.set.cfg.Foreign {
			continue
		}
		if other.flags().Paused && !t.flags().Paused {
			err = errors.Join(err, t.SetPaused(true))
		}
		for _, c := range t.channels.all() {
			if own := other.channels.get(c.Name()); own != nil && own.Paused() && !c.Paused() {
				err = errors.Join(err, c.SetPaused(true))
			}
		}
	}
	return err
}

// leave takes the part out of its topic, and saves its channels' progress. What
// is in flight spends no attempt.
func (t *Topic) leave() error {
	x := t.set.cfg.Index
	defer x.names.lock(t.name)()
	t.admin.Lock()
	defer t.admin.Unlock()
	if !slices.Contains(t.whole.list(), t) {
		return nil // it has just been deleted
	}
	t.publisher.close()
	// This comes before any eviction, so that a client's next lookup leads elsewhere.
	x.removeLocked(t, x.directory.Withdrawn)
	for _, c := range t.channels.all() {
		c.Refund()
	}
	return t.save()
}

// tend shares the channels among a topic's parts, and deletes this one if it
// takes no more publishes and nothing in it is needed. No lock may be held.
func (t *Topic) tend() error {
	x, disbanding := t.set.cfg.Index, t.set.disbanding.Load()
	w := x.get(t.name)
	if w != nil && t.policies.current().leftover && t.heir() == nil {
		if gone, err := t.retire(w); gone || err != nil {
			return err
		}
	}
	if w == nil || len(w.list()) == 1 && !disbanding {
		return nil
	}
	if disbanding && t.heir() == nil && !t.needed() {
		if _, err := x.local.create(t.name); err != nil {
			return err
		}
	}
	return w.Hold(func(parts []*Topic) error {
		if err := w.shareChannelsLocked(); err != nil {
			return err
		}
		heir := t.heir()
		if heir == nil || !slices.Contains(parts, t) || t.needed() {
			return nil
		}
		if err := heir.Sync(); err != nil {
			return err
		}
		return t.deleteLocked(x.directory.Withdrawn, t.closeIfSpare)
	})
}

// retire deletes a leftover part in which nothing is needed, once the topic's home
// has its channels. One that is paused stays, as does one that dead letters may return to.
func (t *Topic) retire(w *Whole) (gone bool, err error) {
	if t.needed() || t.flags().Paused || slices.ContainsFunc(t.channels.all(), (*Channel).Paused) {
		return false, nil
	}
	channels := slices.DeleteFunc(w.channelNames(), protocol.IsEphemeral)
	if slices.ContainsFunc(t.channels.all(), func(c *Channel) bool { return c.Mover.MayRedrive() }) ||
		t.set.cfg.Bequeath(t.name, channels) != nil { // its volume's state says why
		t.sweeper.job.Within(spareAfter)
		return false, nil
	}
	err = w.Hold(func(parts []*Topic) error {
		return t.deleteLocked(t.set.cfg.Index.directory.Withdrawn, func() bool {
			gone = slices.Contains(parts, t) && t.policies.current().leftover && t.closeIfSpare()
			return gone
		})
	})
	return gone, err
}

// heir returns the part that keeps the topic's names if t goes, or nil if t is to stay.
func (t *Topic) heir() *Topic {
	for other := range t.siblings {
		if t.rank() == delivery.Former && other.rank() == delivery.Home || t.set.disbanding.Load() && !other.set.cfg.Foreign {
			return other
		}
	}
	return nil
}

// needed reports whether anything in the part may yet be asked for. If time
// alone will change that, it asks for a sweep.
func (t *Topic) needed() bool {
	p, ledger := t.policies.current(), t.store.Ledger()
	if p.waiting || t.flags().ProvisionalUntil != 0 || ledger.Staged() > 0 || t.Outstanding() > 0 {
		return true
	}
	idle := spareAfter
	if ledger.NextExpiry(t.jobs.Wall()) != 0 {
		idle = max(idle, p.DedupWindow) // for dedup ids, and the tokens of ended transactions
	}
	if until := job.Later(t.publisher.lastUsed.Load(), idle); t.jobs.Now() < until {
		t.sweeper.job.By(until)
		return true
	}
	if p.Retention > 0 {
		if young, err := t.log.FirstYounger(p.Retention); err != nil || t.log.Count(young, t.store.End()) > 0 {
			t.sweeper.job.Within(retainedCheck)
			return true
		}
	}
	return false
}

// closeIfSpare refuses publishes from now on, unless the part is needed or one is
// under way, and reports whether it does. It runs under admin.
func (t *Topic) closeIfSpare() bool {
	p := &t.publisher
	used := p.lastUsed.Load()
	if t.closed || t.needed() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = p.pending.head == nil && p.lastUsed.Load() == used
	return p.closed
}

// Outstanding counts the part's unfinished messages: its own, and those of the
// channel that has most.
func (t *Topic) Outstanding() int64 {
	backlog, most := int64(t.log.Backlog()), int64(0)
	for _, c := range t.channels.all() {
		most = max(most, c.Outstanding())
	}
	return backlog + most
}

// sharesCap reports whether two parts count against one max_bytes. A volume that
// another node has filled keeps that node's allowance, so that a failover neither
// drops nor refuses anything.
func (t *Topic) sharesCap(other *Topic) bool { return !t.set.cfg.Foreign && !other.set.cfg.Foreign }

// shrinkAllFor makes room for n bytes under the cap, in the other parts first,
// and reports whether it has. No part drops a message while any has finished ones.
func (t *Topic) shrinkAllFor(n int64, mayDrop bool) bool {
	shrink := func(part *Topic, drop bool) bool {
		return part.exclusively(func() error { return part.sweeper.shrinkFor(n, drop) }) == nil
	}
	for other := range t.siblings {
		if t.sharesCap(other) && (shrink(other, false) || shrink(t, false) || mayDrop && shrink(other, true)) {
			return true
		}
	}
	return shrink(t, mayDrop)
}

// originalsElsewhere finds the publishes of a batch that repeat one in another
// part, by their dedup ids. It returns once those are durable.
func (t *Topic) originalsElsewhere(batch []broker.Publish) (originals map[string]broker.Publish, err error) {
	hasDedup := func(p broker.Publish) bool { return p.Options != nil && p.Options.Dedup != "" }
	if !slices.ContainsFunc(batch, hasDedup) {
		return nil, nil
	}
	for other := range t.siblings {
		found := false
		for _, p := range batch {
			if !hasDedup(p) {
				continue
			}
			other.publisher.awaitDedup(p.Options)
			if at, ok := other.store.Ledger().Seen(p.Options.Dedup, t.jobs.Wall()); ok {
				if found = true; originals == nil {
					originals = make(map[string]broker.Publish)
				}
				originals[p.Options.Dedup] = broker.Publish{ID: other.log.ID(at.First), Stored: at.Count}
			}
		}
		// A replicated volume stores only what is committed.
		if found && !other.set.cfg.Replicated {
			if err := other.Sync(); err != nil {
				return nil, err
			}
		}
	}
	return originals, nil
}

// awaitDedup waits for the pending publish that has the dedup id of o, if any.
func (p *publisher) awaitDedup(o *broker.PublishOptions) {
	p.mu.Lock()
	pending := p.pending.withDedup(o)
	p.mu.Unlock()
	_ = pending.Wait() // whatever its outcome, the ledger has it
}

// KnowsToken reports whether the part has had a step of a transaction.
func (t *Topic) KnowsToken(token string) bool {
	p := &t.publisher
	p.mu.Lock()
	pending := p.pending.tokens[token] != nil
	p.mu.Unlock()
	return pending || t.store.Ledger().Known(token, t.jobs.Wall())
}
