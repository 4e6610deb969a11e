package replica

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

const (
	// maxUnapplied is how many of a leader's entries are under way at a time. All
	// that waits meanwhile shares the next, which is much cheaper than one each.
	maxUnapplied = 2
	// maxEntryBytes is the size at which the next entry takes no more.
	maxEntryBytes    = 1 << 20
	maxInflightMsgs  = 256
	maxInflightBytes = 8 << 20
)

// A group drives a copy's Raft node. Whoever has something for it steps it, and
// hands on what comes out: to the peers, to the goroutine that writes the log,
// and to the one that applies.
type group struct {
	copy             *volumeCopy
	toWrite, toApply *mailbox[*pb.Message]

	// mu guards the rest, the peers and the steward. Raft may read old entries
	// under it, but no publish waits for it with a lock held.
	mu      sync.Mutex
	raft    *raft.RawNode
	stopped bool
	members membership
	peers   peers
	space   diskSpace

	last       uint64 // the newest entry, written or not
	leader     uint64 // 0 for none
	lastLeader string // the node that led before
	eager      eagerness
}

// raftStorage adds to a log what only the group knows.
type raftStorage struct {
	*raftLog
	group *group
}

func (s raftStorage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	// Raft does not sync the commit index, so it is as low as is known.
	saved := s.group.copy.state.get()
	commit := max(saved.Commit, saved.Checkpoint.Index)
	return &pb.HardState{Term: new(s.vote.Term), Vote: new(s.vote.For), Commit: new(commit)}, s.group.members.confState(), nil
}

// Snapshot holds no data. It only tells a member that it must be filled.
func (s raftStorage) Snapshot() (*pb.Snapshot, error) {
	return snapshotAt(s.start(), s.group.members), nil
}

func snapshotAt(at position, m membership) *pb.Snapshot {
	data, _ := json.Marshal(m) // numbers and strings always encode
	return &pb.Snapshot{Data: data, Metadata: &pb.SnapshotMetadata{Index: new(at.Index), Term: new(at.Term), ConfState: m.confState()}}
}

func (g *group) open(c *volumeCopy) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: Raft refuses its state: %v", errLost, cause)
		}
	}()
	saved := c.state.get()
	g.copy, g.members = c, saved.Membership
	g.toWrite, g.toApply = newMailbox[*pb.Message](), newMailbox[*pb.Message]()
	g.last, _ = c.log.LastIndex()
	g.peers.init(g, saved.Witnesses)
	if c.host.OwnVolume() == c.id {
		g.eager.from = time.Now()
	}
	g.raft, err = raft.NewRawNode(&raft.Config{
		ID: c.self, ElectionTick: electionTicks, HeartbeatTick: 1,
		Storage: raftStorage{&c.log, g}, Applied: saved.Checkpoint.Index,
		AsyncStorageWrites: true, PreVote: true, CheckQuorum: true, StepDownOnRemoval: true, DisableProposalForwarding: true,
		MaxSizePerMsg: maxEntryBytes, MaxCommittedSizePerReady: maxInflightBytes,
		MaxInflightMsgs: maxInflightMsgs, MaxInflightBytes: maxInflightBytes, MaxUncommittedEntriesSize: 1 << 31,
		Logger: &raft.DefaultLogger{Logger: slog.NewLogLogger(c.logger.Handler(), slog.LevelDebug)},
	})
	return err
}

// do runs f under the lock, unless the group has stopped, and then hands on what
// Raft has made. Raft panics when it meets what cannot be. That ends this copy's
// run, and nothing else.
func (g *group) do(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return
	}
	defer func() {
		if cause := recover(); cause != nil {
			err, ok := cause.(error)
			if !ok {
				err = fmt.Errorf("raft: %v", cause)
			}
			g.stopped = true
			g.copy.fail(err)
		}
	}()
	f()
	for g.raft.HasReady() {
		g.dispatchLocked(g.raft.Ready())
	}
}

func (g *group) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopped = true
	g.copy.steward.endLeadLocked()
}

