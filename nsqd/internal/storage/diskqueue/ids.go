package diskqueue

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// maxEpochs is how many epochs a log remembers, unless it holds messages of older ones.
const maxEpochs = 1024

// An epoch is the sequences that one Open hands out, of this log or of the one
// that it is a copy of. Each has an id base of its own, drawn at random,
// because no Open can tell whether another copy of the directory
// has gone on from the same sequence.
//
// A segment lies within one epoch, and its header has the base. The epochs file
// has it again, for when the segment is gone or its header damaged.
type epoch struct {
	first  uint64 // it ends where the next begins
	idBase uint64
}

// epochs ascend, and the first starts at 0.
type epochs []epoch

// NewIDBase returns a random number below 2^63, so that adding a sequence never wraps.
func NewIDBase() uint64 { return rand.Uint64() >> 1 }

func (es epochs) current() epoch { return es[len(es)-1] }

func (es epochs) index(seq uint64) int {
	if seq >= es.current().first {
		return len(es) - 1
	}
	return lastOf(len(es), func(i int) bool { return es[i].first <= seq })
}

func (l *Log) epochOf(seq uint64) epoch {
	es := *l.epochs.Load()
	return es[es.index(seq)]
}

// with returns es with e started, or nil if its first sequence has that id base already.
func (es epochs) with(e epoch) epochs {
	i := es.index(e.first)
	switch {
	case es[i].idBase == e.idBase:
		return nil
	case es[i].first == e.first:
		return slices.Concat(es[:i], epochs{e}, es[i+1:])
	}
	return slices.Concat(es[:i+1], epochs{e}, es[i+1:])
}

// enterEpoch starts e, if need be. In a gap it ends at the next segment, whose
// messages keep their ids, unless a damaged header has left those a guess.
// The caller holds appending.
func (l *Log) enterEpoch(e epoch) {
	es := l.epochs.Load().with(e)
	if es == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	later := l.segments[l.placeLocked(e.first):]
	if i := slices.IndexFunc(later, (*segment).hasHeader); i >= 0 {
		first := later[i].first
		if ended := es.with(epoch{first, l.epochOf(first).idBase}); ended != nil {
			es = ended
		}
	}
	l.epochs.Store(new(es))
}

// NextIDBase returns the id base for the sequences from Next on.
func (l *Log) NextIDBase() uint64 { return l.idBase }

// ID returns the id of a sequence. The messages of one Append have consecutive
// ids. It takes no lock.
func (l *Log) ID(seq uint64) uint64 { return l.epochOf(seq).idBase + seq }

// Seq undoes [Log.ID], also for a message that has been freed. For an id that
// is not this log's, it returns the greatest sequence. It takes no lock.
func (l *Log) Seq(id uint64) uint64 {
	end := l.Next() + 1
	for _, e := range slices.Backward(*l.epochs.Load()) {
		if seq := id - e.idBase; e.first <= seq && seq < end {
			return seq
		}
		end = e.first
	}
	return math.MaxUint64
}

func (es epochs) append(b []byte, logBase uint64) []byte {
	start := len(b)
	b = be.AppendUint64(appendPreamble(b, epochsMagic), logBase)
	for _, e := range es {
		b = be.AppendUint64(be.AppendUint64(b, e.first), e.idBase)
	}
	return appendChecksum(b, start)
}

// parseEpochs decodes the epochs file of the log with the given base.
func parseEpochs(b []byte, logBase uint64) (es epochs, err error) {
	if err := checkPreamble(b, epochsMagic); err != nil {
		return nil, err
	}
	d := decoder{rest: b[preambleLen:]}
	if !intact(b) || d.uint64() != logBase {
		return nil, errCorrupt
	}
	for len(d.rest) > checksumLen {
		es = append(es, epoch{d.uint64(), d.uint64()})
	}
	if len(d.rest) != checksumLen {
		return nil, errCorrupt
	}
	return es, nil
}

func (v *survey) readEpochs() error {
	if !v.has(epochsName) {
		return nil
	}
	b, err := vfs.ReadFile(v.fs, filepath.Join(v.dir, epochsName))
	if err == nil {
		v.savedEpochs, err = parseEpochs(b, v.base)
	}
	if errors.Is(err, errCorrupt) {
		v.pendingDeletes = append(v.pendingDeletes, epochsName) // every message held has its base in its segment
	} else if err != nil {
		return fmt.Errorf("%s: %w", epochsName, err)
	}
	return nil
}

// loadEpochs sets the log's epochs to those that were found, and draws the id
// base of the next.
func (l *Log) loadEpochs(v *survey) {
	es := epochs{{0, l.base}}
	found := slices.Concat(v.savedEpochs, v.headerEpochs)
	slices.SortStableFunc(found, func(a, b epoch) int { return cmp.Compare(a.first, b.first) })
	for _, e := range found {
		if e.first < l.Next() && e.idBase != es.current().idBase {
			es = append(es, e)
		}
	}
	for oldest := l.First(); len(es) >= maxEpochs && es[2].first <= oldest; {
		es = slices.Delete(es, 1, 2)
	}
	l.epochs.Store(&es)
	if len(es) == 1 || slices.Equal(es, v.savedEpochs) {
		l.savedEpochs = &es
	}
	l.idBase = NewIDBase()
	if !v.identified && len(v.segments) == 0 {
		l.idBase = l.base // which is new too
	}
}

// saveEpochs writes the epochs file if it lacks an epoch. If that fails, the
// next sync tries again. The caller has the turn to sync.
func (l *Log) saveEpochs() {
	es := l.epochs.Load()
	if es == l.savedEpochs {
		return
	}
	path := filepath.Join(l.dir, epochsName)
	if err := vfs.WriteFile(l.fs, path, es.append(nil, l.base)); err != nil {
		l.cache.logger.Debug("could not write the epochs; will try again", "file", path, "error", err)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.needsUpkeep = true
		return
	}
	l.savedEpochs = es
}
