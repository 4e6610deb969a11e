package delivery

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// A receipt names one delivery: each pull has a holder of its own.
type receipt struct {
	holder uint64
	id     protocol.ID
}

func (r receipt) String() string {
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.holder), uint64(r.id))
	return base64.RawURLEncoding.EncodeToString(b)
}

// stale returns the error for a receipt whose delivery the channel does not have.
func (rs Receipts) stale(r receipt) error {
	if !rs.channel.source.Log.Has(r.id) {
		return fmt.Errorf("%w: this node's topic does not have the message %s; send the receipt to the node that gave it, for the same topic",
			broker.ErrStaleReceipt, r.id)
	}
	return fmt.Errorf("%w: the delivery of the message %s timed out, was requeued or was voided", broker.ErrStaleReceipt, r.id)
}

func parseReceipts(texts []string) ([]receipt, error) {
	receipts := make([]receipt, len(texts))
	for i, text := range texts {
		b, err := base64.RawURLEncoding.DecodeString(text)
		if err != nil || len(b) != 16 {
			return nil, fmt.Errorf("%w: %.40q is not one that a pull gave", broker.ErrBadReceipt, text)
		}
		receipts[i] = receipt{binary.BigEndian.Uint64(b), protocol.ID(binary.BigEndian.Uint64(b[8:]))}
	}
	return receipts, nil
}

// ReceiptID returns the id of the message that a receipt is for.
func ReceiptID(text string) (protocol.ID, error) {
	receipts, err := parseReceipts([]string{text})
	if err != nil {
		return 0, err
	}
	return receipts[0].id, nil
}

// Receipts answers for a channel's messages without a connection: by the
// receipts of pulls, or by id.
type Receipts struct{ channel *Channel }

// Receipts returns the channel's.
func (c *Channel) Receipts() Receipts { return Receipts{c} }

// holderLocked returns who holds a delivery, or nil if it is over.
func (rs Receipts) holderLocked(r receipt) *Consumer {
	c := rs.channel
	k := c.consumers.byID[r.holder]
	if item, ok := c.queue.Lookup(c.source.Log.Seq(r.id)); k != nil && ok && item.Holder == &k.holder {
		return k
	}
	return nil
}

// each calls f for each delivery, or for none if one is over.
func (rs Receipts) each(texts []string, f func(k *Consumer, seq uint64, now int64)) error {
	receipts, err := parseReceipts(texts)
	if err != nil {
		return err
	}
	return rs.channel.change(func(now int64) error {
		holders := make([]*Consumer, len(receipts))
		for i, r := range receipts {
			if holders[i] = rs.holderLocked(r); holders[i] == nil {
				return rs.stale(r)
			}
		}
		for i, r := range receipts {
			f(holders[i], rs.channel.source.Log.Seq(r.id), now)
		}
		return nil
	})
}

// Check returns an error if any of the deliveries is over.
func (rs Receipts) Check(receipts []string) error {
	return rs.each(receipts, func(*Consumer, uint64, int64) {})
}

// Requeue gives pulled messages back, to be delivered again after delay.
func (rs Receipts) Requeue(receipts []string, delay time.Duration) error {
	return rs.each(receipts, func(k *Consumer, seq uint64, now int64) { k.requeueLocked(seq, now, delay) })
}

// Touch restarts the timeouts of pulled messages.
func (rs Receipts) Touch(receipts []string) error {
	return rs.each(receipts, func(k *Consumer, seq uint64, now int64) { k.touchLocked(seq, now) })
}

// Abandon puts back messages that never reached whoever pulled them. They
// spend no attempt. On an at-most-once channel they stay where they are, as
// some of the answer may have arrived.
func (rs Receipts) Abandon(pulled []broker.Pulled) { rs.putBack(pulled, false) }

func (rs Receipts) putBack(pulled []broker.Pulled, surelyUnsent bool) {
	c := rs.channel
	for _, p := range pulled {
		// A delivery that is over needs no putting back.
		_ = rs.each([]string{p.Receipt}, func(k *Consumer, seq uint64, _ int64) {
			if surelyUnsent || c.policy.Delivery != policy.AtMostOnce {
				c.queue.Return(&k.holder, []queue.Run{{First: seq, Count: 1, Attempts: p.Attempts}})
			}
		})
	}
}

