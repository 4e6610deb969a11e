package replica

import (
	"errors"
	"math"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/millrace/millrace/nsqd/internal/fill"
	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/pkg/ctxtime"
)

// catchUpTime is how long a pin outlasts its fill.
const catchUpTime = 30 * time.Second

// A fillEnd says what the receiver's store now has: the effects of all entries
// up to At, and of some up to Horizon.
type fillEnd struct {
	At         position   `json:"at"`
	Horizon    uint64     `json:"horizon"`
	Membership membership `json:"membership"`
}

func (e fillEnd) fits(hi hello, self uint64) bool {
	return e.At.Index >= max(hi.After, 1) && e.Horizon >= e.At.Index && e.Membership.valid() && !e.Membership.removed(self)
}

// A pin keeps the entries with which a member goes on from its fill, however old
// they get. Without it, frequent purges could start a slow fill again for ever.
// The group's mu guards it.
type pin struct {
	after uint64
	until time.Time // zero while the fill lasts
}

// pinnedAfterLocked returns the entry past which a member that has a pin needs them all.
func (g *group) pinnedAfterLocked() uint64 {
	lowest := uint64(math.MaxUint64)
	g.raft.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) {
		if p := g.peers.byID[id]; p != nil && p.pin != nil && (p.pin.until.IsZero() || time.Now().Before(p.pin.until)) {
			lowest = min(lowest, max(p.pin.after, progress.Match))
		}
	})
	return lowest
}

// A source sends a peer what its store lacks, while this one goes on changing.
type source struct {
	copy    *volumeCopy
	stream  *framing.Stream
	member  uint64
	pin     *pin
	salvage bool
	// damages is this copy's count when the fill began.
	damages uint64
}

// serveFill serves the stream of a peer's mender.
func (c *volumeCopy) serveFill(s *framing.Stream, hi hello, node string, answer func(answer) error) {
	src := source{copy: c, stream: s, member: hi.From, pin: new(pin), salvage: hi.Salvage, damages: c.damages.Load()}
	if verdict := src.admit(hi, node); answer(verdict) != nil || verdict != welcome {
		return
	}
	s.Timeout = fillTimeout
	err := src.send()
	if err != nil && c.ctx.Err() == nil {
		c.logger.Warn("could not fill another copy", "node", node, "error", err)
	}
	c.group.do(func() {
		if src.pin.until = time.Now(); err == nil {
			src.pin.until = src.pin.until.Add(catchUpTime)
		}
	})
}

func (s *source) admit(hi hello, node string) answer {
	c := s.copy
	if x, _ := c.state.get().Membership.find(hi.From); x.Node != node {
		return refused
	}
	if s.salvage {
		return welcome
	}
	for deadline := time.Now().Add(silence / 2); !c.unsound.Load() && time.Now().Before(deadline); ctxtime.Sleep(c.ctx, tick/10) {
		last, _ := c.log.LastIndex()
		if c.machine.position().Index >= max(hi.After, c.state.get().Horizon, min(c.machine.replayTo, last)) {
			return welcome
		} else if c.ctx.Err() != nil {
			break
		}
	}
	return down
}

func (s *source) send() error {
	m := &s.copy.machine
	out, err := fill.NewSource(s.stream, fill.Origin{Store: m.store, Check: s.checkSound, Between: m.queues.inOrder})
	if err != nil {
		return err
	}
	var end fillEnd
	if s.salvage {
		err = out.SendMissing()
	} else if err = out.SendMost(); err == nil {
		if end, err = s.position(); err == nil {
			err = out.SendAll()
		}
	}
	if err != nil {
		return err
	}
	// The entry that is being applied may have had effects too.
	if err := m.takeTurn(s.copy.ctx); err != nil {
		return err
	}
	end.Horizon = m.position().Index
	m.endTurn()
	if err := s.checkSound(); err != nil {
		return err
	}
	return fill.End(s.stream, end)
}

// position returns where the store is, once it has every effect up to there. It
// pins the entries that follow.
func (s *source) position() (fillEnd, error) {
	c := s.copy
	if err := c.machine.takeTurn(c.ctx); err != nil {
		return fillEnd{}, err
	}
	end := fillEnd{At: c.machine.position(), Membership: c.state.get().Membership}
	c.group.do(func() {
		if p := c.group.peers.byID[s.member]; p != nil {
			s.pin.after, p.pin = end.At.Index, s.pin
		}
	})
	c.machine.endTurn()
	c.machine.queues.flush()
	return end, nil
}

// checkSound keeps what this copy has lost from being taken for freed.
func (s *source) checkSound() error {
	if !s.salvage && (s.copy.unsound.Load() || s.copy.damages.Load() != s.damages) {
		return errors.New("this copy is damaged")
	}
	return s.copy.ctx.Err()
}
