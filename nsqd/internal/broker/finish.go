package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// FinishOptions names the messages of a confirmed finish.
type FinishOptions struct {
	Receipts []string
	// IDs are finished whoever holds them.
	IDs []protocol.ID
	// UpTo, if set, finishes all before that position, and the message there
	// too if the position is a sequence or an id.
	UpTo policy.Position
	// Reply, unless nil, answers the one message named, before it is finished.
	Reply []byte
	// Undelivered lets IDs and UpTo cover messages that no consumer has had.
	Undelivered bool
}

// ErrUndelivered refuses a finish that would discard a message unseen.
var ErrUndelivered = errors.New("that would finish a message that has not been delivered")

// Finish finishes messages, and returns how many were not finished before. It
// returns once that is as durable as the topic's publishes.
func (c *Channel) Finish(o FinishOptions) (finished int, err error) {
	t := c.topic
	receipts, err := parseReceipts(o.Receipts)
	if err != nil {
		return 0, err
	}
	var end uint64
	if o.UpTo.Kind != policy.Unset {
		if end, err = t.locateWithin(o.UpTo, 0); err != nil {
			return 0, err
		}
		if o.UpTo.Kind == policy.AtSeq || o.UpTo.Kind == policy.AtID {
			end++
		}
	}
	if o.Reply != nil {
		if end != 0 || len(receipts)+len(o.IDs) != 1 {
			return 0, fmt.Errorf("%w: a reply answers exactly one receipt or id", ErrInvalid)
		}
		if err := c.reply(receipts, o); err != nil {
			return 0, err
		}
	}

	var seqs []uint64
	err = c.change(func(int64) (err error) {
		if seqs, err = c.outstanding(receipts, o); err != nil {
			return err
		}
		if !o.Undelivered {
			if err := c.checkDelivered(end); err != nil {
				return err
			}
		}
		for _, seq := range seqs {
			if item, _ := c.queue.Lookup(seq); item.Holder != nil && c.holders[item.Holder.ID] != nil {
				c.holders[item.Holder.ID].finishedElsewhere(seq)
			}
			finished += c.queue.Drop(seq, seq+1)
		}
		if end > 0 {
			finished += c.queue.Drop(0, end)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	if o.Undelivered {
		t.logger.Warn("finished messages, including undelivered ones", "channel", c.name, "finished", finished)
	}
	c.measure(seqs, nil)

	t.mu.Lock()
	waits := t.waitsForSync()
	t.mu.Unlock()
	if waits {
		return finished, c.persist()
	}
	return finished, c.save()
}

// maxConfirmed caps the confirmed finishes that a connection may yet follow
// with a FIN. Past it they are forgotten, and those FINs fail, harmlessly.
const maxConfirmed = 4096

// finishedElsewhere notes a confirmed finish of a message that k held. A client
// library that keeps its own count of messages in flight sends a FIN as well,
// and that is no error. The caller holds the channel's mu.
func (k *Consumer) finishedElsewhere(seq uint64) {
	k.finished++
	if !k.client {
		return
	}
	if k.confirmed == nil || len(k.confirmed) == maxConfirmed {
		k.confirmed = make(map[uint64]bool)
	}
	k.confirmed[seq] = true
}

// excuse removes from failed, which indexes k.seqs, the FINs that follow a
// confirmed finish.
func (k *Consumer) excuse(failed []int) []int {
	k.channel.mu.Lock()
	defer k.channel.mu.Unlock()
	return slices.DeleteFunc(failed, func(i int) bool {
		expected := k.confirmed[k.seqs[i]]
		delete(k.confirmed, k.seqs[i])
		return expected
	})
}

// outstanding returns the sequences of those of the messages that are not yet
// finished. The caller holds mu.
func (c *Channel) outstanding(receipts []receipt, o FinishOptions) (seqs []uint64, err error) {
	for _, r := range receipts {
		seq := c.topic.seq(r.id)
		if c.holderOf(r) != nil {
			seqs = append(seqs, seq)
		} else if _, unfinished := c.queue.Lookup(seq); unfinished || seq >= c.queue.Cursor() {
			return nil, stale(r)
		}
	}
	for _, id := range o.IDs {
		seq := c.topic.seq(id)
		if seq >= c.queue.Cursor() {
			return nil, fmt.Errorf("%w: this channel has had no message %s", ErrOutOfRange, id)
		}
		if item, unfinished := c.queue.Lookup(seq); unfinished {
			// A crash can lose the count of attempts, and a consumer must
			// still be able to confirm what it had before.
			if item.Attempts == 0 && seq >= c.topic.firstNew && !o.Undelivered {
				return nil, c.undelivered(seq)
			}
			seqs = append(seqs, seq)
		}
	}
	return seqs, nil
}

// checkDelivered fails unless every unfinished message before end has been
// delivered. The caller holds mu.
func (c *Channel) checkDelivered(end uint64) error {
	for first, end := range c.queue.Unfinished(0, end) {
		for seq := first; seq < end; seq++ {
			if item, _ := c.queue.Lookup(seq); item.Attempts == 0 {
				return c.undelivered(seq)
			}
		}
	}
	return nil
}

func (c *Channel) undelivered(seq uint64) error {
	return fmt.Errorf("%w (seq:%d, id:%s)", ErrUndelivered, seq, c.topic.id(seq))
}

// reply answers a request, unless an earlier call has finished it.
func (c *Channel) reply(receipts []receipt, o FinishOptions) error {
	c.mu.Lock()
	seqs, err := c.outstanding(receipts, o)
	c.mu.Unlock()
	for _, seq := range seqs {
		err = errors.Join(err, c.topic.answer(seq, &Publish{Count: 1, Body: o.Reply}))
	}
	return err
}
