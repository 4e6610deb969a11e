package replica

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace/millrace/nsqd/internal/fill"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/pkg/ctxtime"
)

const (
	// fillTimeout is how long either end of a fill may keep the other waiting.
	fillTimeout = 30 * time.Second
	// maxGiveWay caps each of the pauses that a fill makes for publishes.
	maxGiveWay = time.Second
	// A fill that fails is tried again after fillRest.
	fillRest = time.Second
	// A damaged leader that no member can relieve waits salvageAfter for one.
	salvageAfter = 10 * time.Second
)

// A mender fills a copy's store from a peer's: when the copy is new, or is behind
// the leader's log, or is damaged. It gets only what the store lacks.
type mender struct {
	copy   *volumeCopy
	needed signal
	behind atomic.Bool // the leader no longer has the entries that come next
}

func (m *mender) init(c *volumeCopy) { m.copy, m.needed = c, newSignal() }

func (m *mender) busy() bool { return m.behind.Load() || m.copy.unsound.Load() }

func (m *mender) fallBehind() {
	m.behind.Store(true)
	m.needed.raise()
}

func (m *mender) mend() error {
	c := m.copy
	var logged time.Time
	for {
		for !m.busy() {
			if !m.needed.await(c.ctx) {
				return nil
			}
		}
		rest := tick
		if tried, err := m.try(); err != nil && c.ctx.Err() == nil {
			if rest = fillRest; time.Since(logged) > fillTimeout {
				logged = time.Now()
				c.logger.Warn("could not fill this copy; trying again", "error", err)
			}
		} else if tried {
			rest = 0
		}
		if !ctxtime.Sleep(c.ctx, rest) {
			return nil
		}
	}
}

// try fills the store, if there is a peer to fill it from.
func (m *mender) try() (tried bool, err error) {
	var sources []member
	salvage := false
	m.copy.group.do(func() { sources, salvage = m.sourcesLocked() })
	if salvage {
		return true, m.salvage(sources)
	} else if len(sources) == 0 {
		return false, nil
	}
	return true, m.fill(sources[0])
}

// sourcesLocked returns a sound peer, or else whether to make do with the others.
func (m *mender) sourcesLocked() (sources []member, salvage bool) {
	c, g := m.copy, &m.copy.group
	if leader := g.peers.byID[g.leader]; leader != nil && leader.inTouch() && !leader.report.Unsound {
		return []member{{ID: leader.id, Node: leader.node}}, false
	}
	if !c.steward.leadsLocked() {
		return nil, false
	}
	// A member that is away may have what all the others have lost.
	patience := salvageAfter
	for _, v := range c.steward.verdictsLocked() {
		if v.ID != c.self && v.inTouch {
			sources = append(sources, v.member)
		} else if v.Voter && !v.inTouch && !v.gone {
			patience = max(patience, c.host.cfg.ReplaceAfter)
		}
	}
	if time.Since(c.steward.since) < patience || time.Since(time.Unix(0, c.damagedAt.Load())) < patience {
		return nil, false
	}
	return sources, true
}

// fill makes the store like a sound peer's.
func (m *mender) fill(from member) error {
	c := m.copy
	started := time.Now()
	if err := c.machine.takeTurn(c.ctx); err != nil {
		return err
	}
	defer c.machine.endTurn()
	damages := c.damages.Load()
	end, err := m.fetch(from, false)
	if err != nil {
		return fmt.Errorf("from node %s: %w", from.Node, err)
	}
	if err := m.finish(damages, func(s *state) { s.Filled, s.Horizon = end.At.Index, end.Horizon }); err != nil {
		return err
	}
	c.logger.Info("this copy has been filled", "node", from.Node, "took", time.Since(started))
	c.group.do(func() {
		// Raft ignores this if the log has that entry after all.
		m.behind.Store(false)
		if g := &c.group; g.leader != 0 && g.leader != c.self {
			_ = g.raft.Step(&pb.Message{
				Type: pb.MsgSnap.Enum(), From: new(g.leader), To: new(c.self), Term: new(g.raft.BasicStatus().GetTerm()),
				Snapshot: snapshotAt(end.At, end.Membership),
			})
		}
	})
	return nil
}

