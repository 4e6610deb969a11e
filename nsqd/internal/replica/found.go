package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/replication"
)

// foundingEntry stands for the start of every volume. No log has it, so a member
// that comes later is always filled.
var foundingEntry = position{Index: 1, Term: 1}

// foundingState is that of one of a volume's first members.
func foundingState(self uint64, m membership) state {
	return state{Self: self, Membership: m, Vote: vote{Term: foundingEntry.Term}, Checkpoint: foundingEntry}
}

// AwaitOwn founds this node's own volume if it has none, and returns once Serve
// has returned for it. When ctx ends first, the error says what was missing.
func (h *Host) AwaitOwn(ctx context.Context) error {
	var last error
	for {
		h.mu.Lock()
		news := h.news
		h.mu.Unlock()
		err := h.tryOwn(ctx)
		if err == nil {
			return nil
		} else if last != nil && ctx.Err() != nil {
			return last // this try was cut short, and knows less
		}
		if last = err; h.OwnVolume() == "" {
			news = nil // a founding that fails is news too
		}
		waiting, cancel := context.WithTimeout(ctx, 2*tick) // the cluster may have grown
		select {
		case <-news:
		case <-waiting.Done():
		}
		if cancel(); ctx.Err() != nil || h.ctx.Err() != nil || h.stopping.Load() {
			return err
		}
	}
}

func (h *Host) tryOwn(ctx context.Context) error {
	if !h.started.Load() || h.stopping.Load() {
		return fmt.Errorf("%w: the node is starting or stopping", volume.ErrNoLeader)
	}
	if h.OwnVolume() == "" {
		if err := h.foundAlone(ctx); err != nil {
			return err
		}
	}
	s := h.seat(h.OwnVolume())
	if s == nil {
		return volume.ErrNoLeader
	}
	switch status := s.status(); {
	case status.Serving:
		return nil
	case status.Leader != "" && status.Problem == "":
		return fmt.Errorf("%w: volume %s is led by node %s, and the copy here is %s", volume.ErrNoLeader, s.id, status.Leader, status.State)
	default:
		return fmt.Errorf("%w: volume %s: %s", volume.ErrNoLeader, s.id, status.Problem)
	}
}

// foundAlone lets one caller found the volume, which goes on if that caller gives up.
func (h *Host) foundAlone(ctx context.Context) error {
	errBusy := fmt.Errorf("%w: it is being founded", volume.ErrNoLeader)
	select {
	case h.founding <- struct{}{}:
	case <-ctx.Done():
		return errBusy
	}
	result := make(chan error, 1)
	if !h.workers.start(func() {
		defer func() { <-h.founding }()
		result <- h.found()
	}) {
		<-h.founding
		return errBusy
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return errBusy
	}
}

// found makes a volume on three disks, and only then starts this node's copy.
func (h *Host) found() error {
	if h.OwnVolume() != "" {
		return nil
	}
	self := h.cfg.Cluster.Self()
	nodes, candidates := []Node{self}, h.candidates(h.cfg.Cluster.Nodes(), "")
	if len(candidates) < replication.Copies-1 {
		return fmt.Errorf("%w: %d are needed, and the cluster has %d with this one", ErrTooFewNodes, replication.Copies, len(candidates)+1)
	}
	for len(nodes) < replication.Copies {
		n, _ := chooseNode(candidates, nodes, "")
		nodes, candidates = append(nodes, n), slices.DeleteFunc(candidates, func(other Node) bool { return other.ID == n.ID })
	}
	m := membership{Index: foundingEntry.Index, NextID: replication.Copies + 1, Founder: self.ID, Founded: h.cfg.Jobs.Wall()}
	for i, n := range nodes {
		m.Members = append(m.Members, member{ID: uint64(i + 1), Node: n.ID, Address: n.Address, Voter: true})
	}
	s, err := h.addSeat(newID())
	if err != nil {
		return err
	}
	return s.whileStopped(func() error {
		err := s.become(foundingState(m.Members[0].ID, m))
		if err == nil {
			var invitations errgroup.Group
			for _, x := range m.Members[1:] {
				invitations.Go(func() error { return h.invite(h.ctx, x, hello{Volume: s.id, Membership: m, Founding: true}) })
			}
			if err = invitations.Wait(); err != nil {
				err = fmt.Errorf("%w: %w", ErrTooFewNodes, err)
			}
		}
		if err != nil {
			return errors.Join(err, s.erase())
		}
		s.logger.Info("volume founded", "nodes", []string{nodes[1].Address, nodes[2].Address})
		return nil
	})
}

// invite has a member's node make its copy.
func (h *Host) invite(ctx context.Context, x member, hi hello) error {
	hi.Purpose, hi.To = forJoin, x.ID
	r, err := h.ask(ctx, x.Node, hi)
	if err == nil && r.Answer != welcome {
		err = errors.New("it has refused a copy")
	}
	if err != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.resting[x.Node] = time.Now()
		return fmt.Errorf("node %s: %w", x.Address, err)
	}
	return nil
}

// join answers an invitation from a node.
func (h *Host) join(hi hello, from string) answer {
	m, self := hi.Membership, h.cfg.Cluster.Self()
	x, _ := m.find(hi.To)
	if !m.valid() || m.Dissolved || x.Node != self.ID || !m.hasNode(from) || x.Voter != hi.Founding ||
		h.leaving.Load() || h.stopping.Load() {
		return refused
	}
	if _, critical, err := h.cfg.Disk.Spare(); critical || err != nil {
		return refused
	}
	isNew := h.seat(hi.Volume) == nil
	s, err := h.addSeat(hi.Volume)
	if err != nil {
		h.cfg.Jobs.Report(err)
		return refused
	}
	// A copy that still runs makes way for none. If it has been removed, it will find out.
	wanted := func(old state) bool {
		if hi.Founding {
			return isNew && old.Self == 0
		}
		return hi.To > old.Self && !old.Membership.removed(hi.To) && (old.Self == 0 || old.Lost)
	}
	if !wanted(s.state.get()) {
		return refused
	}
	joined := false
	h.cfg.Jobs.Report(s.whileStopped(func() error {
		if !wanted(s.state.get()) || h.seat(s.id) != s {
			return nil
		}
		next := state{Self: hi.To, Membership: m, Unsound: true}
		if hi.Founding {
			next = foundingState(hi.To, m)
		}
		err := s.become(next)
		if joined = err == nil; err != nil && isNew {
			return errors.Join(err, s.erase())
		}
		return err
	}))
	if !joined {
		return refused
	}
	s.logger.Info("this node has been given a copy", "by", from)
	return welcome
}
