package replica

import (
	"errors"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/millrace/millrace/nsqd/internal/op"
)

// appendOf returns a message from member 1 to member 2 with an entry that follows index 5.
func appendOf(kind pb.EntryType, data []byte) *pb.Message {
	return &pb.Message{
		Type: pb.MsgApp.Enum(), From: new(uint64(1)), To: new(uint64(2)), Term: new(uint64(3)), Index: new(uint64(5)), LogTerm: new(uint64(3)),
		Entries: []*pb.Entry{{Type: kind.Enum(), Term: new(uint64(3)), Index: new(uint64(6)), Data: data}},
	}
}

func TestOnlyWhatRaftCouldHaveSentIsParsed(t *testing.T) {
	ops := func(topic string, o op.Op) func(*pb.Message) {
		return func(m *pb.Message) { m.Entries[0].Data = op.Encode(nil, topic, o) }
	}
	for name, edit := range map[string]func(*pb.Message){
		"":                     func(*pb.Message) {},
		"another sender":       func(m *pb.Message) { m.From = new(uint64(3)) },
		"another receiver":     func(m *pb.Message) { m.To = new(uint64(3)) },
		"a local message":      func(m *pb.Message) { m.Type, m.Entries = pb.MsgStorageAppendResp.Enum(), nil },
		"a proposal":           func(m *pb.Message) { m.Type = pb.MsgProp.Enum() },
		"no term":              func(m *pb.Message) { m.Term = nil },
		"a gap":                func(m *pb.Message) { m.Index = new(uint64(4)) },
		"a future term":        func(m *pb.Message) { m.Entries[0].Term = new(uint64(4)) },
		"half an op":           func(m *pb.Message) { m.Entries[0].Data = m.Entries[0].Data[:2] },
		"a path for a topic":   ops("../t", op.DeleteTopic{}),
		"an ephemeral topic":   ops("t#ephemeral", op.CreateTopic{Log: 1}),
		"an op of a fill":      ops("t", op.RestoreMarks{Reset: true}),
		"ops as a change":      func(m *pb.Message) { m.Entries[0].Type = pb.EntryConfChange.Enum() },
		"a change of a kind 2": func(m *pb.Message) { m.Entries[0].Type = pb.EntryConfChangeV2.Enum() },
	} {
		m := appendOf(pb.EntryNormal, op.Encode(nil, "topic", op.Seal{}))
		edit(m)
		payload, _ := proto.Marshal(m)
		if _, err := parseMessage(payload, 1, 2); errors.Is(err, errMalformed) != (name != "") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func FuzzParseMessage(f *testing.F) {
	change, _ := proto.Marshal(threeVoters().remove(3).confChange())
	for _, m := range []*pb.Message{appendOf(pb.EntryNormal, op.Encode(nil, "t", op.Seal{})), appendOf(pb.EntryConfChange, change)} {
		payload, _ := proto.Marshal(m)
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		if m, err := parseMessage(payload, 1, 2); err == nil && (m.GetFrom() != 1 || m.GetTo() != 2) || err != nil && !errors.Is(err, errMalformed) {
			t.Errorf("got %v, %v", m, err)
		}
	})
}
