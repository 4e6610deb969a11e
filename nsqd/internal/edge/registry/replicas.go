package registry

import (
	"context"
	"net"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/replication"
)

// replicaService names the streams between the copies of volumes.
const replicaService = "replica"

// Peers returns the cluster as replicated volumes need it.
func (r *Registry) Peers() replica.Cluster { return peers{r.member} }

type peers struct{ member *cluster.Member }

func (p peers) Self() replica.Node {
	for _, h := range p.member.Hosts() {
		if h.ID == p.member.ID() {
			return nodeOf(h)
		}
	}
	panic("registry: a member's hosts always include itself")
}

func (p peers) Nodes() (nodes []replica.Node) {
	for _, h := range p.member.Hosts() {
		if h.ID != p.member.ID() {
			nodes = append(nodes, nodeOf(h))
		}
	}
	return nodes
}

func (p peers) Dial(ctx context.Context, node string) (net.Conn, error) {
	return p.member.Dial(ctx, cluster.MemberID(node), replicaService)
}

func nodeOf(h cluster.Host) replica.Node {
	n := replica.Node{ID: string(h.ID), Address: h.Place(), Host: h.Hostname, Holds: h.Holds}
	if h.TopologyRegion+h.TopologyZone != "" {
		n.Zone = h.TopologyRegion + "/" + h.TopologyZone
	}
	for _, id := range h.Volumes {
		n.Volumes = append(n.Volumes, replica.ID(id))
	}
	return n
}

// Replicate lets other members reach the node's copies, and keeps the cluster
// told of them. Call it before [Registry.Start].
func (r *Registry) Replicate(host *replica.Host) {
	r.replicas.Store(host)
	r.member.Handle(replicaService, func(conn net.Conn, from cluster.MemberID) { host.Accept(conn, string(from)) })
	r.member.AnnounceCopies()
	r.wg.Go(func() {
		for {
			select {
			case <-r.ctx.Done():
				return
			case <-r.copiesChanged:
				r.member.AnnounceCopies()
			}
		}
	})
}

// Recovered gives a recovered volume the old one's place as a home.
func (r *Registry) Recovered(old, next replica.ID) {
	if err := r.member.ReplaceHome(string(old), string(next)); err != nil {
		r.opts.Logger.Error("GOSSIP: cannot save a recovered volume as its topics' home", "old", old, "new", next, "err", err)
	}
}

// CopiesChanged has the node's copies announced again. It never waits.
func (r *Registry) CopiesChanged() {
	select {
	case r.copiesChanged <- struct{}{}:
	default:
	}
}

// Copies describes the node's copies, with their figures.
func (r *Registry) Copies() (copies []replication.Copy) {
	host := r.replicas.Load()
	if host == nil {
		return nil
	}
	for _, s := range host.Volumes() {
		c := replication.Copy{
			Volume: string(s.ID), Founder: s.Founder, Leader: s.Leader, Term: s.Term, Serving: s.Serving,
			Lost: s.Leader == "" && s.LastLeader != "", State: string(s.State), Problem: s.Problem, Applied: s.Applied,
		}
		for _, m := range s.Members {
			c.Members = append(c.Members, replication.Member{
				Node: m.Node, Address: m.Address, Voter: m.Voter, State: string(m.State), Lag: m.Lag, Away: m.Away,
			})
		}
		copies = append(copies, c)
	}
	return copies
}
