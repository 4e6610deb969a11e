package ledger

import (
	"iter"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// Checkpoint saves every mark made so far, so that its record may be freed
// and need not be read at the next start.
func (l *Ledger) Checkpoint() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	return l.checkpointLocked()
}

func (l *Ledger) checkpointLocked() error {
	l.mu.Lock()
	fresh, unneeded, noted, round := l.unsaved, l.unneeded, l.noted, l.round
	forgets, kept := l.forgets, l.keptLocked()
	l.unneeded, l.round = seqset.Set{}, round+1
	l.mu.Unlock()
	l.releasing.Union(&unneeded)
	unchanged := len(fresh) == 0 && l.releasing.Len() == 0 && noted == l.saved && forgets == l.savedForgets
	if l.closed || unchanged && !l.damaged && !l.rewrite {
		return nil
	}
	l.cfg.Budget.track(l)
	if err := l.cfg.Log.Sync(); err != nil {
		return err
	}

	released := l.releasing.Clone()
	for _, c := range fresh {
		released.Add(c.prepare.first, c.prepare.end())
	}
	var err error
	if l.rewrite || l.journal.NeedsReplace() {
		released.Union(&l.released)
		err = l.journal.Replace(l.snapshot(round, released, noted))
	} else {
		err = l.appendDelta(fresh, kept, released, noted)
	}
	if err != nil {
		return err
	}
	l.released.Union(released)
	l.releasing.Clear()
	l.saved, l.savedForgets, l.damaged, l.rewrite = noted, forgets, false, false

	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsaved = l.unsaved[len(fresh):]
	if len(l.unsaved) <= marksPerTurn {
		l.unsaved = append([]change(nil), l.unsaved...) // so that the saved ones can be collected
	}
	return nil
}

// appendDelta writes one frame, so that an outcome and the release of its
// prepare are saved together or not at all.
func (l *Ledger) appendDelta(fresh []change, kept Cutoffs, released *seqset.Set, saved uint64) error {
	marks := make([]mark, len(fresh), len(fresh)+1)
	for i, c := range fresh {
		marks[i] = c.mark
	}
	f := frame{l.cfg.Log.IDBase(), saved, slices.AppendSeq(append(marks, savedExpiry(kept)), l.releaseMarks(released))}
	if err := l.journal.Append(f.encode()); err != nil {
		return err
	}
	return l.journal.Sync()
}

func (l *Ledger) releaseMarks(released *seqset.Set) iter.Seq[mark] {
	return func(yield func(mark) bool) {
		stage := l.stageKey()
		for first, end := range released.All() {
			if !yield(savedRelease(stage, first, end)) {
				return
			}
		}
	}
}

// snapshot yields the frames of a whole journal: the dedup ids and ended tokens
// made up to a round, in the order of their arrival, and then the releases.
// Later entries are left out, as their records may not be durable.
func (l *Ledger) snapshot(round uint32, released *seqset.Set, saved uint64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		f := frame{log: l.cfg.Log.IDBase()}
		for _, k := range []kind{dedupMark, commitMark} {
			l.mu.Lock()
			l.tableOf(k).startScan()
			l.mu.Unlock()
			for more := true; more; {
				if f.marks, more = l.scanSome(f.marks[:0], k, round); len(f.marks) > 0 && !yield(f.encode()) {
					return
				}
			}
		}
		f.saved, f.marks = saved, slices.Collect(l.releaseMarks(released))
		yield(f.encode())
	}
}

func (l *Ledger) scanSome(marks []mark, k kind, round uint32) (_ []mark, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range marksPerTurn {
		switch n, ok := l.tableOf(k).scan(); {
		case !ok || n.round > round:
			return marks, false
		case n.count == 0:
			marks = append(marks, mark{abortMark, n.key, n.entry})
		default:
			marks = append(marks, mark{k, n.key, n.entry})
		}
	}
	return marks, true
}
