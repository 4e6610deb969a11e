// Package delivery runs one channel: it takes messages in from the topic's log,
// shares them among consumers, hears their answers, and saves its progress as
// ops. The live queue is here; the store has only its journal.
//
// A node may have a channel in several volumes. A [Group] joins those parts, and
// clients subscribe to that.
//
// It never sees its topic's locks, and calls nothing above it: it only sets
// timers, and wakes peers.
//
// Invariants:
//   - The intake's cursor is at most the topic's release mark.
//   - The journal names the bind under which all past its cursor is taken in,
//     so a start that repeats the intake gets the same messages.
//   - Channel.mu is never held over I/O. Intake.walking and then Journal.saving
//     may be held when it is taken, or Group.mu and then Subscription.mu. No
//     goroutine holds that of two parts.
package delivery

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/latency"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// rateBurst is how much of a rate limit's allowance may be saved up.
	rateBurst = 50 * time.Millisecond
	// dropLogEvery spaces a channel's log lines about dropped messages.
	dropLogEvery = 10 * time.Second
)

// A Source is what the channels of one topic share.
type Source struct {
	Lane   volume.Lane
	Log    read.Log
	Limits *broker.Limits
	Jobs   *job.Scheduler
	Logger *slog.Logger
	// FirstNew is the first sequence stored since the topic was opened.
	FirstNew uint64
	// Sweep is asked for within SweepDelay of any progress.
	Sweep      *job.Job
	SweepDelay time.Duration
	// Expiry says which messages have outlived max_age.
	Expiry func() (read.Expiry, error)

	rank atomic.Int32
}

// A Channel is one reader of a topic's log, shared by its consumers.
type Channel struct {
	Intake  Intake
	Journal Journal
	Aging   Aging

	source    *Source
	name      string
	ephemeral bool
	latency   *latency.Window // nil unless measured
	keys      keyReader
	wakeJob   job.Job
	// deliveries counts by the consumer's locality.
	deliveries [localities]atomic.Uint64
	group      atomic.Pointer[Group] // nil before it joins one, and once it is closed
	need       atomic.Int32          // changed under mu

	// mu guards the rest, and what Intake, Journal and Consumer say that it does.
	mu          sync.Mutex
	queue       *queue.Queue
	policy      policy.Channel
	dyingJob    *job.Job // asked for while messages have no attempt left
	closed      bool
	held        bool  // nothing is delivered until the policy is known to be current
	suspended   int   // loans under way, during which nothing is delivered
	stalled     int64 // nothing is delivered before this time, after a failed read
	limiter     *rate.Limiter
	consumers   consumers
	siblings    bool // its group has other parts
	surrendered bool // nothing more is delivered
	counts      counts
}

// counts are a channel's figures since the start.
type counts struct {
	messages, finished, requeued, timedOut, dead, dropped, damaged uint64

	unloggedDrops uint64
	dropsLoggedAt int64

	finishedAt          int64 // or when the channel was opened
	oldest, oldestReady dated // as stats last found them
	refusal             refusal
}

// New returns a channel that starts at a sequence. It exists on disk once its
// journal has been synced.
func New(source *Source, name string, start uint64, filter Filter) *Channel {
	c := &Channel{source: source, name: name, ephemeral: protocol.IsEphemeral(name), queue: queue.New(start)}
	c.consumers.lastID = rand.Uint64() >> 1 // so that no receipt outlives its channel
	c.counts.finishedAt = c.now()
	if window := source.Limits.LatencyWindow; window > 0 {
		c.latency = latency.NewWindow(window)
	}
	c.Intake.init(c, filter)
	c.Journal.init(c)
	c.Aging.channel = c
	c.keys.init(c)
	c.wakeJob.Init(source.Jobs, c.wake)
	return c
}

// Name returns the channel's name.
func (c *Channel) Name() string { return c.name }

// Ephemeral reports whether the channel goes with its last consumer.
func (c *Channel) Ephemeral() bool { return c.ephemeral }

// Log returns the messages of the channel's topic.
func (c *Channel) Log() read.Log { return c.source.Log }

func (c *Channel) now() int64 { return c.source.Jobs.Now() }

func (c *Channel) describe(err error) error {
	return fmt.Errorf("channel %s of topic %s: %w", c.name, c.source.Lane.Topic().Name(), err)
}

// change runs f on an open channel under its lock, and then delivers whatever
// has become possible.
func (c *Channel) change(f func(now int64) error) (err error) {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return broker.ErrClosed
	}
	for _, h := range c.queue.Watch(func() { err = f(now) }) {
		if k := c.consumers.byID[h.ID]; k != nil {
			k.doubtful = true
			c.consumers.review(k)
		}
	}
	c.dispatchLocked(now)
	return err
}

// update is change for what cannot fail.
func (c *Channel) update(f func(now int64)) error {
	return c.change(func(now int64) error {
		f(now)
		return nil
	})
}

// SetPolicy puts all of p in force but its bind and its moves. With held,
// nothing is delivered.
func (c *Channel) SetPolicy(p policy.Channel, held bool) error {
	rules := queue.Rules{
		Fair:        p.Fair,
		MaxAttempts: p.MaxAttempts,
		Backoff:     int64(p.RetryBackoff),
		MaxBackoff:  int64(c.source.Limits.MaxReqTimeout),
		AtMostOnce:  p.Delivery == policy.AtMostOnce,
	}
	switch p.Order {
	case policy.OrderStrict:
		rules.Order = queue.Strict
	case policy.OrderKey:
		rules.Order = queue.ByKey
	}
	return c.update(func(int64) {
		if p.Rate != c.policy.Rate {
			c.limiter = c.group.Load().limiterFor(p.Rate)
		}
		c.policy, c.held = p, held
		c.queue.SetRules(rules)
		c.wakeSiblingsLocked() // its rank may have changed
	})
}

