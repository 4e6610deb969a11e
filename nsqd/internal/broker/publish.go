package broker

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/protocol"
)

// PublishOptions says how the messages of one publish are routed and stored.
type PublishOptions struct {
	Keys []string
	// To and ToPattern name the only channels to get the messages, whatever
	// those bind. Either implies Mandatory.
	To        []string
	ToPattern *regexp.Regexp
	// Mandatory refuses messages that no channel would get.
	Mandatory bool
	Defer     time.Duration
	Headers   map[string][]string

	Dedup                  string
	Prepare, Commit, Abort string

	// ReplyTo and Corr reach consumers as headers.
	ReplyTo, Corr string
	// Reply sends the messages to the return address of this request instead.
	Reply *protocol.ID
}

// A Publish is one atomic group of messages, and its result.
type Publish struct {
	Count int
	// Bodies holds Count bodies, each after its size as a big-endian uint32.
	Bodies []byte
	// Body may stand in for Bodies when Count is 1.
	Body []byte
	// Options may be nil. It is never changed.
	Options *PublishOptions

	// ID is that of the first of Stored consecutive messages.
	ID     protocol.ID
	Stored int
	// Duplicate means that an earlier publish stored them.
	Duplicate bool
	Err       error

	// moved stands in for Options when the broker itself moves a message.
	moved *meta.Meta
}

// size returns the bytes of the bodies alone.
func (p *Publish) size() int {
	if len(p.Bodies) == 0 {
		return len(p.Body)
	}
	return len(p.Bodies) - 4*p.Count
}

// plain reports whether p just appends to the topic that it names.
func (p *Publish) plain() bool {
	o := p.Options
	return o == nil || o.Prepare == "" && o.Commit == "" && o.Abort == "" && o.Reply == nil
}

// Publish stores a batch in a topic, made if need be, with as few writes as
// it can. Each Publish gets its own result. It keeps no reference to the batch.
func (b *Broker) Publish(topic string, batch []Publish) { b.PublishUntil(topic, batch, nil) }

// PublishUntil is Publish, but stops at the first error that fatal accepts.
// Nothing behind that one is stored, and the results behind it mean nothing.
func (b *Broker) PublishUntil(topic string, batch []Publish, fatal func(error) bool) {
	mode := appendMode{fatal: fatal}
	for len(batch) > 0 {
		n := 0
		for n < len(batch) && batch[n].plain() {
			n++
		}
		if n == 0 {
			n = 1
			p := &batch[0]
			p.ID, p.Stored, p.Duplicate = 0, 0, false
			p.Err = b.publishSpecial(topic, p)
		} else if b.draining.Load() && topic != Inbox {
			fail(batch[:n], ErrDraining)
		} else {
			b.publishEach(topic, batch[:n], mode)
		}
		for i := range n {
			if mode.stopsAt(&batch[i]) {
				return
			}
		}
		batch = batch[n:]
	}
}

func (b *Broker) publishSpecial(topic string, p *Publish) error {
	if p.Options.Reply != nil {
		return b.publishReply(topic, p)
	}
	return b.transact(topic, p)
}

func (b *Broker) publishEach(topic string, batch []Publish, mode appendMode) {
	err := b.publish(topic, batch, mode)
	if len(batch) > 1 && (errors.Is(err, ErrTopicFull) || errors.Is(err, ErrDiskFull)) {
		for i := range batch { // some may fit
			if b.publishEach(topic, batch[i:i+1], mode); mode.stopsAt(&batch[i]) {
				return
			}
		}
	} else if err != nil {
		fail(batch, err)
	}
}

// PublishAtomic is Publish, but stores all of the batch or none of it.
// Duplicates are left out, and are no failure.
func (b *Broker) PublishAtomic(topic string, batch []Publish) error {
	for i := range batch {
		if !batch[i].plain() {
			return fmt.Errorf("%w: prepare, commit, abort and reply apply to a whole request, not to one of its messages", ErrInvalid)
		}
	}
	if b.draining.Load() && topic != Inbox {
		return ErrDraining
	}
	return b.publish(topic, batch, appendMode{atomic: true})
}

func fail(batch []Publish, err error) {
	for i := range batch {
		p := &batch[i]
		p.ID, p.Stored, p.Duplicate, p.Err = 0, 0, false, err
	}
}

// publish returns an error that befell the whole batch.
func (b *Broker) publish(topic string, batch []Publish, mode appendMode) error {
	if topic == Inbox {
		return b.inbox.deliver(batch)
	}
	return b.withTopic(topic, func(t *Topic) error { return t.publish(batch, mode) })
}

// roomAttempts caps the times that a publish makes room and finds it taken.
const roomAttempts = 16

func (t *Topic) publish(batch []Publish, mode appendMode) error {
	var (
		done appended
		err  error
	)
	for range roomAttempts {
		done, err = t.append(batch, mode)
		if mode.oversize && errors.Is(err, ErrTopicFull) {
			done.bytes = 0
		}
		if err == nil || !t.makeRoom(err, done.bytes, !mode.moved) {
			break
		}
	}
	if mode.moved && errors.Is(err, ErrTopicFull) && t.neverFits(done.bytes) {
		return fmt.Errorf("%w: %w", errTooLarge, err)
	} else if err != nil {
		return err
	}
	return t.confirm(done.waits, done.recoveries)
}

// confirm returns once what has been written meets the topic's sync mode.
func (t *Topic) confirm(waits bool, recoveries uint64) error {
	if !waits {
		return nil
	}
	if err := t.syncSince(recoveries); err != nil {
		// The cause is flattened, as no caller may take it for a refusal.
		return fmt.Errorf("%w: %s", ErrUnknownOutcome, err.Error())
	}
	return nil
}

// makeRoom reports whether a publish of n bytes that failed with err is worth
// another try. Only with mayDrop is on_full heeded.
func (t *Topic) makeRoom(err error, n int64, mayDrop bool) bool {
	switch {
	case errors.Is(err, errTooDeep):
	case errors.Is(err, ErrDiskFull):
		return t.broker.claimSpace(n) == nil
	case errors.Is(err, ErrTopicFull):
		return t.administer(func() error { return t.shrinkFor(n, mayDrop) }) == nil
	}
	return false
}
