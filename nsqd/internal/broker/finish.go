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
}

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
		if err := c.reply(receipts, o.IDs, o.Reply); err != nil {
			return 0, err
		}
	}

	var seqs []uint64
	err = c.change(func(int64) (err error) {
		if seqs, err = c.outstanding(receipts, o.IDs); err != nil {
			return err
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
func (c *Channel) outstanding(receipts []receipt, ids []protocol.ID) (seqs []uint64, err error) {
	for _, r := range receipts {
		seq := c.topic.seq(r.id)
		if c.holderOf(r) != nil {
			seqs = append(seqs, seq)
		} else if _, unfinished := c.queue.Lookup(seq); unfinished || seq >= c.queue.Cursor() {
			return nil, stale(r)
		}
	}
	for _, id := range ids {
		seq := c.topic.seq(id)
		if seq >= c.queue.Cursor() {
			return nil, fmt.Errorf("%w: this channel has had no message %s", ErrOutOfRange, id)
		}
		if _, unfinished := c.queue.Lookup(seq); unfinished {
			seqs = append(seqs, seq)
		}
	}
	return seqs, nil
}

// reply answers a request, unless an earlier call has finished it.
func (c *Channel) reply(receipts []receipt, ids []protocol.ID, body []byte) error {
	c.mu.Lock()
	seqs, err := c.outstanding(receipts, ids)
	c.mu.Unlock()
	for _, seq := range seqs {
		err = errors.Join(err, c.topic.answer(seq, &Publish{Count: 1, Body: body}))
	}
	return err
}
