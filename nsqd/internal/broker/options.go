package broker

import (
	"log/slog"
	"time"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
)

// Options configures a Broker. Start from [DefaultOptions].
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// Directory is the rest of the cluster; nil for a node on its own.
	Directory Directory
	// Policies holds until the first call of SetPolicies.
	Policies *policy.Set
	// Current, unless nil, is asked before each sweep whether the policies are
	// still current: after a freeze, a sweep may come before [Broker.Unsettle].
	// It must not block. If it says no, [Broker.Settle] must follow in the end.
	Current func() bool
	// Now reads the wall clock, which stamps messages and may step.
	Now func() time.Time
	// Offline runs no background work: nothing expires, comes due or is freed.
	// It suits a broker that has no clients, and only imports or exports.
	Offline bool

	// MemQueueSize caps what waits in an ephemeral topic or channel.
	MemQueueSize int
	SegmentBytes int64
	// MinFreeBytes is the disk space below which publishes are refused.
	MinFreeBytes int64
	// A log is fsynced within SyncTimeout, or once SyncEvery messages wait.
	// With SyncEvery 1, a publish returns only after that.
	SyncEvery   int
	SyncTimeout time.Duration

	MsgTimeout, MaxMsgTimeout, MaxReqTimeout time.Duration

	// Limits on consumers per channel, topics, and channels per topic. Zero
	// means none. What is on disk at the start is always opened.
	MaxChannelConsumers, MaxTopics, MaxChannels int
	// MaxLedgerEntries caps the node's dedup ids, and apart from them its
	// transaction tokens.
	MaxLedgerEntries int

	// LatencyWindow, unless zero, turns on the measuring of end-to-end latency.
	LatencyWindow time.Duration
	// OnSync, unless nil, is told how long each fsync of a log took.
	OnSync func(time.Duration)
}

// DefaultOptions returns NSQ's defaults, on the working directory.
func DefaultOptions() Options {
	return Options{
		FS:               vfs.OS(),
		Dir:              ".",
		Logger:           slog.New(slog.DiscardHandler),
		Now:              time.Now,
		MemQueueSize:     10000,
		SegmentBytes:     100 << 20,
		MinFreeBytes:     32 << 20,
		SyncEvery:        2500,
		SyncTimeout:      2 * time.Second,
		MsgTimeout:       time.Minute,
		MaxMsgTimeout:    15 * time.Minute,
		MaxReqTimeout:    time.Hour,
		MaxLedgerEntries: 2_000_000,
	}
}

// A Directory tells the cluster what this node holds, and the node what the
// cluster expects of a new topic.
type Directory interface {
	// Channels returns the channels that a topic new to this node should
	// get. It may block. Settled is false until the first sync with the
	// cluster, after which the owner calls [Broker.Settle].
	Channels(topic string) (names []string, settled bool)
	// Added and Removed report a topic (channel is empty) or a channel. They
	// are called under the broker's locks: they must not block or call back.
	Added(topic, channel string)
	Removed(topic, channel string)
}

// alone is the Directory of a node with no cluster.
type alone struct{}

func (alone) Channels(string) ([]string, bool) { return nil, true }
func (alone) Added(string, string)             {}
func (alone) Removed(string, string)           {}
