package diskqueue

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// A segment's key index is a file of key tables that cover its sequences from
// the first on, without a gap. It is made by reading the segment, never on the
// way of an append, and nothing of it is kept in memory: each look-up reads and
// checks what it needs, and reads the segment for whatever no sound table covers.

// A keyIndex is what a log has for its segments' key indexes.
type keyIndex struct {
	of    func(dst [][]byte, tags []byte) [][]byte
	onDue func()

	// used says that the log has been seen to have keys, or may have index files.
	used     atomic.Bool
	appended int // bytes since onDue was last called; guarded by the log's appending

	building sync.Mutex   // held while tables are made; taken before tidying
	files    sync.RWMutex // keeps look-ups from a file that is being written; taken after tidying
}

// due asks for a call of IndexKeys, if the log has keys.
func (x *keyIndex) due() {
	if x.used.Load() && x.onDue != nil {
		x.onDue()
	}
}

// noteAppend takes note of entries whose records have a size.
func (x *keyIndex) noteAppend(entries []Entry, size int) {
	for i := 0; x.of != nil && i < len(entries) && !x.used.Load(); i++ {
		if tags := entries[i].Tags; len(tags) > 0 && len(x.of(nil, tags)) > 0 {
			x.used.Store(true)
		}
	}
	if x.appended += size; x.appended >= activeKeysBytes {
		x.appended = 0
		x.due()
	}
}

// HasKeys reports whether the log is known to have keys. It reads no file.
func (l *Log) HasKeys() bool { return l.keys.used.Load() }

// WalkKey is Walk for the records that have a key. It needs [Options.Keys].
//
// It first indexes a segment for which that is overdue. Once those come to more
// than maxBytes, it stops before the next. It returns how far it has come.
func (l *Log) WalkKey(key string, from, to uint64, maxBytes int64, visit func(Span) error) (next uint64, err error) {
	hash := checksum([]byte(key))
	var keys [][]byte
	filter := func(s Span) error {
		keys = l.keys.of(keys[:0], s.Tags)
		if !slices.ContainsFunc(keys, func(other []byte) bool { return string(other) == key }) {
			return nil
		}
		return visit(s)
	}
	var caughtUp *segment
	for next = from; next < to; {
		s, held, err := l.locate(next)
		if err != nil {
			return 0, err
		}
		if next = max(next, held.first); s == nil || next >= to {
			break
		}
		candidates, end, overdue := l.probe(s, hash, next)
		if overdue > 0 && s != caughtUp {
			if maxBytes <= 0 {
				return next, nil
			}
			l.extendKeys(s, lookupKeysBytes)
			l.keys.due()
			caughtUp, maxBytes = s, maxBytes-overdue
			continue
		}
		for _, r := range candidates.from(next) {
			if err := l.Walk(max(r.first, next), min(r.end, end, to), filter); err != nil {
				return 0, err
			}
		}
		next = end
	}
	return to, nil
}

// probe returns all the sequences from seq up to end that may have a key with
// this hash. If those are the rest of s, since its index ends before them, it
// also returns how many bytes that is overdue for.
func (l *Log) probe(s *segment, hash uint32, seq uint64) (candidates runs, end uint64, overdue int64) {
	l.keys.files.RLock()
	defer l.keys.files.RUnlock()
	k := l.openKeys(s)
	defer k.close()
	if !k.tagged {
		return nil, k.end, 0
	}
	for _, t := range k.tables {
		if t.end <= seq {
			continue
		}
		found, err := t.find(k.file, hash)
		if end = min(t.end, k.end); err != nil {
			l.distrustKeys(s, err)
			return runs{t.run}, end, 0
		} else if len(found) > 0 {
			return found, end, 0
		}
	}
	return runs{}.add(run{k.covered(), k.end}), k.end, k.overdue(lookupKeysBytes)
}

// distrustKeys removes the key index of s if err says that it is damaged.
func (l *Log) distrustKeys(s *segment, err error) {
	if !errors.Is(err, errCorrupt) {
		return
	}
	path := l.path(s.first, keysSuffix)
	l.cache.logger.Warn("key index is damaged; no message is lost, and it will be rebuilt", "file", path)
	if l.fs.Remove(path) != nil {
		return // and this happens again
	}
	l.mu.Lock()
	s.keysTried = extent{}
	l.mu.Unlock()
	l.keys.due()
}

// IndexKeys brings one segment's key index up to date, and reports whether to
// call it again. A failure only leaves look-ups more to do.
func (l *Log) IndexKeys() (more bool) {
	l.mu.Lock()
	i := slices.IndexFunc(l.segments, func(s *segment) bool { return s.keysTried != l.extentLocked(s) })
	if i < 0 {
		l.mu.Unlock()
		return false
	}
	s := l.segments[i]
	s.keysTried, more = l.extentLocked(s), i < len(l.segments)-1
	l.mu.Unlock()
	l.extendKeys(s, activeKeysBytes/2)
	l.mergeKeys(s)
	return more
}

// An extent is how far a segment has been filled.
type extent struct {
	end    uint64
	size   int64
	sealed bool
}

func (l *Log) extentLocked(s *segment) extent { return extent{s.end, s.size, s != l.active} }
