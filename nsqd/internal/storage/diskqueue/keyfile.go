package diskqueue

import (
	"errors"
	"os"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

const (
	// The active segment's key index is extended each time it has grown by
	// activeKeysBytes. A look-up scans the rest, or if that has fallen behind by
	// lookupKeysBytes, extends it first.
	activeKeysBytes = 1 << 20
	lookupKeysBytes = 4 << 20
	// The small tables of the active segment are merged once there are this many.
	maxSmallTables = 32
)

// A keyFile is a segment and its key index at one moment.
type keyFile struct {
	extent
	first  uint64
	tagged bool // if not, it needs no index
	file   vfs.File
	tables []keyTable // up to the first that is torn or does not fit the segment
}

// openKeys reads the headers of a key index. One that can't be read has no tables.
func (l *Log) openKeys(s *segment) (k keyFile) {
	l.mu.Lock()
	k.extent, k.first, k.tagged = l.extentLocked(s), s.first, s.tagged()
	l.mu.Unlock()
	if !k.tagged || !l.keys.used.Load() {
		return k
	}
	f, size, err := openToRead(l.fs, l.path(s.first, keysSuffix))
	if err != nil {
		return k
	}
	for k.file = f; k.endsAt() < size; {
		t, err := readKeyTable(f, k.endsAt())
		if err != nil || t.edition != s.edition || t.first != k.covered() || t.endsAt() > size {
			break
		}
		// Messages that were damaged when the table was made may have been put back.
		l.mu.Lock()
		held := s.runs.countIn(t.run)
		l.mu.Unlock()
		if held > t.messages {
			break
		}
		k.tables = append(k.tables, t)
	}
	return k
}

func (k *keyFile) close() {
	if k.file != nil {
		_ = k.file.Close() // it was only read
	}
}

// last returns the last table, or else an empty one before the first.
func (k *keyFile) last() keyTable {
	if len(k.tables) == 0 {
		return keyTable{run: run{end: k.first}}
	}
	return k.tables[len(k.tables)-1]
}

// covered returns the first sequence that no table covers.
func (k *keyFile) covered() uint64 { return k.last().end }

// endsAt returns where in the file the next table would go.
func (k *keyFile) endsAt() int64 {
	if len(k.tables) == 0 {
		return 0
	}
	return k.tables[len(k.tables)-1].endsAt()
}

// overdue returns how many bytes no table covers, or 0 if they are not worth one:
// fewer than least of the active segment, or in a small sealed one.
func (k *keyFile) overdue(least int64) int64 {
	lacking := k.size - k.last().reached
	if k.tagged && k.covered() < k.end && (lacking >= least || k.sealed && k.size >= sealedIndexBytes) {
		return max(lacking, 1)
	}
	return 0
}

// extendKeys adds tables to the key index of s until none is overdue, or one fails.
func (l *Log) extendKeys(s *segment, least int64) {
	l.keys.building.Lock()
	defer l.keys.building.Unlock()
	for written := s.first; ; {
		k := l.openKeys(s)
		k.close()
		if k.overdue(least) == 0 || k.covered() < written {
			return
		}
		t := keyTable{edition: s.edition, run: run{k.covered(), k.end}, reached: k.size, position: k.endsAt()}
		postings, err := l.readKeys(&t)
		if t.end < k.end {
			t.reached = k.last().reached
		}
		if err != nil || !l.writeKeys(s, t, postings) {
			return
		}
		written = t.end
	}
}

var errTableFull = errors.New("the key table is full")

// readKeys returns the postings of a table's sequences, and counts its
// messages. It lowers the table's end if they are too many.
func (l *Log) readKeys(t *keyTable) (postings []posting, err error) {
	t.end = min(t.end, t.first+maxTableSpan)
	var keys [][]byte
	err = l.Walk(t.first, t.end, func(s Span) error {
		if len(postings) >= maxPostings {
			t.end = s.First
			return errTableFull
		}
		t.messages += s.End - s.First
		keys = l.keys.of(keys[:0], s.Tags)
		for _, key := range keys {
			p := posting{checksum(key), uint32(s.First - t.first), uint32(s.End - t.first)}
			if n := len(postings) - 1; n >= 0 && postings[n].hash == p.hash && postings[n].end == p.first {
				postings[n].end = p.end
			} else {
				postings = append(postings, p)
			}
		}
		return nil
	})
	if errors.Is(err, errTableFull) {
		err = nil
	}
	return postings, err
}

// mergeKeys makes one of as many of the last tables of s as fit in one, if s is
// sealed or they are many.
func (l *Log) mergeKeys(s *segment) {
	l.keys.building.Lock()
	defer l.keys.building.Unlock()
	k := l.openKeys(s)
	defer k.close()
	i, total := len(k.tables), 0
	for i > 0 && total+k.tables[i-1].postings <= maxPostings && k.covered()-k.tables[i-1].first <= maxTableSpan {
		i, total = i-1, total+k.tables[i-1].postings
	}
	small := k.tables[i:]
	if len(small) < 2 || !k.sealed && len(small) < maxSmallTables {
		return
	}
	merged := keyTable{edition: s.edition, run: run{small[0].first, k.covered()}, reached: k.last().reached, position: small[0].position}
	postings := make([]posting, 0, total)
	for _, t := range small {
		shift := uint32(t.first - merged.first)
		if err := t.readBuckets(k.file, 0, t.buckets(), func(p posting) {
			postings = append(postings, posting{p.hash, p.first + shift, p.end + shift})
		}); err != nil {
			l.distrustKeys(s, err)
			return
		}
		merged.messages += t.messages
	}
	l.writeKeys(s, merged, postings)
}

// writeKeys makes a table the last of the key index of s, unless s has left the
// log. It does not sync: whatever a crash tears fails its checks.
func (l *Log) writeKeys(s *segment, t keyTable, postings []posting) (written bool) {
	b := t.encode(postings)
	l.tidying.Lock()
	defer l.tidying.Unlock()
	if s.retired() {
		return false
	}
	l.keys.files.Lock()
	defer l.keys.files.Unlock()
	l.keys.used.Store(true)
	path := l.path(s.first, keysSuffix)
	err := writeEnd(l.fs, path, b, t.position)
	if err != nil {
		l.cache.logger.Debug("could not write a key index; will try again", "file", path, "error", err)
	}
	return err == nil
}

// writeEnd makes b the end of a file, which it creates if need be.
func writeEnd(fsys vfs.FS, path string, b []byte, position int64) error {
	f, err := fsys.Open(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(b, position)
	return errors.Join(err, f.Truncate(position+int64(len(b))), f.Close())
}
