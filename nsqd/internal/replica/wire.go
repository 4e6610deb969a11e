package replica

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/millrace/millrace/nsqd/internal/framing"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/pkg/protocol"
)

// A stream starts with a hello and its reply. Raft's messages and reports follow, or a fill.
const (
	frameHello  = 'h' // JSON
	frameReply  = 'r' // JSON
	frameRaft   = 'm' // protobuf
	frameReport = 's' // JSON

	// A buffer that has grown past keptFrameBytes is not used again.
	keptFrameBytes = 2 << 20
)

// A purpose says what a stream is for.
type purpose string

const (
	forRaft purpose = "raft" // messages and reports, one way
	forJoin purpose = "join" // to make a copy
	forFill purpose = "fill" // to get what a copy lacks
	forNews purpose = "news" // to hear the reply alone

	forWatch  purpose = "watch"  // to hear a leader's beats
	forLeader purpose = "leader" // for [Host.Reach]
	forNode   purpose = "node"   // for [Host.ReachNode]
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
	// Term is the one in which the leader was seen.
	Term uint64 `json:"term,omitempty"`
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
	// Term is a leader's, for those who are not members.
	Term uint64 `json:"term,omitempty"`
}

// greet opens a stream, which the caller must close if the answer is welcome.
func (h *Host) greet(ctx context.Context, node string, hi hello) (*framing.Stream, reply, error) {
	dialing, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	conn, err := h.cfg.Cluster.Dial(dialing, node)
	if err != nil {
		return nil, reply{}, err
	}
	s := framing.NewStream(ctx, conn, silence)
	var r reply
	if err = framing.SendJSON(s, frameHello, hi); err == nil {
		r, err = framing.ReceiveJSON[reply](s, frameReply)
	}
	if !r.Membership.valid() {
		r.Membership, r.Leads = membership{}, false
	}
	if err != nil || r.Answer != welcome {
		s.Close()
		return nil, r, err
	}
	return s, r, nil
}

// ask is greet for a hello that needs only its reply.
func (h *Host) ask(ctx context.Context, node string, hi hello) (reply, error) {
	s, r, err := h.greet(ctx, node, hi)
	if s != nil {
		s.Close()
	}
	return r, err
}

var errMalformed = framing.ErrMalformed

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
