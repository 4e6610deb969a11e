package diskqueue

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A metaState says how much of its metadata a log was found with.
type metaState int

const (
	metaAbsent   metaState = iota // it is new, or was never synced
	metaLost                      // neither slot is readable
	metaHalf                      // one slot is
	metaUnsynced                  // sound, but its last change may not be on disk yet
	metaSound
)

// A survey is what a log's directory holds. Taking one changes nothing.
type survey struct {
	fs       vfs.FS
	dir      string
	names    []string
	thorough bool // read every record, whatever the indexes say

	meta       // only its identity and reservation, unless it is sound
	state      metaState
	identified bool

	segments       []*surveyed
	savedEpochs    epochs  // those of the epochs file
	headerEpochs   []epoch // one for each segment
	damage         []Damage
	pendingDeletes []string // leftovers of interrupted work
	window         []byte   // shared by the scanners
}

// A surveyed is a segment as it was found.
type surveyed struct {
	*segment
	vouched uint64 // a flaw below this sequence is damage, never a torn write
	torn    int64  // bytes past its size that a crash left unfinished
	flawed  bool
	foreign bool
	index   IndexState
}

func takeSurvey(fsys vfs.FS, dir string, thorough bool) (*survey, error) {
	names, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	v := &survey{fs: fsys, dir: dir, names: names, thorough: thorough}
	var firsts []uint64
	for _, name := range names {
		if first, ok := parseFileName(name, segmentSuffix); ok {
			firsts = append(firsts, first)
		} else if v.isLeftover(name) {
			v.pendingDeletes = append(v.pendingDeletes, name)
		}
	}
	if err := v.readMeta(); err != nil {
		return nil, fmt.Errorf("%s: %w", MetaName, err)
	}
	if err := v.identify(firsts); err != nil {
		return nil, err
	}
	if err := v.readEpochs(); err != nil {
		return nil, err
	}
	for i, first := range firsts {
		bound := uint64(math.MaxUint64)
		if i+1 < len(firsts) {
			bound = firsts[i+1]
		}
		if err := v.readSegment(first, bound); err != nil {
			return nil, fmt.Errorf("%s: %w", fileName(first, segmentSuffix), err)
		}
	}
	v.checkPromises()
	return v, nil
}

func (v *survey) has(name string) bool {
	_, ok := slices.BinarySearch(v.names, name)
	return ok
}

func (v *survey) isLeftover(name string) bool {
	for _, suffix := range []string{indexSuffix, keysSuffix} {
		if first, ok := parseFileName(name, suffix); ok {
			return !v.has(fileName(first, segmentSuffix))
		}
	}
	_, ok := parseFileName(name, rewriteSuffix)
	return ok || name == MetaName+vfs.TempSuffix || name == epochsName+vfs.TempSuffix
}

// readStart returns up to n bytes from the start of a file.
func (v *survey) readStart(name string, n int) (b []byte, size int64, err error) {
	f, size, err := openToRead(v.fs, filepath.Join(v.dir, name))
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	b, err = readAt(f, make([]byte, n), 0)
	return b, size, err
}

func (v *survey) readMeta() error {
	if !v.has(MetaName) {
		return nil
	}
	b, size, err := v.readStart(MetaName, metaLen)
	if err != nil {
		return err
	}
	synced, syncedErr := parseSlot(b, syncedSlot)
	hint, hintErr := parseSlot(b, hintSlot)
	for _, err := range []error{syncedErr, hintErr} {
		if errors.Is(err, ErrNewerFormat) {
			return err
		}
	}
	switch {
	case syncedErr != nil && hintErr != nil:
		v.state = metaLost
	case syncedErr != nil || hintErr != nil:
		// The slot that did not parse is all zeros here.
		v.state, v.identity, v.reserved = metaHalf, cmp.Or(synced.identity, hint.identity), max(synced.reserved, hint.reserved)
	case synced.generation > hint.generation:
		v.state, v.meta = metaUnsynced, synced
	default:
		v.state, v.meta = metaSound, hint
	}
	v.identified = v.state >= metaHalf
	if v.state <= metaHalf {
		v.damage = append(v.damage, Damage{Problem: BadMetadata, File: MetaName, Length: size})
	}
	return nil
}

// identify takes the identity from the newest readable segment header if the
// metadata did not have it, and failing that draws a new one.
func (v *survey) identify(firsts []uint64) error {
	for i := len(firsts) - 1; i >= 0 && !v.identified; i-- {
		b, _, err := v.readStart(fileName(firsts[i], segmentSuffix), segmentHeaderLen)
		if err != nil {
			return err
		}
		h, _, err := parseSegmentHeader(b)
		v.identity, v.identified = h.identity, err == nil
	}
	if !v.identified {
		v.identity = newIdentity()
	}
	return nil
}

// readSegment surveys one segment, whose sequences lie in [first, bound).
func (v *survey) readSegment(first, bound uint64) error {
	name := fileName(first, segmentSuffix)
	f, size, err := openToRead(v.fs, filepath.Join(v.dir, name))
	if err != nil {
		return err
	}
	defer f.Close()
	b, err := readAt(f, make([]byte, segmentHeaderLen), 0)
	if err != nil {
		return err
	}
	h, headerLen, err := parseSegmentHeader(b)
	if errors.Is(err, ErrNewerFormat) {
		return err
	}
	s := &surveyed{segment: newSegment(first, h.edition), vouched: v.vouchedFor(run{first, bound}), index: IndexAbsent}
	v.segments = append(v.segments, s)
	if err == nil {
		if s.foreign = h.identity != v.identity || h.first != first; s.foreign {
			v.damage = append(v.damage, Damage{Problem: ForeignSegment, File: name, Length: size})
			return nil
		}
		s.size, v.headerEpochs = int64(headerLen), append(v.headerEpochs, epoch{first, h.idBase})
	}
	if err := v.readIndex(s, h, size); err != nil {
		return err
	}
	sc := scanner{file: f, salt: v.salt, offset: s.size, limit: size, seq: s.end, window: v.window[:0]}
	err = v.scan(s, &sc, bound)
	v.window, s.torn = sc.window, size-s.size
	return err
}

