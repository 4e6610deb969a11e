package replica

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/pkg/protocol"
)

// A stream starts with a hello and its reply. Then frames follow, each a kind,
// a big-endian uint32 size and that many bytes.
const (
	frameHello   = 'h' // JSON
	frameReply   = 'r' // JSON
	frameRaft    = 'm' // protobuf
	frameReport  = 's' // JSON
	frameHolding = 'g' // JSON
	frameOps     = 'o'
	frameEnd     = 'e' // JSON

	frameHeadLen = 5
	// maxFrameBytes caps ops and Raft's messages, and maxJSONBytes the others.
	maxFrameBytes = 1 << 30
	maxJSONBytes  = 64 << 20
	// A frame gets memory as its bytes arrive, in steps of at least readStep.
	readStep = 2 << 20
	// A stream's timeout is for each writeStep.
	writeStep = 256 << 10
)

// A purpose says what a stream is for.
type purpose string

const (
	forRaft purpose = "raft" // messages and reports, one way
	forJoin purpose = "join" // to make a copy
	forFill purpose = "fill" // to get what a copy lacks
	forNews purpose = "news" // to hear the reply alone
)

type hello struct {
	Purpose purpose `json:"purpose"`
	Volume  ID      `json:"volume"`
	From    uint64  `json:"from,omitempty"`
	To      uint64  `json:"to,omitempty"`
	// Start is the sender's log as it was at its start.
	Start witness `json:"start,omitzero"`
	// Membership comes with a join. With Founding, the volume has no entry yet.
	Membership membership `json:"membership,omitzero"`
	Founding   bool       `json:"founding,omitempty"`
	// A fill must have the effects of the entries up to After. A Salvage adds what
	// it can, even from a damaged copy, and takes nothing away.
	After   uint64 `json:"after,omitempty"`
	Salvage bool   `json:"salvage,omitempty"`
}

// An answer is a node's word on a hello.
type answer string

const (
	welcome  answer = "welcome"
	absent   answer = "absent"   // it has no such member, or one that is lost
	down     answer = "down"     // it has, but can't serve the stream now
	refused  answer = "refused"  // the sender is no member
	restored answer = "restored" // the sender's log once reached further
)

type reply struct {
	Answer answer `json:"answer"`
	// Membership is the last that the node knows to be committed, if any. With
	// Leads, it is the current one.
	Membership membership `json:"membership,omitzero"`
	Leads      bool       `json:"leads,omitempty"`
}

// A stream reads and writes frames. It fails once it has made no progress for
// its timeout.
type stream struct {
	conn    net.Conn
	timeout time.Duration
	r       *bufio.Reader
	w       *bufio.Writer
	// onRead, unless nil, follows every read.
	onRead func()
	unhook func() bool
}

// newStream returns a stream that is closed when ctx ends, at the latest.
func newStream(ctx context.Context, conn net.Conn) *stream {
	s := &stream{conn: conn, timeout: silence}
	s.r, s.w = bufio.NewReaderSize(s, 16<<10), bufio.NewWriterSize(s, 16<<10)
	s.unhook = context.AfterFunc(ctx, func() { conn.Close() })
	return s
}

func (s *stream) close() {
	s.unhook()
	s.conn.Close()
}

func (s *stream) Read(p []byte) (int, error) {
	_ = s.conn.SetReadDeadline(time.Now().Add(s.timeout)) // if it fails, so does the read
	n, err := s.conn.Read(p)
	if n > 0 && s.onRead != nil {
		s.onRead()
	}
	return n, err
}

func (s *stream) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		_ = s.conn.SetWriteDeadline(time.Now().Add(s.timeout)) // if it fails, so does the write
		var n int
		n, err = s.conn.Write(p[written:min(written+writeStep, len(p))])
		written += n
	}
	return written, err
}

// put buffers a frame.
func (s *stream) put(kind byte, payload []byte) error {
	_, _ = s.w.Write(binary.BigEndian.AppendUint32(append(s.w.AvailableBuffer(), kind), uint32(len(payload)))) // the error sticks
	_, err := s.w.Write(payload)
	return err
}

// putJSON buffers a frame with a value.
func putJSON[T any](s *stream, kind byte, value T) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.put(kind, payload)
}

// sendJSON is putJSON, and flushes.
func sendJSON[T any](s *stream, kind byte, value T) error {
	if err := putJSON(s, kind, value); err != nil {
		return err
	}
	return s.w.Flush()
}

