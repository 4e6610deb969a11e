package broker

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

const (
	// sweepDelay spaces the sweeps of a busy topic.
	sweepDelay = time.Second
	// The active segment is sealed, to be freed or thinned, once the topic has
	// been quiet for quietAfter, if it has quietRollBytes or more.
	quietAfter     = 2 * time.Second
	quietRollBytes = 64 << 10
	// A topic is also swept after each floodBytes, and a segment that large is
	// sealed if its consumers keep up. The kernel then reuses the same few
	// pages of its cache, which costs far less than finding fresh ones.
	floodBytes = 16 << 20
	// A segment is rewritten once no more than one message in sparseRatio has
	// been needed for sparseFor: long enough for a consumer to pass through.
	sparseRatio = 8
	sparseFor   = 3 * time.Second
	// abandonedAfter is how long an ephemeral topic may go with no channel
	// and no publish.
	abandonedAfter = 10 * time.Minute
)

// sweep is the topic's upkeep: it finishes what has failed before, expires
// what is old, and frees what nobody needs. It asks for its own next run only
// if time alone will bring it work.
func (t *Topic) sweep() error {
	var abandoned bool
	err := t.administer(func() error {
		if err := t.withRoom(t.recoverLog); err != nil {
			return err
		}
		wall := t.broker.wall()
		errs := []error{t.settle(), t.applyPolicies(), t.release(arrivals), t.expire(wall), t.sweepLedger(wall)}
		if err := t.saveInventory(); err != nil {
			errs = append(errs, err)
		} else if t.stateStale {
			errs = append(errs, t.saveState())
		}
		abandoned = t.ephemeral && len(t.channels) == 0
		return errors.Join(append(errs, t.sweepSegments(wall))...)
	})
	if err != nil {
		return fmt.Errorf("topic %s: %w", t.name, err)
	}
	if abandoned {
		t.sweepJob.within(abandonedAfter)
		return t.deleteIfUnused(t.broker.sched.now() - int64(abandonedAfter))
	}
	return nil
}

// reached reports whether d has passed since a time on the clock that now was
// read from, and if not has the topic swept when it has. No time at all has
// always passed, even if that clock has stepped back.
func (t *Topic) reached(now, since int64, d time.Duration) bool {
	wait := later(since, d) - now
	if wait <= 0 || d == 0 {
		return true
	}
	t.sweepJob.within(time.Duration(wait))
	return false
}

func (t *Topic) sweepLedger(wall int64) error {
	if t.waiting {
		return t.checked(t.ledger.Checkpoint())
	}
	expired, next, err := t.ledger.Sweep(wall)
	if expired > 0 {
		t.countDrops(uint64(expired), "prepare_ttl")
	}
	if next != 0 {
		t.sweepJob.within(max(time.Duration(next-wall), sweepDelay))
	}
	return t.checked(err)
}

func (t *Topic) countDrops(n uint64, reason string) {
	t.mu.Lock()
	t.dropped += n
	t.mu.Unlock()
	t.logger.Warn("messages were dropped", "count", n, "reason", reason)
}

// expire drops the messages that have outlived max_age, or while the broker is
// waiting holds back the channels that have any. The caller holds admin.
func (t *Topic) expire(wall int64) error {
	if t.overdueBelow = 0; t.maxAge == 0 {
		return nil
	}
	young, err := t.log.SeqAt(wall - int64(t.maxAge) + 1)
	if err != nil {
		return err
	}
	if young < t.log.Next() {
		born, _ := t.recordTime(young) // if it can't be read, look again soon
		t.sweepJob.within(max(time.Duration(later(born, t.maxAge)-wall), sweepDelay))
	}
	if !t.waiting {
		t.dropBefore(young, "max_age")
		return nil
	}
	t.overdueBelow = young
	for _, c := range t.channels {
		err = errors.Join(err, c.updateHold(t.channelPolicy(c.name)))
	}
	return err
}

func (t *Topic) recordTime(seq uint64) (int64, error) {
	reader := t.log.NewReader()
	defer reader.Release()
	m, err := reader.Get(seq)
	if err != nil {
		return 0, err
	}
	return m.Time, nil
}

// dropBefore drops every unfinished message below end, from the topic's own
// backlog and from each channel, and returns the sum. The caller holds admin.
func (t *Topic) dropBefore(end uint64, reason string) int {
	total := int(t.voidBefore(end))
	if total > 0 {
		t.countDrops(uint64(total), reason)
		t.sweepJob.within(sweepDelay)
	}
	for _, c := range t.channels {
		_ = c.change(func(now int64) error { // a closed channel has nothing to drop
			n := c.queue.Drop(0, end)
			if c.behind {
				c.queue.Skip(end)
			}
			c.countDrops(n, now)
			total += n
			return nil
		})
	}
	return total
}

