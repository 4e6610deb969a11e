package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
)

const (
	// A fill sends messages in passes, outside Raft, until one has had less than
	// smallPassBytes or maxPasses are done. Only then must the log keep up with it.
	smallPassBytes = 16 << 20
	maxPasses      = 8
	// Ops are sent in frames of about fillFrameBytes.
	fillFrameBytes = 256 << 10
)

// A holding is what a store has of one topic, on the wire. One without a topic ends the list.
type holding struct {
	Topic    string   `json:"topic,omitempty"`
	Log      uint64   `json:"log,omitempty"`
	Seqs     []byte   `json:"seqs,omitempty"`
	Channels []string `json:"channels,omitempty"`
}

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

func sendHoldings(s *stream, from *store.Store) error {
	for _, t := range from.Topics() {
		h := t.Holding()
		if err := putJSON(s, frameHolding, holding{t.Name(), h.Log, h.Seqs.Append(nil), h.Channels}); err != nil {
			return err
		}
	}
	return sendJSON(s, frameHolding, holding{})
}

func receiveHoldings(s *stream) (map[string]store.Holding, error) {
	all := make(map[string]store.Holding)
	for {
		h, err := receiveJSON[holding](s, frameHolding)
		if err != nil || h.Topic == "" {
			return all, err
		}
		seqs := new(seqset.Set)
		if _, err := seqs.Decode(h.Seqs); err != nil {
			return nil, fmt.Errorf("%w: %w", errMalformed, err)
		}
		all[h.Topic] = store.Holding{Log: h.Log, Seqs: seqs, Channels: h.Channels}
	}
}

// A source sends a peer what its store lacks, while this one goes on changing.
type source struct {
	copy    *volumeCopy
	stream  *stream
	salvage bool
	theirs  map[string]store.Holding
	// damages is this copy's count when the fill began.
	damages uint64

	frame []byte
	sent  int
}

// serveFill serves the stream of a peer's mender.
func (c *volumeCopy) serveFill(s *stream, hi hello, node string, answer func(answer) error) {
	src := source{copy: c, stream: s, salvage: hi.Salvage, damages: c.damages.Load()}
	if verdict := src.admit(hi, node); answer(verdict) != nil || verdict != welcome {
		return
	}
	c.machine.sources.Add(1)
	defer c.machine.sources.Add(-1)
	s.timeout = fillTimeout
	if err := src.send(); err != nil && c.ctx.Err() == nil {
		c.logger.Warn("could not fill another copy", "node", node, "error", err)
	}
}

func (s *source) admit(hi hello, node string) answer {
	c := s.copy
	if x, _ := c.state.get().Membership.find(hi.From); x.Node != node {
		return refused
	}
	if s.salvage {
		return welcome
	}
	for deadline := time.Now().Add(silence / 2); !c.unsound.Load() && time.Now().Before(deadline); sleep(c.ctx, tick/10) {
		last, _ := c.log.LastIndex()
		if c.machine.position().Index >= max(hi.After, c.state.get().Horizon, min(c.machine.replayTo, last)) {
			return welcome
		} else if c.ctx.Err() != nil {
			break
		}
	}
	return down
}

