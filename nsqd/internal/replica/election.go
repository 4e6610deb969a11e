package replica

import (
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// This file campaigns sooner than Raft would, when a copy knows that there is no leader.

const (
	// An eager copy campaigns every tick for eagerFor.
	eagerFor = electionTicks * tick
	// headStart is the time that another copy is given to win.
	headStart = tick * 3 / 2
)

// An eagerness says when a copy without a leader campaigns, whatever Raft's timeout.
type eagerness struct {
	from time.Time
	// splitTerm, unless 0, is a term in which the copy gives up as a candidate.
	splitTerm uint64
}

// noteResetLocked follows the end of a peer's stream. If that was the leader's,
// its process has most likely ended, and there is no need to wait for a timeout.
func (g *group) noteResetLocked(id uint64) {
	if id != g.leader || g.raft.ForgetLeader() != nil {
		return
	}
	// One goes first, or the two would split the vote.
	g.eager = eagerness{from: time.Now()}
	for _, x := range g.members.Members {
		if x.Voter && x.ID != id && x.ID < g.copy.self {
			g.eager.from = time.Now().Add(headStart)
		}
	}
	g.campaignIfEagerLocked()
}

// noteRivalLocked looks for a split vote. Raft would have both candidates wait
// for another timeout, and they might split it again. So one goes again at once.
func (g *group) noteRivalLocked(m *pb.Message) {
	status := g.raft.BasicStatus()
	if m.GetType() == pb.MsgVote && status.RaftState == raft.StateCandidate && m.GetTerm() == status.GetTerm() && g.copy.self < m.GetFrom() {
		g.eager = eagerness{from: time.Now().Add(headStart), splitTerm: m.GetTerm()}
	}
}

func (g *group) campaignIfEagerLocked() {
	status, since := g.raft.BasicStatus(), time.Since(g.eager.from)
	mayWin := status.RaftState == raft.StateCandidate && status.GetTerm() != g.eager.splitTerm
	if status.Lead == 0 && !mayWin && since >= 0 && since < eagerFor && !g.peers.onProbationLocked() {
		_ = g.raft.Campaign() // it never fails
	}
}
