package replica

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
)

// Recovered describes the volume that a lone copy has become.
type Recovered struct {
	Volume ID
	// Index is the last entry of the old volume that it has.
	Index uint64
	// LastHeard is when it last heard from another member, or zero if it has not
	// since its start. What the others stored after that may be lost.
	LastHeard time.Time
	// Damaged says that the copy was not whole itself.
	Damaged bool
	// Others has the identities of the old volume's other members.
	Others []string
}

// Recover makes this node's copy of a volume that has lost its majority a new
// volume. That drains where it is, and gets new members as nodes allow. If the old
// members come back, they deliver what they have as well.
func (h *Host) Recover(id ID) (r Recovered, err error) {
	s := h.seat(id)
	if s == nil || s.state.get().Ended != 0 {
		return r, fmt.Errorf("%w: %.40q", ErrNoCopy, id)
	}
	if r.LastHeard, err = s.checkLost(); err != nil {
		return r, err
	}
	err = s.whileStopped(func() error {
		if h.seat(id) != s || s.state.get().Ended != 0 {
			return ErrNoCopy
		}
		if r.Index, r.Damaged, err = s.applyAll(); err != nil {
			return err
		}
		for _, x := range s.state.get().Membership.Members {
			if x.Node != h.cfg.Cluster.Self().ID {
				r.Others = append(r.Others, x.Node)
			}
		}
		r.Volume, err = s.refound()
		return err
	})
	if err == nil && r.Volume == "" {
		err = context.Canceled
	}
	return r, err
}

// checkLost returns ErrNotLost if a majority of the volume answers.
func (s *seat) checkLost() (lastHeard time.Time, err error) {
	h, saved := s.host, s.state.get()
	alive := 0
	if x, _ := saved.Membership.find(saved.Self); x.Voter && !saved.Lost {
		alive++
	}
	for _, n := range h.cfg.Cluster.Nodes() {
		r, err := h.ask(h.ctx, n.ID, hello{Purpose: forNews, Volume: s.id})
		if r.Leads {
			return lastHeard, fmt.Errorf("%w: node %s leads it", ErrNotLost, n.Address)
		}
		for _, x := range saved.Membership.Members {
			if err == nil && r.Answer != absent && x.Node == n.ID && x.Voter {
				alive++
				break
			}
		}
	}
	if voters := saved.Membership.voters(); voters > 0 && alive > voters/2 {
		return lastHeard, fmt.Errorf("%w: %d of its %d copies are there", ErrNotLost, alive, voters)
	}
	if c, _ := s.running(); c != nil {
		c.group.do(func() {
			for _, p := range c.group.peers.byID {
				if p.heard.After(lastHeard) {
					lastHeard = p.heard
				}
			}
		})
	}
	return lastHeard, nil
}

// applyAll brings the store of a stopped seat up to the end of its log. Entries
// that it does not know to be committed may have been.
func (s *seat) applyAll() (last uint64, damaged bool, err error) {
	// From here on its store may hold what no other does.
	before := s.state.get()
	if err := s.state.save(func(s *state) { s.Lost = true }); err != nil {
		return 0, false, err
	}
	c := newCopy(s.host.ctx, s)
	c.mender.init(c)
	defer c.discard()
	err = c.log.open(&s.host.cfg, s.host.logCache, filepath.Join(s.dir, LogDir), before, func() {})
	if damaged = before.Self == 0 || errors.Is(err, errLost); damaged {
		c.log.restartAt(before.Checkpoint)
	} else if err != nil {
		return 0, false, err
	}
	last, _ = c.log.LastIndex()
	if err := c.machine.open(c, filepath.Join(s.dir, StoreDir), last); err != nil {
		return 0, false, err
	}
	for index := before.Checkpoint.Index + 1; index <= last; index++ {
		wanted, err := c.log.span(index, index+1, math.MaxUint64)
		if err != nil {
			return 0, false, err
		}
		e, err := c.log.read(wanted[0].seq)
		if err == nil && e.GetType() == pb.EntryNormal {
			err = c.machine.applyOps(e, nil)
		}
		if err != nil {
			return 0, false, err
		}
	}
	return last, damaged || c.unsound.Load(), c.machine.queues.checkpoint()
}

// refound moves the store of a stopped seat to a volume with this one member.
func (s *seat) refound() (ID, error) {
	h, self := s.host, s.host.cfg.Cluster.Self()
	next, err := h.addSeat(newID())
	if err != nil {
		return "", err
	}
	m := membership{
		Index: foundingEntry.Index, NextID: 2, Founded: h.cfg.Jobs.Wall(),
		Members: []member{{ID: 1, Node: self.ID, Address: self.Address, Voter: true}},
	}
	// A crash after the rename leaves a lost copy, which can be recovered again.
	err = next.whileStopped(func() error {
		if err := errors.Join(s.state.journal.Remove(), h.cfg.FS.Rename(s.dir, next.dir)); err != nil {
			h.dropSeat(next)
			return err
		}
		h.dropSeat(s)
		err := next.become(foundingState(1, m))
		if err == nil && h.cfg.OnRecover != nil {
			h.cfg.OnRecover(s.id, next.id)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	s.logger.Warn("this copy has been recovered as a new volume", "new", next.id)
	return next.id, nil
}