func (g *group) dispatchLocked(rd raft.Ready) {
	if !raft.IsEmptySnap(rd.Snapshot) {
		g.last = rd.Snapshot.GetMetadata().GetIndex()
		g.setMembersLocked(membersOf(rd.Snapshot))
	}
	if n := len(rd.Entries); n > 0 {
		g.last = rd.Entries[n-1].GetIndex()
	}
	if rd.SoftState != nil && rd.Lead != g.leader {
		if old := g.nodeLocked(g.leader); old != "" {
			g.lastLeader = old
		}
		if g.leader = rd.Lead; g.leader != 0 {
			g.eager = eagerness{}
		}
		g.copy.steward.leaderChangedLocked()
		g.copy.host.changed.raise()
	}
	for _, m := range rd.Messages {
		switch m.GetTo() {
		case raft.LocalAppendThread:
			g.toWrite.put(m)
		case raft.LocalApplyThread:
			g.toApply.put(m)
		default:
			g.peers.sendLocked(m)
		}
	}
}

// membersOf reads a snapshot that this copy has made.
func membersOf(s *pb.Snapshot) (m membership) {
	if err := json.Unmarshal(s.GetData(), &m); err != nil {
		panic(err)
	}
	return m
}

// nodeLocked returns the node of a member, or "".
func (g *group) nodeLocked(id uint64) string {
	if p := g.peers.byID[id]; p != nil {
		return p.node
	}
	x, _ := g.members.find(id)
	return x.Node
}

func (g *group) setMembersLocked(m membership) {
	g.members = m
	g.peers.connectLocked()
	g.copy.host.changed.raise()
}

// respond delivers the answers that Raft had held back until some work was done.
func (g *group) respond(done []*pb.Message, then func()) {
	g.do(func() {
		for _, m := range done {
			for _, response := range m.GetResponses() {
				if response.GetTo() == g.copy.self {
					_ = g.raft.Step(response) // it refuses only those of a member that has been removed
				} else {
					g.peers.sendLocked(response)
				}
			}
		}
		then()
	})
}

// writeEntries makes entries and votes durable, and only then lets them be answered.
func (g *group) writeEntries() error {
	for {
		requests := g.toWrite.take(g.copy.ctx)
		if requests == nil {
			return nil
		}
		if err := g.write(requests); err != nil {
			return fmt.Errorf("write the Raft log: %w", err)
		}
		g.respond(requests, func() {})
	}
}

func (g *group) write(requests []*pb.Message) error {
	c := g.copy
	c.log.writing.Lock()
	defer c.log.writing.Unlock()
	unsynced := false
	for _, m := range requests {
		v := vote{m.GetTerm(), m.GetVote()}
		if !raft.IsEmptySnap(m.GetSnapshot()) {
			if err := g.restartLog(m.GetSnapshot(), v); err != nil {
				return err
			}
		}
		wrote, err := c.log.write(m.GetEntries(), v)
		if unsynced = unsynced || wrote; err != nil {
			return err
		}
	}
	if !unsynced {
		return nil
	}
	start := time.Now()
	err := c.log.log.Sync()
	if observe := c.host.cfg.OnSync; observe != nil {
		observe(time.Since(start))
	}
	return err
}

// restartLog has the log go on from where a fill has brought the store.
func (g *group) restartLog(s *pb.Snapshot, v vote) error {
	c, at := g.copy, position{s.GetMetadata().GetIndex(), s.GetMetadata().GetTerm()}
	if err := c.log.log.Sync(); err != nil { // so that LogFrom is not past what a crash leaves
		return err
	}
	if err := c.state.save(func(saved *state) {
		saved.Checkpoint, saved.Commit, saved.Membership = at, at.Index, membersOf(s)
		saved.LogFrom, saved.Vote = c.log.log.End(), c.log.vote.or(v)
	}); err != nil {
		return err
	}
	c.log.restartAt(at)
	c.machine.advance(at, 0)
	return nil
}

