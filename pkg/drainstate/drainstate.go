// Package drainstate describes a drain, for the nsqd that runs one and the tools
// that show it. It is not a public API.
package drainstate

import "time"

// FileName is the file in the data directory that holds the [Options] of a
// drain under way.
const FileName = "drain.json"

// CommitFileName is the file beside it that names a volume which a peer may have adopted.
const CommitFileName = "handover.json"

// Options says how a drain ends.
type Options struct {
	Handover bool `json:"handover"` // move the volumes to live peers
	Exit     bool `json:"exit"`     // stop the daemon once it is empty
	// ExitAfter delays that stop, so that whoever watches can tell it from a crash.
	ExitAfter time.Duration `json:"exit_after,omitempty"`
}

// Status is the reply of every /drain route.
type Status struct {
	Draining bool `json:"draining"`
	Options
	Moved    int64     `json:"moved"` // messages handed over
	Blockers []Blocker `json:"blockers"`
	// Notes say, for people, what remains on the node and holds nothing up.
	Notes []string `json:"notes,omitempty"`
}

// A Blocker is one thing that keeps a drain from ending.
type Blocker struct {
	Topic    string `json:"topic,omitempty"`
	Channel  string `json:"channel,omitempty"`
	Messages int64  `json:"messages"`
	Reason   string `json:"reason"`
}
