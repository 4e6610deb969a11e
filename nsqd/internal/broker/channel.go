package broker

import (
	"errors"
	"hash/maphash"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/nsqd/internal/broker/latency"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// rateBurst is how much of a rate limit's allowance may be saved up.
const rateBurst = 50 * time.Millisecond

// A Channel is one reader of a topic's log, shared by its consumers.
type Channel struct {
	topic     *Topic
	name      string
	ephemeral bool
	latency   *latency.Window // nil unless measured

	wakeJob, saveJob, syncJob, choreJob job
	// cleanupJob alone runs after the channel is shut.
	cleanupJob job
	// deliveries counts by the consumer's locality.
	deliveries [localities]atomic.Uint64

	// moving lets one redrive or handover at a time take from the channel.
	moving sync.Mutex

	// saving orders the journal's writes, and guards the next group.
	saving        sync.Mutex
	journal       *journal.File // nil if nothing is kept
	journalClosed bool

	// mu guards the rest.
	mu     sync.Mutex
	queue  *queue.Queue
	policy policy.Channel
	// bind is the one that the journal names. It changes under the topic's mu
	// too, so either lock is enough to read it.
	bind      []string
	hold      hold
	behind    bool // the intake cursor has yet to reach the release mark
	stale     bool // the intake has done what a start should not have to repeat
	rewrite   bool // the journal needs a snapshot
	closed    bool
	suspended int   // moves under way, during which nothing is delivered
	stalled   int64 // nothing is delivered before this time, after a failed read
	limiter   *rate.Limiter
	lines     [localities]line
	// holders has the consumers that are here, and those that have left with
	// messages in flight.
	holders        map[uint64]*Consumer
	present        int // of the holders
	clients        int // of those present, the connections
	forwarder      *Consumer
	pulledAt       int64
	oldestSeq      uint64 // with oldestTime, the last message that stats looked up
	oldestTime     int64
	unloggedDrops  uint64
	dropsLoggedAt  int64
	messages, dead uint64

	requeued, timedOut, dropped, damaged uint64
}

// newChannel returns a channel that has yet to adopt a queue.
func (t *Topic) newChannel(name string) *Channel {
	c := &Channel{topic: t, name: name, ephemeral: protocol.IsEphemeral(name), behind: true}
	if !c.ephemeral && !t.ephemeral {
		c.journal = journal.New(t.fs, c.journalPath(), journal.Channel)
	}
	if window := t.broker.opts.LatencyWindow; window > 0 {
		c.latency = latency.NewWindow(window)
	}
	sched := &t.broker.sched
	c.wakeJob.init(sched, c.wake)
	c.saveJob.init(sched, c.save)
	c.syncJob.init(sched, c.syncInBackground)
	c.choreJob.init(sched, c.doChores)
	c.cleanupJob.init(sched, c.removeDeadTopic)
	return c
}

func (c *Channel) adopt(q *queue.Queue, bind []string) { c.queue, c.bind = q, bind }

func (c *Channel) journalPath() string {
	return filepath.Join(c.topic.dir, channelFiles.file(c.name))
}

func (c *Channel) now() int64 { return c.topic.broker.sched.now() }

func (c *Channel) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

// change runs f on an open channel under its lock, and then delivers whatever
// has become possible.
func (c *Channel) change(f func(now int64) error) (err error) {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return ErrClosed
	}
	for _, h := range c.queue.Watch(func() { err = f(now) }) {
		if k := c.holders[h.ID]; k != nil {
			k.doubtful = true
			c.enlist(k)
		}
	}
	c.dispatch(now)
	return err
}

// setPolicy puts p in force. The caller holds the topic's admin.
func (c *Channel) setPolicy(p policy.Channel) error {
	err := c.rebind(p.Bind)
	return errors.Join(err, c.change(func(now int64) error {
		if p.Rate != c.policy.Rate {
			c.limiter = nil
			if p.Rate > 0 {
				burst := min(math.Ceil(p.Rate*rateBurst.Seconds()), math.MaxInt32)
				c.limiter = rate.NewLimiter(rate.Limit(p.Rate), int(burst))
			}
		}
		if p.Ignored != "" && p.Ignored != c.policy.Ignored {
			c.topic.logger.Warn("a policy names an ephemeral topic, which would lose this channel's messages: the field is ignored",
				"channel", c.name, "field", p.Ignored)
		}
		c.policy = p
		rules := queue.Rules{
			MaxAttempts: p.MaxAttempts,
			Backoff:     int64(p.RetryBackoff),
			MaxBackoff:  int64(c.topic.broker.opts.MaxReqTimeout),
			AtMostOnce:  p.Delivery == policy.AtMostOnce,
		}
		switch p.Order {
		case policy.OrderStrict:
			rules.Order = queue.Strict
		case policy.OrderKey:
			rules.Order, rules.KeyOf = queue.ByKey, c.keyOf
		}
		c.queue.SetRules(rules)
		c.setForwarding(p.ForwardTo != "")
		return nil
	}))
}

