package replica

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/millrace/millrace/pkg/replication"
)

const (
	// A member is in step if it has what was committed stepLag ago, or up to twice that.
	stepLag = 500 * time.Millisecond
	// A learner that is away for learnerPatience is given up.
	learnerPatience = 15 * time.Second
	// A handover that is not needed is tried no more often than handoverEvery.
	handoverEvery = 5 * time.Second
)

// A steward makes a leader's decisions: when to serve the volume, when to hand
// over the lead, and whom to add and remove. The group's mu guards it.
type steward struct {
	copy  *volumeCopy
	leads chan *Lead
	// lead is set from the decision to serve until Serve's stop has returned.
	lead     atomic.Pointer[Lead]
	serving  bool
	openings int
	// closing is set while Serve's stop runs, and consumers are sent to look elsewhere.
	closing atomic.Bool

	// pastCommit was the commit index between one and two stepLags ago.
	pastCommit, nextPastCommit uint64
	sampled                    time.Time
	whole                      string // sums up the members' states, to notice a change

	// These start afresh with each leader.
	since        time.Time // when it became the leader
	nextHandover time.Time
	stuck        bool      // an entry has taken too long
	changing     time.Time // when the change under way was proposed
	dissolving   bool
	joining      uint64 // the learner that is being told to make its copy
}

func (s *steward) init(c *volumeCopy) {
	s.copy, s.leads = c, make(chan *Lead, 1)
}

func (s *steward) leadsLocked() bool { return s.copy.group.leader == s.copy.self }

func (s *steward) endLeadLocked() {
	if lead := s.lead.Load(); lead != nil {
		lead.end()
	}
}

func (s *steward) leaderChangedLocked() {
	s.endLeadLocked()
	g := &s.copy.group
	s.since, s.nextHandover, s.changing, s.stuck, s.dissolving = time.Now(), time.Time{}, time.Time{}, false, false
	if g.leader != 0 {
		s.copy.logger.Info("the volume has a new leader", "node", g.nodeLocked(g.leader), "term", g.raft.BasicStatus().GetTerm())
	}
}

// appliedLocked follows the applying of entries.
func (s *steward) appliedLocked() {
	if lead := s.lead.Load(); lead != nil {
		lead.proposeLocked()
	} else {
		s.reviewLocked()
	}
}

func (s *steward) tickLocked() {
	g := &s.copy.group
	if time.Since(s.sampled) >= stepLag {
		s.pastCommit, s.nextPastCommit, s.sampled = s.nextPastCommit, g.raft.BasicStatus().GetCommit(), time.Now()
		if whole := s.copy.statusLocked().summary(); whole != s.whole {
			s.whole = whole
			s.copy.host.changed.raise()
		}
	}
	s.reviewLocked()
}

// reviewLocked takes whatever step is due.
func (s *steward) reviewLocked() {
	if !s.leadsLocked() {
		return
	}
	c, g := s.copy, &s.copy.group
	status, lead := g.raft.BasicStatus(), s.lead.Load()
	if lead != nil && !lead.ended() && lead.stuck() {
		c.logger.Error("giving up the lead: an entry has not been committed and applied in time", "limit", commitTimeout)
		s.stuck = true
		lead.end()
	}
	if lead == nil && time.Since(s.since) > commitTimeout && !s.isOwnLocked(status.GetCommit()) {
		s.stuck = true // another member may know of a removal, and so need fewer answers
	}
	if status.LeadTransferee != 0 {
		return
	}
	if time.Since(s.changing) > commitTimeout {
		s.changing, s.dissolving = time.Time{}, false
	}
	verdicts := s.verdictsLocked()
	successor, applied := s.successorLocked(verdicts), c.machine.position()
	unfit := c.unsound.Load() || c.host.stopping.Load() || s.dissolving
	switch {
	case lead != nil:
		s.informLocked(lead)
		if successor != 0 || unfit {
			lead.askToYield()
		}
		if lead.ended() && successor != 0 && s.stuck { // its topics may be stuck too
			s.handOverLocked(successor)
		}
	case successor != 0:
		s.handOverLocked(successor)
		return
	case !unfit && applied.Term == status.GetTerm() && applied.Index == g.last:
		lead = newLead(c, status.GetTerm())
		s.informLocked(lead)
		s.stuck = false
		s.openings++
		s.lead.Store(lead)
		s.leads <- lead
	}
	// Raft drops a change without a word until it has been told that the last is applied.
	if status.Applied >= g.members.Index && s.isOwnLocked(status.Applied) && s.changing.IsZero() && s.joining == 0 && !unfit {
		s.repairLocked(verdicts)
	}
}

