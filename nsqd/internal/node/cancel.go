package node

import (
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/pkg/replication"
)

// Cancel takes messages and their dead letters from every part of a topic. It also
// says which replicated volumes that has covered, and which it has left to their
// leaders. Those hold even with [broker.ErrTopicNotFound].
func (n *Node) Cancel(topic string, o broker.Cancellation) (count broker.Cancelled, volumes replication.Coverage, err error) {
	var before []*lead
	if leads := n.replicas.leads.Load(); leads != nil {
		before = *leads
	}
	if count, err = n.index.Cancel(topic, o); n.replicas.host == nil {
		return count, volumes, err
	}
	for _, l := range before {
		if n.replicas.leadOf(string(l.ID())) == l {
			volumes.Covered = append(volumes.Covered, string(l.ID()))
		}
	}
	for _, id := range n.replicas.host.MayHold(func(t *store.Topic) bool {
		flags, _ := t.Flags()
		return t.Name() == topic || o.Erase && flags.Dead
	}) {
		if !slices.Contains(volumes.Covered, string(id)) {
			volumes.Elsewhere = append(volumes.Elsewhere, string(id))
		}
	}
	return count, volumes, err
}
