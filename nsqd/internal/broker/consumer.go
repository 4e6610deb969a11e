package broker

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// A grant aims at grantBytes, going by the size of the consumer's last
	// messages, so that the timeouts of the last ones don't run while the
	// first are being sent. The first grant is at most firstGrant messages.
	grantBytes = 1 << 20
	firstGrant = 128
)

// A Peer is the connection behind a Consumer.
type Peer interface {
	// Wake says that messages wait for a call of Deliver. Like Evict, it is
	// called under the broker's locks: it must not block or call back.
	Wake()
	// Evict closes the connection.
	Evict()
	// Info describes the connection. It is called with no lock held.
	Info() ClientInfo
}

// ConsumerOptions configures a subscription.
type ConsumerOptions struct {
	Peer          Peer
	RemoteAddress string
	// MsgTimeout, if zero, is the channel's policy, or else the node's.
	MsgTimeout time.Duration
	// SampleRate, unless zero, is the percentage of this consumer's messages
	// that are delivered. The rest are finished unseen.
	SampleRate int
	Locality   Locality
}

// A Consumer takes messages from a channel and answers for them.
type Consumer struct {
	channel    *Channel
	peer       Peer
	address    string
	msgTimeout time.Duration
	sampleRate int
	locality   Locality
	client     bool // a connection, and not a pull or the broker itself

	// The channel's mu guards this group.
	holder             queue.Holder
	ready              int
	grant              []queue.Run // leased, but not yet handed to Deliver
	doubtful           bool        // some of the grant may no longer be leased
	grantLimit         int
	busy               bool // it has a grant, or is sending one
	asking             bool // it is in Deliver, and needs no waking
	left               bool
	inLine             bool
	prev, next         *Consumer
	finished, requeued uint64
	confirmed          map[uint64]bool // see finishedElsewhere

	delivered atomic.Uint64

	// Deliver owns this group.
	reader    *diskqueue.Reader
	sending   []queue.Run
	message   Message
	nextLimit int

	seqs []uint64 // Finish owns it
}

// Subscribe adds a consumer to a channel. Topic and channel are made if need be.
func (b *Broker) Subscribe(topic, channel string, o ConsumerOptions) (*Consumer, error) {
	return b.subscribe(topic, channel, o, true)
}

func (b *Broker) subscribe(topic, channel string, o ConsumerOptions, client bool) (k *Consumer, err error) {
	err = b.withTopic(topic, func(t *Topic) error {
		c, err := t.CreateChannel(channel)
		if err != nil {
			return err
		}
		return c.change(func(int64) error {
			if limit := b.opts.MaxChannelConsumers; client && limit > 0 && c.clients >= limit {
				return ConsumerLimitError{limit}
			}
			k = c.join(o, client)
			return nil
		})
	})
	return k, err
}

// join adds a consumer. The caller holds mu.
func (c *Channel) join(o ConsumerOptions, client bool) *Consumer {
	k := &Consumer{
		channel:    c,
		peer:       o.Peer,
		address:    o.RemoteAddress,
		msgTimeout: o.MsgTimeout,
		sampleRate: o.SampleRate,
		locality:   o.Locality,
		client:     client,
		grantLimit: firstGrant,
	}
	k.holder.ID = c.topic.broker.holderID.Add(1)
	if c.holders == nil {
		c.holders = make(map[uint64]*Consumer)
	}
	c.holders[k.holder.ID] = k
	c.present++
	if client {
		c.clients++
	}
	return k
}

// leave ends k's subscription. What it has been sent stays in flight. The
// caller holds mu.
func (c *Channel) leave(k *Consumer) {
	k.left = true
	k.holder.Leave()
	k.returnGrant()
	c.enlist(k)
	c.present--
	if k.client {
		c.clients--
	}
}

// returnGrant puts back what k has yet to collect. The caller holds mu.
func (k *Consumer) returnGrant() {
	k.channel.queue.Return(&k.holder, k.grant)
	k.grant = k.grant[:0]
}

// free returns how many more messages k may hold. The caller holds mu.
func (k *Consumer) free() int {
	if k.left || k.holder.Isolated() {
		return 0
	}
	return max(k.ready-k.holder.Held(), 0)
}

// timeout returns the time that k has to finish a message. The caller holds mu.
func (k *Consumer) timeout() time.Duration {
	c := k.channel
	switch opts := &c.topic.broker.opts; {
	case k.msgTimeout > 0:
		return k.msgTimeout
	case c.policy.MsgTimeout > 0:
		return min(c.policy.MsgTimeout, opts.MaxMsgTimeout)
	default:
		return opts.MsgTimeout
	}
}

