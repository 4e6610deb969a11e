// Package topic decides. It turns publishes, admin requests, policies and time
// into ops for a volume, and offers what the volume has confirmed to the
// topic's channels. It writes no file itself.
//
// A [Topic] has a publisher for new messages, a set of channels, and a sweeper
// that frees what they have finished. A [Set] is the topics of one volume.
//
// A node may have one name in several volumes. Each Topic is then a part of a
// [Whole], which the node's [Index] finds.
//
// Invariants:
//   - A publish is answered, and offered to channels, only once the volume has
//     confirmed it. Offers are made in the log's order.
//   - A segment is freed only when no channel, present or expected, needs it.
//   - No message is dropped or refused for space while finished ones are worth
//     freeing; see retention.LeastSavings.
//   - A new part has the channels of the others before it takes a publish.
//   - A publish waits for Topic.admin only if it must make room.
//
// docs/architecture.md has the order of the locks.
package topic

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/move"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// A Topic is safe for concurrent use.
type Topic struct {
	set    *Set
	name   string
	lane   volume.Lane
	store  *store.Topic
	log    read.Log
	jobs   *job.Scheduler
	logger *slog.Logger

	publisher publisher
	channels  channels
	sweeper   sweeper
	thinner   thinner
	policies  policies
	// dropped counts what has left the topic's own backlog, or its staged messages, unseen.
	dropped atomic.Uint64
	// cancelled counts the messages of its log that have been.
	cancelled atomic.Uint64

	// admin lets one change of the topic's channels, flags, policies or segments
	// run at a time. It is held over I/O, and guards the rest.
	admin      job.Mutex
	whole      *Whole // nil until it is listed
	closed     bool
	markedDead bool // this process has saved the flag
}

// newTopic returns a topic that has no channels, and takes no publish before updateFlow.
func newTopic(s *Set, lane volume.Lane) *Topic {
	stored := lane.Topic()
	t := &Topic{
		set: s, name: stored.Name(), lane: lane, store: stored, log: read.New(lane, s.cfg.Jobs.Clock),
		jobs: s.cfg.Jobs, logger: s.cfg.Logger.With("topic", stored.Name()),
	}
	t.sweeper.init(t)
	t.thinner.init(t)
	t.channels.init(t, &delivery.Source{
		Lane: lane, Log: t.log, Limits: s.cfg.Limits, Jobs: t.jobs, Logger: t.logger,
		FirstNew: stored.End(), Sweep: &t.sweeper.job, SweepDelay: sweepDelay, Expiry: t.sweeper.expired,
	}, move.Source{Topic: t.name, Topics: s, Gate: move.NewGate(), Jobs: t.jobs, Logger: t.logger})
	t.policies.init(t)
	t.policies.adoptJob.InitDisk(s.refreshes, t.refresh)
	lane.RepairWith(&t.sweeper.job)
	return t
}

// create gives a new topic its flags, and the channels that they and the
// policies name. With none of those it costs no fsync.
func (t *Topic) create(flags op.Flags) error {
	return t.exclusively(func() error {
		t.publisher.init(t)
		if t.store.Ephemeral() {
			t.sweeper.job.Within(abandonedAfter)
		}
		if len(flags.Expected) > 0 || flags.ProvisionalUntil != 0 || flags.Paused || flags.Dead {
			if err := t.changeFlags(func(f *op.Flags) { *f = flags }); err != nil {
				return err
			}
		}
		return t.addExpected()
	})
}

// addExpected adds the channels that the topic was made with, and those that
// policies name. Only then may the release mark move.
func (t *Topic) addExpected() error {
	expected := t.flags().Expected
	set, _ := t.set.cfg.Policies()
	if err := t.channels.add(slices.Concat(expected, set.Channels(t.name)), false); err != nil || len(expected) == 0 {
		return err
	}
	return t.changeFlags(func(f *op.Flags) { f.Expected = nil })
}

