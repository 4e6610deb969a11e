package ledger

import (
	"errors"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

// This file copies one ledger to another.

// Export returns the dedup ids and ended tokens, as frames for Import. Changes
// made meanwhile may or may not be among them.
func (l *Ledger) Export() (frames [][]byte) {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	round := l.round
	l.round++
	l.mu.Unlock()
	for f := range l.snapshot(round, new(seqset.Set), 0) {
		if len(f) > frameHeadSize {
			frames = append(frames, f)
		}
	}
	return frames
}

// ExportStaged shows visit each prepare that awaits its outcome, oldest first.
func (l *Ledger) ExportStaged(visit func(token string, e diskqueue.Entry) error) error {
	for _, e := range l.listStaged() {
		tx, err := l.readStaged(e)
		if errors.Is(err, diskqueue.ErrMissing) {
			continue // it has ended since, or the log has reported its damage
		} else if err != nil {
			return err
		}
		entry := diskqueue.Entry{Time: e.time, Tags: tx.Meta.Append(nil), Count: tx.Count, Bodies: tx.Bodies}
		if err := visit(tx.Meta.Prepare, entry); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) listStaged() (entries []entry) {
	l.saving.Lock() // a table has one scan at a time
	defer l.saving.Unlock()
	l.mu.Lock()
	l.staged.startScan()
	left := l.staged.len()
	l.mu.Unlock()
	for ; left > 0; left-- {
		l.mu.Lock()
		n, ok := l.staged.scan()
		l.mu.Unlock()
		if ok {
			entries = append(entries, n.entry)
		}
	}
	return entries
}

// Reset forgets everything, and all that the log's records say so far.
func (l *Ledger) Reset() {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for n, ok := l.staged.oldest(); ok; n, ok = l.staged.oldest() {
		l.unstageLocked(n.key)
	}
	for _, c := range l.unsaved {
		l.unneeded.Add(c.prepare.first, c.prepare.end())
	}
	// A topic without a ledger's journal needs none, unless a start could read
	// marks in its log that are not to count.
	l.rewrite = l.journal.Size() > 0 || l.cfg.Log.HasTags()
	l.ids.clear()
	l.ended.clear()
	if l.unsaved = nil; l.rewrite {
		l.noted = l.cfg.Log.End()
	}
}

// Import adds the marks of a frame from Export.
func (l *Ledger) Import(exported []byte) error {
	f, err := decodeFrame(exported)
	if err != nil {
		return err
	}
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range f.marks {
		if m.round = l.round; m.kind < releaseMark {
			l.tableOf(m.kind).put(m.key, m.entry)
		}
	}
	l.rewrite = true
	return nil
}