func (s *source) send() (err error) {
	if s.theirs, err = receiveHoldings(s.stream); err != nil {
		return err
	}
	m := &s.copy.machine
	var end fillEnd
	if s.salvage {
		err = s.eachTopic(s.sendSalvage)
	} else if err = s.sendMost(); err == nil {
		if end, err = s.position(); err == nil {
			err = s.sendAll()
		}
	}
	if err == nil {
		err = s.flush()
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
	return sendJSON(s.stream, frameEnd, end)
}

// position returns where the store is, once it has every effect up to there.
func (s *source) position() (fillEnd, error) {
	c := s.copy
	if err := c.machine.takeTurn(c.ctx); err != nil {
		return fillEnd{}, err
	}
	end := fillEnd{At: c.machine.position(), Membership: c.state.get().Membership}
	c.machine.endTurn()
	c.machine.queues.flush()
	return end, nil
}

// sendMost frees what the peer should not have, and then sends messages.
func (s *source) sendMost() error {
	if err := errors.Join(s.sendDeletions(), s.eachTopic(s.sendFrees)); err != nil {
		return err
	}
	for range maxPasses {
		before := s.sent
		if err := s.eachTopic(s.sendMessages); err != nil || s.sent-before < smallPassBytes {
			return err
		}
	}
	return nil
}

func (s *source) sendAll() error {
	if err := s.sendDeletions(); err != nil {
		return err
	}
	return s.eachTopic(s.sendTopic)
}

func (s *source) eachTopic(send func(*store.Topic) error) error {
	for _, t := range s.copy.machine.store.Topics() {
		err := send(t)
		if errors.Is(t.Err(), store.ErrClosed) && s.copy.ctx.Err() == nil {
			continue // it has been deleted, and an entry or the next pass says so
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (s *source) sendDeletions() error {
	for topic := range s.theirs {
		if s.copy.machine.store.Topic(topic) == nil {
			delete(s.theirs, topic)
			if err := s.emit(topic, op.DeleteTopic{}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *source) sendFrees(t *store.Topic) error {
	ops, left := t.ExportFrees(s.theirs[t.Name()])
	if errors.Is(t.Err(), store.ErrClosed) {
		return nil
	}
	s.theirs[t.Name()] = left
	return s.emit(t.Name(), ops...)
}

func (s *source) sendMessages(t *store.Topic) error {
	if !s.salvage || s.theirs[t.Name()].Log != t.Log().IDBase() {
		if err := s.sendFrees(t); err != nil {
			return err
		}
	}
	theirs := s.theirs[t.Name()]
	if theirs.Log != t.Log().IDBase() {
		return nil
	}
	return t.ExportMessages(theirs.Seqs, func(o op.Restore) error { return s.emit(t.Name(), o) })
}

func (s *source) sendTopic(t *store.Topic) error {
	var channels []string
	if theirs := s.theirs[t.Name()]; theirs.Log == t.Log().IDBase() {
		channels = theirs.Channels
	}
	state, err := s.copy.exportState(t, channels)
	if err == nil {
		err = s.sendMessages(t)
	}
	if err == nil && s.theirs[t.Name()].Log == t.Log().IDBase() {
		if err = s.emit(t.Name(), state...); err == nil {
			err = t.ExportStaged(func(o op.Op) error { return s.emit(t.Name(), o) })
		}
	}
	return err
}

// exportState is [store.Topic.ExportState] between the ops of the topic's queue.
func (c *volumeCopy) exportState(t *store.Topic, theirChannels []string) (ops []op.Op, err error) {
	err = c.machine.queues.inOrder(t.Name(), func() (err error) {
		if err = t.Err(); err == nil {
			ops, err = t.ExportState(theirChannels)
		}
		return err
	})
	return ops, err
}

// sendSalvage sends the messages that the peer lacks, and the whole topic if it
// has nothing of that.
func (s *source) sendSalvage(t *store.Topic) error {
	switch theirs, has := s.theirs[t.Name()]; {
	case theirs.Log == t.Log().IDBase():
		return s.sendMessages(t)
	case !has || theirs.Seqs.Len() == 0:
		return s.sendTopic(t)
	}
	return nil
}

// checkSound keeps what this copy has lost from being taken for freed.
func (s *source) checkSound() error {
	if !s.salvage && (s.copy.unsound.Load() || s.copy.damages.Load() != s.damages) {
		return errors.New("this copy is damaged")
	}
	return s.copy.ctx.Err()
}

func (s *source) emit(topic string, ops ...op.Op) error {
	for _, o := range ops {
		if s.frame = op.Encode(s.frame, topic, o); len(s.frame) >= fillFrameBytes {
			if err := s.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *source) flush() error {
	if err := s.checkSound(); err != nil || len(s.frame) == 0 {
		return err
	}
	err := s.stream.put(frameOps, s.frame)
	s.sent, s.frame = s.sent+len(s.frame), s.frame[:0]
	return errors.Join(err, s.stream.w.Flush())
}
