package ledger

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
)

// Load reads what an earlier run left, given the names in the directory. It
// comes before any other use of the ledger. What has expired since the last
// checkpoint is left for the first Expire.
func (l *Ledger) Load(names []string) error {
	if slices.Contains(names, StagedName) {
		if _, err := l.openStage(); err != nil {
			return err
		}
	}
	if slices.Contains(names, JournalName) {
		if err := l.loadJournal(); err != nil {
			return err
		}
	}
	if err := l.loadStage(); err != nil {
		return err
	}
	defer l.cfg.Budget.track(l)
	return walk(l.cfg.Log, l.saved, func(m *meta.Meta, e entry) {
		if m.Commit != "" && l.damaged {
			// The whole log is read then, with the commits of tokens' earlier uses.
			if prepare, ok := l.staged.find(keyOf(m.Commit)); ok && prepare.time > e.time {
				m.Commit = ""
			}
		}
		l.Note(meta.Marks{Dedup: m.Dedup, Commit: m.Commit}, e.stored(), e.time)
	})
}

func (l *Ledger) loadJournal() error {
	path, stage := filepath.Join(l.cfg.Dir, JournalName), l.stageKey()
	file, condition, err := journal.Open(l.cfg.FS, path, journal.Topic, func(b []byte) error {
		f, err := decodeFrame(b)
		for _, m := range f.marks {
			switch {
			case m.kind == releaseMark && m.key == stage:
				l.released.Add(m.first, uint64(m.time))
			case m.kind == dedupMark:
				l.ids.put(m.key, m.entry)
			case m.kind == commitMark || m.kind == abortMark:
				l.ended.put(m.key, m.entry)
			case m.kind == expiryMark:
				l.Expire(Cutoffs{IDs: int64(m.first), Ended: m.time})
			}
		}
		if f.log == l.cfg.Log.IDBase() {
			l.saved = max(l.saved, f.saved)
		}
		return err
	})
	if err != nil {
		return err
	}
	if condition == journal.Truncated || condition == journal.Unreadable {
		// The marks that were read are true, but some are missing.
		l.saved, l.damaged = 0, true
		if l.cfg.OnDamage != nil {
			l.cfg.OnDamage()
		}
		l.cfg.Logger.Error("the ledger is damaged: repeats of publishes whose segments are gone may be stored again", "file", path)
	}
	l.journal, l.noted, l.savedForgets = file, l.saved, l.forgets
	return nil
}

// loadStage replays the staged log's records that have not been released.
func (l *Ledger) loadStage() error {
	stage := l.stage.Load()
	if stage == nil {
		return nil
	}
	// An outcome is saved with the release of its records. So one whose token
	// has a record left is of an earlier use, unless the journal is damaged or
	// is of format 1, which had no releases. No outcome is older than its prepare.
	complete := l.released.Len() > 0 && !l.damaged
	err := walk(stage, 0, func(m *meta.Meta, e entry) {
		if l.released.Has(e.first) {
			return
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		k := keyOf(m.Prepare + m.Abort)
		outcome, ended := l.ended.find(k)
		switch {
		case ended && !complete && e.time <= outcome.time:
			l.unneeded.Add(e.first, e.end())
		case m.Abort != "":
			l.abortLocked(k, e)
		default:
			l.holdLocked(k, e)
		}
	})
	// What the log lacks is released too, which keeps the set to a few runs.
	end := uint64(0)
	for first, next := range stage.Ranges(0, stage.Next()) {
		l.released.Add(end, first)
		end = next
	}
	l.released.Add(end, stage.Next())
	return err
}

// walk visits the tagged entries of log from a sequence on. It looks up the
// time only of those that carry a mark.
func walk(log *diskqueue.Log, from uint64, visit func(*meta.Meta, entry)) error {
	reader := log.NewReader()
	defer reader.Release()
	var e entry
	return log.Walk(from, log.Next(), func(s diskqueue.Span) error {
		if len(s.Tags) == 0 || s.First < e.end() {
			return nil
		}
		m, err := meta.Decode(s.Tags)
		if err != nil {
			return fmt.Errorf("sequence %d: %w", s.First, err)
		}
		var recordTime int64
		if m.Dedup != "" || m.Prepare != "" || m.Commit != "" || m.Abort != "" {
			first, err := reader.Get(s.First)
			if errors.Is(err, diskqueue.ErrMissing) {
				return nil
			} else if err != nil {
				return err
			}
			recordTime = first.Time
		}
		e = entry{first: s.EntryFirst, count: uint32(s.EntryEnd - s.EntryFirst), time: recordTime}
		visit(&m, e)
		return nil
	})
}
