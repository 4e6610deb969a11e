package node

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
)

// A Pending is publishes that have been written, but may not be on disk yet.
// The zero value has nothing to wait for.
type Pending struct {
	first *topic.Pending
	rest  []*topic.Pending
}

func (p *Pending) add(next *topic.Pending) {
	if p.first == nil {
		p.first = next
	} else if next != nil {
		p.rest = append(p.rest, next)
	}
}

// Done reports whether there was nothing to wait for in the first place.
func (p Pending) Done() bool { return p.first == nil }

// Wait returns once the publishes may be answered. Its only error is
// [broker.ErrUnknownOutcome], which befalls all that were not refused.
func (p Pending) Wait() error {
	err := p.first.Wait()
	for _, next := range p.rest {
		err = errors.Join(err, next.Wait())
	}
	return err
}

// Submit has a batch written to a topic, made if need be, with as few writes as
// it can. Each Publish gets its own result, which holds once the Pending has
// been waited for; the caller must do so. Submit keeps no reference to the batch.
//
// It stops at the first error that fatal, which may be nil, accepts. Nothing
// behind that one is stored, and the results behind it mean nothing.
func (n *Node) Submit(name string, batch []broker.Publish, fatal func(error) bool) (pending Pending) {
	mode := topic.Mode{Fatal: fatal}
	for len(batch) > 0 {
		plain := 0
		for plain < len(batch) && batch[plain].Plain() {
			plain++
		}
		run := batch[:max(plain, 1)]
		switch {
		case plain == 0:
			p := &run[0]
			p.Reset(nil)
			p.Err = n.submitSpecial(name, p, &pending)
		case n.draining.Load() && name != Inbox:
			fail(run, broker.ErrDraining)
		default:
			n.submitEach(name, run, mode, &pending)
		}
		for i := range run {
			if mode.StopsAt(&run[i]) {
				return pending
			}
		}
		batch = batch[len(run):]
	}
	return pending
}

// Publish is Submit, but waits, and never stops early.
func (n *Node) Publish(name string, batch []broker.Publish) {
	err := n.Submit(name, batch, nil).Wait()
	for i := 0; err != nil && i < len(batch); i++ {
		if batch[i].Err == nil {
			batch[i].Reset(err)
		}
	}
}

// PublishAtomic is Publish, but stores all of the batch or none of it.
// Duplicates are left out, and are no failure.
func (n *Node) PublishAtomic(name string, batch []broker.Publish) error {
	for i := range batch {
		if !batch[i].Plain() {
			return fmt.Errorf("%w: prepare, commit, abort and reply apply to a whole request, not to one of its messages", broker.ErrInvalid)
		}
	}
	if n.draining.Load() && name != Inbox {
		return broker.ErrDraining
	}
	var pending Pending
	if err := n.submit(name, batch, topic.Mode{Atomic: true}, &pending); err != nil {
		return err
	}
	return pending.Wait()
}

func fail(batch []broker.Publish, err error) {
	for i := range batch {
		batch[i].Reset(err)
	}
}

// submit returns an error that befell the whole batch.
func (n *Node) submit(name string, batch []broker.Publish, mode topic.Mode, pending *Pending) error {
	if name == Inbox {
		return n.inbox.deliver(batch)
	}
	return n.withHome(name, func(home *topic.Set) error {
		return home.With(name, func(t *topic.Topic) error {
			next, err := t.Submit(batch, mode)
			pending.add(next)
			return err
		})
	})
}

func (n *Node) submitEach(name string, batch []broker.Publish, mode topic.Mode, pending *Pending) {
	err := n.submit(name, batch, mode, pending)
	if len(batch) > 1 && (errors.Is(err, broker.ErrTopicFull) || errors.Is(err, broker.ErrDiskFull)) {
		for i := range batch { // some may fit
			if n.submitEach(name, batch[i:i+1], mode, pending); mode.StopsAt(&batch[i]) {
				return
			}
		}
	} else if err != nil {
		fail(batch, err)
	}
}

// submitSpecial takes a reply, or a step of a transaction.
func (n *Node) submitSpecial(name string, p *broker.Publish, pending *Pending) error {
	o := p.Options
	if o.Reply != nil {
		return n.submitReply(name, p, pending)
	}
	if err := checkTransaction(o); err != nil {
		return err
	}
	if o.Prepare != "" && n.draining.Load() {
		return broker.ErrDraining
	}
	return n.transact(name, p, pending)
}

// transact takes a step of a transaction, in the part that has had the others.
func (n *Node) transact(name string, p *broker.Publish, pending *Pending) error {
	o := p.Options
	step := func(t *topic.Topic) error {
		next, err := t.Transact(p)
		pending.add(next)
		return err
	}
	parts, err := n.parts(name)
	if err != nil {
		return err
	}
	for _, t := range parts {
		if !t.KnowsToken(cmp.Or(o.Prepare, o.Commit, o.Abort)) {
			continue
		}
		if err := step(t); !errors.Is(err, broker.ErrClosed) || errors.Is(err, broker.ErrUnknownOutcome) {
			return err
		}
	}
	return n.withHome(name, func(home *topic.Set) error {
		if o.Commit == "" {
			return home.With(name, step)
		}
		t, err := home.Topic(name)
		if errors.Is(err, broker.ErrTopicNotFound) {
			return fmt.Errorf("%w: nothing was prepared for topic %s on this node", broker.ErrNoTransaction, name)
		} else if err != nil {
			return err
		}
		return step(t)
	})
}

// parts returns those of a topic, and none if the node lacks it.
func (n *Node) parts(name string) ([]*topic.Topic, error) {
	w, err := n.index.Topic(name)
	if errors.Is(err, broker.ErrTopicNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return w.Parts(), nil
}

func checkTransaction(o *broker.PublishOptions) error {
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
		return fmt.Errorf("%w: give only one of prepare, commit and abort", broker.ErrInvalid)
	case o.Dedup != "":
		return fmt.Errorf("%w: dedup does not combine with a transaction, whose token already makes it safe to repeat", broker.ErrInvalid)
	case o.Prepare == "" && describes:
		return fmt.Errorf("%w: commit and abort take no other option; give those with prepare", broker.ErrInvalid)
	}
	return nil
}
