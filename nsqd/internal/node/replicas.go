package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/volume"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// homeWait is how long a publish waits for the volume that is to take it, and
	// homeRetry how often it looks where nothing would tell it.
	homeWait  = 5 * time.Second
	homeRetry = 10 * time.Millisecond
	// handOverWait is how long Close gives the leads to pass to other nodes.
	handOverWait = 5 * time.Second
)

var (
	errPoliciesUnknown = errors.New("the node has yet to hear the cluster's policies, which say how many copies to keep")
	errNoCluster       = errors.New("its policy asks for 3 copies, and this node is in no cluster")
)

// A homeError refuses a publish that has no volume to go to. It is
// [broker.ErrNoLeader], whatever the cause.
type homeError struct {
	topic string
	cause error
}

func (e homeError) Error() string   { return fmt.Sprintf("topic %s: %v", e.topic, e.cause) }
func (e homeError) Unwrap() []error { return []error{broker.ErrNoLeader, e.cause} }

// replicas is the node's share in volumes of three copies.
type replicas struct {
	volumes *volumes
	host    *replica.Host // nil without a cluster
	// own is the set of the volume that this node has founded, while it leads that.
	own        atomic.Pointer[topic.Set]
	handedOver atomic.Bool
}

func (r *replicas) open(n *Node, local volume.Config) (err error) {
	o := &n.opts
	if r.volumes = &n.volumes; o.Cluster == nil {
		return nil
	}
	r.host, err = replica.Open(replica.Config{
		FS: local.FS, Dir: o.Dir, Logger: o.Logger, Jobs: n.jobs, Disk: local.Disk, Cache: local.Cache,
		SegmentBytes: o.SegmentBytes, MaxLedgerEntries: o.MaxLedgerEntries, OnSync: o.OnSync,
		Cluster: o.Cluster, ReplaceAfter: o.ReplaceAfter, ScrubEvery: o.ScrubEvery, Serve: r.serve,
		OnChange: func() {
			if n.volumes.review(); o.OnVolumes != nil {
				o.OnVolumes()
			}
		},
	})
	return err
}

func (r *replicas) serve(lead *replica.Lead) (stop func(), err error) {
	cfg := r.volumes.config(string(lead.ID()))
	cfg.Volume, cfg.Replicated, cfg.Foreign = lead, true, !lead.Own()
	v := &served{orphan: func() bool { return !lead.Own() && lead.Orphan() }, dissolve: lead.Dissolve}
	if err := r.volumes.serve(cfg, v); err != nil {
		return nil, err
	}
	if lead.Own() {
		r.own.Store(v.topics)
	}
	return func() {
		r.own.CompareAndSwap(v.topics, nil)
		cfg.Jobs.Report(r.volumes.leave(cfg.ID))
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
		ctx, cancel := context.WithTimeout(context.Background(), handOverWait)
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

// home returns the set that takes a topic's publishes now, or else nil and, unless
// the node's own volume only has to be waited for, why there is none.
func (n *Node) home(name string) (*topic.Set, error) {
	switch known := n.opts.PoliciesKnown; {
	case known != nil && !known() && !protocol.IsEphemeral(name):
		return nil, errPoliciesUnknown
	case !n.index.Replicated(name, n.policies.set.Load()):
		return n.local, nil
	case n.replicas.host == nil:
		return nil, errNoCluster
	}
	return n.replicas.own.Load(), nil
}

// withHome calls f on the set that takes a topic's publishes, and waits up to
// homeWait for there to be one. If that loses its lead before f has stored
// anything, f is called again. A publish never goes to fewer copies instead.
func (n *Node) withHome(name string, f func(*topic.Set) error) error {
	for deadline := (time.Time{}); ; {
		set, cause := n.home(name)
		if set != nil {
			err := f(set)
			if set == n.local || !errors.Is(err, broker.ErrClosed) || errors.Is(err, broker.ErrUnknownOutcome) {
				return err
			}
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(homeWait)
		}
		switch {
		case n.closed.Load():
			return broker.ErrClosed
		case errors.Is(cause, errNoCluster) || !time.Now().Before(deadline):
			return homeError{name, cmp.Or(cause, broker.ErrNoLeader)}
		case set != nil || cause != nil:
			time.Sleep(homeRetry)
		case n.draining.Load(): // it must found no volume
			return broker.ErrDraining
		default:
			if err := n.replicas.awaitOwn(deadline); err != nil {
				return homeError{name, err}
			}
		}
	}
}

func (r *replicas) awaitOwn(deadline time.Time) error {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	err := r.host.AwaitOwn(ctx)
	if err == nil && r.own.Load() == nil {
		time.Sleep(homeRetry) // the lead is ending
	}
	return err
}
