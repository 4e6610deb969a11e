package fleet

import (
	"context"
	"net/url"
	"time"
)

// Info is a daemon's /info. A lookupd gives only its versions.
type Info struct {
	Profile
	StartTime int64 `json:"start_time"` // Unix seconds
	HTTPSPort int   `json:"https_port"` // zero unless it is a Millrace nsqd that serves HTTPS
}

// Info describes any daemon.
func (c *Client) Info(ctx context.Context, addr string) (Info, error) {
	return get[Info](ctx, c, addr, "/info", nil)
}

// Topics returns the topic names that a lookupd knows, held by a node or not.
func (c *Client) Topics(ctx context.Context, addr string) ([]string, error) {
	reply, err := get[struct{ Topics []string }](ctx, c, addr, "/topics", nil)
	return reply.Topics, err
}

// Channels returns the channel names that a lookupd knows for a topic.
func (c *Client) Channels(ctx context.Context, addr, topic string) ([]string, error) {
	reply, err := get[struct{ Channels []string }](ctx, c, addr, "/channels", url.Values{"topic": {topic}})
	return reply.Channels, err
}

// Membership is one Millrace daemon's view of the gossip.
type Membership struct {
	Gossip      bool      `json:"gossip"` // false if it has joined nothing
	ClusterName string    `json:"cluster_name"`
	Encrypted   bool      `json:"encrypted"`
	Settled     bool      `json:"settled"`
	WaitingFor  string    `json:"waiting_for"` // empty if its policies are current
	UDPBlocked  []string  `json:"udp_blocked"` // gossip addresses that answer over TCP only
	Members     []Member  `json:"members"`
	Absent      []Absence `json:"absent"` // nil from an older daemon
}

// An Absence is an nsqd whose data directory the cluster has had, and lacks.
type Absence struct {
	ID         string `json:"id"`
	Address    string `json:"address"`
	Unfinished int64  `json:"unfinished"` // the messages that it had, if it was stopped
	Replaced   bool   `json:"replaced"`   // a node with another data directory has its address
}

// NoTokens is the [Member.Tokens] of a daemon that has no token file.
const NoTokens = "none"

// A Member is a daemon as another sees it.
type Member struct {
	Name          string    `json:"name"`
	Role          string    `json:"role"`  // nsqd or nsqlookupd
	State         string    `json:"state"` // alive, syncing, left or lost
	Since         time.Time `json:"since"`
	GossipAddress string    `json:"gossip_address"`
	Self          bool      `json:"self"`
	Capabilities  []string  `json:"capabilities"`
	Tokens        string    `json:"tokens"` // a label for its set of them; empty if it does not say
	Profile
}

// Members returns what a Millrace daemon knows of the others.
func (c *Client) Members(ctx context.Context, addr string) (Membership, error) {
	return get[Membership](ctx, c, addr, "/members", nil)
}
