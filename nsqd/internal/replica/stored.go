package replica

import (
	"errors"
	"fmt"
	"path/filepath"
)

// A Stored describes a copy in the data directory of a node that is not running.
type Stored struct {
	ID ID
	// Own says that this node founded the volume, and so has had every publish
	// to it, or else that its founder is gone for good.
	Own bool
	// Flaw, unless empty, says for people why the copy may lack messages.
	Flaw string
}

// Dir returns the copy's folder, within the data directory.
func (s Stored) Dir() string { return filepath.Join(VolumesDir, string(s.ID)) }

// Replay brings the store of each copy up to the end of its Raft log. It needs no
// Cluster. No copy can be a member after that, so cfg.FS must be a [vfs.Overlay].
func Replay(cfg Config) (copies []Stored, err error) {
	h, err := Open(cfg)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	for _, s := range h.allSeats() {
		saved := s.state.get()
		if saved.Ended != 0 {
			continue
		}
		self, _ := saved.Membership.find(saved.Self)
		c := Stored{ID: s.id, Own: saved.Membership.Founder == "" || saved.Membership.Founder == self.Node}
		switch _, damaged, err := s.applyAll(); {
		case err != nil && !errors.Is(err, errLost):
			return nil, fmt.Errorf("volume %s: %w", s.id, err)
		case saved.Lost:
			c.Flaw = "it has lost its state or a part of its Raft log, and waits to be replaced"
		case saved.Unsound:
			c.Flaw = "it was being filled from another copy"
		case damaged || err != nil:
			c.Flaw = "files of its Raft log or its topics are damaged or missing"
		}
		copies = append(copies, c)
	}
	return copies, nil
}