// next returns a frame. It reuses buf if that has room.
func (s *stream) next(buf []byte) (kind byte, payload []byte, err error) {
	head, err := s.r.Peek(frameHeadLen)
	if err != nil {
		return 0, nil, err
	}
	kind, size := head[0], int(binary.BigEndian.Uint32(head[1:])&(1<<31-1))
	if size > maxFrameBytes || size > maxJSONBytes && kind != frameRaft && kind != frameOps {
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes", errMalformed, size)
	}
	_, _ = s.r.Discard(frameHeadLen) // they are buffered
	for payload = buf[:0]; len(payload) < size && err == nil; {
		have := len(payload)
		payload = append(payload, make([]byte, min(size-have, max(have, readStep)))...)
		_, err = io.ReadFull(s.r, payload[have:])
	}
	return kind, payload, err
}

func receiveJSON[T any](s *stream, kind byte) (value T, err error) {
	got, payload, err := s.next(nil)
	if err == nil && got != kind {
		err = fmt.Errorf("%w: a frame of kind %q", errMalformed, got)
	}
	if err == nil {
		err = json.Unmarshal(payload, &value)
	}
	return value, err
}

// greet opens a stream, which the caller must close if the answer is welcome.
func (h *Host) greet(ctx context.Context, node string, hi hello) (*stream, reply, error) {
	dialing, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	conn, err := h.cfg.Cluster.Dial(dialing, node)
	if err != nil {
		return nil, reply{}, err
	}
	s := newStream(ctx, conn)
	var r reply
	if err = sendJSON(s, frameHello, hi); err == nil {
		r, err = receiveJSON[reply](s, frameReply)
	}
	if !r.Membership.valid() {
		r.Membership, r.Leads = membership{}, false
	}
	if err != nil || r.Answer != welcome {
		s.close()
		return nil, r, err
	}
	return s, r, nil
}

// ask is greet for a hello that needs only its reply.
func (h *Host) ask(ctx context.Context, node string, hi hello) (reply, error) {
	s, r, err := h.greet(ctx, node, hi)
	if s != nil {
		s.close()
	}
	return r, err
}

var errMalformed = errors.New("a member has sent something malformed")

// parseMessage accepts only what Raft itself could have sent from one member to
// another, so that nothing else reaches a log.
func parseMessage(payload []byte, from, to uint64) (*pb.Message, error) {
	m := new(pb.Message)
	if err := proto.Unmarshal(payload, m); err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	if m.GetFrom() != from || m.GetTo() != to || m.GetTerm() == 0 || m.GetTerm() > 1<<62 || m.GetIndex() > 1<<62 ||
		len(m.GetResponses()) > 0 || m.GetType() != pb.MsgApp && len(m.GetEntries()) > 0 {
		return nil, fmt.Errorf("%w: a %s from %d to %d", errMalformed, m.GetType(), m.GetFrom(), m.GetTo())
	}
	switch m.GetType() {
	case pb.MsgApp:
		return m, checkEntries(m)
	case pb.MsgAppResp, pb.MsgHeartbeat, pb.MsgHeartbeatResp, pb.MsgSnap, pb.MsgTimeoutNow,
		pb.MsgVote, pb.MsgVoteResp, pb.MsgPreVote, pb.MsgPreVoteResp:
		return m, nil
	}
	return nil, fmt.Errorf("%w: a %s", errMalformed, m.GetType())
}

func checkEntries(m *pb.Message) (err error) {
	previous := position{m.GetIndex(), m.GetLogTerm()}
	for _, e := range m.GetEntries() {
		switch {
		case e.GetIndex() != previous.Index+1 || e.GetTerm() < previous.Term || e.GetTerm() > m.GetTerm():
			err = errors.New("it is out of order")
		case e.GetType() == pb.EntryConfChange:
			_, err = parseChange(e.GetData())
		case e.GetType() == pb.EntryNormal:
			err = op.Each(e.GetData(), checkOp)
		default:
			err = errors.New("it is of an unknown type")
		}
		if err != nil {
			return fmt.Errorf("%w: entry %d: %w", errMalformed, e.GetIndex(), err)
		}
		previous = position{e.GetIndex(), e.GetTerm()}
	}
	return nil
}

func checkOp(topic string, o op.Op) error {
	switch o.(type) {
	case op.Restore, op.RestoreMarks:
		return errors.New("it has an op of a fill")
	}
	if protocol.IsEphemeral(topic) {
		return errors.New("it names an ephemeral topic")
	}
	return nil
}