// vouchedFor returns the sequence below which a segment within bounds is known
// to have been synced.
func (v *survey) vouchedFor(bounds run) uint64 {
	if v.state == metaLost || v.state == metaHalf {
		return math.MaxUint64 // when in doubt, cut nothing
	}
	// One that the metadata passes over was being removed. It may never have been synced.
	rest := v.promised.from(bounds.first)
	unlisted := len(rest) == 0 || rest[0].first >= bounds.end
	if unlisted && len(rest) < maxPromised {
		return 0
	}
	return v.durable
}

// readIndex gives s what its index file knows, if that fits a segment of this
// header and size.
func (v *survey) readIndex(s *surveyed, h segmentHeader, size int64) error {
	name := fileName(s.first, indexSuffix)
	if !v.has(name) {
		return nil
	}
	path := filepath.Join(v.dir, name)
	sum, err := readSummary(v.fs, path, h)
	if err == nil && v.thorough {
		err = checkPages(v.fs, path, sum.pages)
	}
	switch {
	case errors.Is(err, errCorrupt) || err == nil && (s.size == 0 || sum.size > size):
		s.index, v.pendingDeletes = IndexUnusable, append(v.pendingDeletes, name)
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	case v.thorough:
		s.index = IndexSound
	default:
		s.index, s.summary, s.indexed = IndexSound, sum, sum.size
	}
	return nil
}

// scan adds the records that sc finds to s. It stops at a torn write, and
// leaves out the entries that were joined to it.
func (v *survey) scan(s *surveyed, sc *scanner, bound uint64) error {
	type waiting struct {
		header [recordHeaderLen]byte
		offset int64
	}
	var group []waiting
	accept := func() {
		for i := range group {
			s.add(group[i].header[:], group[i].offset)
		}
		group = group[:0]
	}
	for {
		r, g, err := sc.next()
		if err != nil {
			return err
		}
		w, end := waiting{offset: g.offset + g.length}, min(bound, v.durable)
		if r != nil {
			w.header, end = [recordHeaderLen]byte(r), r.first()
		}
		if g.length > 0 {
			if torn, err := v.isTorn(s, sc, g, r == nil); torn || err != nil {
				return err
			}
			accept()
			s.flawed, s.size = true, w.offset
			v.damage = append(v.damage, gapDamage(s.segment, g, end))
		}
		if r == nil {
			return nil
		}
		group = append(group, w)
		if r = group[len(group)-1].header[:]; !r.joined() || r.first() < s.vouched {
			accept()
		}
	}
}

// isTorn reports whether g is what a crash leaves of writes that were never
// synced: an unfinished end, or sectors that stayed blank. Padding counts as such.
func (v *survey) isTorn(s *surveyed, sc *scanner, g gap, last bool) (bool, error) {
	if g.first < s.vouched && !v.freedFrom(g.first, s.vouched) {
		if !last || g.offset == 0 || !v.lists(g.first) {
			return false, nil
		}
		return sc.isBlank(g) // if records were there, checkPromises misses them
	}
	if last && (g.offset > 0 || g.length < segmentHeaderLen) {
		return true, nil
	}
	return sc.hasBlankSector(g)
}

// lists reports whether the metadata names all that is on disk from seq on.
func (v *survey) lists(seq uint64) bool {
	return v.state >= metaUnsynced && (len(v.promised) < maxPromised || v.promised[0].first <= seq)
}

// freedFrom reports whether the metadata says that none of [seq, end) is on disk. A
// segment goes on past such sequences if it was rewritten without them, and unsealed.
func (v *survey) freedFrom(seq, end uint64) bool {
	return v.lists(seq) && v.promised.countIn(run{seq, end}) == 0
}

// checkPromises reports what the metadata says is on disk, but was neither
// found nor is explained by other damage.
func (v *survey) checkPromises() {
	missing := slices.Clone(v.promised)
	for _, s := range v.segments {
		for _, r := range s.runs {
			missing, _ = missing.remove(r)
		}
	}
	for _, d := range v.damage {
		missing, _ = missing.remove(run{d.First, d.End})
	}
	for _, r := range missing {
		v.damage = append(v.damage, Damage{Problem: MissingMessages, First: r.first, End: r.end})
	}
}

// end returns the sequence that follows the messages that were found.
func (v *survey) end() uint64 {
	end := uint64(1)
	for _, s := range v.segments {
		if !s.foreign {
			end = max(end, s.end)
		}
	}
	return end
}

// resume returns the sequence at which the log goes on, and its reservation.
func (v *survey) resume() (next, reserved uint64) {
	end := v.end()
	switch {
	case v.state == metaAbsent && !v.identified:
		return 1, reserveBlock
	case v.state <= metaHalf:
		next = roundUpToBlock(max(end, v.reserved)) + blindSkip
	case v.clean && end <= v.durable:
		return v.durable, v.reserved
	default:
		next = roundUpToBlock(max(end, v.reserved))
	}
	return next, next
}