// isOwnLocked reports whether an entry is of this leader's term.
func (s *steward) isOwnLocked(index uint64) bool {
	term, err := s.copy.log.Term(index)
	return err == nil && term == s.copy.group.raft.BasicStatus().GetTerm()
}

func (s *steward) handOverLocked(to uint64) {
	s.copy.logger.Info("handing over the lead", "node", s.copy.group.nodeLocked(to))
	s.nextHandover = time.Now().Add(handoverEvery)
	s.copy.group.raft.TransferLeader(to)
}

// informLocked tells a lead what has become of the members, and of the disks.
func (s *steward) informLocked(lead *Lead) {
	g := &s.copy.group
	lead.orphan.Store(g.members.Founder == "")
	lead.alone.Store(g.members.voters() < 2)
	spares := []int64{g.space.spare}
	for _, x := range g.members.Members {
		if p := g.peers.byID[x.ID]; x.Voter && p != nil && p.inTouch() {
			spares = append(spares, p.report.Spare)
		}
	}
	slices.Sort(spares)
	// A publish is stored twice, and two other leaders may be writing to each disk.
	lead.room.Store(spares[max(len(spares)-(g.members.voters()/2+1), 0)] / 4)
}

// keepAfterLocked returns the last entry that every member has, if this one leads.
func (s *steward) keepAfterLocked() uint64 {
	if !s.leadsLocked() {
		return 0
	}
	lowest := uint64(math.MaxUint64)
	s.copy.group.raft.WithProgress(func(_ uint64, _ raft.ProgressType, p tracker.Progress) { lowest = min(lowest, p.Match) })
	return lowest
}

// inStepLocked reports whether a copy is sound, and has all but the last moment's entries.
func (s *steward) inStepLocked(r report) bool {
	return !r.Unsound && !r.Filling && !r.Full && r.Applied >= max(s.pastCommit, 1)
}

func (s *steward) verdictsLocked() []verdict {
	c, g := s.copy, &s.copy.group
	verdicts := make([]verdict, len(g.members.Members))
	for i, x := range g.members.Members {
		v := verdict{member: x, inTouch: true, inStep: true, leaving: c.host.leaving.Load()}
		if p := g.peers.byID[x.ID]; p != nil {
			patience := c.host.cfg.ReplaceAfter
			if !x.Voter {
				patience = min(patience, learnerPatience)
			}
			v.inTouch, v.leaving, v.overdue = p.inTouch(), p.report.Leaving, time.Since(p.useful) > patience
			v.inStep = v.inTouch && s.inStepLocked(p.report)
			v.gone = !v.inTouch && (p.absent || c.host.isGone(x))
		}
		verdicts[i] = v
	}
	return verdicts
}

// successorLocked returns the member that should lead instead of this one, or 0.
func (s *steward) successorLocked(verdicts []verdict) (id uint64) {
	c, g := s.copy, &s.copy.group
	must := s.stuck || c.unsound.Load() || c.host.stopping.Load()
	if s.dissolving || !must && time.Now().Before(s.nextHandover) {
		return 0
	}
	leaving := c.host.leaving.Load() || g.space.critical
	willing := leaving || c.host.declines(c.id)
	var best *peer
	for _, v := range verdicts {
		p := g.peers.byID[v.ID]
		if p == nil || !v.Voter || !v.inStep || p.report.Stopping || !must && (v.leaving || p.report.Declines && !leaving || !willing && !p.report.Claims) {
			continue
		}
		if p.node == g.lastLeader && p.heard.Before(s.since) {
			continue // it was replaced for its silence, though that is too short to be out of touch
		}
		if best == nil || cmp.Or(
			compareBools(!p.report.Leaving, !best.report.Leaving), compareBools(!p.report.Declines, !best.report.Declines),
			compareBools(p.report.Claims, best.report.Claims), cmp.Compare(p.report.Applied, best.report.Applied)) > 0 {
			best = p
		}
	}
	if best == nil {
		return 0
	}
	return best.id
}