// applyEntries gives committed entries to the machine.
func (g *group) applyEntries() error {
	c := g.copy
	for {
		requests := g.toApply.take(c.ctx)
		if requests == nil {
			return nil
		}
		for _, m := range requests {
			for _, e := range m.GetEntries() {
				if err := c.machine.apply(e); err != nil {
					return fmt.Errorf("apply entry %d: %w", e.GetIndex(), err)
				}
			}
		}
		g.respond(requests, c.steward.appliedLocked)
	}
}

// applyChange puts a committed change of members in force.
func (g *group) applyChange(e *pb.Entry) error {
	c := g.copy
	ch, err := parseChange(e.GetData())
	if err != nil {
		return err
	}
	follows := ch.next.Index
	ch.next.Index, ch.next.Term = e.GetIndex(), e.GetTerm()
	// Raft does not sync the commit index, and must never fall back behind this.
	if err := c.state.save(func(s *state) {
		if s.Commit = max(s.Commit, e.GetIndex()); s.Membership.Index == follows {
			s.Membership = ch.next
		}
	}); err != nil {
		return err
	}
	g.do(func() {
		if g.members.Index != follows {
			return // a fill has brought a later membership, or the change was stale
		}
		g.raft.ApplyConfChange(ch.confChange())
		g.setMembersLocked(ch.next)
		c.steward.changedLocked(ch)
		c.failIf(c.checkMembership(ch.next))
	})
	return nil
}

// learnCommitLocked commits the entry of a membership that another node has applied,
// if the log has it. Its leader may be lost, and a member that it removes deleted.
// Those that are left would then wait for a majority of the members before it.
func (g *group) learnCommitLocked(m membership) {
	if g.leader != 0 || m.Index <= g.members.Index || m.Term == 0 {
		return
	}
	// Only a leader can tell Raft. Its answer to this one, which is no member, is dropped.
	_ = g.raft.Step(&pb.Message{
		Type: pb.MsgApp.Enum(), From: new(uint64(math.MaxInt64)), To: new(g.copy.self), Term: new(g.raft.BasicStatus().GetTerm()),
		Index: new(m.Index), LogTerm: new(m.Term), Commit: new(m.Index),
	})
	_ = g.raft.ForgetLeader() // it never fails
}

// checkMembership returns why a copy must stop, given a committed membership.
func (c *volumeCopy) checkMembership(m membership) error {
	switch {
	case !m.removed(c.self):
		return nil
	case !m.Dissolved && m.hasNode(c.host.cfg.Cluster.Self().ID):
		return fmt.Errorf("%w: a new member on this node has replaced it", errLost)
	}
	return errRemoved{m}
}

// receiveLocked steps a message from a peer, which [parseMessage] has passed.
func (g *group) receiveLocked(m *pb.Message) {
	status := g.raft.BasicStatus()
	current := m.GetTerm() >= status.GetTerm()
	switch m.GetType() {
	case pb.MsgHeartbeat:
		if current && m.GetCommit() > g.last {
			g.copy.fail(fmt.Errorf("%w: the leader was told of entry %d, and the log ends at %d", errLost, m.GetCommit(), g.last))
			return
		}
	case pb.MsgApp:
		if g.space.critical && len(m.GetEntries()) > 0 {
			return
		}
	case pb.MsgAppResp:
		if !m.GetReject() && m.GetIndex() > g.last {
			return
		}
	case pb.MsgSnap:
		if m.GetSnapshot().GetMetadata().GetIndex() > status.GetCommit() {
			if current {
				g.copy.mender.fallBehind()
			}
			return
		}
	case pb.MsgVote, pb.MsgPreVote, pb.MsgTimeoutNow:
		if g.peers.onProbationLocked() {
			return
		}
		g.noteRivalLocked(m)
	}
	_ = g.raft.Step(m) // it refuses only answers from one that is no member
}

func (g *group) tickLocked(space diskSpace) {
	g.space = space
	if !g.peers.onProbationLocked() {
		g.raft.Tick()
	}
	g.campaignIfEagerLocked()
	g.copy.steward.tickLocked()
	g.peers.reportLocked()
}
