package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// topicState is what a topic's journal holds.
type topicState struct {
	// Log is the id base of the log that the sequences below belong to.
	Log uint64 `json:"log"`
	// Mark is the release mark. It is saved when it stops; while it follows
	// the log's end, a start works that out again.
	Mark uint64 `json:"mark"`
	// Void holds the runs that were emptied or dropped before their release.
	Void   voids `json:"void,omitempty"`
	Paused bool  `json:"paused,omitempty"`
	// Dead is set once the topic has been sent a dead letter.
	Dead             bool  `json:"dead,omitempty"`
	ProvisionalUntil int64 `json:"provisional_until,omitempty"`
	// Expected names the channels that the topic is being made with, so that
	// a start after a crash makes the rest.
	Expected []string `json:"expected,omitempty"`
	// The inventory is as it was last saved. The first release wrote none.
	inventory
}

// voids is a sorted list of runs [first, end). It is replaced, never changed.
type voids [][2]uint64

// with adds a run past all the others, and forgets those below floor.
func (v voids) with(first, end, floor uint64) voids {
	v = slices.DeleteFunc(slices.Clone(v), func(run [2]uint64) bool { return run[1] <= floor })
	if n := len(v); n > 0 && v[n-1][1] >= first {
		v[n-1][1] = end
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

func (t *Topic) loadState(files []string) error {
	// If the state is lost, so is the word that these are dead letters, which no
	// glob may drop.
	dead := slices.Contains(files, channelFiles.file(HeldChannel))
	if !slices.Contains(files, topicStateName) {
		t.state.Dead = dead && t.marked
		return nil
	}
	var state topicState
	path := filepath.Join(t.dir, topicStateName)
	file, condition, err := journal.Open(t.fs, path, journal.Topic, func(frame []byte) error {
		state = topicState{}
		return json.Unmarshal(frame, &state)
	})
	if err != nil {
		return err
	}
	t.stateFile = file
	switch condition {
	case journal.Unreadable:
		t.logger.Error("the topic's state is damaged: it is unpaused, and emptied messages may be back", "file", path)
		t.state.Dead, t.stateStale = dead, true
		return nil
	case journal.Truncated:
		t.logger.Error("the topic's state is damaged: an earlier one is used", "file", path)
		t.stateStale = true
	}
	if state.Log == 0 { // a salvage has left the journal empty
		state.Dead = dead
	}
	if state.Log != t.idBase || state.Mark > t.log.Next() {
		state.Mark, state.Void = t.state.Mark, nil
		t.stateStale = true
	}
	t.state = state
	return nil
}

// saveState makes the topic's state durable. The caller holds admin.
func (t *Topic) saveState() error {
	t.mu.Lock()
	state := t.state
	t.stateStale = false
	t.mu.Unlock()
	if t.ephemeral {
		return nil
	}
	state.Log, state.inventory = t.idBase, t.inventory()
	frame, err := json.Marshal(state)
	if err == nil && !slices.Equal(state.Files, t.state.Files) {
		err = t.fs.SyncDir(t.dir) // the files that it names go first
	}
	if err == nil {
		err = t.withRoom(func() error { return t.writeState(frame) })
	}
	if err != nil {
		t.saveStateLater()
		return fmt.Errorf("save topic %s: %w", t.name, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.inventory = state.inventory
	return nil
}

func (t *Topic) saveStateLater() {
	t.mu.Lock()
	t.stateStale = true
	t.mu.Unlock()
	t.sweepJob.within(sweepDelay)
}

func (t *Topic) writeState(frame []byte) error {
	var err error
	if t.stateFile.NeedsReplace() {
		err = t.stateFile.Replace(slices.Values([][]byte{frame}))
	} else if err = t.stateFile.Append(frame); err == nil {
		err = t.stateFile.Sync()
	}
	if err != nil {
		return err
	}
	return t.syncIdentity()
}

// withRoom runs write, and if the disk has no byte left runs it again after
// freeing what it can: the change being saved may be what makes the room.
// The caller holds admin.
func (t *Topic) withRoom(write func() error) error {
	err := write()
	if !vfs.OutOfSpace(err) {
		return err
	}
	if freeErr := t.freeFinished(emptySegments, shortage{over: func() bool { return false }}); freeErr != nil {
		return errors.Join(err, freeErr)
	}
	return write()
}

// paused reports whether the release mark is held. The caller holds a lock.
func (t *Topic) paused() bool { return t.state.Paused || t.policy.Paused }

// releasing reports whether the release mark follows the log's end.
func (t *Topic) releasing() bool { return len(t.channels) > 0 && !t.paused() }

// count returns how many messages the log holds in [first, end).
func (t *Topic) count(first, end uint64) (n uint64) {
	for first, end := range t.log.Ranges(first, end) {
		n += end - first
	}
	return n
}

// depth counts the messages past the release mark. The caller holds mu.
func (t *Topic) depth() uint64 { return t.count(t.state.Mark, t.log.Next()) }

// SetPaused holds or frees the release mark.
func (t *Topic) SetPaused(paused bool) error {
	return t.administer(func() error {
		t.mu.Lock()
		t.state.Paused = paused
		t.mu.Unlock()
		// Saved before any release, so that a crash can't pause what has gone.
		return errors.Join(t.saveState(), t.release(arrivals))
	})
}

// Empty voids the messages that no channel has been given yet.
func (t *Topic) Empty() error {
	return t.administer(func() error {
		t.voidBefore(t.log.Next())
		t.sweepJob.within(0)
		return t.saveState()
	})
}

// voidBefore voids the unreleased messages below end, and returns how many
// there were. The caller holds admin, and saves the state.
func (t *Topic) voidBefore(end uint64) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if end <= t.state.Mark {
		return 0
	}
	n := t.count(t.state.Mark, end)
	t.state.Void = t.state.Void.with(t.state.Mark, end, t.log.First())
	t.state.Mark = end
	t.stateStale = true
	return n
}
