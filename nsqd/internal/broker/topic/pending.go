package topic

import (
	"errors"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/retention"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// A Pending is a publish that has been proposed. It is finished once the volume
// has confirmed or failed it, and the channels have been offered its messages.
// A nil *Pending has nothing to wait for.
type Pending struct {
	publisher *publisher
	proposal  volume.Proposal
	size      int64
	// While it is pending, other publishes with its dedup ids or its token wait.
	dedups []string
	token  string

	// These describe an Append.
	appends, release bool
	first            uint64
	count            int
	bodyBytes        int64
	records          []delivery.Record
	oneRecord        [1]delivery.Record

	next     *Pending // guarded by the publisher's mu
	finished atomic.Bool
}

// start has a publish written that was just decided, with the error err. It
// passes on size, and returns nil in place of a Pending that is finished.
func (p *Pending) start(err error, size int64) (*Pending, int64, error) {
	if p == nil {
		return nil, size, err
	}
	if p.proposal.Write() == nil && p.proposal.Waits() {
		return p, size, nil
	}
	return nil, size, p.Wait()
}

// Wait returns once the publish is finished. Its error is
// [broker.ErrUnknownOutcome] unless Submit has returned it too.
func (p *Pending) Wait() error {
	if p == nil {
		return nil
	}
	err := p.proposal.Wait()
	// As a rule, those before it have been confirmed with it. Their own callers
	// may be slow to notice.
	for !p.finished.Load() {
		p.publisher.finishOldest(p)
	}
	return err
}

// finishOldest finishes one publish, unless last is finished already.
func (p *publisher) finishOldest(last *Pending) {
	p.mu.Lock()
	oldest := p.pending.head
	done := last.finished.Load()
	p.mu.Unlock()
	if done {
		return
	}
	err := oldest.proposal.Wait()

	p.offering.Lock()
	defer p.offering.Unlock()
	if oldest.finished.Load() {
		return
	}
	if err == nil {
		p.offer(oldest)
	}
	if oldest.count > 0 && (err == nil || errors.Is(err, broker.ErrUnknownOutcome)) {
		p.offeredEnd = oldest.first + uint64(oldest.count)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending.pop()
	oldest.finished.Store(true)
}

// offer counts a confirmed publish, and hands it to the channels.
func (p *publisher) offer(done *Pending) {
	t := p.topic
	now := t.jobs.Now()
	p.lastUsed.Store(now)
	p.messages.Add(uint64(done.count))
	p.messageBytes.Add(uint64(done.bodyBytes))
	if done.appends && done.release {
		offer := delivery.Offer{After: p.offeredEnd, First: done.first, Records: done.records}
		for c := range t.channels.each {
			c.Intake.Take(&offer, now)
		}
		for _, r := range done.records {
			t.channels.countUnrouted(r.Meta, uint64(r.Count))
		}
	}
	sweepAt := job.Later(now, sweepDelay)
	if p.unsweptBytes += done.size; p.unsweptBytes >= retention.FloodBytes {
		p.unsweptBytes, sweepAt = 0, now
	}
	t.sweeper.job.By(sweepAt)
}

// A pendingList has a topic's pending publishes, oldest first.
type pendingList struct {
	head, tail     *Pending
	messages       int
	dedups, tokens map[string]*Pending
}

func (l *pendingList) push(p *Pending) {
	if l.head == nil {
		l.head = p
	} else {
		l.tail.next = p
	}
	l.tail = p
	l.messages += p.count
	if len(p.dedups) > 0 && l.dedups == nil {
		l.dedups = make(map[string]*Pending)
	}
	for _, id := range p.dedups {
		l.dedups[id] = p
	}
	if p.token != "" {
		if l.tokens == nil {
			l.tokens = make(map[string]*Pending)
		}
		l.tokens[p.token] = p
	}
}

func (l *pendingList) pop() {
	p := l.head
	if l.head, p.next = p.next, nil; l.head == nil {
		*l = pendingList{}
		return
	}
	l.messages -= p.count
	for _, id := range p.dedups {
		delete(l.dedups, id)
	}
	delete(l.tokens, p.token)
}

// withDedup returns the pending publish that has the dedup id of o, if any.
func (l *pendingList) withDedup(o *broker.PublishOptions) *Pending {
	if o == nil || o.Dedup == "" {
		return nil
	}
	return l.dedups[o.Dedup]
}
