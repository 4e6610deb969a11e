package delivery

import (
	"container/heap"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker/read"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// agingSpan is how many sequences are looked at under one hold of the channel's lock.
const agingSpan = 1 << 18

// Aging finds a channel's unfinished messages that have outlived max_age. It reads
// the tags of each once, when it has been stored for that long, since one that
// was delayed has longer. Its fields are guarded by the intake's walking.
type Aging struct {
	channel *Channel
	review  *review // nil without a max_age
}

// A review is what is known of the messages below checked, under one age and
// until the next seek.
type review struct {
	age        time.Duration
	generation uint64
	checked    uint64
	expired    seqset.Set // and not yet dropped
	reprieves  reprieves
}

// A reprieve is delayed messages, and when they expire.
type reprieve struct {
	until      int64
	first, end uint64
}

// reprieves is a heap, with the earliest first.
type reprieves []reprieve

func (h reprieves) Len() int           { return len(h) }
func (h reprieves) Less(i, j int) bool { return h[i].until < h[j].until }
func (h reprieves) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *reprieves) Push(r any)        { *h = append(*h, r.(reprieve)) }

func (h *reprieves) Pop() any {
	last := (*h)[len(*h)-1]
	if *h = (*h)[:len(*h)-1]; len(*h) == 0 {
		*h = nil
	}
	return last
}

// Review notes which messages have expired, and with drop drops them. It returns
// when the next one below e.Young will expire, or 0.
func (a *Aging) Review(e read.Expiry, drop bool) (next int64, err error) {
	c := a.channel
	c.Intake.walking.Lock()
	defer c.Intake.walking.Unlock()
	if e.Age == 0 {
		a.review = nil
		return 0, nil
	}
	c.mu.Lock()
	generation, end := c.queue.Generation(), min(e.Young, c.queue.Cursor())
	c.mu.Unlock()
	if r := a.review; r == nil || r.age != e.Age || r.generation != generation {
		a.review = &review{age: e.Age, generation: generation}
	}
	r := a.review
	for r.checked < end && err == nil {
		err = r.extend(c, e, min(end, r.checked+agingSpan))
	}
	for len(r.reprieves) > 0 && r.reprieves[0].until <= e.Now {
		over := heap.Pop(&r.reprieves).(reprieve)
		r.expired.Add(over.first, over.end)
	}
	if drop && r.expired.Len() > 0 {
		_ = c.update(func(now int64) { // a closed channel has nothing to drop
			n := 0
			for first, end := range r.expired.All() {
				n += c.queue.Drop(first, end)
			}
			c.countDropsLocked(n, now)
		})
		r.expired.Clear()
	}
	if len(r.reprieves) > 0 {
		next = r.reprieves[0].until
	}
	return next, err
}

// extend checks the messages up to end.
func (r *review) extend(c *Channel, e read.Expiry, end uint64) error {
	var aged seqset.Set
	c.AddNeeded(&aged, r.checked, end)
	for first, end := range walks(aged.All()) {
		err := c.source.Log.Walk(first, end, func(first, end uint64, m *meta.Meta) {
			if until := e.Reprieve(m); until != 0 {
				heap.Push(&r.reprieves, reprieve{until, first, end})
				r.expired.Add(r.checked, first)
				r.checked = end
			}
		})
		if err != nil {
			return c.describe(err)
		}
	}
	r.expired.Add(r.checked, end)
	r.checked = end
	return nil
}

// Overdue reports whether the channel may have messages that a Review has not
// dropped, though they are expired or are below young and unchecked.
func (a *Aging) Overdue(young uint64) bool {
	c := a.channel
	c.Intake.walking.Lock()
	defer c.Intake.walking.Unlock()
	var checked uint64
	if r := a.review; r != nil {
		checked = r.checked
		for first, end := range r.expired.All() {
			if c.CountNeeded(first, end) > 0 {
				return true
			}
		}
	}
	floor, _ := c.Span()
	return c.source.Log.Count(max(floor, checked), young) > 0
}
