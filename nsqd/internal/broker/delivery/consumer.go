package delivery

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/protocol"
)

// A kind says who is behind a consumer.
type kind int

const (
	connection kind = iota
	pull
	internal // the node itself, which moves the messages elsewhere
	kinds
)

// A Consumer takes messages from a channel and answers for them.
type Consumer struct {
	channel      *Channel
	subscription *Subscription // nil if internal
	kind         kind
	peer         broker.Peer
	address      string
	msgTimeout   time.Duration
	sampleRate   int
	locality     broker.Locality

	// The channel's mu guards this group.
	holder             queue.Holder
	ready              int
	credit             *credit     // nil unless its subscription has other parts
	counted            int         // what it has used of the credit
	grant              []queue.Run // leased, but not yet handed to Deliver
	doubtful           bool        // some of the grant may no longer be leased
	grantLimit         int
	busy               bool // it has a grant, is sending one, or has found no credit
	asking             bool // it is in Deliver, and needs no waking
	left               bool
	inLine             bool
	prev, next         *Consumer
	finished, requeued uint64
	confirmed          map[uint64]bool // see countConfirmedLocked

	delivered atomic.Uint64
	sender    sender   // Deliver owns it
	seqs      []uint64 // Finish owns it
}

// Borrow adds a consumer through which the node itself takes messages. It
// counts as no client, and can't be kicked.
func (c *Channel) Borrow(o broker.ConsumerOptions) (*Consumer, error) {
	k := newConsumer(c, o, internal)
	if err := k.join(); err != nil {
		return nil, err
	}
	return k, nil
}

func newConsumer(c *Channel, o broker.ConsumerOptions, kind kind) *Consumer {
	return &Consumer{
		channel: c, kind: kind, peer: o.Peer, address: o.RemoteAddress,
		msgTimeout: o.MsgTimeout, sampleRate: o.SampleRate, locality: o.Locality, grantLimit: firstGrant,
	}
}

func (k *Consumer) join() error {
	c := k.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	cs := &c.consumers
	if c.closed {
		return broker.ErrClosed
	}
	if cs.byID == nil {
		cs.byID = make(map[uint64]*Consumer)
	}
	cs.lastID++
	k.holder.ID, cs.byID[cs.lastID] = cs.lastID, k
	cs.present[k.kind]++
	return nil
}

// leaveLocked ends k's subscription. What it has been sent stays in flight.
func (k *Consumer) leaveLocked() {
	k.left = true
	k.holder.Leave()
	k.returnGrantLocked()
	k.channel.consumers.review(k)
	k.channel.consumers.present[k.kind]--
}

// returnGrantLocked puts back what k has yet to collect.
func (k *Consumer) returnGrantLocked() {
	k.channel.queue.Return(&k.holder, k.grant)
	k.grant = k.grant[:0]
}

// freeLocked returns how many more messages k may hold.
func (k *Consumer) freeLocked() int {
	if k.left || k.holder.Isolated() {
		return 0
	}
	if k.credit != nil {
		return max(k.ready-int(k.credit.used.Load()), 0)
	}
	return max(k.ready-k.holder.Held(), 0)
}

// takeLocked grants k up to n messages. It reports false if k has no room, as
// another part has just taken that.
func (k *Consumer) takeLocked(n int, now int64) (taken int, ok bool) {
	if k.credit != nil {
		k.credit.taking.Lock()
		defer k.credit.taking.Unlock()
		defer k.recountLocked()
	}
	if n = min(n, k.freeLocked(), k.grantLimit); n == 0 {
		return 0, false
	}
	held := k.holder.Held()
	k.grant = k.channel.queue.Take(&k.holder, n, now, int64(k.timeoutLocked()), k.grant)
	return k.holder.Held() - held, true
}

// timeoutLocked returns the time that k has to finish a message.
func (k *Consumer) timeoutLocked() time.Duration {
	switch c := k.channel; {
	case k.msgTimeout > 0:
		return k.msgTimeout
	case c.policy.MsgTimeout > 0:
		return min(c.policy.MsgTimeout, c.source.Limits.MaxMsgTimeout)
	default:
		return c.source.Limits.MsgTimeout
	}
}

// lock starts a change of k's own state; unlock ends it.
func (k *Consumer) lock() (now int64) {
	now = k.channel.now()
	k.channel.mu.Lock()
	return now
}

func (k *Consumer) unlock(now int64) {
	k.channel.consumers.review(k)
	k.channel.dispatchLocked(now)
	k.channel.mu.Unlock()
}

// SetReady sets how many messages the consumer may have in flight.
func (k *Consumer) SetReady(n int) {
	defer k.unlock(k.lock())
	if n < k.ready && len(k.grant) > 0 {
		k.returnGrantLocked()
	}
	k.ready = n
}

// Finish finishes messages, and appends to failed the indexes of those that
// the consumer does not hold. Only one goroutine at a time may call it.
func (k *Consumer) Finish(ids []protocol.ID, failed []int) []int {
	c := k.channel
	k.seqs = k.seqs[:0]
	for _, id := range ids {
		k.seqs = append(k.seqs, c.source.Log.Seq(id))
	}
	before := len(failed)
	now := k.lock()
	failed = c.queue.Finish(&k.holder, k.seqs, failed)
	if len(k.grant) > 0 && len(ids) > 0 {
		k.doubtGrantLocked(slices.Min(k.seqs), slices.Max(k.seqs))
	}
	if n := len(ids) - len(failed) + before; n > 0 {
		k.finished, c.counts.finishedAt = k.finished+uint64(n), now
		c.counts.finished += uint64(n)
	}
	someConfirmed := len(failed) > before && len(k.confirmed) > 0
	k.unlock(now)
	c.measure(k.seqs, failed[before:])
	if someConfirmed {
		failed = failed[:before+len(k.withoutConfirmed(failed[before:]))]
	}
	return failed
}