// repairLocked proposes the next change of members, if one is needed.
func (s *steward) repairLocked(verdicts []verdict) {
	c, m := s.copy, s.copy.group.members
	for _, v := range verdicts {
		claims := c.host.OwnVolume() == c.id
		if p := c.group.peers.byID[v.ID]; p != nil {
			claims = p.report.Claims
		}
		if v.Node == m.Founder && v.inStep && !claims { // it has founded another since
			s.proposeLocked(m.amend(func(m *membership) { m.Founder = "" }))
			return
		}
	}
	if len(verdicts) == replication.Copies && !slices.ContainsFunc(verdicts, func(v verdict) bool { return !v.Voter || v.unwanted() }) {
		return
	}
	nodes := c.host.cfg.Cluster.Nodes()
	if ch, ok := nextChange(m, c.self, verdicts, c.host.candidates(nodes, m.Founder), append(nodes, c.host.cfg.Cluster.Self())); ok {
		s.proposeLocked(ch)
	}
}

func (s *steward) proposeLocked(ch change) {
	if s.copy.group.raft.ProposeConfChange(ch.confChange()) == nil {
		s.changing = time.Now()
	}
}

func (s *steward) dissolveLocked() {
	s.endLeadLocked()
	s.dissolving = true
	s.proposeLocked(s.copy.group.members.amend(func(m *membership) { m.Dissolved = true }))
}

// changedLocked follows a change of members.
func (s *steward) changedLocked(ch change) {
	c := s.copy
	c.logger.Info("the volume's members have changed", "change", ch.kind, "member", ch.id, "members", len(ch.next.Members))
	proposedHere := s.leadsLocked() && !s.changing.IsZero()
	if s.changing = (time.Time{}); !proposedHere || ch.kind != pb.ConfChangeAddLearnerNode {
		return
	}
	// A member is told to make its copy only this once. If it had to make it again,
	// it could have forgotten what it had answered.
	learner, _ := ch.next.find(ch.id)
	s.joining = learner.ID
	c.workers.start(func() {
		err := c.host.invite(c.ctx, learner, hello{Volume: c.id, Membership: ch.next})
		c.group.do(func() {
			s.joining = 0
			p := c.group.peers.byID[learner.ID]
			if err != nil {
				c.logger.Warn("a node has failed to take a copy", "node", learner.Node, "error", err)
			}
			if p != nil {
				p.absent = err != nil
				p.redial.raise()
			}
		})
	})
}

// serveLeads has the node open the topics for each lead, and close them after it.
func (s *steward) serveLeads() error {
	c := s.copy
	for {
		select {
		case <-c.ctx.Done():
			return nil
		case lead := <-s.leads:
			if err := s.serve(lead); err != nil && !lead.ended() {
				return fmt.Errorf("open the topics: %w", err)
			}
			lead.end()
			c.group.do(func() {
				s.lead.Store(nil)
				s.reviewLocked()
			})
		}
	}
}

func (s *steward) serve(lead *Lead) error {
	c := s.copy
	if c.machine.queues.flush(); c.unsound.Load() {
		return nil
	}
	stop, err := c.host.cfg.Serve(lead)
	if err != nil {
		return err
	}
	s.setServing(true)
	select {
	case <-lead.done:
	case <-lead.yield:
	}
	s.closing.Store(true)
	c.host.changed.raise()
	stop()
	s.setServing(false)
	s.closing.Store(false)
	return nil
}

func (s *steward) setServing(serving bool) {
	g := &s.copy.group
	g.mu.Lock()
	s.serving = serving
	g.mu.Unlock()
	g.do(g.peers.reportLocked)
	s.copy.host.changed.raise()
}
