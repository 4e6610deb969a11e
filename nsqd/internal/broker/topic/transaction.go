package topic

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
)

// Transact is [Topic.Submit] for one prepare, commit or abort.
func (t *Topic) Transact(p *broker.Publish) (*Pending, error) {
	o := p.Options
	step := transactionStep{&t.publisher, p, cmp.Or(o.Prepare, o.Commit, o.Abort)}
	pending, err := t.makingRoom(true, step.run)
	if errors.Is(err, ledger.ErrFull) {
		err = fmt.Errorf("%w: %w", broker.ErrLimit, err)
	}
	return pending, err
}

// A transactionStep is a prepare, a commit or an abort that is being decided.
type transactionStep struct {
	publisher *publisher
	publish   *broker.Publish
	token     string
}

// run decides the step once the one before it is finished, so that the ledger
// has the token's true state.
func (s transactionStep) run() (*Pending, int64, error) {
	p := s.publisher
	defer p.tokens.lock(s.token)()
	p.mu.Lock()
	previous, err := p.pending.tokens[s.token], p.writableLocked()
	p.mu.Unlock()
	if err != nil {
		return nil, 0, err
	}
	_ = previous.Wait() // whatever its outcome, the ledger has it

	switch o, wall := s.publish.Options, p.topic.jobs.Wall(); {
	case o.Prepare != "":
		return s.prepare(wall)
	case o.Commit != "":
		return s.commit(wall)
	default:
		return s.abort(wall)
	}
}

func (s transactionStep) ledger() *ledger.Ledger { return s.publisher.topic.store.Ledger() }

func (s transactionStep) prepare(wall int64) (*Pending, int64, error) {
	t, p := s.publisher.topic, s.publish
	if p.Duplicate = s.ledger().Known(s.token, wall); p.Duplicate {
		return s.confirmEarlier()
	}
	m, err := t.channels.tagsFor(p.Options)
	if err != nil {
		return nil, 0, err
	}
	m.Prepare, m.Delay = s.token, int64(p.Options.Defer)
	o := op.Prepare{Token: s.token, Entry: diskqueue.Entry{Time: wall, Tags: m.Append(nil), Count: p.Count, Bodies: p.Bodies, Body: p.Body}}
	size := o.Size()
	if err = t.sweeper.fits(size); err == nil && !t.Ephemeral() {
		err = t.set.cfg.Disk.Take(size, t.jobs.Now())
	}
	if err != nil {
		return nil, size, err
	}
	return s.propose(o, func() error {
		if err := cmp.Or(t.sweeper.fits(size), t.set.cfg.Volume.Room(size)); err != nil {
			return err
		}
		return s.ledger().MakeRoomForToken(wall)
	})
}

func (s transactionStep) abort(wall int64) (*Pending, int64, error) {
	switch needed, err := s.ledger().CheckAbort(s.token, wall); {
	case err != nil:
		return nil, 0, err
	case !needed:
		return s.confirmEarlier()
	}
	return s.propose(op.Abort{Token: s.token, Time: wall}, func() error { return nil })
}

func (s transactionStep) commit(wall int64) (*Pending, int64, error) {
	t, p := s.publisher.topic, s.publish
	tx, err := s.ledger().Transaction(s.token, wall)
	if err != nil {
		return nil, 0, err
	}
	if tx.Done {
		p.ID, p.Stored, p.Duplicate = t.log.ID(tx.Stored.First), tx.Stored.Count, true
		return s.confirmEarlier()
	}
	m := &tx.Meta
	if m.Delay > 0 {
		m.Due = job.Later(t.jobs.Now(), time.Duration(m.Delay))
	}
	m.Prepare, m.Delay, m.Commit = "", 0, s.token
	batch := []broker.Publish{{Count: tx.Count, Bodies: tx.Bodies, Moved: m}}
	pending, size, err := s.publisher.append(batch, Mode{Atomic: true, commits: s.token})
	p.ID, p.Stored = batch[0].ID, batch[0].Stored
	return pending, size, err
}

// propose has an op for the staged log written, if check allows.
func (s transactionStep) propose(o op.Publish, check func() error) (*Pending, int64, error) {
	p := s.publisher
	var pending *Pending
	p.mu.Lock()
	err := p.writableLocked()
	if err == nil {
		err = check()
	}
	if err == nil {
		pending = &Pending{publisher: p, token: s.token}
		p.pushLocked(pending, o, p.durability(Mode{}, true))
	}
	p.mu.Unlock()
	return pending.start(err, o.Size())
}

// confirmEarlier is for a step that has been taken before. That may have been
// in doubt, or under another policy, so it must be confirmed afresh.
func (s transactionStep) confirmEarlier() (*Pending, int64, error) {
	p, d := s.publisher, newDraft()
	defer d.recycle()
	var pending *Pending
	p.mu.Lock()
	err := p.writableLocked()
	if d.time = p.newest; err == nil {
		pending = p.proposeLocked(d, Mode{commits: s.token}, false)
	}
	p.mu.Unlock()
	return pending.start(err, 0)
}