// rebind changes what the channel takes in, from the next message. A start
// repeats the intake since the journal's last frame, so the journal must name
// the bind that was used: publishes wait while it is rewritten.
func (c *Channel) rebind(bind []string) error {
	t := c.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	old := c.bind
	if slices.Equal(old, bind) {
		return nil
	}
	set := func(bind []string) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bind, c.rewrite = bind, true
	}
	set(bind)
	err := c.save()
	if err != nil {
		set(old)
	}
	return err
}

var keySeed = maphash.MakeSeed()

// keyOf tells the queue a message's first key. It runs under mu.
func (c *Channel) keyOf(seq uint64) (key uint64, keyed bool, err error) {
	m, err := c.topic.tags(seq)
	switch {
	case errors.Is(err, diskqueue.ErrMissing):
		return 0, false, nil
	case err != nil:
		c.stall(err)
		return 0, false, err
	case len(m.Keys) == 0:
		return 0, false, nil
	}
	return maphash.String(keySeed, m.Keys[0]), true, nil
}

// unfinished reports whether the channel has yet to finish a message.
func (c *Channel) unfinished(seq uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.queue.Lookup(seq)
	return ok
}

// shut ends deliveries and timers, and evicts the consumers.
func (c *Channel) shut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, j := range []*job{&c.wakeJob, &c.saveJob, &c.syncJob, &c.choreJob} {
		j.end()
	}
	c.scheduleDeadTopicRemoval()
	for _, k := range c.holders {
		if !k.left {
			c.leave(k)
			k.peer.Evict()
		}
	}
}

// destroy shuts the channel and removes its journal.
func (c *Channel) destroy() error {
	c.shut()
	err := c.removeJournal()
	if err != nil {
		_ = c.closeJournal() // the failure has closed its file
	}
	return err
}

// removeJournal ends the channel's life on disk. If it fails, the journal may
// be written again.
func (c *Channel) removeJournal() error {
	c.saving.Lock()
	defer c.saving.Unlock()
	if c.journal != nil {
		if err := c.journal.Remove(); err != nil {
			return err
		}
	}
	c.journalClosed = true
	return nil
}

// deleteIfAbandoned deletes an ephemeral channel that nobody is consuming.
func (c *Channel) deleteIfAbandoned() error {
	err := c.topic.deleteChannelIf(c.name, func(found *Channel) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if found != c || c.clients > 0 {
			return false
		}
		if c.pulledAt != 0 {
			// Those who pull come and go, so they are given time to be back.
			now := c.now()
			if c.queue.Counts().InFlight > 0 || c.pulling() {
				c.pulledAt = now
			}
			if back := later(c.pulledAt, pullGrace); now < back {
				c.choreJob.by(back)
				return false
			}
		}
		c.closed = true // so that nobody subscribes before it is shut
		return true
	})
	if errors.Is(err, ErrChannelNotFound) || errors.Is(err, ErrClosed) {
		return nil
	}
	return err
}

// pulling reports whether a pull is waiting. The caller holds mu.
func (c *Channel) pulling() bool {
	others := c.clients
	if c.forwarder != nil {
		others++
	}
	return c.present > others
}

// doChores is the channel's work that reads or writes other topics.
func (c *Channel) doChores() error {
	err := errors.Join(c.bury(), c.forward())
	c.mu.Lock()
	pulled := c.pulledAt != 0
	c.logDrops(c.now())
	c.mu.Unlock()
	if c.ephemeral && pulled {
		err = errors.Join(err, c.deleteIfAbandoned())
	}
	return err
}

// dropLogEvery spaces a channel's log lines about dropped messages.
const dropLogEvery = 10 * time.Second

// countDrops accounts for messages that a policy has dropped. The caller
// holds mu.
func (c *Channel) countDrops(n int, now int64) {
	c.dropped += uint64(n)
	c.unloggedDrops += uint64(n)
	c.logDrops(now)
}

func (c *Channel) logDrops(now int64) {
	if c.unloggedDrops == 0 {
		return
	}
	if next := later(c.dropsLoggedAt, dropLogEvery); now < next {
		c.choreJob.by(next)
		return
	}
	c.topic.logger.Warn("unfinished messages were dropped", "channel", c.name, "count", c.unloggedDrops)
	c.unloggedDrops, c.dropsLoggedAt = 0, now
}
