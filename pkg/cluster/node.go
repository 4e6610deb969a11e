package cluster

import (
	"net"
	"slices"
	"strconv"
	"time"
)

// A Role is the kind of daemon that a member is.
type Role string

// The roles.
const (
	NSQD    Role = "nsqd"
	Lookupd Role = "nsqlookupd"
)

// A Node says how clients reach a daemon. Its JSON is that of a producer in
// NSQ's /lookup, with more keys.
type Node struct {
	// RemoteAddress is the node's gossip address, or the far end of its V1
	// connection.
	RemoteAddress    string `json:"remote_address"`
	Hostname         string `json:"hostname"`
	BroadcastAddress string `json:"broadcast_address"`
	TCPPort          int    `json:"tcp_port"`
	HTTPPort         int    `json:"http_port"`
	Version          string `json:"version"`
	TopologyZone     string `json:"topology_zone"`
	TopologyRegion   string `json:"topology_region"`
	// MillraceVersion is empty for a stock NSQ node.
	MillraceVersion string `json:"millrace_version"`
	// Weight is the node's share of a producer pool's publishes.
	Weight int `json:"weight"`
	// Draining says that the node refuses publishes and still delivers.
	Draining bool `json:"draining"`
}

// TCPAddress returns the host:port for NSQ clients.
func (n Node) TCPAddress() string {
	return net.JoinHostPort(n.BroadcastAddress, strconv.Itoa(n.TCPPort))
}

// HTTPAddress returns the host:port of the HTTP API, by which routes and
// tools name a node.
func (n Node) HTTPAddress() string {
	return net.JoinHostPort(n.BroadcastAddress, strconv.Itoa(n.HTTPPort))
}

// A Listing is an nsqd with all that it holds.
type Listing struct {
	Node
	// Member is its name in the cluster, or empty if it is known only
	// through V1 registration.
	Member   string
	Holdings []Holding // sorted by topic
}

// A Holding is one topic on one node.
type Holding struct {
	Topic        string
	Channels     []string
	TombstonedAt time.Time // zero unless a tombstone is in force
}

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
	// Capabilities and Payload are what its daemon has set. Do not change them.
	Capabilities []string `json:"capabilities,omitempty"`
	Payload      []byte   `json:"-"`
	Node
}

// A MemberID is a member's identity. An nsqd keeps it across restarts and
// changes of address, for as long as it keeps its saved state.
type MemberID string

// ID returns the member's identity. For some seconds after a crash and a
// restart, two peers have the same one.
func (p Peer) ID() MemberID { return MemberID(identityOf(p.Name)) }

// Can reports whether the member has a capability. One that is [Syncing] has none yet.
func (p Peer) Can(capability string) bool { return slices.Contains(p.Capabilities, capability) }

// ID returns this member's identity.
func (m *Member) ID() MemberID { return MemberID(identityOf(m.view.name)) }
