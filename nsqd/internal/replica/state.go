package replica

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/storage/journal"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// A position names an entry of a Raft log.
type position struct {
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
}

// A vote is what Raft must not forget beside its entries.
type vote struct {
	Term uint64 `json:"term"`
	For  uint64 `json:"for,omitempty"`
}

// or returns the later of two votes.
func (v vote) or(w vote) vote {
	if w.Term > v.Term || w.Term == v.Term && w.For != 0 {
		return w
	}
	return v
}

// A witness is the furthest that a peer's log has been seen to reach. If the
// peer starts again with less, its disk has been restored or cloned.
type witness struct {
	// Boot is random for each start of the peer's copy.
	Boot  uint64 `json:"boot"`
	Stamp uint64 `json:"stamp"`
}

// A state is what a copy keeps beside its log and its store.
type state struct {
	// Self is the copy's id. It is 0 if the state was found damaged or missing.
	Self       uint64     `json:"self"`
	Membership membership `json:"membership"`
	// Lost means that the copy may have forgotten a vote or an entry. Its store
	// waits to be the start of a new member's, or to be recovered.
	Lost bool `json:"lost,omitempty"`
	// Ended, unless 0, is when the copy was deleted. Its membership stays for a
	// while, as proof for others.
	Ended int64 `json:"ended,omitempty"`

	// Log is the identity of the Raft log, or 0 until there is one. Its records
	// below LogFrom are from before a fill.
	Log     uint64 `json:"log,omitempty"`
	LogFrom uint64 `json:"log_from,omitempty"`
	Vote    vote   `json:"vote"`
	Commit  uint64 `json:"commit"`
	// The store durably has the effects of all entries up to Checkpoint.
	Checkpoint position `json:"checkpoint"`

	// Unsound means that the store is damaged, or is being filled.
	Unsound bool `json:"unsound,omitempty"`
	// The last fill brought the effects of all entries up to Filled, and of some
	// up to Horizon.
	Filled  uint64 `json:"filled,omitempty"`
	Horizon uint64 `json:"horizon,omitempty"`

	Witnesses map[uint64]witness `json:"witnesses,omitempty"`
}

// A stateFile keeps a state durably. It is safe for concurrent use.
type stateFile struct {
	saving  sync.Mutex
	journal *journal.File

	mu    sync.Mutex // never held over I/O
	saved state
}

// openState returns the state of a lost copy if the file is damaged or missing.
func openState(fsys vfs.FS, path string) (*stateFile, error) {
	f := new(stateFile)
	file, condition, err := journal.Open(fsys, path, journal.Replica, func(frame []byte) error {
		f.saved = state{}
		return json.Unmarshal(frame, &f.saved)
	})
	if err != nil {
		return nil, err
	}
	if f.journal = file; condition != journal.Whole || f.saved.Self == 0 && f.saved.Ended == 0 {
		// An earlier frame may name members to ask, but not say who this copy was.
		f.saved = state{Membership: f.saved.Membership, Lost: true, Unsound: true}
	}
	return f, nil
}

func (f *stateFile) get() state {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.saved
}

// save changes the state, once the change is durable.
func (f *stateFile) save(edit func(*state)) error {
	f.saving.Lock()
	defer f.saving.Unlock()
	next := f.get()
	next.Witnesses = maps.Clone(next.Witnesses)
	edit(&next)
	frame, err := json.Marshal(next)
	if err == nil {
		err = f.write(frame)
	}
	if err != nil {
		return fmt.Errorf("save the copy's state: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saved = next
	return nil
}

func (f *stateFile) write(frame []byte) error {
	if f.journal.NeedsReplace() {
		return f.journal.Replace(slices.Values([][]byte{frame}))
	}
	if err := f.journal.Append(frame); err != nil {
		return err
	}
	return f.journal.Sync()
}