// salvage is for a leader that has no sound peer to be relieved by. It takes what
// the others have and it lacks, and then counts as sound.
func (m *mender) salvage(from []member) error {
	c := m.copy
	if err := c.machine.takeTurn(c.ctx); err != nil {
		return err
	}
	defer c.machine.endTurn()
	if err := c.readAll(0); err != nil { // so that all that it lacks is known
		return err
	}
	damages := c.damages.Load()
	for _, source := range from {
		if _, err := m.fetch(source, true); err != nil {
			return fmt.Errorf("from node %s: %w", source.Node, err)
		}
	}
	c.logger.Error("no sound copy of the volume is in reach: it goes on with all that the damaged ones have", "copies", len(from)+1)
	m.behind.Store(false)
	return m.finish(damages, func(*state) {})
}

// finish makes the store durable, and sound unless it has been found damaged again.
func (m *mender) finish(damages uint64, edit func(*state)) error {
	c := m.copy
	err := c.machine.queues.checkpoint()
	if err == nil {
		err = c.state.save(func(s *state) {
			edit(s)
			c.unsound.Store(false) // first, so that damage from now on saves the state again
			if s.Unsound = c.damages.Load() != damages; s.Unsound {
				c.unsound.Store(true)
			}
		})
	}
	c.failIf(err)
	return err
}

// fetch applies what a peer sends, given what the store holds.
func (m *mender) fetch(from member, salvage bool) (end fillEnd, err error) {
	c, saved := m.copy, m.copy.state.get()
	hi := hello{Purpose: forFill, Volume: c.id, From: c.self, To: from.ID, Salvage: salvage}
	if !salvage {
		// The source is the leader, which has all that this store can be ahead by.
		hi.After = max(c.machine.position().Index, saved.Horizon, saved.Membership.Index)
	}
	s, r, err := c.host.greet(c.ctx, from.Node, hi)
	if err != nil {
		return end, err
	} else if s == nil {
		return end, fmt.Errorf("its copy is %s", r.Answer)
	}
	defer s.Close()
	s.Timeout = fillTimeout
	if !saved.Unsound {
		c.unsound.Store(true)
		if err := c.state.save(func(s *state) { s.Unsound = true }); err != nil {
			c.fail(err)
			return end, err
		}
	}
	c.machine.queues.flush()
	defer c.machine.queues.flush()
	giveWay := m.pace(from)
	end, err = fill.Receive[fillEnd](s, fill.Target{
		Store: c.machine.store, Salvage: salvage,
		Apply: func(ops []byte) error { return op.Each(ops, m.apply) },
		Sync: func() error {
			err := c.machine.queues.checkpoint()
			c.failIf(err)
			giveWay()
			return err
		},
	})
	if err == nil && !salvage && !end.fits(hi, c.self) {
		err = fmt.Errorf("%w: the end of a fill", errMalformed)
	}
	return end, err
}

// pace returns a function that pauses for as long as a fill has worked since the last
// call, if its source has applied entries meanwhile. Publishes so keep half of the time.
func (m *mender) pace(source member) (giveWay func()) {
	c := m.copy
	applied := func() (index uint64) {
		c.group.do(func() {
			if p := c.group.peers.byID[source.ID]; p != nil {
				index = p.report.Applied
			}
		})
		return index
	}
	seen, since := applied(), time.Now()
	return func() {
		if now := applied(); now != seen {
			seen = now
			ctxtime.Sleep(c.ctx, min(time.Since(since), maxGiveWay))
		}
		since = time.Now()
	}
}

func (m *mender) apply(topic string, o op.Op) error {
	c := m.copy
	if o, ok := o.(op.Restore); ok && len(o.Entries) > 0 {
		if err := c.host.cfg.Disk.Take((&op.Append{Batch: o.Batch}).Size(), c.host.cfg.Jobs.Now()); err != nil {
			c.machine.queues.flush() // what is to be freed may make room for the next try
			return err
		}
	}
	c.machine.notePurge(o)
	return c.machine.queues.enqueue(c.ctx, topic, o, func(err error) error {
		if errors.Is(err, store.ErrSuperseded) {
			c.noteDamage()
			return nil
		}
		c.failIf(err)
		return err
	})
}
