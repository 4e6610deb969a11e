package broker

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// pullGrace is how long an ephemeral channel outlives its last pull.
const pullGrace = time.Minute

// PullOptions configures one pull.
type PullOptions struct {
	Max           int
	Wait          time.Duration
	RemoteAddress string
	Fits          Fits
}

// Pulled is a delivery, with the receipt by which to answer for it.
type Pulled struct {
	Message
	Receipt string
}

// A waiter is the Peer of a pull.
type waiter struct{ woken, evicted chan struct{} }

func (w waiter) Wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w waiter) Evict()           { close(w.evicted) }
func (w waiter) Info() ClientInfo { return ClientInfo{} }

var errBatchFull = errors.New("the batch is full")

// Pull takes up to o.Max messages from a channel, waiting up to o.Wait for the
// first, and returns none if that does not fit. Topic and channel are made if need be.
func (b *Broker) Pull(ctx context.Context, topic, channel string, o PullOptions) ([]Pulled, error) {
	w := waiter{make(chan struct{}, 1), make(chan struct{})}
	k, err := b.subscribe(topic, channel, ConsumerOptions{Peer: w, RemoteAddress: o.RemoteAddress}, false)
	if err != nil {
		return nil, err
	}
	defer k.Close()
	now := k.lock()
	k.ready, k.grantLimit, k.channel.pulledAt = o.Max, o.Max, now
	k.unlock(now)

	timeout := time.NewTimer(o.Wait)
	defer timeout.Stop()
	for ctx.Err() == nil {
		pulled, again, full := k.pull(o.Fits)
		if len(pulled) > 0 && ctx.Err() != nil {
			k.channel.putBack(pulled, true)
		} else if len(pulled) > 0 || full {
			return pulled, nil
		} else if !again {
			select {
			case <-w.woken:
			case <-ctx.Done():
			case <-w.evicted:
				return nil, ErrClosed
			case <-timeout.C:
				return nil, nil
			}
		}
	}
	return nil, ctx.Err()
}

func (k *Consumer) pull(fits Fits) (pulled []Pulled, again, full bool) {
	bytes := 0
	again, err := k.Deliver(func(m *Message) error { // the only error is ours
		if bytes >= maxBatchBytes || fits.refuses(m) {
			return errBatchFull
		}
		bytes += m.size()
		pulled = append(pulled, Pulled{m.clone(), receipt{k.holder.ID, m.ID}.String()})
		return nil
	})
	k.nextLimit = 0
	return pulled, again, err != nil
}

// A receipt names one delivery: each pull has a holder of its own.
type receipt struct {
	holder uint64
	id     protocol.ID
}

func (r receipt) String() string {
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.holder), uint64(r.id))
	return base64.RawURLEncoding.EncodeToString(b)
}

func parseReceipts(texts []string) ([]receipt, error) {
	receipts := make([]receipt, len(texts))
	for i, text := range texts {
		b, err := base64.RawURLEncoding.DecodeString(text)
		if err != nil || len(b) != 16 {
			return nil, fmt.Errorf("%w: %.40q is not one that a pull gave", ErrBadReceipt, text)
		}
		receipts[i] = receipt{binary.BigEndian.Uint64(b), protocol.ID(binary.BigEndian.Uint64(b[8:]))}
	}
	return receipts, nil
}

// holderOf returns who holds a delivery, or nil if it is over. The caller
// holds mu.
func (c *Channel) holderOf(r receipt) *Consumer {
	k := c.holders[r.holder]
	if item, ok := c.queue.Lookup(c.topic.seq(r.id)); k != nil && ok && item.Holder == &k.holder {
		return k
	}
	return nil
}

func stale(r receipt) error { return fmt.Errorf("%w (message %s)", ErrStaleReceipt, r.id) }

// byReceipt calls f for each delivery, or for none if one is over.
func (c *Channel) byReceipt(texts []string, f func(k *Consumer, seq uint64, now int64)) error {
	receipts, err := parseReceipts(texts)
	if err != nil {
		return err
	}
	return c.change(func(now int64) error {
		holders := make([]*Consumer, len(receipts))
		for i, r := range receipts {
			if holders[i] = c.holderOf(r); holders[i] == nil {
				return stale(r)
			}
		}
		for i, r := range receipts {
			f(holders[i], c.topic.seq(r.id), now)
		}
		return nil
	})
}

// Requeue gives pulled messages back, to be delivered again after delay.
func (c *Channel) Requeue(receipts []string, delay time.Duration) error {
	return c.byReceipt(receipts, func(k *Consumer, seq uint64, now int64) { k.requeue(seq, now, delay) })
}

// Touch restarts the timeouts of pulled messages.
func (c *Channel) Touch(receipts []string) error {
	return c.byReceipt(receipts, func(k *Consumer, seq uint64, now int64) { k.touch(seq, now) })
}

// Abandon puts back messages that never reached whoever pulled them. They
// spend no attempt. On an at-most-once channel they stay where they are, as
// some of the answer may have arrived.
func (c *Channel) Abandon(pulled []Pulled) { c.putBack(pulled, false) }

func (c *Channel) putBack(pulled []Pulled, surelyUnsent bool) {
	for _, p := range pulled {
		// A delivery that is over needs no putting back.
		_ = c.byReceipt([]string{p.Receipt}, func(k *Consumer, seq uint64, _ int64) {
			if surelyUnsent || c.policy.Delivery != policy.AtMostOnce {
				c.queue.Return(&k.holder, []queue.Run{{First: seq, Count: 1, Attempts: p.Attempts}})
			}
		})
	}
}
