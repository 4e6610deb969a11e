package delivery

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/broker/queue"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/policy"
)

// A Filter says which of a topic's messages a channel takes in.
type Filter struct {
	// Bind has globs for keys. Without any, all messages match.
	Bind []string `json:"bind,omitempty"`
	// Held takes nothing in for now, as Bind may be out of date.
	Held bool `json:"held,omitempty"`
}

// Equal reports whether f and g are the same.
func (f Filter) Equal(g Filter) bool { return f.Held == g.Held && slices.Equal(f.Bind, g.Bind) }

// passes reports whether a record with the tags m, which may be nil, is for a
// channel of the given name.
func (f *Filter) passes(channel string, m *meta.Meta) bool {
	switch {
	case m != nil && len(m.To) > 0:
		return slices.Contains(m.To, channel)
	case len(f.Bind) == 0:
		return true
	case m == nil:
		return false
	}
	for _, key := range m.Keys {
		for _, glob := range f.Bind {
			if policy.Match(glob, key) {
				return true
			}
		}
	}
	return false
}

// An Intake brings a topic's released messages into a channel's queue. It is
// offered new ones, and whenever it has missed any, reads them from the log.
type Intake struct {
	channel *Channel
	job     job.Job
	// walking is held by whoever reads the log, or changes the filter.
	walking job.Mutex
	filter  atomic.Pointer[Filter] // replaced under the channel's mu
	// born is the release mark when the channel was made or opened. It has not
	// missed the expired messages below that.
	born    uint64
	stopped bool // offers are refused; guarded by the channel's mu
}

func (in *Intake) init(c *Channel, filter Filter) {
	in.channel, in.born = c, c.source.Lane.Topic().Mark()
	in.filter.Store(&filter)
	in.job.Init(c.source.Jobs, func() error { return in.CatchUp(Arrivals) })
}

// Filter returns the filter in force.
func (in *Intake) Filter() Filter { return *in.filter.Load() }

// Wants reports whether a record with the tags m, which may be nil, is for the
// channel. It takes no lock.
func (in *Intake) Wants(m *meta.Meta) bool { return in.filter.Load().passes(in.channel.name, m) }

// A Record is consecutive messages that share their tags.
type Record struct {
	Count int
	Meta  *meta.Meta // nil for none
}

// An Offer is messages that have just been released.
type Offer struct {
	// The log holds nothing from After up to First.
	After, First uint64
	Records      []Record
}

// Take takes in an offer, if it follows what the channel has.
func (in *Intake) Take(o *Offer, now int64) {
	c := in.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	if in.filter.Load().Held {
		return
	}
	if in.stopped || c.queue.Cursor() < o.After {
		in.job.By(now)
		return
	}
	first := o.First
	for _, r := range o.Records {
		end := first + uint64(r.Count)
		c.counts.messages += in.addLocked(c.queue, first, end, r.Meta)
		first = end
	}
	c.dispatchLocked(now)
}

// addLocked moves q's cursor over messages that share the tags m, which may be
// nil, and returns how many were for this channel.
func (in *Intake) addLocked(q *queue.Queue, first, end uint64, m *meta.Meta) uint64 {
	c := in.channel
	if first = max(first, q.Cursor()); first >= end {
		return 0
	}
	wanted := in.Wants(m)
	c.Journal.stale = c.Journal.stale || m != nil || !wanted
	if !wanted {
		q.Skip(end)
		return 0
	}
	kept := end
	if c.ephemeral && (m == nil || m.Due == 0) {
		kept = min(end, first+uint64(in.ephemeralRoomLocked(q)))
		c.counts.dropped += end - kept
	}
	if m == nil {
		q.Add(first, kept)
	} else {
		q.AddWith(first, kept, queue.Tags{Due: m.Due, Attempts: m.Attempts, Priority: m.Priority})
	}
	if c.policy.Order == policy.OrderKey || c.policy.Fair {
		q.SetKey(first, kept, keyOf(m))
	}
	q.Skip(end)
	return end - first
}

// ephemeralRoomLocked returns how many more messages an ephemeral channel takes:
// those that may wait, and those that its consumers have slots for.
func (in *Intake) ephemeralRoomLocked(q *queue.Queue) int {
	c := in.channel
	room := c.source.Limits.MemQueueSize - q.Counts().Ready
	if q == c.queue && !c.pausedLocked() {
		for _, k := range c.consumers.byID {
			room += k.freeLocked()
		}
	}
	return max(room, 0)
}

