package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/ctxtime"
)

// This file has what follows a commit: only the peer can say whether it has
// adopted the volume, so that stays frozen until it has said.

// A commit is a volume that a peer has whole, and may have been told to adopt.
type commit struct {
	// Volume is its id here, and As that on the peer.
	Volume   string           `json:"volume"`
	As       string           `json:"as"`
	Peer     cluster.MemberID `json:"peer"`
	Address  string           `json:"address"`
	Messages int64            `json:"messages"`

	adopted, counted bool
}

// A commitFile keeps the open commit, from before it is sent until its volume is
// deleted or about to change again.
type commitFile struct {
	fs   vfs.FS
	path string
}

func (f commitFile) save(c *commit) error {
	data, _ := json.Marshal(c) // strings and numbers always encode
	return vfs.WriteFile(f.fs, f.path, data)
}

// remove durably deletes a file, if it is there.
func remove(fsys vfs.FS, path string) error {
	if err := fsys.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// volume returns the node's volume with an id, or nil if that has ended.
func (s *sender) volume(id string) *node.Movable {
	for _, v := range s.Broker.Movables() {
		if v.ID == id {
			return v
		}
	}
	return nil
}

// resume freezes the volume of the commit that the last run left open, if any.
func (s *sender) resume(draining bool) error {
	data, err := vfs.ReadFile(s.FS, s.commits.path)
	if errors.Is(err, fs.ErrNotExist) {
		return s.FS.SyncDir(s.Dir) // a process that was killed may have just removed it
	} else if err != nil {
		return err
	}
	c := new(commit)
	if err := json.Unmarshal(data, c); err != nil || c.As == "" || !draining {
		s.Logger.Error("the record of a handover is damaged, or its drain is gone: the volume is served here, and maybe on a peer too", "file", s.commits.path)
		return remove(s.FS, s.commits.path)
	}
	s.progress.open = c
	if v := s.volume(c.Volume); v != nil {
		_ = v.Freeze() // it has stopped changing, which is all that matters now
	}
	return nil
}

// resolveLocked finds out what has become of the open commit, if any, and then
// deletes its volume or serves it again.
func (s *sender) resolveLocked(ctx context.Context) error {
	c := s.current().open
	if c == nil {
		return nil
	}
	if err := s.inquire(ctx, c); err != nil {
		return fmt.Errorf("%s: %w", c.Address, err)
	}
	return s.closeLocked(ctx, c)
}

func (s *sender) inquire(ctx context.Context, c *commit) error {
	if c.adopted {
		return nil
	}
	stream, err := s.dial(ctx, c.Peer, streamTimeout)
	if err != nil {
		return err
	}
	defer stream.Close()
	c.adopted, err = ask(stream, frameOffer, offer{Volume: c.As, Inquiry: true})
	return err
}

func (s *sender) closeLocked(ctx context.Context, c *commit) error {
	v := s.volume(c.Volume)
	if c.adopted && !c.counted {
		s.from, s.misses, c.counted = "", 0, true
		s.note(func(p *progress) {
			p.moved, p.localMoved = p.moved+c.Messages, p.localMoved || c.Volume == broker.LocalVolume
		})
		s.Logger.Info("a volume has been handed over", "volume", c.Volume, "node", c.Address, "as", c.As, "messages", c.Messages)
		ctxtime.Sleep(ctx, announceWait)
	}
	if c.adopted && v != nil {
		if err := v.Drop(); err != nil {
			return fmt.Errorf("delete what has been handed over: %w", err)
		}
	}
	// This comes first, or a start could delete what the volume has got since.
	if err := remove(s.FS, s.commits.path); err != nil {
		return err
	}
	if v != nil {
		v.Thaw()
	}
	s.note(func(p *progress) { p.open = nil })
	return nil
}

// abandon ends the handover of a drain that is being cancelled. If the peer of an
// open commit does not answer, the volume is served here again.
func (s *sender) abandon() error {
	s.working.Lock()
	defer s.working.Unlock()
	if c := s.current().open; c != nil {
		ctx, cancel := context.WithTimeout(context.Background(), offerTimeout)
		defer cancel()
		if err := s.inquire(ctx, c); err != nil {
			s.Logger.Warn("serving a volume again that a peer may have adopted: its messages may be delivered twice",
				"volume", c.Volume, "node", c.Address, "error", err)
		}
		if err := s.closeLocked(ctx, c); err != nil {
			return err
		}
	}
	s.from, s.misses = "", 0
	clear(s.failures)
	s.note(func(p *progress) { *p = progress{} })
	return nil
}
