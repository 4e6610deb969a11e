// Package replication describes replicated volumes as daemons and tools see
// them: what each nsqd says of its copies, and the volumes that those add up to.
// It does no I/O, and is not a public API.
//
// Invariant: nothing here decides who leads. These are reports, and may be stale.
package replication

import (
	"cmp"
	"slices"
	"time"
)

// Copies is the number of copies that a replicated volume should have.
const Copies = 3

// The capabilities that daemons announce.
const (
	// Capability is that of an nsqd that obeys the policy fields replicas and scope,
	// and of an nsqlookupd that holds lookups through a failover.
	Capability = "replicas"
	// HoldsCapability is that of an nsqd that takes copies of others' volumes.
	HoldsCapability = "hold_replicas"
)

// The states of a copy that keeps up with its leader. One that is leaving waits to be replaced.
const (
	inStep  = "in_step"
	leaving = "leaving"
)

// A Copy is one nsqd's account of a volume of which it has a copy. Nodes are
// named by their identities.
type Copy struct {
	Volume  string   `json:"volume"`
	Founder string   `json:"founder,omitempty"` // empty once it is gone for good
	Leader  string   `json:"leader,omitempty"`  // empty while the node knows of none
	Term    uint64   `json:"term"`
	Serving bool     `json:"serving,omitempty"`     // the node leads it, and its topics are open
	Lost    bool     `json:"lost_leader,omitempty"` // it had a leader since it started, and has none now
	State   string   `json:"state"`
	Problem string   `json:"problem,omitempty"`
	Applied uint64   `json:"applied,omitempty"` // a figure
	Members []Member `json:"members,omitempty"`
}

// A Member is a node that has, or is getting, a copy of a volume.
type Member struct {
	Node    string        `json:"node"`
	Address string        `json:"address"` // of its HTTP API, when it was last seen
	Voter   bool          `json:"voter"`
	State   string        `json:"state"`
	Lag     uint64        `json:"lag,omitempty"`  // a figure: entries behind the commit
	Away    time.Duration `json:"away,omitempty"` // a figure
}

// InStep reports whether m votes, and keeps up with the leader.
func (m Member) InStep() bool { return m.Voter && (m.State == inStep || m.State == leaving) }

// ForGossip returns c without its figures, which change with every write, and
// without the members if another node leads and so speaks for them.
func (c Copy) ForGossip(self string) Copy {
	members := c.Members
	c.Applied, c.Members = 0, nil
	if c.Leader == "" || c.Leader == self {
		for _, m := range members {
			m.Lag, m.Away = 0, 0
			c.Members = append(c.Members, m)
		}
	}
	return c
}

// An Account is a [Copy], with the node that gave it.
type Account struct {
	Node, Address string
	Exact         bool // it has its figures
	Copy
}

// Accounts are all that the live nodes say of one volume.
type Accounts []Account

// Server returns the account of the node that claims to serve the volume in the
// latest term, and counts the others that have since lost it or chosen another.
// A node that was killed goes on claiming until gossip finds it dead.
func (as Accounts) Server() (server Account, doubts int, ok bool) {
	for _, a := range as {
		if a.Serving && (!ok || a.Term > server.Term) {
			server, ok = a, true
		}
	}
	for _, a := range as {
		if ok && (a.Term > server.Term || a.Term == server.Term && a.Lost) {
			doubts++
		}
	}
	return server, doubts, ok
}

// A Volume is one entry of GET /volumes.
type Volume struct {
	ID      string `json:"id"`
	Founder string `json:"founder"`
	// Leader is the HTTP address of the node that serves it, or empty.
	Leader string `json:"leader"`
	Term   uint64 `json:"term"`
	// Whole says that it has a leader, and all its copies are in step.
	Whole bool `json:"whole"`
	// Exact says that this is the leader's own answer, with the members' figures.
	Exact   bool     `json:"exact"`
	Problem string   `json:"problem,omitempty"`
	Members []Member `json:"members"`
}

// InStep counts the voters that keep up with the leader.
func (v Volume) InStep() (n int) {
	for _, m := range v.Members {
		if m.InStep() {
			n++
		}
	}
	return n
}

// Volume sums up the accounts, of which there must be one.
func (as Accounts) Volume() Volume {
	from, doubts, led := as.Server()
	latest := slices.MaxFunc(as, func(a, b Account) int {
		return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(len(a.Members), len(b.Members)))
	})
	// One follower that is cut off deposes nobody.
	if led = led && latest.Term == from.Term && doubts <= Copies/2; !led {
		from = latest
	}
	v := Volume{ID: from.Volume, Founder: from.Founder, Term: from.Term, Problem: from.Problem, Members: append([]Member{}, from.Members...)}
	for _, a := range as {
		if v.Problem == "" && a.Problem != "" {
			v.Problem = a.Address + ": " + a.Problem
		}
		if len(v.Members) == 0 {
			v.Members = append(v.Members, a.Members...)
		}
	}
	if led {
		v.Leader, v.Exact = from.Address, from.Exact
		v.Whole = v.InStep() == Copies && len(v.Members) == Copies
	}
	return v
}

// A Report is the answer to GET /volumes.
type Report struct {
	Volumes []Volume `json:"volumes"`
	// Copies are those of the daemon that answers, with their figures.
	Copies []Copy `json:"copies"`
	// Replicating says that a policy which the daemon knows asks for copies.
	Replicating bool `json:"replicating"`
	// Homes has the volumes that those policies name as homes.
	Homes []string `json:"homes"`
	// Holders counts the live nodes that take copies.
	Holders int `json:"holders"`
	// Incapable has the HTTP addresses of the live nsqds that ignore that policy.
	Incapable []string `json:"incapable"`
}

// A Recovery is the answer to POST /volume/recover.
type Recovery struct {
	Volume string `json:"volume"` // the new one
	Index  uint64 `json:"index"`  // of the last entry that it kept
	// LastHeard is when the copy last heard from a leader. What was stored later may be lost.
	LastHeard time.Time `json:"last_heard,omitzero"`
	Damaged   bool      `json:"damaged"`
}
