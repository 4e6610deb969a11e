package replica

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/millrace/millrace/pkg/replication"
)

// maxMembers is a volume's voters and a replacement for each.
const maxMembers = 2 * replication.Copies

// A member is one copy of a volume, as Raft knows it.
type member struct {
	ID      uint64 `json:"id"`
	Node    string `json:"node"`
	Address string `json:"address"`
	Voter   bool   `json:"voter,omitempty"`
}

// A membership is who has a volume, as of an entry of its log. It is replaced,
// never changed.
type membership struct {
	Index   uint64   `json:"index"`
	Term    uint64   `json:"term,omitempty"`
	Members []member `json:"members"`
	// NextID is the id of the next member to be added.
	NextID uint64 `json:"next_id"`
	// Founder is the node that stores its publishes here, or "" if there is none any more.
	Founder string `json:"founder,omitempty"`
	// Founded tells which of two volumes of one founder is the newer.
	Founded   int64 `json:"founded"`
	Dissolved bool  `json:"dissolved,omitempty"`
}

func (m membership) find(id uint64) (member, bool) {
	if i := slices.IndexFunc(m.Members, func(x member) bool { return x.ID == id }); i >= 0 {
		return m.Members[i], true
	}
	return member{}, false
}

func (m membership) hasNode(node string) bool {
	return slices.ContainsFunc(m.Members, func(x member) bool { return x.Node == node })
}

func (m membership) voters() (n int) {
	for _, x := range m.Members {
		if x.Voter {
			n++
		}
	}
	return n
}

// removed reports whether m proves that a member has been removed.
func (m membership) removed(id uint64) bool {
	_, present := m.find(id)
	return m.Dissolved || id < m.NextID && !present
}

func (m membership) valid() bool {
	seen := make(map[uint64]bool)
	for _, x := range m.Members {
		if x.ID == 0 || x.ID >= m.NextID || x.Node == "" || seen[x.ID] {
			return false
		}
		seen[x.ID] = true
	}
	return m.voters() > 0 && len(m.Members) <= maxMembers && m.NextID < 1<<32
}

func (m membership) confState() *pb.ConfState {
	cs := pb.EnsureConfState(nil)
	for _, x := range m.Members {
		if x.Voter {
			cs.Voters = append(cs.Voters, x.ID)
		} else {
			cs.Learners = append(cs.Learners, x.ID)
		}
	}
	return cs
}

// A change is one step from a membership to the next. Next has the Index of the
// one that it follows until it is applied.
type change struct {
	kind pb.ConfChangeType
	id   uint64
	next membership
}

// add makes a learner of a node.
func (m membership) add(n Node) change {
	m.Members = append(slices.Clone(m.Members), member{ID: m.NextID, Node: n.ID, Address: n.Address})
	m.NextID++
	return change{pb.ConfChangeAddLearnerNode, m.NextID - 1, m}
}

func (m membership) promote(id uint64) change {
	m.Members = slices.Clone(m.Members)
	for i := range m.Members {
		m.Members[i].Voter = m.Members[i].Voter || m.Members[i].ID == id
	}
	return change{pb.ConfChangeAddNode, id, m}
}

func (m membership) remove(id uint64) change {
	m.Members = slices.DeleteFunc(slices.Clone(m.Members), func(x member) bool { return x.ID == id })
	if !m.hasNode(m.Founder) {
		m.Founder = ""
	}
	return change{pb.ConfChangeRemoveNode, id, m}
}

// amend changes nothing that Raft heeds.
func (m membership) amend(edit func(*membership)) change {
	edit(&m)
	return change{pb.ConfChangeUpdateNode, m.Members[0].ID, m}
}

func (c change) confChange() *pb.ConfChange {
	context, _ := json.Marshal(c.next) // numbers and strings always encode
	return &pb.ConfChange{Type: c.kind.Enum(), NodeId: new(c.id), Context: context}
}

var errBadChange = errors.New("malformed change of members")

func parseChange(data []byte) (change, error) {
	var (
		cc   pb.ConfChange
		next membership
	)
	if err := cmp.Or(proto.Unmarshal(data, &cc), json.Unmarshal(cc.GetContext(), &next)); err != nil || !next.valid() {
		return change{}, errBadChange
	}
	x, present := next.find(cc.GetNodeId())
	fits := false
	switch cc.GetType() {
	case pb.ConfChangeAddLearnerNode:
		fits = present && !x.Voter
	case pb.ConfChangeAddNode:
		fits = x.Voter
	case pb.ConfChangeRemoveNode:
		fits = !present
	case pb.ConfChangeUpdateNode:
		fits = present
	}
	if !fits {
		return change{}, errBadChange
	}
	return change{cc.GetType(), cc.GetNodeId(), next}, nil
}
