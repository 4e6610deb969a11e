// Package node is all that the edges call: one nsqd's topics by name, its
// publishes, subscriptions and requests, its policies, figures and health. It
// puts the layers below it together, and knows no protocol.
//
// A node serves several volumes: its local one, each replicated one that it
// leads, and those that it has adopted. A topic has a part in one or more of them.
// Publishes go to one part, which the topic's policy chooses; all else covers all.
// If that part is in a home that another node leads, this one is a door to it.
package node

import (
	"errors"
	"path/filepath"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// TopicsDir is the folder, in the data directory, of the node's own volume.
const TopicsDir = "topics"

const (
	// Logs and journals hold at most one in descriptorShare of the process's
	// descriptors, and at most maxOpenFiles.
	descriptorShare = 4
	maxOpenFiles    = 8192
	// maxSyncs caps the fsyncs under way. No one pool of jobs can take them all.
	maxSyncs = job.MaxDiskJobs + 4
	// cacheBytes caps the memory that all logs together use for reading.
	cacheBytes = 8 << 20
)

// A Node is safe for concurrent use.
type Node struct {
	opts      Options
	jobs      *job.Scheduler
	budget    ledger.Budget
	volume    *volume.Local
	local     *topic.Set // the topics of that volume
	index     *topic.Index
	volumes   volumes
	adopted   Adopted
	replicas  replicas
	health    health
	policies  policies
	inbox     inbox
	doors     doors
	consumers consumers

	draining, stopping, closed atomic.Bool
	// closing is closed at the start of Close.
	closing chan struct{}
}

// Open recovers the topics in o.Dir, which must exist.
func Open(o Options) (*Node, error) {
	standalone := o.Directory == nil
	if standalone {
		o.Directory = alone{}
	}
	n := &Node{opts: o, closing: make(chan struct{})}
	n.budget.Max = int64(o.MaxLedgerEntries)
	fsys := vfs.LimitSyncs(vfs.Limit(o.FS, min(vfs.DescriptorLimit()/descriptorShare, maxOpenFiles)), maxSyncs)
	clock := job.NewClock(o.Now)
	n.jobs = job.NewScheduler(clock, n.health.report)
	d := disk.New(disk.Config{FS: fsys, Dir: o.Dir, MinFreeBytes: o.MinFreeBytes, Clock: clock, Logger: o.Logger})
	n.index = topic.NewIndex(watchedDirectory{o.Directory, &n.consumers}, &n.opts.Limits, n.jobs)
	reclaimer := topic.NewReclaimer(d, n.jobs, n.index.Parts)
	n.health.init(d, reclaimer, clock, o.Logger)
	n.policies.init(n, standalone)
	n.doors.init(n)

	relaxed, syncEvery := o.SyncEvery != 1, o.SyncEvery
	if !relaxed {
		syncEvery = relaxedSyncEvery
	}
	n.volumes.init(topic.Config{
		Index: n.index, Disk: d, Reclaimer: reclaimer, Jobs: n.jobs, Logger: o.Logger,
		Limits: &n.opts.Limits, Policies: n.policies.current, Relaxed: relaxed, Bequeath: n.doors.bequeath,
	})
	err := n.openVolumes(volume.Config{
		Config: store.Config{
			FS: fsys, Dir: filepath.Join(o.Dir, TopicsDir), SegmentBytes: o.SegmentBytes, Logger: o.Logger, Jobs: n.jobs,
			Cache: diskqueue.NewCache(diskqueue.CacheOptions{Bytes: cacheBytes, Logger: o.Logger}), Budget: &n.budget,
		},
		Disk: d, SyncEvery: syncEvery, SyncTimeout: o.SyncTimeout, OnSync: o.OnSync,
	})
	if err != nil || o.Offline {
		n.jobs.Stop()
	}
	if err != nil {
		return nil, err
	}
	n.jobs.Start()
	return n, nil
}

func (n *Node) openVolumes(stored volume.Config) (err error) {
	if n.volume, err = volume.Open(stored); err != nil {
		return err
	}
	cfg := n.volumes.base
	cfg.ID, cfg.Volume = broker.LocalVolume, n.volume
	if n.local, err = topic.Open(cfg); err != nil {
		n.volume.Discard()
		return err
	}
	if err = n.adopted.load(n, stored); err == nil {
		err = n.replicas.open(n, stored)
	}
	if err != nil {
		return errors.Join(err, n.closeVolumes())
	}
	return nil
}

// Close evicts the consumers and makes everything durable, so that the next
// start repeats nothing that was finished.
func (n *Node) Close() error {
	if n.closed.Swap(true) {
		return nil
	}
	close(n.closing)
	return n.closeVolumes()
}

func (n *Node) closeVolumes() error {
	err := n.replicas.close()
	n.policies.logJob.End()
	n.jobs.Stop()
	return errors.Join(err, n.adopted.close(), n.local.Close(), n.volume.Close())
}

// SetDraining says whether to refuse new messages. Commits, aborts and replies
// still go through, as they end work that is already here.
func (n *Node) SetDraining(on bool) { n.draining.Store(on) }

// Stopping says that the node is about to close its connections, which is no
// failure of the messages that they hold.
func (n *Node) Stopping() { n.stopping.Store(true) }

// MissingFiles returns the files that Open should have found, and did not.
func (n *Node) MissingFiles() (missing []store.MissingFile) {
	for _, v := range n.Movables() {
		missing = append(missing, v.Store().MissingFiles()...)
	}
	return missing
}

// Stats describes the topics and their channels, sorted by name.
func (n *Node) Stats(filter broker.StatsFilter) []broker.TopicStats {
	var topics []*topic.Whole
	if filter.Topic == "" {
		topics = n.index.All()
	} else if t, err := n.index.Topic(filter.Topic); err == nil {
		topics = []*topic.Whole{t}
	}
	stats := make([]broker.TopicStats, 0, len(topics))
	for _, t := range topics {
		if s, ok := t.Stats(filter); ok && (filter.Channel == "" || len(s.Channels) > 0) {
			stats = append(stats, s)
		}
	}
	return stats
}

// Accept imports all of a shipment or none, and returns once it is durable.
// Topic and channel are made if need be, in the local volume.
func (n *Node) Accept(s broker.Shipment) error {
	return n.local.Accept(s)
}

// Export shows visit every unfinished message that is not ephemeral: for each
// topic, its channels' and then its own.
func (n *Node) Export(visit func(broker.Shipment) error) error {
	for _, t := range n.index.Parts() {
		if t.Ephemeral() {
			continue
		}
		if err := t.Export(visit); err != nil {
			return err
		}
	}
	return nil
}
