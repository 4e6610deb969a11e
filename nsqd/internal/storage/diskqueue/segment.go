package diskqueue

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A Segment describes one of a log's files.
type Segment struct {
	First, End     uint64 // its sequences lie in [First, End); First identifies it, also after Rewrite
	Count          int    // how many of those it holds
	Bytes          int64
	Oldest, Newest int64 // the times of its first and last records
	Sealed         bool  // nothing more will be appended to it
}

// A segment's fields are guarded by its log's mu, unless they say otherwise.
type segment struct {
	first, edition uint64 // never change
	summary

	tail      points // index points for the bytes from indexed on
	nextPoint int64  // a record at or past this offset gets a point
	indexed   int64  // how many bytes the pages cover
	staleRuns bool   // the index file lists sequences that have since been lost
	badIndex  bool   // the index file was found damaged, and is no longer used
	keysTried extent // how it was when IndexKeys last came to it

	rewritten bool // this process has made its file in place of another

	synced int64 // how many bytes are known to be on disk
	dirty  bool  // the file has changed since it was last synced
	// doubtful means that an earlier process wrote the unsynced bytes. If its
	// sync failed, the kernel shows them but will never write them.
	doubtful bool

	smallSyncs atomic.Int64 // how many in a row there have been
	paddedTo   int64        // guarded by the log's appending; 0 without padding
	unpadded   bool         // since the last sync began

	handle struct {
		sync.Mutex
		file    vfs.File // nil until needed
		retired bool     // the name is gone, or stands for another file
	}
}

// A summary is what a segment holds. Its index file ends with a copy.
type summary struct {
	size           int64
	end            uint64 // of its last record
	oldest, newest int64
	runs           runs
	pages          []page
}

func newSegment(first, edition uint64) *segment {
	return &segment{first: first, edition: edition, summary: summary{end: first}}
}

// add takes note of a record, of which it needs only the header, at offset.
func (s *segment) add(r record, offset int64) {
	s.size = offset + r.len()
	if r.count() == 0 {
		return
	}
	if s.end == s.first {
		s.oldest = r.time()
	}
	s.end, s.newest = r.end(), r.time()
	s.runs = s.runs.add(run{r.first(), r.end()})
	if offset >= s.nextPoint {
		s.tail = s.tail.append(point{seq: r.first(), time: r.time(), offset: offset})
		s.nextPoint = offset + pointSpacing
	}
	if r.tagsLen() > 0 {
		s.tail.tagLast()
	}
}

// tagged reports whether any of its records may have tags.
func (s *segment) tagged() bool {
	if slices.ContainsFunc(s.pages, func(p page) bool { return p.head.tagged }) {
		return true
	}
	for i := range s.tail.len() {
		if s.tail.at(i).tagged {
			return true
		}
	}
	return false
}

func (s *segment) describe(sealed bool) Segment {
	return Segment{
		First: s.first, End: s.end, Count: int(s.runs.count()),
		Bytes: s.size, Oldest: s.oldest, Newest: s.newest, Sealed: sealed,
	}
}

// hasHeader reports false if Open has found the header of s damaged.
func (s *segment) hasHeader() bool { return s.edition != 0 }

func (l *Log) header(s *segment) segmentHeader {
	return segmentHeader{l.identity, s.first, s.edition, l.epochOf(s.first).idBase}
}

var errRetired = errors.New("diskqueue: segment is being replaced")

// file returns the open file of s.
func (l *Log) file(s *segment) (vfs.File, error) {
	h := &s.handle
	h.Lock()
	defer h.Unlock()
	if h.retired {
		return nil, errRetired
	}
	if h.file == nil {
		f, err := l.fs.Open(l.path(s.first, segmentSuffix), os.O_RDWR)
		if err != nil {
			return nil, err
		}
		h.file = f
	}
	return h.file, nil
}

// setRetired closes the file of s, and says whether it is to stay closed.
func (s *segment) setRetired(retired bool) {
	h := &s.handle
	h.Lock()
	f := h.file
	h.file, h.retired = nil, retired
	h.Unlock()
	if f != nil {
		_ = f.Close() // it has been synced, or is no longer wanted
	}
}

func (s *segment) retired() bool {
	s.handle.Lock()
	defer s.handle.Unlock()
	return s.handle.retired
}

// removeFile is no error if the file is already gone.
func removeFile(fsys vfs.FS, path string) error {
	if err := fsys.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
