package ledger

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/journal"
)

type kind byte

const (
	dedupMark kind = iota + 1
	commitMark
	abortMark
)

// A mark is one line of the ledger.
type mark struct {
	kind kind
	key  key
	entry
}

// A frame of the journal is the log's id base, the sequence below which all
// marks are saved once this frame is, and any number of marks.
const (
	frameHeadSize = 8 + 8
	markSize      = 1 + len(key{}) + 8 + 8 + 4
	marksPerFrame = 8192
)

var errBadFrame = errors.New("malformed ledger frame")

type frame struct {
	log, saved uint64
	marks      []mark
}

func (f frame) encode() []byte {
	b := make([]byte, 0, frameHeadSize+len(f.marks)*markSize)
	b = binary.BigEndian.AppendUint64(b, f.log)
	b = binary.BigEndian.AppendUint64(b, f.saved)
	for _, m := range f.marks {
		b = append(append(b, byte(m.kind)), m.key[:]...)
		b = binary.BigEndian.AppendUint64(b, m.first)
		b = binary.BigEndian.AppendUint64(b, uint64(m.time))
		b = binary.BigEndian.AppendUint32(b, m.count)
	}
	return b
}

func decodeFrame(b []byte) (frame, error) {
	if len(b) < frameHeadSize || (len(b)-frameHeadSize)%markSize != 0 {
		return frame{}, errBadFrame
	}
	f := frame{log: binary.BigEndian.Uint64(b), saved: binary.BigEndian.Uint64(b[8:])}
	for b := range slices.Chunk(b[frameHeadSize:], markSize) {
		m := mark{kind: kind(b[0]), key: key(b[1:])}
		if m.kind < dedupMark || m.kind > abortMark {
			return frame{}, errBadFrame
		}
		b = b[1+len(m.key):]
		m.first = binary.BigEndian.Uint64(b)
		m.time = int64(binary.BigEndian.Uint64(b[8:]))
		m.count = binary.BigEndian.Uint32(b[16:])
		f.marks = append(f.marks, m)
	}
	return f, nil
}

func (l *Ledger) loadJournal(names []string, now int64) error {
	if !slices.Contains(names, JournalName) {
		return nil
	}
	path := filepath.Join(l.cfg.Dir, JournalName)
	file, condition, err := journal.Open(l.cfg.FS, path, journal.Topic, func(b []byte) error {
		f, err := decodeFrame(b)
		for _, m := range f.marks {
			window := l.windows.Prepare
			if m.kind == dedupMark {
				window = l.windows.Dedup
			}
			if now-m.time < int64(window) {
				l.tableOf(m.kind).put(m.key, m.entry)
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
		l.cfg.Logger.Error("the ledger is damaged: repeats of publishes whose segments are gone may be stored again", "file", path)
	}
	l.journal, l.noted = file, l.saved
	return nil
}

// Checkpoint saves every mark made so far, so that its record may be freed
// and need not be read at the next start.
func (l *Ledger) Checkpoint() error {
	l.saving.Lock()
	defer l.saving.Unlock()

	l.mu.Lock()
	fresh, noted := l.unsaved, l.noted
	if l.closed || len(fresh) == 0 && noted == l.saved && !l.damaged {
		l.mu.Unlock()
		return nil
	}
	marks, replace := fresh, l.journal.NeedsReplace()
	if replace {
		marks = l.all()
	}
	l.mu.Unlock()

	if err := l.cfg.Log.Sync(); err != nil {
		return err
	}
	if err := l.write(marks, noted, replace); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range fresh {
		if e, ok := l.staged.entries[m.key]; ok && m.kind != dedupMark && e.time <= m.time {
			l.unstage(m.key, e)
		}
	}
	l.unsaved = slices.Clone(l.unsaved[len(fresh):])
	l.saved, l.damaged = noted, false
	return nil
}

// all lists the dedup ids and settled tokens in the order of their arrival.
func (l *Ledger) all() []mark {
	marks := make([]mark, 0, len(l.ids.entries)+len(l.settled.entries))
	for _, k := range []kind{dedupMark, commitMark} {
		t := l.tableOf(k)
		for _, a := range t.arrived {
			switch e, ok := t.entries[a.key]; {
			case !ok || e.time != a.time:
			case e.count == 0:
				marks = append(marks, mark{abortMark, a.key, e})
			default:
				marks = append(marks, mark{k, a.key, e})
			}
		}
	}
	return marks
}

// write puts saved in the last frame alone, so that a torn write claims no
// more than it holds.
func (l *Ledger) write(marks []mark, saved uint64, replace bool) error {
	frames := func(yield func([]byte) bool) {
		f := frame{log: l.cfg.Log.IDBase()}
		for ; len(marks) > marksPerFrame; marks = marks[marksPerFrame:] {
			if f.marks = marks[:marksPerFrame]; !yield(f.encode()) {
				return
			}
		}
		f.saved, f.marks = saved, marks
		yield(f.encode())
	}
	if replace {
		return l.journal.Replace(frames)
	}
	for b := range frames {
		if err := l.journal.Append(b); err != nil {
			return err
		}
	}
	return l.journal.Sync()
}