// maxConfirmed caps the confirmed finishes that a connection may yet follow
// with a FIN. Past it they are forgotten, and those FINs fail, harmlessly.
const maxConfirmed = 4096

// countConfirmedLocked notes a confirmed finish of a message that k held. A
// client library that keeps its own count of messages in flight sends a FIN as
// well, and that is no error.
func (k *Consumer) countConfirmedLocked(seq uint64) {
	k.finished++
	if k.kind != connection {
		return
	}
	if k.confirmed == nil || len(k.confirmed) == maxConfirmed {
		k.confirmed = make(map[uint64]bool)
	}
	k.confirmed[seq] = true
}

// withoutConfirmed removes from failed, which indexes k.seqs, the FINs that
// follow a confirmed finish.
func (k *Consumer) withoutConfirmed(failed []int) []int {
	k.channel.mu.Lock()
	defer k.channel.mu.Unlock()
	return slices.DeleteFunc(failed, func(i int) bool {
		expected := k.confirmed[k.seqs[i]]
		delete(k.confirmed, k.seqs[i])
		return expected
	})
}

// measure records the latency of messages just finished, but for those at the
// sorted indexes in except.
func (c *Channel) measure(seqs []uint64, except []int) {
	if c.latency == nil {
		return
	}
	reader := c.source.Lane.Topic().Log().NewReader()
	defer reader.Release()
	now, wall := c.now(), c.source.Jobs.Wall()
	for i, seq := range seqs {
		if len(except) > 0 && except[0] == i {
			except = except[1:]
		} else if m, err := reader.Get(seq); err == nil {
			c.latency.Add(now, time.Duration(max(wall-meta.Timestamp(m.Tags, m.Time), 0)))
		}
	}
}

// Requeue gives a message back, to be delivered again after delay, or after
// MaxReqTimeout if that is sooner. It reports whether the consumer held it.
func (k *Consumer) Requeue(id protocol.ID, delay time.Duration) bool {
	now := k.lock()
	defer k.unlock(now)
	return k.requeueLocked(k.channel.source.Log.Seq(id), now, delay)
}

func (k *Consumer) requeueLocked(seq uint64, now int64, delay time.Duration) bool {
	c := k.channel
	held := c.queue.Requeue(&k.holder, seq, now, int64(min(delay, c.source.Limits.MaxReqTimeout)))
	if held {
		k.doubtGrantLocked(seq, seq)
		k.requeued++
		c.counts.requeued++
	}
	return held
}

// Touch restarts a message's timeout, and reports whether the consumer held it.
func (k *Consumer) Touch(id protocol.ID) bool {
	now := k.lock()
	defer k.unlock(now)
	return k.touchLocked(k.channel.source.Log.Seq(id), now)
}

func (k *Consumer) touchLocked(seq uint64, now int64) bool {
	c := k.channel
	return c.queue.Touch(&k.holder, seq, now, int64(k.timeoutLocked()), int64(c.source.Limits.MaxMsgTimeout))
}

// InFlight reports whether any consumer of k's channel holds the message.
func (k *Consumer) InFlight(id protocol.ID) bool {
	c := k.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	item, ok := c.queue.Lookup(c.source.Log.Seq(id))
	return ok && item.State == queue.InFlight
}

// Close ends the subscription. The messages that the consumer holds wait out
// their timeouts, unless the channel's policy says otherwise and the node is
// not stopping.
func (k *Consumer) Close(stopping bool) {
	c := k.channel
	now := k.lock()
	defer k.unlock(now)
	if k.left {
		return
	}
	k.leaveLocked()
	if k.kind == connection && c.policy.RequeueOnDisconnect && !stopping {
		c.queue.Release(&k.holder, now, false)
	}
}

// Counts returns the consumer's figures.
func (k *Consumer) Counts() broker.ConsumerCounts {
	k.channel.mu.Lock()
	defer k.channel.mu.Unlock()
	return broker.ConsumerCounts{
		Ready: k.ready, InFlight: k.holder.Held(), Delivered: k.delivered.Load(), Finished: k.finished, Requeued: k.requeued,
	}
}

// Kick closes the connections with this remote address and requeues what they
// hold, spending no attempt. It returns how many messages that was.
func (c *Channel) Kick(remoteAddress string) (requeued int, err error) {
	err = c.change(func(now int64) error {
		found := false
		for _, k := range c.consumers.byID {
			if k.address != remoteAddress || k.kind == internal {
				continue
			}
			found = true
			requeued += k.holder.Held()
			if !k.left {
				k.leaveLocked()
				k.peer.Evict()
			}
			c.queue.Release(&k.holder, now, true)
		}
		if !found {
			return fmt.Errorf("%w: %.80q", broker.ErrClientNotFound, remoteAddress)
		}
		return nil
	})
	return requeued, err
}
