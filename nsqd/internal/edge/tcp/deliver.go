package tcp

import (
	"context"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// flushSize is how many bytes of frames are gathered for one write.
	flushSize = 128 << 10
	// A body of largeBody bytes or more is written from where it lies.
	largeBody = 32 << 10
	// Messages over maxGatheredBody gain too little from sharing a write to
	// be paused for.
	maxGatheredBody = 8 << 10
)

// A sender turns a consumer's messages into frames. It runs on the pump.
type sender struct {
	conn     *conn
	metadata bool // bodies get the metadata prefix
	gather   bool // the client allows buffering
	pacer    pacer
	visit    func(*broker.Message) error // s.add, bound once

	// The grant in progress.
	buf      *buffer
	frames   []byte
	count    int
	bodySize int
}

func newSender(c *conn) *sender {
	s := &sender{conn: c, metadata: c.settings.metadata, gather: c.settings.bufferSize != unbuffered}
	s.visit = s.add
	return s
}

// run sends messages until none is ready, or no more can be sent.
func (s *sender) run() {
	c := s.conn
	for c.ctx.Err() == nil && !c.server.isStopping() {
		again, err := s.sendGrant()
		if err != nil {
			return
		}
		pause := s.gather && s.bodySize <= s.count*maxGatheredBody &&
			s.pacer.pause(c.watchdog.now(), s.count, c.spareReady)
		if !again {
			return
		}
		if pause {
			time.Sleep(gatherPause)
		}
	}
}

// sendGrant holds the write lock from the broker's grant to the last write, so
// that no message can follow a CLOSE_WAIT.
func (s *sender) sendGrant() (again bool, err error) {
	c := s.conn
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.writeErr != nil {
		return false, c.writeErr
	}
	s.count, s.bodySize = 0, 0
	again, err = c.consumer.Deliver(s.visit)
	if s.buf == nil {
		return again, err
	}
	if err == nil && len(s.frames) > 0 {
		err = s.flush(nil)
	}
	s.buf.release()
	s.buf, s.frames = nil, nil
	return again, err
}

func (s *sender) add(m *broker.Message) error {
	if s.buf == nil {
		s.buf = getBuffer(flushSize + largeBody)
		s.frames = s.buf.bytes[:0]
	}
	s.count++
	s.bodySize += len(m.Body)
	start := len(s.frames)
	s.frames = protocol.AppendMessageHeader(s.frames, m.Timestamp, m.Attempts, m.ID, len(m.Body))
	if s.metadata {
		// The header holds the size, which is known only after the prefix.
		end := len(s.frames)
		s.frames = protocol.AppendMetadata(s.frames, m.Metadata())
		protocol.AppendMessageHeader(s.frames[:start], m.Timestamp, m.Attempts, m.ID, len(s.frames)-end+len(m.Body))
	}
	if len(m.Body) >= largeBody {
		return s.flushMidway(m.Body)
	}
	s.frames = append(s.frames, m.Body...)
	if len(s.frames) >= flushSize {
		return s.flushMidway(nil)
	}
	return nil
}

// flushMidway is flush, but gives up the rest of the grant if the connection
// is closing, so that a slow reader cannot draw that out.
func (s *sender) flushMidway(body []byte) error {
	if ctx := s.conn.ctx; ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return s.flush(body)
}

// flush writes the gathered frames, and then body, which ends the last one.
func (s *sender) flush(body []byte) error {
	err := s.conn.writeLocked(s.frames, body)
	s.frames = s.frames[:0]
	return err
}

// spareReady returns how many more messages the consumer may be sent.
func (c *conn) spareReady() int {
	counts := c.consumer.Counts()
	return counts.Ready - counts.InFlight
}
