package ledger

import (
	"cmp"
	"math"
	"time"
)

// Windows says how long entries are kept. Only the ledger's owner knows them:
// its copies are told what to forget.
type Windows struct{ Dedup, Prepare time.Duration }

// Cutoffs has, for each table, the time before which entries are to be forgotten.
type Cutoffs struct{ IDs, Staged, Ended int64 }

// SetWindows changes how long entries are honoured, those already made included.
func (l *Ledger) SetWindows(w Windows) {
	l.mu.Lock()
	l.windows = w
	l.mu.Unlock()
	l.cfg.Budget.track(l)
}

// OnForget has f called whenever [Ledger.Untold] rises. It must not block.
func (l *Ledger) OnForget(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onForget = f
}

// Untold returns the cutoffs of the tokens that a lookup or the budget has
// forgotten, and no Expire has covered yet. Copies of the ledger still have those.
func (l *Ledger) Untold() Cutoffs {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Cutoffs{Staged: l.staged.untold, Ended: l.ended.untold}
}

// forgetEarlyLocked forgets an entry ahead of the Expire that tells the copies.
func (l *Ledger) forgetEarlyLocked(t *table, n node) {
	l.forgetLocked(t, n)
	t.untold = max(t.untold, n.time+1)
	l.onForget()
}

func (l *Ledger) forgetLocked(t *table, n node) {
	if t == &l.staged {
		l.expired += int(l.unstageLocked(n.key).count)
		return
	}
	t.remove(n.key)
	if l.forgets++; t == &l.ended {
		l.endedCutoff = n.time + 1
	}
}

// Due is Untold, and also covers all that has outlived its window. It is zero
// if there is nothing to forget.
func (l *Ledger) Due(now int64) Cutoffs {
	c := l.Untold()
	if next := l.NextExpiry(now); c == (Cutoffs{}) && (next == 0 || next > now) {
		return c
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	ids, tokens := now-int64(l.windows.Dedup)+1, now-int64(l.windows.Prepare)+1
	return Cutoffs{max(ids, 0), max(tokens, c.Staged), max(tokens, c.Ended)}
}

// NextExpiry returns when the next entry outlives its window, or 0 if there is none.
func (l *Ledger) NextExpiry(now int64) (next int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range [...]*table{&l.ids, &l.staged, &l.ended} {
		window := l.windows.Prepare
		if t == &l.ids {
			window = l.windows.Dedup
		}
		if n, ok := t.oldest(); ok {
			at := now + min(int64(window)-max(now-n.time, 0), int64(24*time.Hour))
			next = min(cmp.Or(next, at), at)
		}
	}
	return next
}

// Expire forgets entries, oldest first, up to the cutoffs.
func (l *Ledger) Expire(c Cutoffs) {
	for t, cutoff := range map[*table]int64{&l.ids: c.IDs, &l.staged: c.Staged, &l.ended: c.Ended} {
		for l.expireSome(t, cutoff) {
		}
	}
}

// expireSome is a turn of Expire in one table. It reports whether there may be more.
func (l *Ledger) expireSome(t *table, cutoff int64) (more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.untold <= cutoff {
		t.untold = 0
	}
	for range marksPerTurn {
		n, ok := t.oldest()
		if !ok {
			t.clear()
		}
		if !ok || n.time >= cutoff {
			return false
		}
		l.forgetLocked(t, n)
	}
	return true
}

// keptLocked returns cutoffs that cover all the dedup ids and ended tokens that
// have been forgotten, and no other.
func (l *Ledger) keptLocked() Cutoffs {
	oldest := func(t *table) int64 {
		if n, ok := t.oldest(); ok {
			return n.time
		}
		return math.MaxInt64
	}
	return Cutoffs{IDs: oldest(&l.ids), Ended: oldest(&l.ended)}
}

// TakeExpired returns how many staged messages have expired since the last call.
func (l *Ledger) TakeExpired() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, l.expired = l.expired, 0
	return n
}
