package replica

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"github.com/millrace/millrace/nsqd/internal/framing"
)

const (
	// A copy reports to its peers when anything has changed, and every reportEvery.
	reportEvery = time.Second
	// A peer is dialled again after a delay that doubles between these.
	minRedial = 20 * time.Millisecond
	maxRedial = time.Second
)

// A report is what a copy tells the others of itself, beside Raft.
type report struct {
	// Stamp is how far its log durably reaches, in records.
	Stamp   uint64 `json:"stamp"`
	Applied uint64 `json:"applied"`
	Spare   int64  `json:"spare"`
	// KeepAfter, from a leader, is the last entry that every member has.
	KeepAfter uint64 `json:"keep_after,omitempty"`
	condition
}

// A condition is the part of a report that seldom changes.
type condition struct {
	Full     bool `json:"full,omitempty"` // it takes no entries
	Unsound  bool `json:"unsound,omitempty"`
	Filling  bool `json:"filling,omitempty"` // or it has yet to apply the entries since
	Leaving  bool `json:"leaving,omitempty"`
	Stopping bool `json:"stopping,omitempty"`
	Serving  bool `json:"serving,omitempty"`
	// Claims says that the volume is its node's own.
	Claims bool `json:"claims,omitempty"`
	// Declines is [Config.Declines].
	Declines bool `json:"declines,omitempty"`
}

// A peer is another member. The group's mu guards all that changes.
type peer struct {
	id     uint64
	node   string
	cancel context.CancelFunc
	redial signal

	outbox   *mailbox[outgoing] // nil while there is no stream to it
	incoming *framing.Stream    // nil while there is none from it
	tried    bool               // a first dial has ended
	absent   bool               // its node says that it has no such member
	report   report
	heard    time.Time // its last report; zero if none
	useful   time.Time // the last one in which it took entries, or else when it was added
	pin      *pin      // of its last fill; nil if none
}

// An outgoing is a message, or else a report.
type outgoing struct {
	message *pb.Message
	report  report
}

func (p *peer) inTouch() bool { return p.incoming != nil && time.Since(p.heard) < silence }

// peers is a copy's streams to and from the other members: one each way for each.
// Its methods named Locked run under the group's mu.
type peers struct {
	group     *group
	byID      map[uint64]*peer
	witnesses map[uint64]witness
	started   time.Time

	reported   report
	reportedAt time.Time
}

func (ps *peers) init(g *group, witnesses map[uint64]witness) {
	ps.group, ps.byID, ps.started = g, make(map[uint64]*peer), time.Now()
	ps.witnesses = make(map[uint64]witness)
	maps.Copy(ps.witnesses, witnesses)
}

// connectLocked makes the peers follow the membership.
func (ps *peers) connectLocked() {
	m := ps.group.members
	for id, p := range ps.byID {
		if m.removed(id) {
			p.cancel()
			if p.incoming != nil {
				p.incoming.Close()
			}
			delete(ps.byID, id)
			delete(ps.witnesses, id)
		}
	}
	for _, x := range m.Members {
		if x.ID != ps.group.copy.self && !m.Dissolved {
			ps.ensureLocked(x.ID, x.Node)
		}
	}
}

func (ps *peers) ensureLocked(id uint64, node string) *peer {
	if p := ps.byID[id]; p != nil {
		return p
	}
	c := ps.group.copy
	ctx, cancel := context.WithCancel(c.ctx)
	p := &peer{id: id, node: node, cancel: cancel, redial: newSignal(), useful: time.Now()}
	ps.byID[id] = p
	c.workers.start(func() { ps.keepStream(ctx, p) })
	return p
}

// onProbationLocked reports whether the copy has just started, and has yet to ask
// a peer whether it has gone back in time. Until then it takes no part in elections.
func (ps *peers) onProbationLocked() bool {
	if time.Since(ps.started) >= eagerFor {
		return false
	}
	for _, p := range ps.byID {
		if !p.tried {
			return true
		}
	}
	return false
}

