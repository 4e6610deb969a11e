package diskqueue

import "github.com/millrace/millrace/nsqd/internal/storage/vfs"

// An fsync of blocks that a file already has need not write its size, and takes
// little more than half the time. So an active segment that is synced in small
// steps is padded with zeros, which later records overwrite.
const (
	// Padding starts after padAfterSyncs in a row, each of less than smallSyncBytes.
	padAfterSyncs  = 16
	smallSyncBytes = 32 << 10
	// It is an eighth of the segment, within these bounds.
	minPadBytes = 8 << 10
	maxPadBytes = 256 << 10

	pageLen = 4 << 10
)

// zeros is written a page at a time, or the kernel would cache the padding in
// large pieces, and every fsync would go through a whole one.
var zeros [pageLen]byte

// noteSync follows a sync that made s durable up to size.
func (s *segment) noteSync(size int64) {
	if size-s.synced < smallSyncBytes {
		s.smallSyncs.Add(1)
	} else {
		s.smallSyncs.Store(0)
	}
	s.synced = size
}

// pad writes zeros past end, where the records of s now end, if that is due.
// Without them the log is only slower. The caller holds appending.
func (l *Log) pad(s *segment, f vfs.File, end int64) {
	if end < s.paddedTo || s.smallSyncs.Load() < padAfterSyncs {
		return
	}
	s.paddedTo = min(end+min(max(end/8, minPadBytes), maxPadBytes), l.segmentBytes) / pageLen * pageLen
	for at := end; at < s.paddedTo; {
		page := zeros[at%pageLen:]
		if _, err := f.WriteAt(page, at); err != nil {
			l.unpad(s, end)
			return
		}
		at += int64(len(page))
	}
}

// unpad cuts a padded segment to size. The next sync makes that durable, as a start
// can't always tell padding from lost records once later segments are vouched for.
// The caller holds appending.
func (l *Log) unpad(s *segment, size int64) {
	if s.paddedTo == 0 {
		return
	}
	s.paddedTo = 0
	s.smallSyncs.Store(0)
	if f, err := l.file(s); err == nil {
		_ = f.Truncate(size) // else the next start does it
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.unpadded = true
}

// unpadActive precedes the sealing or closing of the active segment. The caller holds appending.
func (l *Log) unpadActive() {
	l.mu.Lock()
	s := l.active
	l.mu.Unlock()
	if s != nil {
		l.unpad(s, s.size)
	}
}
