package move

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxHops stops the loops that policies can't show, such as one through a
	// dead topic: a message forwarded this often becomes a dead letter.
	maxHops = 32
	// forwardTimeout outlasts any write that will end at all.
	forwardTimeout = time.Hour
	// loopDelay is how long a message that can go nowhere stands aside.
	loopDelay = time.Minute
)

// ErrLoop is a fault of the policies, and not of the node.
var ErrLoop = errors.New("a message has been forwarded too often for the second time: forward_to and dead_topic form a loop")

// A jobPeer is the Peer of a consumer that a job stands behind.
type jobPeer struct{ job *job.Job }

func (p jobPeer) Wake()                 { p.job.Within(0) }
func (jobPeer) Evict()                  {}
func (jobPeer) Info() broker.ClientInfo { return broker.ClientInfo{} }

func (m *Mover) setForwardingLocked(on bool) (err error) {
	switch {
	case on && m.forwarder == nil:
		o := broker.ConsumerOptions{Peer: jobPeer{&m.job}, RemoteAddress: "forward_to", MsgTimeout: forwardTimeout}
		if m.forwarder, err = m.channel.Borrow(o); err == nil {
			m.forwarder.SetReady(delivery.MaxLoan)
		}
	case !on && m.forwarder != nil:
		m.forwarder.Close(false)
		m.forwarder = nil
	}
	return err
}

// forward moves one grant of messages to the topic that the policy names.
func (m *Mover) forward() error {
	m.mu.Lock()
	k, target := m.forwarder, m.forwardTo
	m.mu.Unlock()
	if k == nil {
		return nil
	}
	var (
		onward, looped copies
		bytes          int
		loopErr        error
	)
	again, _ := k.Deliver(func(delivered *broker.Message) error { // the only error is ours
		if bytes >= broker.MaxBatchBytes {
			return read.ErrFull
		}
		message := delivered.Clone()
		bytes += message.Size()
		switch tags := carried(&message); {
		case tags.Hops < maxHops:
			tags.Hops++
			onward.add(message, broker.Publish{Count: 1, Body: message.Body, Moved: tags})
		case broker.Header(tags.Headers, headerCause) == causeHops:
			loopErr = ErrLoop // making it a dead letter again would never end
			k.Postpone(message.Seq, loopDelay)
		default:
			p := m.deadLetter(&message, causeHops)
			p.Moved.Hops = 0 // so that it can be redriven
			looped.add(message, p)
		}
		return nil
	})
	if again {
		m.job.Within(0)
	}
	storeErr := onward.store(k, func(batch []broker.Publish) (int, error) {
		n, err := m.storeSome(Target{Topic: target}, batch)
		if errors.Is(err, ErrTooLarge) {
			return m.storeDead([]broker.Publish{m.deadLetter(&onward.originals[0], causeTooLarge)})
		}
		return n, err
	})
	if err := errors.Join(storeErr, looped.store(k, m.storeDead), loopErr); err != nil {
		return fmt.Errorf("forward channel %s of topic %s to %s: %w", m.channel.Name(), m.source.Topic, target, err)
	}
	return nil
}

// copies is deliveries to the forwarder, and what they become in one topic.
type copies struct {
	originals []broker.Message
	batch     []broker.Publish
}

func (c *copies) add(original broker.Message, p broker.Publish) {
	c.originals, c.batch = append(c.originals, original), append(c.batch, p)
}

// store finishes the deliveries whose copies put takes, and gives back the rest.
func (c *copies) store(k *delivery.Consumer, put func([]broker.Publish) (int, error)) error {
	if len(c.batch) == 0 {
		return nil
	}
	n, err := put(c.batch)
	k.GiveBack(c.originals[n:])
	ids := make([]protocol.ID, n)
	for i := range ids {
		ids[i] = c.originals[i].ID
	}
	k.Finish(ids, nil)
	return err
}
