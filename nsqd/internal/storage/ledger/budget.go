package ledger

import (
	"container/heap"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// reserveShare sets the size of a Budget's reserve, as a fraction of Max.
const reserveShare = 8

// A Budget caps the entries of all the ledgers that share it. Dedup ids and
// tokens may each have Max, so that neither crowds the other out.
//
// At Max, the oldest ended token is forgotten for each new one, once its dedup
// window has passed. If nothing can be forgotten, a reserve serves the ledgers
// that have little, so that one topic cannot block the others.
type Budget struct {
	Max         int64
	ids, tokens atomic.Int64

	mu    sync.Mutex // taken before a ledger's mu
	queue forgetQueue
}

// hasRoom reports whether a ledger with own entries may add n, when all ledgers
// together have used. Alone it stops at Max. Beyond Max, it leaves the others
// 1/reserveShare of what it has.
func (b *Budget) hasRoom(own, n int, used int64) bool {
	return int64(own+n) <= b.Max+reserveShare*(b.Max-used-int64(n)+1)
}

// Full reports whether a ledger may be refused more dedup ids, and more tokens.
// Under a load that fills them, entries expire all the time, so it allows 1% for that.
func (b *Budget) Full(now int64) (ids, tokens bool) {
	brim := b.Max - b.Max/100
	b.mu.Lock()
	defer b.mu.Unlock()
	mayForget := len(b.queue) > 0 && b.queue[0].queued.from <= now-int64(time.Second)
	return b.ids.Load() >= brim, b.tokens.Load() >= brim && !mayForget
}

// Room returns ErrFull unless n more dedup ids fit.
func (l *Ledger) Room(n int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.cfg.Budget; !b.hasRoom(l.ids.len(), n, b.ids.Load()) {
		return fmt.Errorf("%w: a node remembers %d dedup ids, each for its topic's dedup_window", ErrFull, b.Max)
	}
	return nil
}

// MakeRoomForToken returns ErrFull unless one more token fits.
func (l *Ledger) MakeRoomForToken(now int64) error {
	b := l.cfg.Budget
	if b.tokens.Load() < b.Max {
		return nil
	}
	b.track(l)
	// Two for one, so that the reserve is paid back.
	if b.forgetOldest(now) {
		if b.tokens.Load() >= b.Max {
			b.forgetOldest(now)
		}
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !b.hasRoom(l.staged.len()+l.ended.len(), 1, b.tokens.Load()) {
		return fmt.Errorf("%w: a node remembers %d transaction tokens, and all are prepared or within their topic's dedup_window", ErrFull, b.Max)
	}
	return nil
}

// track brings a ledger's place in the queue up to date. It must be called when
// the ledger may be able to forget sooner than the queue says.
func (b *Budget) track(l *Ledger) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	b.queue.update(l)
}

// forgetOldest drops the ended token that has been past its dedup window for
// longest, and reports whether there was one.
func (b *Budget) forgetOldest(now int64) (forgot bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !forgot && len(b.queue) > 0 && b.queue[0].queued.from <= now {
		l := b.queue[0]
		l.mu.Lock()
		if n, ok := l.ended.oldest(); ok && l.forgettableFrom(n.entry) <= l.queued.from {
			l.forgetEarlyLocked(&l.ended, n)
			forgot = true
		}
		b.queue.update(l)
		l.mu.Unlock()
	}
	return forgot
}

func (l *Ledger) forgettableFrom(e entry) int64 {
	return e.time + min(int64(min(l.windows.Dedup, l.windows.Prepare)), math.MaxInt64-max(e.time, 0))
}

// A forgetQueue is a heap of the ledgers that have ended tokens.
type forgetQueue []*Ledger

// A queuePlace is guarded by the Budget's mu.
type queuePlace struct {
	listed bool
	index  int
	from   int64 // the ledger can forget nothing before this time
}

// update is called with the Budget's mu and the ledger's held.
func (q *forgetQueue) update(l *Ledger) {
	n, ok := l.ended.oldest()
	l.queued.from = l.forgettableFrom(n.entry)
	switch {
	case ok && l.queued.listed:
		heap.Fix(q, l.queued.index)
	case ok:
		heap.Push(q, l)
	case l.queued.listed:
		heap.Remove(q, l.queued.index)
	}
	l.queued.listed = ok
}

func (q *forgetQueue) Len() int           { return len(*q) }
func (q *forgetQueue) Less(i, j int) bool { return (*q)[i].queued.from < (*q)[j].queued.from }

func (q *forgetQueue) Swap(i, j int) {
	s := *q
	s[i], s[j] = s[j], s[i]
	s[i].queued.index, s[j].queued.index = i, j
}

func (q *forgetQueue) Push(x any) {
	l := x.(*Ledger)
	l.queued.index = len(*q)
	*q = append(*q, l)
}

func (q *forgetQueue) Pop() any {
	last := len(*q) - 1
	l := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return l
}
