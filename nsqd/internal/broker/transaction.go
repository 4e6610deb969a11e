package broker

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
)

// transact carries out a prepare, a commit or an abort.
func (b *Broker) transact(topic string, p *Publish) error {
	o := p.Options
	if err := checkTransaction(o); err != nil {
		return err
	}
	if o.Prepare != "" && b.draining.Load() {
		return ErrDraining
	}
	if o.Commit != "" {
		t, err := b.Topic(topic)
		if errors.Is(err, ErrTopicNotFound) {
			return fmt.Errorf("%w: this node has no topic %s", ErrNoTransaction, topic)
		} else if err != nil {
			return err
		}
		return t.transact(p, t.commit)
	}
	return b.withTopic(topic, func(t *Topic) error {
		if o.Abort != "" {
			return t.transact(p, t.abort)
		}
		return t.transact(p, t.prepare)
	})
}

func checkTransaction(o *PublishOptions) error {
	steps := 0
	for _, token := range []string{o.Prepare, o.Commit, o.Abort} {
		if token != "" {
			steps++
		}
	}
	describes := len(o.Keys)+len(o.To)+len(o.Headers) > 0 || o.ToPattern != nil || o.Mandatory ||
		o.Defer > 0 || o.ReplyTo != "" || o.Corr != ""
	switch {
	case steps > 1:
		return fmt.Errorf("%w: give only one of prepare, commit and abort", ErrInvalid)
	case o.Dedup != "":
		return fmt.Errorf("%w: dedup does not combine with a transaction, whose token already makes it safe to repeat", ErrInvalid)
	case o.Prepare == "" && describes:
		return fmt.Errorf("%w: commit and abort take no other option; give those with prepare", ErrInvalid)
	}
	return nil
}

// transact runs one step alone, and waits for its fsync in company.
func (t *Topic) transact(p *Publish, step func(*Publish) (needs int64, err error)) error {
	t.mu.Lock()
	waits, recoveries, err := t.waitsForSync(), t.recoveries.Load(), t.writable()
	t.mu.Unlock()
	if err != nil {
		return err
	}
	for range roomAttempts {
		var needs int64
		t.transacting.Lock()
		needs, err = step(p)
		t.transacting.Unlock()
		if err == nil || !t.makeRoom(err, needs, true) {
			break
		}
	}
	if errors.Is(err, ledger.ErrFull) {
		return fmt.Errorf("%w: %w", ErrLimit, err)
	} else if err != nil {
		return err
	}
	return t.confirm(waits, recoveries)
}

func (t *Topic) prepare(p *Publish) (int64, error) {
	o, wall := p.Options, t.broker.wall()
	if p.Duplicate = t.ledger.Known(o.Prepare, wall); p.Duplicate {
		return 0, nil
	}
	size := int64(recordOverhead + len(p.Bodies) + len(p.Body))
	t.mu.Lock()
	m, err := t.describe(o)
	if err == nil {
		err = t.admit(size, t.broker.sched.now(), false)
	}
	t.mu.Unlock()
	if err != nil {
		return size, err
	}
	m.Prepare, m.Delay = o.Prepare, int64(o.Defer)
	entry := diskqueue.Entry{Time: wall, Count: p.Count, Bodies: p.Bodies, Body: p.Body}
	return size, t.staged(t.ledger.Prepare(m, entry))
}

func (t *Topic) abort(p *Publish) (int64, error) {
	return 0, t.staged(t.ledger.Abort(p.Options.Abort, t.broker.wall()))
}

// staged schedules a sync after a write to the staged log, or records its failure.
func (t *Topic) staged(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.wrote(1, 0, t.broker.sched.now())
		return nil
	case errors.Is(err, ledger.ErrFull), errors.Is(err, ErrNoTransaction):
		return err
	}
	return t.appendFailed(err)
}

func (t *Topic) commit(p *Publish) (int64, error) {
	tx, err := t.ledger.Transaction(p.Options.Commit, t.broker.wall())
	if err != nil {
		return 0, err
	}
	if tx.Done {
		p.ID, p.Stored, p.Duplicate = t.id(tx.Stored.First), tx.Stored.Count, true
		return 0, nil
	}
	m := &tx.Meta
	if m.Delay > 0 {
		m.Due = later(t.broker.sched.now(), time.Duration(m.Delay))
	}
	m.Prepare, m.Delay, m.Commit = "", 0, p.Options.Commit
	batch := []Publish{{Count: tx.Count, Bodies: tx.Bodies, moved: m}}
	done, err := t.append(batch, appendMode{atomic: true, prepaid: true})
	p.ID, p.Stored = batch[0].ID, batch[0].Stored
	return done.bytes, err
}