// SetPaused stops or resumes deliveries.
func (c *Channel) SetPaused(paused bool) error {
	return c.update(func(int64) { c.queue.SetPaused(paused) })
}

// Paused reports what SetPaused has set, whatever the policy says.
func (c *Channel) Paused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queue.Paused()
}

// Empty drops every unfinished message within a bound, those in flight and deferred
// too, and returns how many there were.
func (c *Channel) Empty(within broker.Bound) (dropped int64, err error) {
	err = c.update(func(int64) {
		end := min(c.source.Log.EndOf(within), c.source.Lane.Topic().Mark())
		dropped = int64(c.source.Log.Count(c.queue.Cursor(), end)) + int64(c.queue.Drop(0, end))
		c.queue.Skip(end)
		c.Journal.stale = true
	})
	return dropped, err
}

// DropBefore drops the unfinished messages below end, which is at most the
// release mark, and returns how many there were.
func (c *Channel) DropBefore(end uint64) (n int) {
	_ = c.update(func(now int64) { // a closed channel has nothing to drop
		n = c.queue.Drop(0, end)
		c.queue.Skip(end)
		c.countDropsLocked(n, now)
	})
	return n
}

// lose gives up on a message that the log no longer holds. The log has said why.
func (c *Channel) lose(seq uint64) {
	// A closed channel finds out at its next start.
	_ = c.update(func(int64) { c.counts.damaged += uint64(c.queue.Drop(seq, seq+1)) })
}

func (c *Channel) countDropsLocked(n int, now int64) {
	counts := &c.counts
	counts.dropped += uint64(n)
	if counts.unloggedDrops += uint64(n); counts.unloggedDrops == 0 {
		return
	}
	if next := job.Later(counts.dropsLoggedAt, dropLogEvery); now < next {
		c.wakeJob.By(next)
		return
	}
	c.source.Logger.Warn("unfinished messages were dropped", "channel", c.name, "count", counts.unloggedDrops)
	counts.unloggedDrops, counts.dropsLoggedAt = 0, now
}

// Span returns the oldest unfinished sequence, and the next to be taken in.
func (c *Channel) Span() (floor, cursor uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queue.Floor(), c.queue.Cursor()
}

// Unfinished reports whether the channel has yet to finish a message.
func (c *Channel) Unfinished(seq uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.queue.Lookup(seq)
	return ok
}

// Outstanding returns how many messages the channel has yet to finish, or to take in.
func (c *Channel) Outstanding() int64 {
	s, cursor, _ := c.countAll(nil, false)
	return s.Depth + s.InFlight + s.Deferred + c.notTakenIn(cursor)
}

// OutstandingIn is Outstanding for the sequences in [first, end).
func (c *Channel) OutstandingIn(first, end uint64) int64 {
	if end = min(end, c.source.Lane.Topic().Mark()); first >= end {
		return 0
	}
	c.mu.Lock()
	taken, cursor := c.queue.CountUnfinished(first, end), c.queue.Cursor()
	c.mu.Unlock()
	return int64(taken) + int64(c.source.Log.Count(max(first, cursor), end))
}

// CountNeeded returns how many messages in [first, end) the channel has taken
// in and may yet read.
func (c *Channel) CountNeeded(first, end uint64) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queue.CountUnfinished(first, end) + c.queue.CountSpent(first, end)
}

// AddNeeded adds to set the messages that CountNeeded counts.
func (c *Channel) AddNeeded(set *seqset.Set, first, end uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addNeededLocked(set, first, end)
}

func (c *Channel) addNeededLocked(set *seqset.Set, first, end uint64) {
	for first, end := range c.queue.Unfinished(first, end) {
		set.Add(first, end)
	}
	for first, end := range c.queue.Spent(first, end) {
		set.Add(first, end)
	}
}

// Closed reports whether the channel takes no more consumers.
func (c *Channel) Closed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

// SetGranting stops or resumes deliveries, for a part that is leaving the node.
// Answers are still heard.
func (c *Channel) SetGranting(on bool) {
	_ = c.update(func(int64) { c.surrendered = !on }) // a closed channel grants nothing
}

// InFlight returns how many messages have been delivered, and not yet answered.
func (c *Channel) InFlight() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int64(c.queue.Counts().InFlight)
}

// Refund takes back all that is in flight, which spends no attempt.
func (c *Channel) Refund() {
	_ = c.update(func(now int64) { // a closed channel has been saved, or deleted
		for _, k := range c.consumers.byID {
			c.queue.Release(&k.holder, now, true)
		}
	})
}

// Close ends deliveries and timers, and takes the channel out of its group. The
// journal can still be synced.
func (c *Channel) Close() {
	c.mu.Lock()
	c.closed = true
	for _, j := range []*job.Job{&c.wakeJob, &c.Intake.job, &c.Journal.job, &c.keys.job} {
		j.End()
	}
	for _, k := range c.consumers.byID {
		if k.kind == internal && !k.left {
			k.leaveLocked()
		}
	}
	c.mu.Unlock()
	if g := c.group.Swap(nil); g != nil {
		g.remove(c)
	}
}
