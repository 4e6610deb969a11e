package fleet

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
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
	Gossip      bool     `json:"gossip"` // false if it has joined nothing
	ClusterName string   `json:"cluster_name"`
	Encrypted   bool     `json:"encrypted"`
	Settled     bool     `json:"settled"`
	Members     []Member `json:"members"`
}

// A Member is a daemon as another sees it.
type Member struct {
	Name          string    `json:"name"`
	Role          string    `json:"role"`  // nsqd or nsqlookupd
	State         string    `json:"state"` // alive, syncing, left or lost
	Since         time.Time `json:"since"`
	GossipAddress string    `json:"gossip_address"`
	Self          bool      `json:"self"`
	Profile
}

// Members returns what a Millrace daemon knows of the others.
func (c *Client) Members(ctx context.Context, addr string) (Membership, error) {
	return get[Membership](ctx, c, addr, "/members", nil)
}

// DrainOptions say how a drain ends.
type DrainOptions struct {
	Handover bool `json:"handover"` // move what is left to live peers
	Exit     bool `json:"exit"`     // stop the daemon once it is empty
}

// Drain is the state of a node's drain.
type Drain struct {
	Draining bool `json:"draining"`
	DrainOptions
	Moved    int64     `json:"moved"`
	Blockers []Blocker `json:"blockers"`
}

// A Blocker is one thing that keeps a drain from ending.
type Blocker struct {
	Topic    string `json:"topic,omitempty"`
	Channel  string `json:"channel,omitempty"`
	Messages int64  `json:"messages"`
	Reason   string `json:"reason"`
}

// DrainStatus returns the state of a node's drain.
func (c *Client) DrainStatus(ctx context.Context, addr string) (Drain, error) {
	return get[Drain](ctx, c, addr, "/drain", nil)
}

// StartDrain starts a drain, or changes the options of the one under way.
func (c *Client) StartDrain(ctx context.Context, addr string, o DrainOptions) (Drain, error) {
	query := url.Values{"handover": {strconv.FormatBool(o.Handover)}, "exit": {strconv.FormatBool(o.Exit)}}
	return fetch[Drain](ctx, c, addr, post("/drain", query))
}

// CancelDrain makes a node take publishes again.
func (c *Client) CancelDrain(ctx context.Context, addr string) (Drain, error) {
	return fetch[Drain](ctx, c, addr, request{method: http.MethodDelete, path: "/drain"})
}
