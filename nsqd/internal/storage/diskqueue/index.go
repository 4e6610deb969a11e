package diskqueue

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sort"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// An index has two levels. Points divide a segment into stretches of a few
// KiB. They live in the index file, in pages that are cached on demand. Only
// the list of pages, and the points not yet written, stay in memory.
const (
	// pointSpacing is about what reading one message at random costs in bytes.
	pointSpacing = 8 << 10
	pointLen     = 24
	pagePoints   = 128

	// An index is extended once this much of a segment lacks one. That bounds
	// both the points in memory and what a start must scan.
	activeIndexBytes = 2 << 20
	sealedIndexBytes = 64 << 10 // less is as quick to scan, and saves a file

	indexFooterLen = 8 // the summary's length, and a checksum
)

// A point locates a record, and stands for all up to the next point.
type point struct {
	seq    uint64
	time   int64
	offset int64
	tagged bool // some record of its stretch has tags
}

// points is a list of them, encoded as in the index file.
type points []byte

const (
	atPointOffset = 16
	taggedBit     = 1 << 63 // of the offset
)

func (ps points) len() int { return len(ps) / pointLen }

func (ps points) at(i int) point {
	b := ps[i*pointLen:][:pointLen]
	offset := be.Uint64(b[atPointOffset:])
	return point{be.Uint64(b), int64(be.Uint64(b[8:])), int64(offset &^ taggedBit), offset&taggedBit != 0}
}

func (ps points) append(p point) points {
	ps = be.AppendUint64(be.AppendUint64(be.AppendUint64(ps, p.seq), uint64(p.time)), uint64(p.offset))
	if p.tagged {
		ps.tagLast()
	}
	return ps
}

func (ps points) tagLast() { ps[len(ps)-pointLen+atPointOffset] |= taggedBit >> 56 }

// lastOf returns the last index below n at which reached holds, else 0. It
// must hold for some prefix of them.
func lastOf(n int, reached func(i int) bool) int {
	return max(sort.Search(n, func(i int) bool { return !reached(i) })-1, 0)
}

// A page locates some points in the index file.
type page struct {
	head     point // the first of them; tagged if any of them is
	position int64
	length   int32
	sum      uint32
}

// pagesEnd returns where in the index file the next page would go.
func (s *summary) pagesEnd() int64 {
	if len(s.pages) == 0 {
		return preambleLen
	}
	last := s.pages[len(s.pages)-1]
	return last.position + int64(last.length)
}

func (s *summary) addPages(ps points) {
	for chunk := range slices.Chunk(ps, pagePoints*pointLen) {
		head := chunk.at(0)
		for i := range chunk.len() {
			head.tagged = head.tagged || chunk.at(i).tagged
		}
		s.pages = append(s.pages, page{head, s.pagesEnd(), int32(len(chunk)), checksum(chunk)})
	}
}

// append encodes s as the end of an index file, footer included.
func (s *summary) append(b []byte, edition uint64) []byte {
	start := len(b)
	for _, v := range []uint64{edition, uint64(s.size), s.end, uint64(s.oldest), uint64(s.newest)} {
		b = be.AppendUint64(b, v)
	}
	b = binary.AppendUvarint(s.runs.append(b), uint64(len(s.pages)))
	for _, p := range s.pages {
		b = points(b).append(p.head)
		b = be.AppendUint32(binary.AppendUvarint(b, uint64(p.length/pointLen)), p.sum)
	}
	return appendChecksum(be.AppendUint32(b, uint32(len(b)-start)), start)
}

// parseSummary decodes what append made for the segment with header h.
func parseSummary(b []byte, h segmentHeader) (summary, error) {
	d := decoder{rest: b}
	if !intact(b) || d.uint64() != h.edition {
		return summary{}, errCorrupt
	}
	s := summary{size: d.int64(), end: d.uint64(), oldest: d.int64(), newest: d.int64(), runs: d.runs()}
	floor := point{seq: h.first, offset: segmentHeaderLenV1}
	for n := d.uvarint(); n > 0 && !d.bad; n-- {
		head, count := points(d.take(pointLen)).at(0), d.uvarint()
		d.bad = d.bad || count == 0 || count > pagePoints || head.seq < floor.seq || head.offset < floor.offset
		s.pages = append(s.pages, page{head, s.pagesEnd(), int32(count * pointLen), d.uint32()})
		floor = head
	}
	if d.bad || len(d.rest) != indexFooterLen || len(s.pages) == 0 || floor.offset >= s.size || floor.seq >= s.end {
		return summary{}, errCorrupt
	}
	if n := len(s.runs); n > 0 && (s.runs[0].first < s.pages[0].head.seq || s.runs[n-1].end > s.end) {
		return summary{}, errCorrupt
	}
	return s, nil
}

// readSummary reads the end of an index file.
func readSummary(fsys vfs.FS, path string, h segmentHeader) (summary, error) {
	f, size, err := openToRead(fsys, path)
	if err != nil {
		return summary{}, err
	}
	defer f.Close()
	b, err := readAt(f, make([]byte, preambleLen), 0)
	if err == nil {
		err = checkPreamble(b, indexMagic)
	}
	if err == nil {
		_, err = f.ReadAt(b[:4], size-indexFooterLen)
	}
	if err != nil {
		return summary{}, err
	}
	length := int64(be.Uint32(b)) + indexFooterLen
	if length > size-preambleLen {
		return summary{}, errCorrupt
	}
	if b, err = readAt(f, make([]byte, length), size-length); err != nil {
		return summary{}, err
	}
	return parseSummary(b, h)
}

func openToRead(fsys vfs.FS, path string) (vfs.File, int64, error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if err != nil {
		return nil, 0, err
	}
	size, err := f.Size()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, size, nil
}

// A checkpoint is a segment's state at a moment, to be added to its index file
// once the segment is on disk up to there.
type checkpoint struct {
	segment *segment
	summary
	fresh points
}

// checkpointDue reports whether the index file of s is worth writing.
func (s *segment) checkpointDue(sealed bool) bool {
	lacking := s.size - s.indexed
	if s.badIndex || s.end == s.first {
		return false
	}
	return s.staleRuns || lacking >= activeIndexBytes || sealed && lacking >= sealedIndexBytes
}

func (s *segment) checkpoint() checkpoint {
	s.nextPoint = 0 // later records get a new point, so these no longer change
	s.staleRuns = false
	c := checkpoint{s, s.summary, s.tail}
	c.runs, c.pages = slices.Clone(c.runs), slices.Clip(c.pages)
	return c
}

// writeIndex writes c's points over the old summary, and the new one after
// them. It does not sync: an index that a crash tears is rebuilt. If it fails,
// the points stay in memory until the next try.
func (l *Log) writeIndex(c checkpoint) {
	s, position := c.segment, c.pagesEnd()
	var b []byte
	if len(c.pages) == 0 {
		b, position = appendPreamble(b, indexMagic), 0
	}
	c.addPages(c.fresh)
	b = c.append(append(b, c.fresh...), s.edition)

	path := l.path(s.first, indexSuffix)
	if err := writeEnd(l.fs, path, b, position); err != nil {
		l.cache.logger.Debug("could not write an index; will try again", "file", path, "error", err)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.pages, s.indexed = c.pages, c.size
	s.tail = append(points(nil), s.tail[len(c.fresh):]...)
}
