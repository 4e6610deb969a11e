package replica_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/replica/simnet"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/replication"
)

const (
	replaceAfter = 20 * time.Second
	scrubEvery   = 4 * time.Minute
	minFreeBytes = 1 << 20
	topic        = "orders"
	topicLog     = 1 << 40
)

// A cluster is some hosts on fake time, disks and a fake network. Its tests use
// the volume of the first node.
type cluster struct {
	*testing.T
	network *simnet.Network
	nodes   []*node
	volume  replica.ID
	// stored has the body of each message that has been confirmed.
	stored []string
}

type node struct {
	cluster *cluster
	self    replica.Node
	fs      *faultfs.FS
	member  *simnet.Member
	jobs    *job.Scheduler
	*replica.Host

	mu    sync.Mutex
	leads map[replica.ID]*replica.Lead
}

// withNodes runs a test on a cluster that has no volume yet.
func withNodes(t *testing.T, count int, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t, network: simnet.New()}
		c.network.SetDelay(time.Millisecond)
		defer func() {
			for _, n := range c.nodes {
				n.kill()
			}
		}()
		for range count {
			c.addNode()
		}
		test(c)
	})
}

// withVolume runs a test on a volume of the first three nodes, which has some messages.
func withVolume(t *testing.T, count int, test func(*cluster)) {
	withNodes(t, replication.Copies, func(c *cluster) {
		c.must(c.nodes[0].awaitOwn())
		c.volume = c.nodes[0].Volumes()[0].ID
		_, err := c.nodes[0].lead().CreateTopic(topic, op.CreateTopic{Log: topicLog})
		c.must(err)
		c.publish(10)
		c.awaitWhole()
		for len(c.nodes) < count {
			c.addNode()
		}
		test(c)
	})
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) addNode() *node {
	name := string(rune('a' + len(c.nodes)))
	n := &node{cluster: c, self: replica.Node{ID: name, Address: name + ":4150", Host: name, Holds: true}, fs: faultfs.New()}
	c.nodes = append(c.nodes, n)
	n.start()
	return n
}

func (n *node) start() {
	c := n.cluster
	logger := slog.New(slog.NewTextHandler(c.Output(), nil)).With("at", n.self.ID)
	clock := job.NewClock(time.Now)
	n.jobs = job.NewScheduler(clock, func(err error) {
		if err != nil {
			logger.Error("a job has failed", "error", err)
		}
	})
	n.jobs.Start()
	n.member, n.leads = c.network.Join(n.self), make(map[replica.ID]*replica.Lead)
	c.must(n.fs.Mkdir("data"))
	c.must(n.fs.SyncDir("."))
	host, err := replica.Open(replica.Config{
		FS: n.fs, Dir: "data", Logger: logger, Jobs: n.jobs, Cache: diskqueue.NewCache(diskqueue.CacheOptions{Logger: logger}),
		Disk:         disk.New(disk.Config{FS: n.fs, Dir: "data", MinFreeBytes: minFreeBytes, Clock: clock, Logger: logger}),
		SegmentBytes: 4 << 10, MaxLedgerEntries: 1000, Cluster: n.member, ReplaceAfter: replaceAfter, ScrubEvery: scrubEvery,
		Serve: func(l *replica.Lead) (func(), error) {
			n.setLead(l.ID(), l)
			return func() { n.setLead(l.ID(), nil) }, nil
		},
	})
	c.must(err)
	n.Host = host
	n.member.Serve(host.Accept)
	host.Start()
}

func (n *node) setLead(id replica.ID, l *replica.Lead) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.leads[id] = l
}

func (n *node) lead() *replica.Lead {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.leads[n.cluster.volume]
}

func (n *node) awaitOwn() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return n.AwaitOwn(ctx)
}

// end stops the node, whose next start finds the disk that left returns.
func (n *node) end(leave func(), left func() *faultfs.FS) {
	if n.Host != nil {
		leave()
		n.fs = left()
		_ = n.Close() // its disk has gone
		n.jobs.Stop()
		n.Host = nil
	}
}