// A Reason says why a channel reads the log.
type Reason int

// The reasons.
const (
	Arrivals Reason = iota // the messages are new to it
	Restart                // it may have had them before the start
	replay                 // a seek takes them in again, and their attempts restart
)

// CatchUp takes in the log from the cursor to the release mark, unless the
// filter is held. If it fails, the channel tries again by itself.
func (in *Intake) CatchUp(why Reason) error {
	in.walking.Lock()
	defer in.walking.Unlock()
	return in.catchUpLocked(why)
}

func (in *Intake) catchUpLocked(why Reason) error {
	c := in.channel
	_, cursor := c.Span()
	mark := c.source.Lane.Topic().Mark()
	if cursor >= mark || in.Filter().Held {
		return nil
	}
	if err := in.walk(c.queue, cursor, mark, why); err != nil {
		in.job.Within(job.RetryDelay)
		return c.describe(err)
	}
	return c.update(func(int64) {})
}

// walk adds [from, to) to q, and locks the channel only for one record at a time.
func (in *Intake) walk(q *queue.Queue, from, to uint64, why Reason) error {
	c := in.channel
	expiry, err := c.source.Expiry()
	if err != nil {
		return err
	}
	err = c.source.Log.Walk(from, to, func(first, end uint64, m *meta.Meta) {
		// After a restart it is for Aging to drop and count them, as it would have.
		if first < expiry.Young && why != Restart && expiry.Reprieve(m) == 0 {
			first = in.skipExpired(q, first, min(end, expiry.Young), why == Arrivals && in.Wants(m))
		}
		if m != nil && why == replay {
			m.Attempts = 0
		}
		if m != nil && m.Due != 0 && m.Due <= c.now() {
			m.Due = 0
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if n := in.addLocked(q, first, end, m); why == Arrivals {
			c.counts.messages += n
		}
		if m != nil && q == c.queue {
			// A delta is made under the lock, so none may have all of a long backlog.
			c.Journal.job.Within(saveDelay)
		}
	})
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		q.Skip(to)
	}
	return err
}

// skipExpired moves q's cursor over [first, end), which with count are drops, and returns end.
func (in *Intake) skipExpired(q *queue.Queue, first, end uint64, count bool) uint64 {
	c := in.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	if first = max(first, q.Cursor(), in.born); count && first < end {
		c.countDropsLocked(int(end-first), c.now())
	}
	q.Skip(end)
	c.Journal.stale = true
	return end
}

// whileStopped runs f while nothing else is taken in. The caller must then catch up.
func (in *Intake) whileStopped(f func() error) error {
	in.walking.Lock()
	defer in.walking.Unlock()
	setStopped := func(stopped bool) {
		in.channel.mu.Lock()
		defer in.channel.mu.Unlock()
		in.stopped = stopped
	}
	setStopped(true)
	defer setStopped(false)
	return f()
}

// SetFilter changes what the channel takes in, from the next message to be
// released, or if the old filter was held, from the first that it held back.
// It passes the change itself to guard, and reads any backlog outside of that.
func (in *Intake) SetFilter(filter Filter, guard func(change func() error) error) error {
	c, old := in.channel, in.Filter()
	if old.Equal(filter) {
		return nil
	}
	set := func(filter Filter) {
		c.mu.Lock()
		defer c.mu.Unlock()
		in.filter.Store(&filter)
		c.Journal.rewrite = true
	}
	change := func() error {
		if err := in.catchUpLocked(Arrivals); err != nil {
			return err
		}
		set(filter)
		err := c.Journal.Save()
		if err != nil {
			set(old)
		}
		return err
	}
	if err := in.CatchUp(Arrivals); err != nil {
		return err
	}
	err := guard(func() error { return in.whileStopped(change) })
	return errors.Join(err, in.CatchUp(Arrivals))
}

// Seek makes the channel go on from a sequence, as if it had finished all
// before that and nothing after. It returns the oldest unfinished sequence as
// it was. The log is read first, so a failed read changes nothing.
func (in *Intake) Seek(seq uint64) (previous uint64, err error) {
	c := in.channel
	err = in.whileStopped(func() error {
		next := queue.New(seq)
		if err := in.walk(next, seq, c.source.Lane.Topic().Mark(), replay); err != nil {
			return err
		}
		return c.update(func(int64) {
			previous = c.queue.Floor()
			c.queue.Reset(next)
			c.Journal.rewrite = true
		})
	})
	return previous, errors.Join(err, in.CatchUp(Arrivals))
}
