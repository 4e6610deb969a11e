package replica

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/pkg/replication"
)

// A CopyState says how one copy of a volume is.
type CopyState string

// The states of a copy.
const (
	InStep     CopyState = "in_step"
	CatchingUp CopyState = "catching_up" // from the leader's log
	Filling    CopyState = "filling"     // from a peer's store, as it is new, far behind or damaged
	Full       CopyState = "full"        // its disk is
	Leaving    CopyState = "leaving"     // it is in step, and to be replaced
	Away       CopyState = "away"
	Lost       CopyState = "lost"   // it will not be back
	Failed     CopyState = "failed" // it is being started again after an error
)

// A Status is this node's view of a volume of which it has a copy.
type Status struct {
	ID ID
	// Founder is "" if that is gone for good.
	Founder string
	// Leader is a node's identity, or "" while there is none. LastLeader is the one
	// before it, for as long as no leader serves the volume.
	Leader, LastLeader string
	// Serving says that this node leads it, and has its topics open.
	Serving bool
	// Openings counts the times that it has opened them since the copy started.
	// A term has several if a handover comes to nothing.
	Openings      int
	Term, Applied uint64
	// State is that of this node's copy.
	State CopyState
	// Problem, unless empty, says for people why the volume is not served.
	Problem string
	Members []MemberStatus
}

// A MemberStatus describes one copy.
type MemberStatus struct {
	Node, Address string
	Voter         bool
	State         CopyState
	// Lag is how many committed entries it has yet to apply.
	Lag uint64
	// Away is how long it has been out of touch, or has been full.
	Away time.Duration
}

// Whole reports whether the volume is served, and has its three copies in step.
func (s Status) Whole() bool {
	return s.Problem == "" && len(s.Members) == replication.Copies &&
		!slices.ContainsFunc(s.Members, func(m MemberStatus) bool { return !m.Voter || m.State != InStep && m.State != Leaving })
}

// summary changes when anything but a figure does.
func (s Status) summary() string {
	summary := s.Problem
	for _, m := range s.Members {
		summary += string(m.State)
	}
	return summary
}

// Volumes describes the volumes of which this node has a copy, sorted by id.
func (h *Host) Volumes() (all []Status) {
	for _, s := range h.allSeats() {
		if s.state.get().Ended == 0 {
			all = append(all, s.status())
		}
	}
	return all
}

// MayHold returns the volumes whose copies here have a topic that match picks, or
// are in no state to tell.
func (h *Host) MayHold(match func(*store.Topic) bool) (ids []ID) {
	for _, s := range h.allSeats() {
		c, _ := s.running()
		if s.state.get().Ended == 0 && (c == nil || c.unsound.Load() || slices.ContainsFunc(c.machine.store.Topics(), match)) {
			ids = append(ids, s.id)
		}
	}
	return ids
}

func (s *seat) status() Status {
	c, failure := s.running()
	var status Status
	if c != nil {
		c.group.do(func() { status = c.statusLocked() })
	}
	if status.ID != "" {
		return status
	}
	saved := s.state.get()
	status = Status{ID: s.id, Founder: saved.Membership.Founder, Applied: saved.Checkpoint.Index, State: CatchingUp, Problem: "the copy is starting"}
	if saved.Lost {
		status.State, status.Problem = Lost, "the copy is lost, and waits to be replaced"
	} else if failure != nil {
		status.State, status.Problem = Failed, failure.Error()
	}
	for _, x := range saved.Membership.Members {
		m := MemberStatus{Node: x.Node, Address: x.Address, Voter: x.Voter, State: Away}
		if x.ID == saved.Self {
			m.State = status.State
		}
		status.Members = append(status.Members, m)
	}
	return status
}

func (c *volumeCopy) statusLocked() Status {
	g, raft := &c.group, c.group.raft.BasicStatus()
	own := g.peers.ownReportLocked()
	s := Status{
		ID: c.id, Founder: g.members.Founder, Leader: g.nodeLocked(g.leader), Serving: own.Serving && !c.steward.closing.Load(),
		Openings: c.steward.openings, Term: raft.GetTerm(), Applied: own.Applied, State: c.stateLocked(own),
	}
	inTouch := 0
	for _, v := range c.steward.verdictsLocked() {
		m, r := MemberStatus{Node: v.Node, Address: v.Address, Voter: v.Voter, State: s.State}, own
		if p := g.peers.byID[v.ID]; p != nil {
			if r, m.State = p.report, c.stateLocked(p.report); v.gone {
				m.State = Lost
			} else if !v.inTouch {
				m.State = Away
			}
			if !v.inTouch || r.Full {
				m.Away = time.Since(p.useful)
			}
		}
		if m.Lag = raft.GetCommit() - min(r.Applied, raft.GetCommit()); v.Voter && v.inTouch {
			inTouch++
		}
		s.Members = append(s.Members, m)
	}
	switch leader := g.peers.byID[g.leader]; {
	case own.Serving || leader != nil && leader.report.Serving:
		return s
	case inTouch <= g.members.voters()/2:
		s.Problem = fmt.Sprintf("only %d of its %d copies are in touch", inTouch, g.members.voters())
	case g.leader == 0:
		s.Problem = "it is electing a leader"
	default:
		s.Problem = "its leader has yet to open its topics"
	}
	s.LastLeader = g.lastLeader
	return s
}

func (c *volumeCopy) stateLocked(r report) CopyState {
	switch {
	case r.Full:
		return Full
	case r.Unsound || r.Filling:
		return Filling
	case !c.steward.inStepLocked(r):
		return CatchingUp
	case r.Leaving:
		return Leaving
	}
	return InStep
}
