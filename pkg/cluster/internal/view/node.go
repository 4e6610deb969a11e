package view

import (
	"net"
	"strconv"
	"strings"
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

// Place returns the address by which a volume's members are known: that of the
// HTTP API, or the gossip address if the API has no port.
func (n Node) Place() string {
	if n.HTTPPort == 0 {
		return n.RemoteAddress
	}
	return n.HTTPAddress()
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

// IdentityOf returns the part of a member's name that outlasts a restart.
func IdentityOf(member string) string {
	identity, _, _ := strings.Cut(member, "-")
	return identity
}