// Finish finishes the messages that o names, and returns how many were not
// finished before. It neither replies nor saves.
func (rs Receipts) Finish(o broker.FinishOptions) (finished int, err error) {
	c := rs.channel
	var seqs []uint64
	if err := rs.ifFinishable(o, func(named []uint64, end uint64) {
		seqs = named
		for _, seq := range seqs {
			finished += c.confirmLocked(seq)
		}
		if finished += c.queue.Drop(0, end); finished > 0 {
			c.counts.finishedAt = c.now()
			c.counts.finished += uint64(finished)
		}
	}); err != nil {
		return 0, err
	}
	if o.Undelivered {
		c.source.Logger.Warn("finished messages, including undelivered ones", "channel", c.name, "finished", finished)
	}
	c.measure(seqs, nil)
	return finished, nil
}

// confirmLocked finishes a message, so that a FIN from its holder is no error.
// It returns 1, or 0 if it was finished before.
func (c *Channel) confirmLocked(seq uint64) int {
	if item, _ := c.queue.Lookup(seq); item.Holder != nil && c.consumers.byID[item.Holder.ID] != nil {
		c.consumers.byID[item.Holder.ID].countConfirmedLocked(seq)
	}
	return c.queue.Drop(seq, seq+1)
}

// CheckFinish returns the error that Finish would, and changes nothing.
func (rs Receipts) CheckFinish(o broker.FinishOptions) error {
	return rs.ifFinishable(o, func([]uint64, uint64) {})
}

// ifFinishable calls f under the channel's lock, unless o is refused. It passes the
// unfinished messages that o names, and the sequence below which o covers all.
func (rs Receipts) ifFinishable(o broker.FinishOptions, f func(seqs []uint64, end uint64)) error {
	c := rs.channel
	receipts, err := parseReceipts(o.Receipts)
	if err != nil {
		return err
	}
	var end uint64
	if o.UpTo.Kind != policy.Unset {
		if end, err = c.source.Log.LocateWithin(o.UpTo, 0); err != nil {
			return err
		}
		if o.UpTo.Kind == policy.AtSeq || o.UpTo.Kind == policy.AtID {
			end++
		}
	}
	return c.change(func(int64) error {
		seqs, err := rs.outstandingLocked(receipts, o)
		if err == nil && !o.Undelivered {
			err = rs.checkDeliveredLocked(end)
		}
		if err == nil {
			f(seqs, end)
		}
		return err
	})
}

// Outstanding returns the sequences of the messages that Finish would finish
// by their receipts and ids.
func (rs Receipts) Outstanding(o broker.FinishOptions) ([]uint64, error) {
	receipts, err := parseReceipts(o.Receipts)
	if err != nil {
		return nil, err
	}
	rs.channel.mu.Lock()
	defer rs.channel.mu.Unlock()
	return rs.outstandingLocked(receipts, o)
}

func (rs Receipts) outstandingLocked(receipts []receipt, o broker.FinishOptions) (seqs []uint64, err error) {
	c := rs.channel
	for _, r := range receipts {
		seq := c.source.Log.Seq(r.id)
		if rs.holderLocked(r) != nil {
			seqs = append(seqs, seq)
		} else if _, unfinished := c.queue.Lookup(seq); unfinished || seq >= c.queue.Cursor() {
			return nil, rs.stale(r)
		}
	}
	for _, id := range o.IDs {
		seq := c.source.Log.Seq(id)
		if seq >= c.queue.Cursor() {
			return nil, fmt.Errorf("%w: this channel has had no message %s", broker.ErrOutOfRange, id)
		}
		if item, unfinished := c.queue.Lookup(seq); unfinished {
			// A crash can lose the count of attempts, and a consumer must
			// still be able to confirm what it had before.
			if item.Attempts == 0 && seq >= c.source.FirstNew && !o.Undelivered {
				return nil, rs.undelivered(seq)
			}
			seqs = append(seqs, seq)
		}
	}
	return seqs, nil
}

// checkDeliveredLocked fails unless every unfinished message before end has
// been delivered.
func (rs Receipts) checkDeliveredLocked(end uint64) error {
	q := rs.channel.queue
	for first, end := range q.Unfinished(0, end) {
		for seq := first; seq < end; seq++ {
			if item, _ := q.Lookup(seq); item.Attempts == 0 {
				return rs.undelivered(seq)
			}
		}
	}
	return nil
}

func (rs Receipts) undelivered(seq uint64) error {
	return fmt.Errorf("%w (seq:%d, id:%s)", broker.ErrUndelivered, seq, rs.channel.source.Log.ID(seq))
}