// lock starts a change of k's own state; unlock ends it.
func (k *Consumer) lock() (now int64) {
	now = k.channel.now()
	k.channel.mu.Lock()
	return now
}

func (k *Consumer) unlock(now int64) {
	k.channel.enlist(k)
	k.channel.dispatch(now)
	k.channel.mu.Unlock()
}

// SetReady sets how many messages the consumer may have in flight.
func (k *Consumer) SetReady(n int) {
	defer k.unlock(k.lock())
	if n < k.ready && len(k.grant) > 0 {
		k.returnGrant()
	}
	k.ready = n
}

// Finish finishes messages, and appends to failed the indexes of those that
// the consumer does not hold. Only one goroutine at a time may call it.
func (k *Consumer) Finish(ids []protocol.ID, failed []int) []int {
	c := k.channel
	k.seqs = k.seqs[:0]
	for _, id := range ids {
		k.seqs = append(k.seqs, c.topic.seq(id))
	}
	before := len(failed)
	now := k.lock()
	failed = c.queue.Finish(&k.holder, k.seqs, failed)
	if len(k.grant) > 0 && len(ids) > 0 {
		k.answered(slices.Min(k.seqs), slices.Max(k.seqs))
	}
	k.finished += uint64(len(ids) - len(failed) + before)
	excusable := len(failed) > before && len(k.confirmed) > 0
	k.unlock(now)
	c.measure(k.seqs, failed[before:])
	if excusable {
		failed = failed[:before+len(k.excuse(failed[before:]))]
	}
	return failed
}

// measure records the latency of messages just finished, but for those at the
// sorted indexes in except.
func (c *Channel) measure(seqs []uint64, except []int) {
	if c.latency == nil {
		return
	}
	reader := c.topic.log.NewReader()
	defer reader.Release()
	now, wall := c.now(), c.topic.broker.wall()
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
	return k.requeue(k.channel.topic.seq(id), now, delay)
}

func (k *Consumer) requeue(seq uint64, now int64, delay time.Duration) bool {
	c := k.channel
	held := c.queue.Requeue(&k.holder, seq, now, int64(min(delay, c.topic.broker.opts.MaxReqTimeout)))
	if held {
		k.answered(seq, seq)
		k.requeued++
		c.requeued++
	}
	return held
}

// Touch restarts a message's timeout, and reports whether the consumer held it.
func (k *Consumer) Touch(id protocol.ID) bool {
	now := k.lock()
	defer k.unlock(now)
	return k.touch(k.channel.topic.seq(id), now)
}

func (k *Consumer) touch(seq uint64, now int64) bool {
	c := k.channel
	return c.queue.Touch(&k.holder, seq, now, int64(k.timeout()), int64(c.topic.broker.opts.MaxMsgTimeout))
}

// InFlight reports whether any consumer of k's channel holds the message.
func (k *Consumer) InFlight(id protocol.ID) bool {
	c := k.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	item, ok := c.queue.Lookup(c.topic.seq(id))
	return ok && item.State == queue.InFlight
}

// Close ends the subscription. The messages that the consumer holds wait out
// their timeouts, unless the channel's policy says otherwise. An ephemeral
// channel goes with its last consumer.
func (k *Consumer) Close() {
	c := k.channel
	now := k.lock()
	if !k.left {
		c.leave(k)
		if !k.client {
			c.pulledAt = now
		} else if c.policy.RequeueOnDisconnect && !c.topic.broker.stopping.Load() {
			c.queue.Release(&k.holder, now, false)
		}
	}
	last := c.ephemeral && c.clients == 0 && !c.closed
	k.unlock(now)
	if last {
		if err := c.deleteIfAbandoned(); err != nil {
			c.topic.broker.failed(err)
		}
	}
}

// Stopping says that the node is about to close its connections, which is no
// failure of the messages that they hold.
func (b *Broker) Stopping() { b.stopping.Store(true) }

// Counts returns the consumer's figures.
func (k *Consumer) Counts() ConsumerCounts {
	k.channel.mu.Lock()
	defer k.channel.mu.Unlock()
	return k.counts()
}

func (k *Consumer) counts() ConsumerCounts {
	return ConsumerCounts{
		Ready:     k.ready,
		InFlight:  k.holder.Held(),
		Delivered: k.delivered.Load(),
		Finished:  k.finished,
		Requeued:  k.requeued,
	}
}
