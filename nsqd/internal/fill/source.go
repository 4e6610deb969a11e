package fill

import (
	"errors"

	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
)

const (
	// SendMost makes passes until one has had less than smallPassBytes, or maxPasses are done.
	smallPassBytes = 16 << 20
	maxPasses      = 8
	// Ops are sent in frames of about frameBytes.
	frameBytes = 256 << 10
)

// An Origin is the store that another is made like.
type Origin struct {
	Store *store.Store
	// Check fails once the store is closing, or must not be copied. Nothing is sent after that.
	Check func() error
	// Between runs f while no op but a publish is applied to a topic.
	Between func(topic string, f func() error) error
}

// A Source sends a peer what its store lacks. It leaves out ephemeral topics.
type Source struct {
	Origin
	stream *framing.Stream
	theirs map[string]store.Holding

	frame []byte
	sent  int
}

// NewSource reads what the peer holds, which [Receive] begins by telling.
func NewSource(s *framing.Stream, from Origin) (*Source, error) {
	theirs, err := receiveHoldings(s)
	return &Source{Origin: from, stream: s, theirs: theirs}, err
}

// SendMost frees what the peer should not have, and then sends messages until
// few are left.
func (s *Source) SendMost() error {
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

// SendAll sends the rest of the messages, and all else. The peer's store is then
// right once it has also applied every op since the call began.
func (s *Source) SendAll() error {
	if err := s.sendDeletions(); err != nil {
		return err
	}
	return s.eachTopic(s.sendTopic)
}

// SendMissing sends the messages and cancels that the peer lacks, and the whole of each
// topic of which it has none. It takes nothing away.
func (s *Source) SendMissing() error {
	return s.eachTopic(func(t *store.Topic) error {
		switch theirs, has := s.theirs[t.Name()]; {
		case theirs.Log == t.Log().IDBase():
			if err := s.sendAdditions(t); err != nil {
				return err
			}
			return s.emit(t.Name(), t.ExportCancels()...)
		case !has || theirs.Seqs.Len() == 0:
			return s.sendTopic(t)
		}
		return nil
	})
}

func (s *Source) eachTopic(send func(*store.Topic) error) error {
	for _, t := range s.Store.Topics() {
		if t.Ephemeral() {
			continue
		}
		err := send(t)
		if errors.Is(t.Err(), store.ErrClosed) && s.Check() == nil {
			continue // it has been deleted, and a later op or pass says so
		} else if err != nil {
			return err
		}
	}
	return s.flush()
}

func (s *Source) sendDeletions() error {
	for topic := range s.theirs {
		if s.Store.Topic(topic) == nil {
			delete(s.theirs, topic)
			if err := s.emit(topic, op.DeleteTopic{}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Source) sendFrees(t *store.Topic) error {
	ops, left := t.ExportFrees(s.theirs[t.Name()])
	if errors.Is(t.Err(), store.ErrClosed) {
		return nil
	}
	s.theirs[t.Name()] = left
	return s.emit(t.Name(), ops...)
}

func (s *Source) sendMessages(t *store.Topic) error {
	if err := s.sendFrees(t); err != nil {
		return err
	}
	return s.sendAdditions(t)
}

func (s *Source) sendAdditions(t *store.Topic) error {
	theirs := s.theirs[t.Name()]
	if theirs.Log != t.Log().IDBase() {
		return nil
	}
	return t.ExportMessages(theirs.Seqs, func(o op.Restore) error { return s.emit(t.Name(), o) })
}

func (s *Source) sendTopic(t *store.Topic) error {
	var (
		channels []string
		state    []op.Op
	)
	if theirs := s.theirs[t.Name()]; theirs.Log == t.Log().IDBase() {
		channels = theirs.Channels
	}
	err := s.Between(t.Name(), func() (err error) {
		if err = t.Err(); err == nil {
			state, err = t.ExportState(channels)
		}
		return err
	})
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

func (s *Source) emit(topic string, ops ...op.Op) error {
	for _, o := range ops {
		if s.frame = op.Encode(s.frame, topic, o); len(s.frame) >= frameBytes {
			if err := s.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Source) flush() error {
	if err := s.Check(); err != nil || len(s.frame) == 0 {
		return err
	}
	err := s.stream.Put(frameOps, s.frame)
	s.sent, s.frame = s.sent+len(s.frame), s.frame[:0]
	return errors.Join(err, s.stream.Flush())
}
