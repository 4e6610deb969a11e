package topic

import (
	"errors"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
)

// This file has how a set's topics go to another node. They stay open until that
// has them, so that consumers keep their connections if it never does. Ephemeral
// topics take no part in it.

// durable returns the topics that are not ephemeral.
func (s *Set) durable() []*Topic { return slices.DeleteFunc(s.All(), (*Topic).Ephemeral) }

// frozenErr returns why the topic's files may not change now, or nil.
func (t *Topic) frozenErr() error {
	if t.set.frozen.Load() && !t.Ephemeral() {
		return broker.ErrFrozen
	}
	return nil
}

// Contents counts what a set has in topics that are not ephemeral.
type Contents struct {
	Topics, Channels int
	Bytes            int64
	// Messages counts the unfinished and the staged, each once for each channel.
	Messages, InFlight int64
}

// Contents describes the set.
func (s *Set) Contents() (all Contents) {
	for _, t := range s.durable() {
		all.Topics++
		all.Bytes += t.store.Bytes()
		all.Messages += int64(t.log.Backlog()) + int64(t.store.Ledger().Staged())
		for _, c := range t.channels.kept() {
			all.Channels++
			all.Messages += c.Outstanding()
			all.InFlight += c.InFlight()
		}
	}
	return all
}

// Freeze ends deliveries, takes back what is in flight, and saves the channels'
// progress. From then on the volume does not change: whatever would change it
// fails with [broker.ErrFrozen]. Thaw must follow, even after an error.
func (s *Set) Freeze() error {
	s.frozen.Store(true)
	return job.Each(s.cfg.Jobs, s.durable(), func(t *Topic) error {
		t.admin.Lock()
		defer t.admin.Unlock()
		if t.closed {
			return nil
		}
		t.publisher.flush()
		var err error
		for _, c := range t.channels.all() {
			c.SetGranting(false)
			c.Refund()
			err = errors.Join(err, c.Journal.Freeze())
		}
		return err
	})
}

// Thaw undoes Freeze and StopGranting.
func (s *Set) Thaw() {
	s.frozen.Store(false)
	for _, t := range s.durable() {
		for _, c := range t.channels.all() {
			c.Journal.Thaw()
			c.SetGranting(true)
		}
		t.sweeper.job.Within(0)
	}
}

// Drop durably deletes the topics of a frozen set, which another node now has.
// Their names are withdrawn, not deleted.
func (s *Set) Drop() error {
	x := s.cfg.Index
	return job.Each(s.cfg.Jobs, s.durable(), func(t *Topic) error {
		defer x.names.lock(t.name)()
		t.admin.Lock()
		defer t.admin.Unlock()
		if !slices.Contains(t.whole.list(), t) {
			return nil // it has just been deleted
		}
		return t.eraseLocked(x.directory.Withdrawn)
	})
}