// sendLocked drops a message for a peer that can't be reached. Raft sends it again.
func (ps *peers) sendLocked(m *pb.Message) {
	if p := ps.byID[m.GetTo()]; p != nil && p.outbox != nil {
		p.outbox.put(outgoing{message: m})
	}
}

// ownReportLocked describes this copy.
func (ps *peers) ownReportLocked() report {
	g, c := ps.group, ps.group.copy
	applied := c.machine.position().Index
	return report{
		Stamp: c.log.log.Durable(), Applied: applied, Spare: g.space.spare, KeepAfter: c.steward.keepAfterLocked(),
		condition: condition{
			Full: g.space.critical, Unsound: c.unsound.Load(), Filling: c.mender.busy() || applied < c.state.get().Horizon,
			Leaving: c.host.leaving.Load(), Stopping: c.host.stopping.Load(),
			Serving: c.steward.serving, Claims: c.host.OwnVolume() == c.id, Declines: c.host.declines(c.id),
		},
	}
}

// reportLocked tells the peers of this copy, if there is news or it is time.
func (ps *peers) reportLocked() {
	r := ps.ownReportLocked()
	if r == ps.reported && time.Since(ps.reportedAt) < reportEvery {
		return
	}
	ps.reported, ps.reportedAt = r, time.Now()
	for _, p := range ps.byID {
		if p.outbox != nil {
			p.outbox.put(outgoing{report: r})
		}
	}
}

// keepStream keeps a stream to a peer open.
func (ps *peers) keepStream(ctx context.Context, p *peer) {
	g, c := ps.group, ps.group.copy
	hi := hello{Purpose: forRaft, Volume: c.id, From: c.self, To: p.id, Start: witness{c.boot, c.startStamp}}
	for delay := minRedial; ; delay = min(2*delay, maxRedial) {
		early := false // the peer may have yet to make its copy
		g.do(func() { early = c.steward.joining == p.id })
		s, r, err := c.host.greet(ctx, p.node, hi)
		if r.Answer == restored {
			c.fail(fmt.Errorf("%w: its log once reached further, so its disk has been restored or cloned", errLost))
		}
		c.failIf(c.checkMembership(r.Membership))
		outbox := newMailbox[outgoing]()
		g.do(func() {
			if p.tried = c.ctx.Err() == nil; err == nil && !early {
				p.absent = r.Answer == absent
			}
			if s != nil {
				p.outbox = outbox
				outbox.put(outgoing{report: ps.ownReportLocked()})
				g.raft.ReportUnreachable(p.id) // what was sent before may be lost
			}
			g.campaignIfEagerLocked()
		})
		if s != nil {
			opened := time.Now()
			err = transmit(ctx, s, outbox)
			g.do(func() { p.outbox = nil })
			c.logger.Debug("the stream to a member has ended", "node", p.node, "error", err)
			if time.Since(opened) > maxRedial {
				delay = minRedial
			}
		}
		if !p.redial.awaitFor(ctx, delay) {
			return
		}
	}
}

// transmit sends from an outbox until the stream fails. The other end sends a
// byte now and then, to show that it reads.
func transmit(ctx context.Context, s *framing.Stream, outbox *mailbox[outgoing]) error {
	ctx, cancel := context.WithCancelCause(ctx)
	reading := make(chan struct{})
	go func() {
		defer close(reading)
		err := s.Discard()
		cancel(errors.Join(err, io.EOF))
		s.Close()
	}()
	defer func() {
		s.Close()
		<-reading
	}()
	var buf []byte
	for {
		items := outbox.take(ctx)
		if items == nil {
			return context.Cause(ctx)
		}
		var err error
		for i := 0; i < len(items) && err == nil; i++ {
			if items[i].message == nil {
				err = framing.PutJSON(s, frameReport, items[i].report)
			} else if buf, err = (proto.MarshalOptions{}).MarshalAppend(buf[:0], items[i].message); err == nil {
				err = s.Put(frameRaft, buf)
			}
		}
		if err := errors.Join(err, s.Flush()); err != nil {
			return err
		}
		if cap(buf) > keptFrameBytes {
			buf = nil
		}
	}
}

