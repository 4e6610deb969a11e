package diskqueue

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

const (
	// reserveBlock is how many sequences are reserved at a time, and so about
	// how many a crash skips. A new log owns the first block without asking:
	// if a crash leaves nothing of it, its successor has another identity.
	reserveBlock = 1 << 32

	// blindSkip is skipped when the reservation is unknown. It is far more than
	// a log can have reserved beyond its newest segment.
	blindSkip = 1024 * reserveBlock

	// maxPromised is how many runs always fit in a slot. Of more, the newest are kept.
	maxPromised = 20

	// The metadata file is two slots, each in a sector of its own. The first
	// is always synced when written. The second is written after it, and also
	// alone and unsynced, for changes that may be lost.
	slotLen    = sectorLen
	syncedSlot = 0
	hintSlot   = slotLen
	metaLen    = 2 * slotLen
)

// meta is what a log knows that its segments cannot tell.
type meta struct {
	identity
	generation uint64 // the slot with the higher one counts
	reserved   uint64 // no sequence from here on has been handed out
	durable    uint64
	newest     int64  // the time of the last record
	active     uint64 // the segment that is not sealed, or 0
	clean      bool   // no sequence from durable on has been handed out
	cutting    bool   // a start has cut off torn writes, and that may not be on disk yet
	promised   runs   // sequences that are on disk: if they are not found, they were lost
}

func (m *meta) append(b []byte) []byte {
	start := len(b)
	b = appendPreamble(b, metaMagic)
	b = be.AppendUint32(be.AppendUint64(b, m.base), m.salt)
	for _, v := range []uint64{m.generation, m.reserved, m.durable, uint64(m.newest), m.active} {
		b = be.AppendUint64(b, v)
	}
	b = m.promised.append(appendBool(appendBool(b, m.clean), m.cutting))
	b = append(b, make([]byte, start+slotLen-4-len(b))...)
	return appendChecksum(b, start)
}

// parseSlot decodes the slot at the given offset of a metadata file.
func parseSlot(file []byte, offset int) (meta, error) {
	b := file[min(offset, len(file)):]
	if err := checkPreamble(b, metaMagic); err != nil {
		return meta{}, err
	}
	if len(b) < slotLen || !intact(b[:slotLen]) {
		return meta{}, errCorrupt
	}
	d := decoder{rest: b[preambleLen : slotLen-4]}
	m := meta{
		identity: identity{d.uint64(), d.uint32()}, generation: d.uint64(), reserved: d.uint64(), durable: d.uint64(),
		newest: d.int64(), active: d.uint64(), clean: d.bool(), cutting: d.bool(), promised: d.runs(),
	}
	if d.bad {
		return meta{}, errCorrupt
	}
	return m, nil
}

// metaFile is a log's hold on its metadata file.
type metaFile struct {
	sync.Mutex
	file       vfs.File // nil until needed
	generation uint64
	reserved   uint64
	vouched    uint64 // the Durable that this process has last synced to the file
	exists     bool   // and is sound
	rooted     bool   // its name, and the directory's, are on disk
}

// HasMeta reports whether the file [MetaName] is on disk.
func (l *Log) HasMeta() bool {
	l.meta.Lock()
	defer l.meta.Unlock()
	return l.meta.exists && l.meta.rooted
}

// currentMeta describes the log as it is. The caller holds l.meta.
func (l *Log) currentMeta() meta {
	l.meta.generation++
	l.mu.Lock()
	defer l.mu.Unlock()
	m := meta{
		identity: l.identity, generation: l.meta.generation, reserved: l.meta.reserved,
		durable: l.Durable(), newest: l.newest, clean: l.limit == 0 && l.Durable() == l.Next(), cutting: l.cutting,
	}
	if l.active != nil {
		m.active = l.active.first
	}
	m.promised = l.newestRuns(m.durable)
	return m
}

// newestRuns returns the last maxPromised runs that the log holds below end.
func (l *Log) newestRuns(end uint64) (rs runs) {
	defer func() { slices.Reverse(rs) }()
	for _, s := range slices.Backward(l.segments) {
		for _, r := range slices.Backward(s.runs) {
			switch n := len(rs); {
			case r.first >= end:
			case n > 0 && rs[n-1].first == r.end:
				rs[n-1].first = r.first
			case n == maxPromised:
				return rs
			default:
				rs = append(rs, run{r.first, min(r.end, end)})
			}
		}
	}
	return rs
}

// saveMeta puts the log's state on disk.
func (l *Log) saveMeta() error {
	l.meta.Lock()
	defer l.meta.Unlock()
	return l.storeMeta(l.currentMeta())
}

// Vouch durably records how far the log has been synced. Until then, damage to
// its last record can pass, after a power cut, for a write that was torn.
func (l *Log) Vouch() error {
	l.meta.Lock()
	defer l.meta.Unlock()
	if l.meta.vouched == l.Durable() {
		return nil
	}
	return l.storeMeta(l.currentMeta())
}

// hintMeta writes the log's state without waiting for the disk, unless there is
// no metadata file yet. Losing a hint loses no promise.
func (l *Log) hintMeta() error {
	l.meta.Lock()
	defer l.meta.Unlock()
	m := l.currentMeta()
	if !l.meta.exists || !l.meta.rooted {
		return l.storeMeta(m)
	}
	return l.writeSlot(m, hintSlot)
}

// reserve lets the log hand out all sequences below end, and a good many more.
func (l *Log) reserve(end uint64) error {
	l.meta.Lock()
	defer l.meta.Unlock()
	m := l.currentMeta()
	m.clean = false
	m.reserved = max(m.reserved, roundUpToBlock(end+reserveBlock/2))
	err := l.storeMeta(m)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.needsUpkeep = true // the file may no longer say that the log is clean
		return err
	}
	l.meta.reserved, l.limit = m.reserved, m.reserved
	return nil
}

func roundUpToBlock(seq uint64) uint64 { return (seq + reserveBlock - 1) / reserveBlock * reserveBlock }

// storeMeta makes m durable. The hint slot catches up last, which tells the
// next start that it need not sync what it finds.
func (l *Log) storeMeta(m meta) error {
	if l.meta.exists {
		err := l.writeSlot(m, syncedSlot)
		if err == nil {
			err = l.meta.file.Sync()
		}
		if err != nil {
			l.closeMeta()
			l.meta.exists = !errors.Is(err, os.ErrNotExist)
			if l.meta.exists {
				return err
			}
		}
	}
	if !l.meta.exists {
		behind := m
		behind.generation--
		if err := vfs.WriteFile(l.fs, filepath.Join(l.dir, MetaName), behind.append(m.append(nil))); err != nil {
			return err
		}
		l.meta.exists = true
	}
	if !l.meta.rooted {
		if err := l.fs.SyncDir(filepath.Dir(l.dir)); err != nil {
			return err
		}
		l.meta.rooted = true
	}
	l.meta.vouched = m.durable
	_ = l.writeSlot(m, hintSlot) // without it, the next start is only slower
	return nil
}

func (l *Log) writeSlot(m meta, offset int64) error {
	if l.meta.file == nil {
		f, err := l.fs.Open(filepath.Join(l.dir, MetaName), os.O_RDWR)
		if err != nil {
			return err
		}
		l.meta.file = f
	}
	b := l.cache.newBlock(slotLen)
	defer l.cache.unpin(b)
	_, err := l.meta.file.WriteAt(m.append(b.data), offset)
	return err
}

func (l *Log) closeMeta() {
	if l.meta.file != nil {
		_ = l.meta.file.Close() // whatever mattered has been synced
		l.meta.file = nil
	}
}
