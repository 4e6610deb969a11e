package node

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// HandOverLimit is how long a node that stops gives the leads to pass to other nodes.
const HandOverLimit = 5 * time.Second

// replicas is the node's share in volumes of three copies.
type replicas struct {
	node *Node
	host *replica.Host // nil without a cluster
	// leads has the volumes that the node serves. It is replaced under changing.
	leads      atomic.Pointer[[]*lead]
	changing   sync.Mutex
	handedOver atomic.Bool
}

// A lead is a replicated volume while this node serves it.
type lead struct {
	*replica.Lead
	topics *topic.Set
	// ended is closed before the topics are.
	ended chan struct{}
}

// find returns the lead that match picks, or nil.
func (r *replicas) find(match func(*lead) bool) *lead {
	if leads := r.leads.Load(); leads != nil {
		if i := slices.IndexFunc(*leads, match); i >= 0 {
			return (*leads)[i]
		}
	}
	return nil
}

func (r *replicas) leadOf(volume string) *lead {
	return r.find(func(l *lead) bool { return string(l.ID()) == volume })
}

// leadFor returns the replicated volume that takes a topic's publishes, if it is served here.
func (r *replicas) leadFor(p topic.Placement) *lead {
	if p.Home.Volume != "" {
		return r.leadOf(p.Home.Volume)
	}
	return r.find(func(l *lead) bool { return p.Replicated && l.Own() })
}

// confirm is [replica.Lead.Confirm] for a set that takes publishes. The local one needs none.
func (r *replicas) confirm(topics *topic.Set) error {
	if l := r.find(func(l *lead) bool { return l.topics == topics }); l != nil {
		return l.Confirm()
	} else if topics != r.node.local {
		return broker.ErrClosed
	}
	return nil
}

func (r *replicas) changeLeads(edit func([]*lead) []*lead) {
	r.changing.Lock()
	defer r.changing.Unlock()
	var leads []*lead
	if old := r.leads.Load(); old != nil {
		leads = slices.Clone(*old)
	}
	r.leads.Store(new(edit(leads)))
}

func (r *replicas) open(n *Node, local volume.Config) (err error) {
	o := &n.opts
	if r.node = n; o.Cluster == nil {
		return nil
	}
	r.host, err = replica.Open(replica.Config{
		FS: local.FS, Dir: o.Dir, Logger: o.Logger, Jobs: n.jobs, Disk: local.Disk, Cache: local.Cache,
		SegmentBytes: o.SegmentBytes, MaxLedgerEntries: o.MaxLedgerEntries, OnSync: o.OnSync,
		Cluster: o.Cluster, ReplaceAfter: o.ReplaceAfter, ScrubEvery: o.ScrubEvery, Serve: r.serve, OnStream: n.doors.serve,
		// A draining node takes no publish, and no other volume can take a home's.
		Declines:  func(id replica.ID) bool { return n.draining.Load() && n.policies.set.Load().NamesHome(string(id)) },
		OnRecover: o.OnRecover,
		OnChange: func() {
			if n.volumes.review(); o.OnVolumes != nil {
				o.OnVolumes()
			}
		},
	})
	return err
}

func (r *replicas) serve(volume *replica.Lead) (stop func(), err error) {
	n := r.node
	cfg := n.volumes.config(string(volume.ID()))
	cfg.Volume, cfg.Replicated, cfg.Foreign = volume, true, !volume.Own()
	v := &served{dissolve: volume.Dissolve, orphan: func() bool {
		policies, waiting := n.policies.current()
		return !volume.Own() && volume.Orphan() && !waiting && !policies.NamesHome(cfg.ID)
	}}
	if err := n.volumes.serve(cfg, v); err != nil {
		return nil, err
	}
	l := &lead{volume, v.topics, make(chan struct{})}
	r.changeLeads(func(leads []*lead) []*lead { return append(leads, l) })
	n.consumers.reviewAll()
	return func() {
		r.changeLeads(func(leads []*lead) []*lead {
			return slices.DeleteFunc(leads, func(other *lead) bool { return other == l })
		})
		close(l.ended)
		cfg.Jobs.Report(n.volumes.leave(cfg.ID))
		n.consumers.reviewAll()
	}, nil
}

func (r *replicas) handOver(ctx context.Context) {
	if r.handedOver.Store(true); r.host != nil {
		r.host.HandOver(ctx)
	}
}

func (r *replicas) close() error {
	if r.host == nil {
		return nil
	}
	if !r.handedOver.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), HandOverLimit)
		defer cancel()
		r.handOver(ctx)
	}
	return r.host.Close()
}

// Replicas returns the node's copies of replicated volumes, or nil if it has no Cluster.
func (n *Node) Replicas() *replica.Host { return n.replicas.host }

// StartReplicas runs the node's copies. It is called once, when gossip runs.
func (n *Node) StartReplicas() {
	if n.replicas.host != nil {
		n.replicas.host.Start()
	}
}

// HandOver passes each volume that the node leads to another, with its channels'
// progress. It is for a node that is about to stop, and Close does it if need be.
func (n *Node) HandOver(ctx context.Context) { n.replicas.handOver(ctx) }

// OwnVolume returns the id of the node's own volume, which it founds if need be.
func (n *Node) OwnVolume(ctx context.Context) (string, error) {
	if n.replicas.host == nil {
		return "", errNoCluster
	}
	err := n.replicas.host.AwaitOwn(ctx)
	return string(n.replicas.host.OwnVolume()), err
}