// admitLocked answers the hello of a peer's stream from a node.
func (ps *peers) admitLocked(hi hello, node string, s *framing.Stream) (*peer, answer) {
	m := ps.group.members
	x, known := m.find(hi.From)
	if p := ps.byID[hi.From]; p != nil {
		x, known = member{Node: p.node}, true
	}
	// One that is not known may have been added while this copy was away.
	if m.removed(hi.From) || hi.From == ps.group.copy.self || known && x.Node != node || !known && len(ps.byID) >= 2*maxMembers {
		return nil, refused
	}
	switch seen := ps.witnesses[hi.From]; {
	case seen.Boot == hi.Start.Boot:
	case hi.Start.Stamp < seen.Stamp:
		return nil, restored
	default:
		ps.witnesses[hi.From] = hi.Start
	}
	p := ps.ensureLocked(hi.From, node)
	if p.incoming != nil {
		p.incoming.Close()
	}
	p.incoming, p.absent = s, false
	if p.outbox == nil {
		p.redial.raise()
	}
	return p, welcome
}

// receive serves a peer's stream.
func (ps *peers) receive(s *framing.Stream, hi hello, node string, answer func(answer) error) {
	g, c := ps.group, ps.group.copy
	var p *peer
	verdict := down
	g.do(func() { p, verdict = ps.admitLocked(hi, node, s) })
	err := answer(verdict)
	if p == nil {
		return
	}
	var acknowledged time.Time
	s.OnRead = func() {
		if time.Since(acknowledged) >= reportEvery/2 {
			acknowledged = time.Now()
			_, _ = s.Write([]byte{0}) // if it fails, the other end hangs up
		}
	}
	for buf := []byte(nil); err == nil; {
		var kind byte
		if kind, buf, err = s.Next(buf); err == nil {
			err = ps.take(p, s, kind, buf)
		}
		if cap(buf) > keptFrameBytes {
			buf = nil
		}
	}
	if errors.Is(err, errMalformed) {
		c.logger.Error("closing a member's stream", "node", node, "error", err)
	}
	g.do(func() {
		if p.incoming == s {
			p.incoming = nil
			g.noteResetLocked(p.id)
		}
	})
}

func (ps *peers) take(p *peer, s *framing.Stream, kind byte, payload []byte) error {
	g := ps.group
	if kind == frameRaft {
		m, err := parseMessage(payload, p.id, g.copy.self)
		if err == nil {
			g.do(func() {
				if p.incoming == s {
					g.receiveLocked(m)
				}
			})
		}
		return err
	}
	var r report
	if kind != frameReport || json.Unmarshal(payload, &r) != nil {
		return fmt.Errorf("%w: a frame of kind %q", errMalformed, kind)
	}
	g.do(func() {
		if p.incoming == s {
			ps.takeReportLocked(p, r)
		}
	})
	return nil
}

func (ps *peers) takeReportLocked(p *peer, r report) {
	g := ps.group
	if r.condition != p.report.condition {
		g.copy.host.changed.raise()
	}
	if p.report, p.heard = r, time.Now(); !r.Full {
		p.useful = p.heard
	}
	if seen, ok := ps.witnesses[p.id]; ok {
		ps.witnesses[p.id] = witness{seen.Boot, max(seen.Stamp, r.Stamp)}
	}
	// Raft waits for ever for a snapshot's answer, unless it is told otherwise. Even
	// a copy that has been filled may not give one: it may have restarted since.
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if id == p.id && progress.State == tracker.StateSnapshot && !r.Unsound {
			g.raft.ReportSnapshot(id, raft.SnapshotFailure)
		}
	})
}
