package cluster

import (
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

// These are defined with the view, whose records hold them.
type (
	// A Role is the kind of daemon that a member is.
	Role = view.Role
	// A Node says how clients reach a daemon.
	Node = view.Node
	// A Listing is an nsqd with all that it holds.
	Listing = view.Listing
	// A Holding is one topic on one node.
	Holding = view.Holding
	// A Revival is a channel that this daemon lacks because its name was
	// deleted while another node still held it.
	Revival = view.Revival
)

// The roles.
const (
	NSQD    = view.NSQD
	Lookupd = view.Lookupd
)

// A State is what one member believes of another.
type State string

// The states.
const (
	Alive   State = "alive"
	Syncing State = "syncing" // alive, but its record has not arrived
	Left    State = "left"    // it said goodbye
	Lost    State = "lost"    // it stopped answering
)

// A Peer is a member as another member sees it.
type Peer struct {
	// Name is the member's identity and a nonce that changes at each start.
	Name          string    `json:"name"`
	Role          Role      `json:"role"`
	State         State     `json:"state"`
	Since         time.Time `json:"since"` // when it joined or went
	GossipAddress string    `json:"gossip_address"`
	Self          bool      `json:"self"`
	// LastSeen is when a packet or a sync last came from it, or when it joined.
	// For a healthy member that is at most about 5 s ago.
	LastSeen time.Time `json:"last_seen"`
	// Capabilities are what its daemon has set, and none while it is [Syncing].
	// Do not change them.
	Capabilities []string `json:"capabilities,omitempty"`
	// Tokens is "none", or a label that the members with the same tokens share
	// within one list. It is empty if the member does not say.
	Tokens string `json:"tokens,omitempty"`
	Node
}

// A MemberID is a member's identity. An nsqd keeps it across restarts and
// changes of address, for as long as it keeps its saved state.
type MemberID string

// ID returns the member's identity. For some seconds after a crash and a
// restart, two peers have the same one.
func (p Peer) ID() MemberID { return MemberID(view.IdentityOf(p.Name)) }

// ID returns this member's identity.
func (m *Member) ID() MemberID { return MemberID(view.IdentityOf(m.view.Member())) }