func (t *Topic) sweepSegments(wall int64) error {
	if err := t.rollIfDue(wall); err != nil {
		return err
	}
	var (
		unneeded, thin []diskqueue.Segment
		sparse         = make(map[uint64]int64)
		horizon        = t.horizon()
		now            = t.broker.sched.now()
	)
	for _, s := range t.log.Segments() {
		if !s.Sealed || s.End > horizon {
			break
		}
		switch needed := t.needed(s); {
		case needed*sparseRatio > s.Count || !t.reached(wall, s.Newest, t.retention()):
		case t.unneeded(s):
			unneeded = append(unneeded, s)
		default:
			sparse[s.First] = cmp.Or(t.sparse[s.First], now)
			if t.reached(now, sparse[s.First], sparseFor) {
				thin = append(thin, s)
			}
		}
	}
	t.sparse = sparse
	if err := t.remove(unneeded); err != nil || len(thin) == 0 {
		return err
	}
	// One at a time, so that the topic's other changes get their turn.
	t.sweepJob.within(sweepDelay / 10)
	return t.thin(thin[0], thin[0].End)
}

// retention is how long finished messages stay; an ephemeral topic keeps none.
func (t *Topic) retention() time.Duration {
	if t.ephemeral {
		return 0
	}
	return t.policy.Retention
}

// rollIfDue seals the active segment if it is old, or if the topic is quiet
// and that would let most of it go.
func (t *Topic) rollIfDue(wall int64) error {
	segments := t.log.Segments()
	if len(segments) == 0 {
		return nil
	}
	s := segments[len(segments)-1]
	if s.Sealed || s.Count == 0 {
		return nil
	}
	age := t.policy.SegmentAge
	if t.policy.MaxAge > 0 {
		age = min(age, max(t.policy.MaxAge, t.retention()))
	}
	t.mu.Lock()
	lastUsed := t.lastUsed
	t.mu.Unlock()
	if age > 0 && t.reached(wall, s.Oldest, age) ||
		s.Bytes >= floodBytes && t.retention() == 0 && len(t.channels) > 0 && !t.paused() && t.needed(s)*2 <= s.Count ||
		s.Bytes >= quietRollBytes && s.End <= t.horizon() && t.needed(s)*sparseRatio <= s.Count &&
			t.reached(t.broker.sched.now(), lastUsed, quietAfter) && t.reached(wall, s.Newest, t.retention()) {
		return t.roll()
	}
	return nil
}

// horizon returns the sequence below which the channels' queues say all there
// is to say about what is needed. The caller holds admin.
func (t *Topic) horizon() uint64 {
	if t.state.ProvisionalUntil != 0 {
		return 0
	}
	return t.takenIn()
}

// takenIn is horizon for the channels that the topic has now.
func (t *Topic) takenIn() uint64 {
	t.mu.Lock()
	horizon := t.state.Mark
	t.mu.Unlock()
	for _, c := range t.channels {
		c.mu.Lock()
		if c.behind {
			horizon = min(horizon, c.queue.Cursor())
		}
		c.mu.Unlock()
	}
	return horizon
}

// needed returns at least the number of a segment's messages that some channel
// has not finished, and zero only if there are none. The caller holds admin.
func (t *Topic) needed(s diskqueue.Segment) (n int) {
	for _, c := range t.channels {
		c.mu.Lock()
		n += c.queue.CountUnfinished(s.First, s.End) + c.queue.CountSpent(s.First, s.End)
		c.mu.Unlock()
	}
	return n
}

// thin rewrites a sealed segment without those of its messages below end that
// nobody needs. The caller holds admin.
func (t *Topic) thin(s diskqueue.Segment, end uint64) error {
	keep := t.neededIn(s)
	if from := min(end, t.horizon()); from < s.End {
		keep.Add(from, s.End)
	}
	return t.rewrite(s, keep)
}

// rewrite leaves in a sealed segment only keep, and what the ledger needs.
func (t *Topic) rewrite(s diskqueue.Segment, keep *seqset.Set) error {
	if err := t.persistAll(); err != nil {
		return err
	}
	if unsaved := t.ledger.Unsaved(); unsaved < s.End {
		keep.Add(unsaved, s.End)
	}
	if t.countHeld(keep, s) >= s.Count {
		return nil
	}
	t.forgetSavings(s)
	return t.checked(t.log.Rewrite(s.First, keep.Has))
}

// persistAll makes durable all that says a message is no longer needed.
func (t *Topic) persistAll() error {
	return errors.Join(t.checked(t.ledger.Checkpoint()), each(t.channels, (*Channel).persist))
}

// collectNeeded adds to set the messages of a segment that the channel needs.
func (c *Channel) collectNeeded(set *seqset.Set, s diskqueue.Segment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for first, end := range c.queue.Unfinished(s.First, s.End) {
		set.Add(first, end)
	}
	for first, end := range c.queue.Spent(s.First, s.End) {
		set.Add(first, end)
	}
}
