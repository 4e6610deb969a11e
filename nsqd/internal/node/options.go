package node

import (
	"log/slog"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
)

// Options configures a Node. Start from [DefaultOptions].
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// Directory is the rest of the cluster; nil for a node on its own.
	Directory broker.Directory
	// Policies holds until the first call of SetPolicies.
	Policies *policy.Set
	// Current, unless nil, is asked before each sweep whether the policies are
	// still current: after a freeze, a sweep may come before [Node.Unsettle].
	// It must not block. If it says no, [Node.Settle] must follow in the end.
	Current func() bool
	// PoliciesKnown, unless nil, is false while a node that joins a cluster has
	// never had its policies. It can't tell how many copies a publish needs, so
	// it takes none. It must not block.
	PoliciesKnown func() bool
	// Synced, unless nil, is false from a start or a freeze until the node has had
	// another member's policies. It can't tell whether a replicated topic has a
	// home, so it takes no publish to one. It must not block.
	Synced func() bool
	// Cluster is the nodes that may hold copies; nil for no replication.
	Cluster replica.Cluster
	// OnRecover, unless nil, is told of a volume that has been recovered from
	// another, before that is served. It should have the policies name it instead.
	OnRecover func(old, next replica.ID)
	// ReplaceAfter is how long a copy's node may be away before another takes its place.
	ReplaceAfter time.Duration
	// ScrubEvery is how often each copy is read whole, to find damage. Zero means a day.
	ScrubEvery time.Duration
	// OnVolumes, unless nil, is called when the replicated volumes have changed in
	// more than their figures. It must not block.
	OnVolumes func()
	// Now reads the wall clock, which stamps messages and may step.
	Now func() time.Time
	// Offline runs no background work: nothing expires, comes due or is freed.
	// It suits a node that has no clients, and only imports or exports.
	Offline bool

	broker.Limits
	// MaxLedgerEntries caps the node's dedup ids, and apart from them its
	// transaction tokens.
	MaxLedgerEntries int

	SegmentBytes int64
	// MinFreeBytes is the disk space below which publishes are refused.
	MinFreeBytes int64
	// With SyncEvery 1, a publish is answered after its fsync. With more the node
	// is relaxed: a topic is synced within SyncTimeout, or once that many
	// messages are unsynced. A topic's policy beats it, both ways.
	SyncEvery   int
	SyncTimeout time.Duration
	// OnSync, unless nil, is told how long each wait for an fsync of messages took.
	OnSync func(time.Duration)
}

// relaxedSyncEvery stands in for a SyncEvery of 1 on a topic whose policy relaxes it.
const relaxedSyncEvery = 2500

// DefaultOptions returns the defaults, on the working directory.
func DefaultOptions() Options {
	return Options{
		FS:     vfs.OS(),
		Dir:    ".",
		Logger: slog.New(slog.DiscardHandler),
		Now:    time.Now,
		Limits: broker.Limits{
			MemQueueSize:  10000,
			MsgTimeout:    time.Minute,
			MaxMsgTimeout: 15 * time.Minute,
			MaxReqTimeout: time.Hour,
		},
		ReplaceAfter:     5 * time.Minute,
		MaxLedgerEntries: 2_000_000,
		SegmentBytes:     100 << 20,
		MinFreeBytes:     32 << 20,
		SyncEvery:        1,
		SyncTimeout:      2 * time.Second,
	}
}

// alone is the Directory of a node with no cluster.
type alone struct{}

func (alone) Channels(string) ([]string, bool) { return nil, true }
func (alone) Added(string, string)             {}
func (alone) Removed(string, string)           {}
func (alone) Withdrawn(string, string)         {}
