package watch

import (
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/replication"
)

// A Snapshot is the cluster at one time. Its JSON is part of the API.
type Snapshot struct {
	At       time.Time          `json:"at"`
	Total    Trend              `json:"total"`
	Problems diagnosis.Findings `json:"problems"` // worst first
	Nodes    []Node             `json:"nodes"`
	Topics   []Topic            `json:"topics"`

	Volumes []replication.Volume `json:"volumes"` // those with copies
	// Departed has the nodes that have left gossip within the hour, and are not missed.
	Departed []Departure `json:"departed"`
	// Known has the nodes that there is an address for, should every lookupd fail.
	Known []fleet.Node `json:"-"`

	history map[fleet.Target][]Point
}

// A Departure is a node that has left.
type Departure struct {
	Name    string    `json:"node"`
	At      time.Time `json:"at"`
	Drained bool      `json:"drained"`
}

// History returns the recent past of a topic, of a channel, or for the zero
// target of the cluster, oldest first.
func (s *Snapshot) History(t fleet.Target) []Point { return s.history[t] }

// A Trend is how a backlog moves. Dead letters count only in their own topic's.
type Trend struct {
	Backlog int64    `json:"backlog"`                 // unfinished messages
	In      float64  `json:"in_rate"`                 // messages per second, over rateWindow
	Out     float64  `json:"out_rate"`                // finished or dropped
	Drain   float64  `json:"drain_seconds,omitempty"` // until empty, if it is shrinking
	Lacks   []string `json:"lacks,omitempty"`         // missing nodes that may hold more
}

// A Topic is summed over the nodes.
type Topic struct {
	fleet.Topic
	Trend
	Channels []Channel `json:"channels"`
}

// A Channel is summed over the nodes.
type Channel struct {
	fleet.Channel
	Trend
	// DeadLetters counts those in its dead topic. If other channels have the same
	// one, no node knows whose they are, and SharedDeadLetters does instead.
	DeadLetters       int64 `json:"dead_letters"`
	SharedDeadLetters int64 `json:"shared_dead_letters,omitempty"`
}

// A Node is an nsqd that is, or lately was, in the cluster.
type Node struct {
	Name string `json:"node"`
	fleet.Profile
	Gossip    string `json:"gossip"`          // a member's state, or empty
	Error     string `json:"error,omitempty"` // why it is missing
	Health    string `json:"health"`
	StartTime int64  `json:"start_time"`
	FreeBytes int64  `json:"free_bytes"` // -1 if unknown
	DiskBytes int64  `json:"disk_bytes"`
	// FullIn is the seconds until its own data fills the disk, if that grows.
	FullIn        float64  `json:"full_seconds,omitempty"`
	Backlog       int64    `json:"backlog"`
	TopicCount    int      `json:"topic_count"`
	Clients       int64    `json:"client_count"`
	Registrations []string `json:"remote_addresses"`

	// Stats is its latest answer; empty if it is missing.
	Stats fleet.Stats `json:"-"`

	topics map[string]bool // nil if it was never seen
}

// Missing reports whether the snapshot lacks the node's figures.
func (n Node) Missing() bool { return n.Error != "" }

// mayHold reports whether the node had the topic when last seen, or was never seen.
func (n Node) mayHold(topic string) bool {
	_, had := n.topics[topic]
	return had || n.topics == nil || topic == ""
}
