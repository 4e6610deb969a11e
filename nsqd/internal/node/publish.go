package node

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/relay"
	"github.com/millrace/millrace/pkg/protocol"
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
// A batch for a home that another node leads is durable, or refused, on return.
//
// It stops at the first error that fatal, which may be nil, accepts. Nothing
// behind that one is stored, and the results behind it mean nothing.
func (n *Node) Submit(name string, batch []broker.Publish, fatal func(error) bool) Pending {
	return (&submission{node: n}).submitAll(name, batch, fatal)
}

// Submit is [Node.Submit].
func (p *Producer) Submit(name string, batch []broker.Publish, fatal func(error) bool) Pending {
	p.current = submission{node: p.node, producer: p}
	return p.current.submitAll(name, batch, fatal)
}

// A submission is one call's publishes on their way.
type submission struct {
	node    *Node
	pending Pending
	// producer, unless nil, has sent them, and arrival says that a door has.
	producer *Producer
	arrival  *arrival
}

func (s *submission) submitAll(name string, batch []broker.Publish, fatal func(error) bool) Pending {
	mode := topic.Mode{Fatal: fatal}
	for len(batch) > 0 {
		plain := 0
		for plain < len(batch) && batch[plain].Plain() {
			plain++
		}
		run := batch[:max(plain, 1)]
		switch {
		case s.node.draining.Load() && name != Inbox && (plain > 0 || run[0].Options.Prepare != ""):
			fail(run, broker.ErrDraining)
		case plain == 0:
			p := &run[0]
			p.Reset(nil)
			p.Err = s.submitSpecial(name, p)
		default:
			s.submitEach(name, run, mode)
		}
		for i := range run {
			if mode.StopsAt(&run[i]) {
				return s.pending
			}
		}
		batch = batch[len(run):]
	}
	return s.pending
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
	s := submission{node: n}
	if err := s.submit(name, batch, topic.Mode{Atomic: true}); err != nil {
		return err
	}
	return s.pending.Wait()
}

func fail(batch []broker.Publish, err error) {
	for i := range batch {
		batch[i].Reset(err)
	}
}

// submit returns an error that befell the whole batch.
func (s *submission) submit(name string, batch []broker.Publish, mode topic.Mode) error {
	if name == Inbox {
		return s.node.deliverReplies(batch)
	}
	if s.arrival == nil && s.node.keepsOneCopy(name) { // which spares it the garbage of a trip
		return s.store(s.node.local, name, batch, mode)
	}
	defer s.markReturnNode(name, batch)()
	b := relay.Batch{Target: relay.Target{Topic: name}, Publishes: batch, Atomic: mode.Atomic, Fatal: mode.Fatal}
	return s.withHome(&b, func(home *topic.Set) error { return s.store(home, name, batch, mode) })
}

func (s *submission) store(home *topic.Set, name string, batch []broker.Publish, mode topic.Mode) error {
	return home.With(name, func(t *topic.Topic) error {
		next, err := t.Submit(batch, mode)
		s.pending.add(next)
		return err
	})
}

func (s *submission) submitEach(name string, batch []broker.Publish, mode topic.Mode) {
	err := s.submit(name, batch, mode)
	if len(batch) > 1 && (errors.Is(err, broker.ErrTopicFull) || errors.Is(err, broker.ErrDiskFull)) {
		for i := range batch { // some may fit
			if s.submitEach(name, batch[i:i+1], mode); mode.StopsAt(&batch[i]) {
				return
			}
		}
	} else if err != nil {
		fail(batch, err)
	}
}

// submitSpecial takes a reply, or a step of a transaction.
func (s *submission) submitSpecial(name string, p *broker.Publish) error {
	if p.Options.Reply != nil {
		return s.submitReply(name, p)
	}
	if err := checkTransaction(p.Options); err != nil {
		return err
	}
	return s.transact(name, p)
}

// withHomeOf is withHome for one publish.
func (s *submission) withHomeOf(name string, p *broker.Publish, store func(*topic.Set, *broker.Publish) error) error {
	b := relay.Batch{Target: relay.Target{Topic: name}, Publishes: []broker.Publish{*p}}
	unmark := s.markReturnNode(name, b.Publishes)
	err := s.withHome(&b, func(home *topic.Set) error { return store(home, &b.Publishes[0]) })
	unmark()
	*p = b.Publishes[0]
	return err
}

// transact takes a step of a transaction, in the part that has had the others.
func (s *submission) transact(name string, p *broker.Publish) error {
	o := p.Options
	step := func(t *topic.Topic, p *broker.Publish) error {
		next, err := t.Transact(p)
		s.pending.add(next)
		return err
	}
	parts, err := s.node.parts(name)
	if err != nil {
		return err
	}
	home := s.node.placement(name).Home
	for _, t := range parts {
		if t.Volume() == home.Volume || !t.KnowsToken(cmp.Or(o.Prepare, o.Commit, o.Abort)) {
			continue
		}
		if err := step(t, p); !errors.Is(err, broker.ErrClosed) || errors.Is(err, broker.ErrUnknownOutcome) {
			return err
		}
	}
	return s.withHomeOf(name, p, func(home *topic.Set, p *broker.Publish) error {
		if o.Commit == "" {
			return home.With(name, func(t *topic.Topic) error { return step(t, p) })
		}
		t, err := home.Topic(name)
		if errors.Is(err, broker.ErrTopicNotFound) {
			err = fmt.Errorf("%w: nothing was prepared for topic %s", broker.ErrNoTransaction, name)
		} else if err == nil {
			err = step(t, p)
		}
		if errors.Is(err, broker.ErrNoTransaction) { // unless a newer leader has it
			return cmp.Or(s.node.replicas.confirm(home), err)
		}
		return err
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
		o.Defer > 0 || !o.At.IsZero() || o.Priority != protocol.PriorityNormal || o.ReplyTo != "" || o.Corr != ""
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