// restore opens the channels of a topic that was there before.
func (t *Topic) restore() error {
	return t.administer(func() error {
		var errs []error
		if _, lost := t.store.Flags(); lost && t.store.HasChannel(broker.HeldChannel) {
			// No glob may drop dead letters, whatever else has been forgotten.
			errs = append(errs, t.changeFlags(func(f *op.Flags) { f.Dead = true }))
			t.policies.init(t)
		}
		cursor, err := t.channels.load()
		if err == nil {
			err = t.lane.Apply(op.Release{Mark: cursor})
		}
		if err != nil {
			return err
		}
		t.publisher.init(t)
		if t.store.Erasing() != nil {
			t.sweeper.eraseJob.Within(0)
		}
		if len(t.flags().Expected) == 0 {
			errs = append(errs, t.updateFlow(delivery.Restart))
		}
		errs = append(errs, t.channels.catchUp(delivery.Restart), t.addExpected(), t.policies.apply())
		t.jobs.Report(errors.Join(errs...)) // no reason to withhold the backlog: the sweep tries again
		return nil
	})
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// Volume returns the id of the volume that it is in.
func (t *Topic) Volume() string { return t.set.cfg.ID }

// Replicated reports whether its volume has copies on other nodes.
func (t *Topic) Replicated() bool { return t.set.cfg.Replicated }

// Ephemeral reports whether the topic lives in memory alone.
func (t *Topic) Ephemeral() bool { return t.store.Ephemeral() }

// Log returns the topic's messages.
func (t *Topic) Log() read.Log { return t.log }

// Sync makes the topic's existence durable, and all that it holds.
func (t *Topic) Sync() error { return t.lane.Sync() }

// exclusively runs f under admin, unless the topic is closed or frozen.
func (t *Topic) exclusively(f func() error) error {
	return t.whileOpen(func() error {
		if err := t.frozenErr(); err != nil {
			return err
		}
		return f()
	})
}

// whileOpen is exclusively for a change that touches no file.
func (t *Topic) whileOpen(f func() error) error {
	t.admin.Lock()
	defer t.admin.Unlock()
	if t.closed {
		return cmp.Or(t.lane.Ended(), broker.ErrClosed)
	}
	return f()
}

// administer is exclusively for a change that may leave something to free.
func (t *Topic) administer(f func() error) error {
	defer t.sweeper.job.Within(sweepDelay)
	return t.exclusively(f)
}

// The unexported methods below run under admin.

// withRoom runs write, and if the disk has no byte left runs it again after
// freeing what it can: the change being saved may be what makes the room.
func (t *Topic) withRoom(write func() error) error {
	err := write()
	if !vfs.OutOfSpace(err) {
		return err
	}
	if freeErr := t.sweeper.freeEmptySegments(); freeErr != nil {
		return errors.Join(err, freeErr)
	}
	return write()
}

func (t *Topic) flags() op.Flags {
	flags, _ := t.store.Flags()
	return flags
}

// changeFlags saves the flags, and with them the release mark.
func (t *Topic) changeFlags(change func(*op.Flags)) error {
	flags := t.flags()
	change(&flags)
	return t.withRoom(func() error { return t.lane.Apply(op.SetFlags{Flags: flags}) })
}

func (t *Topic) paused() bool { return t.flags().Paused || t.policies.current().Paused }

// updateFlow has new messages go to the channels if there are any and the topic
// is not paused, and else wait in the topic. Those that waited go first.
func (t *Topic) updateFlow(why delivery.Reason) error {
	from, flowing := t.store.Mark(), t.channels.count() > 0 && !t.paused()
	boundary, changed := t.publisher.setFlowing(flowing)
	if !changed || !flowing {
		return nil
	}
	if err := t.lane.Apply(op.Release{Mark: t.store.End()}); err != nil {
		return err
	}
	err := t.channels.catchUp(why)
	if why == delivery.Arrivals {
		err = errors.Join(err, t.channels.countUnroutedIn(from, min(boundary, t.store.End())))
	}
	return err
}

// voidBefore drops the messages below end that no channel has been given, and
// returns how many there were. They are gone even if saving that fails.
func (t *Topic) voidBefore(end uint64) (uint64, error) {
	mark := t.store.Mark()
	if end <= mark {
		return 0, nil
	}
	n := t.log.Count(mark, end)
	err := t.withRoom(func() error {
		err := t.lane.Apply(op.Void{First: mark, End: end})
		return errors.Join(err, t.channels.catchUp(delivery.Arrivals))
	})
	return n, err
}

// SetPaused stops or resumes the flow of messages to the channels.
func (t *Topic) SetPaused(paused bool) error {
	return t.administer(func() error {
		if paused {
			t.publisher.setFlowing(false)
		}
		// Saved before any release, so that a crash can't pause what has gone.
		return errors.Join(t.changeFlags(func(f *op.Flags) { f.Paused = paused }), t.updateFlow(delivery.Arrivals))
	})
}

// Empty drops the messages within a bound that no channel has been given yet, and
// returns how many there were.
func (t *Topic) Empty(within broker.Bound) (dropped int64, err error) {
	err = t.administer(func() error {
		n, err := t.voidBefore(min(t.store.End(), t.log.EndOf(within)))
		if dropped = int64(n); n > 0 || err != nil {
			return err
		}
		return t.changeFlags(func(*op.Flags) {}) // an earlier call may have failed to save
	})
	return dropped, err
}

// shut ends publishes, deliveries and timers. Publishes under way are finished first.
func (t *Topic) shut() {
	t.closed = true
	t.publisher.close()
	t.sweeper.job.End()
	t.sweeper.eraseJob.End()
	t.thinner.job.End()
	t.policies.adoptJob.End()
	for _, c := range t.channels.all() {
		c.shut()
	}
}

// discard shuts the topic, which then makes no more ops.
func (t *Topic) discard() {
	t.shut()
	for _, c := range t.channels.all() {
		c.Journal.End()
	}
}

// close is discard, but saves the channels' progress.
func (t *Topic) close() error {
	t.admin.Lock()
	defer t.admin.Unlock()
	return t.save()
}

// save is close for a caller that holds admin.
func (t *Topic) save() error {
	if t.closed {
		return nil
	}
	t.shut()
	var errs []error
	for _, c := range t.channels.all() {
		if err := c.Journal.Save(); !errors.Is(err, broker.ErrFrozen) { // the freeze has saved it
			errs = append(errs, err)
		}
		c.Journal.End()
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("close topic %s: %w", t.name, err)
	}
	return nil
}