func (n *node) kill() { n.end(n.member.Kill, n.fs.Kill) }

func (n *node) cutPower() { n.end(n.member.Vanish, func() *faultfs.FS { return n.fs.Crash(0) }) }

// terminate stops the node as SIGTERM does.
func (n *node) terminate() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	n.HandOver(ctx)
	n.cluster.must(n.Close())
	n.jobs.Stop()
	n.member.Kill()
	n.Host = nil
}

// destroy loses the node's disk, and so its identity.
func (n *node) destroy() {
	n.kill()
	n.fs, n.self.ID = faultfs.New(), n.self.ID+"'"
}

// files returns the paths that end in suffix, in a folder of the node's copy.
func (n *node) files(folder, suffix string) []string {
	return slices.DeleteFunc(n.fs.Files(), func(path string) bool {
		return !strings.Contains(path, string(n.cluster.volume)+"/"+folder) || !strings.HasSuffix(path, suffix)
	})
}

// status is the zero Status if the node is down or has no copy.
func (n *node) status() replica.Status {
	if n.Host != nil {
		for _, s := range n.Volumes() {
			if s.ID == n.cluster.volume {
				return s
			}
		}
	}
	return replica.Status{}
}

func (c *cluster) await(what string, limit time.Duration, done func() bool) {
	c.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > limit {
			for _, n := range c.nodes {
				c.Logf("%s: %+v", n.self.ID, n.status())
			}
			c.Fatalf("%v have passed without %s", limit, what)
		}
	}
}

func (c *cluster) awaitLeader(limit time.Duration, among ...*node) (leader *node) {
	c.Helper()
	if len(among) == 0 {
		among = c.nodes
	}
	c.await("a leader", limit, func() bool {
		i := slices.IndexFunc(among, func(n *node) bool { return n.status().Serving && n.lead() != nil })
		if i >= 0 {
			leader = among[i]
		}
		return i >= 0
	})
	return leader
}

// awaitWhole waits for three copies in step and no other, which must all have what was stored.
func (c *cluster) awaitWhole() {
	c.Helper()
	var holders []*node
	c.await("three copies in step", 3*replaceAfter, func() bool {
		holders = slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.status().ID == "" })
		return len(holders) == replication.Copies && !slices.ContainsFunc(holders, func(n *node) bool {
			s := n.status()
			return !s.Whole() || s.Applied != holders[0].status().Applied
		})
	})
	for _, n := range holders {
		c.wantStored(n)
	}
}

func (c *cluster) wantStored(n *node) {
	c.Helper()
	synctest.Wait()
	got, err := n.Bodies(c.volume, topic)
	c.must(err)
	got = slices.DeleteFunc(got, func(body string) bool { return strings.HasPrefix(body, "doubtful") })
	if !slices.Equal(got, c.stored) {
		c.Fatalf("node %s has %d messages, want %d:\n%.500q", n.self.ID, len(got), len(c.stored), got)
	}
}

func (n *node) publish(body string) error {
	lane, ok := n.lead().Lane(topic)
	if !ok {
		n.cluster.Fatalf("node %s lacks the topic", n.self.ID)
	}
	log := lane.Topic().Log()
	p := lane.Propose(&op.Append{Log: topicLog, Release: true, Batch: diskqueue.Batch{
		First: log.Next(), IDBase: log.NextIDBase(), Entries: []diskqueue.Entry{{Time: time.Now().UnixNano(), Count: 1, Body: []byte(body)}},
	}}, volume.Synced)
	if err := p.Write(); err != nil {
		return err
	}
	return p.Wait()
}

// publish stores messages through whichever node leads.
func (c *cluster) publish(count int, among ...*node) {
	c.Helper()
	n := c.awaitLeader(5*time.Second, among...)
	for range count {
		body := fmt.Sprintf("%d %s", len(c.stored), strings.Repeat("x", 500))
		c.must(n.publish(body))
		c.stored = append(c.stored, body)
	}
}
