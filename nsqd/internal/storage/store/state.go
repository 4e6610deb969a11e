package store

import (
	"encoding/json"
	"iter"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/journal"
)

// savedState is a frame of a topic's journal. The last one counts.
type savedState struct {
	// Log is the identity of the log that the sequences below belong to.
	Log  uint64 `json:"log"`
	Mark uint64 `json:"mark"`
	Void voids  `json:"void,omitempty"`
	op.Flags
}

// A state is what a topic knows beside its messages and its channels.
type state struct {
	// end and mark only rise, under mu.
	end, mark atomic.Uint64

	saving sync.Mutex // orders the writes to file
	file   *journal.File

	mu        sync.Mutex
	void      voids
	flags     op.Flags
	lost      bool // the flags were saved once, and could not be read
	unsaved   bool // void or flags have changed
	savedMark uint64
}

// firstSeq is where every log begins.
const firstSeq = 1

func (s *state) init(file *journal.File, log *diskqueue.Log) {
	s.file, s.savedMark = file, firstSeq
	s.end.Store(log.End())
	s.mark.Store(firstSeq)
}

// advance raises the end, and with release the mark too. Nothing else moves either.
func (s *state) advance(to uint64, release bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end.Store(max(s.end.Load(), to))
	if release {
		s.mark.Store(max(s.mark.Load(), to))
	}
}

func (s *state) addVoid(first, end, floor uint64) {
	s.mu.Lock()
	s.void, s.unsaved = s.void.with(first, end, floor), true
	s.mu.Unlock()
	s.advance(end, true)
}

func (s *state) setFlags(flags op.Flags) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flags, s.lost, s.unsaved = flags, false, true
}

// End returns the sequence that follows the newest confirmed message.
func (t *Topic) End() uint64 { return t.state.end.Load() }

// Mark returns the release mark. Channels may take the messages below it; the
// rest are the topic's own backlog.
func (t *Topic) Mark() uint64 { return t.state.mark.Load() }

// Flags returns the topic's flags, and whether they have been lost to damage.
func (t *Topic) Flags() (flags op.Flags, lost bool) {
	t.state.mu.Lock()
	defer t.state.mu.Unlock()
	return t.state.flags, t.state.lost
}

// NotVoid yields the parts of [from, to) that have not been voided.
func (t *Topic) NotVoid(from, to uint64) iter.Seq2[uint64, uint64] {
	t.state.mu.Lock()
	defer t.state.mu.Unlock()
	return t.state.void.around(from, to)
}

func (t *Topic) loadState() error {
	var saved savedState
	path := filepath.Join(t.dir, stateName)
	file, condition, err := journal.Open(t.fs, path, journal.Topic, func(frame []byte) error {
		saved = savedState{}
		return json.Unmarshal(frame, &saved)
	})
	if err != nil {
		return err
	}
	if condition != journal.Whole {
		t.store.noteDamage()
	}
	switch condition {
	case journal.Unreadable:
		t.logger().Error("the topic's state is damaged: it is unpaused, and emptied messages may be back", "file", path)
		saved = savedState{}
	case journal.Truncated:
		t.logger().Error("the topic's state is damaged: an earlier one is used", "file", path)
	}
	s, fits := &t.state, saved.Log == t.log.IDBase() && saved.Mark <= t.log.Next()
	s.file, s.flags, s.lost, s.unsaved = file, saved.Flags, saved.Log == 0, !fits || condition != journal.Whole
	if fits {
		s.void, s.savedMark = saved.Void, saved.Mark
		s.advance(saved.Mark, true)
	}
	// A killed process may have left a void unsynced. Channels are about to pass
	// over it, so a power cut must not take it from those that have yet to.
	if len(s.void) > 0 && file.Sync() != nil {
		s.unsaved = true
	}
	return nil
}

// stateIsStale reports whether a start could not work out the state as it is,
// with or without the help of channels' cursors.
func (t *Topic) stateIsStale(cursors bool) bool {
	t.state.mu.Lock()
	defer t.state.mu.Unlock()
	return t.state.unsaved || !cursors && t.state.savedMark != t.Mark()
}

// saveState makes the state durable. If it fails, the next checkpoint tries again.
func (t *Topic) saveState() error {
	if t.ephemeral {
		return nil
	}
	s := &t.state
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	saved := savedState{t.log.IDBase(), t.Mark(), s.void, s.flags}
	s.unsaved, s.savedMark = false, saved.Mark
	s.mu.Unlock()

	err := s.write(saved)
	if err == nil {
		err = t.syncIdentity()
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unsaved = true
		return err
	}
	t.store.catalog.add(t.name, stateName)
	return nil
}

func (s *state) write(saved savedState) error {
	frame, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	if s.file.NeedsReplace() {
		return s.file.Replace(slices.Values([][]byte{frame}))
	}
	if err := s.file.Append(frame); err != nil {
		return err
	}
	return s.file.Sync()
}

// voids is a sorted list of runs [first, end) that were emptied or dropped
// before their release. It is replaced, never changed.
type voids [][2]uint64

// with adds a run, and forgets those below floor. A run that ends before the
// last does has been added before.
func (v voids) with(first, end, floor uint64) voids {
	v = slices.DeleteFunc(slices.Clone(v), func(run [2]uint64) bool { return run[1] <= floor })
	if n := len(v); n > 0 && v[n-1][1] >= first {
		v[n-1][1] = max(v[n-1][1], end)
		return v
	}
	return append(v, [2]uint64{first, end})
}

// around yields the parts of [first, end) that are not void.
func (v voids) around(first, end uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(uint64, uint64) bool) {
		for _, run := range v {
			if stop := min(run[0], end); first < stop && !yield(first, stop) {
				return
			}
			first = max(first, run[1])
		}
		if first < end {
			yield(first, end)
		}
	}
}
