package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/protocol"
)

var errNoPeer = errors.New("no live Millrace nsqd that is not draining")

// handOver makes one pass over what waits on the node.
func (d *Drainer) handOver(ctx context.Context) error {
	err := errNoPeer
	if len(d.peers()) > 0 {
		s := sender{Drainer: d, failures: make(map[string]int)}
		_, err = d.o.Broker.Handover(ctx, func(shipment broker.Shipment) error { return s.send(ctx, shipment) })
	} else if _, movable := blockers(d.o.Broker.Stats(broker.StatsFilter{})); movable == 0 {
		err = nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if ctx.Err() != nil {
		return nil
	}
	if err != nil && d.failure == nil {
		d.o.Logger.Warn("the handover is held up, and will be tried again", "error", err)
	}
	d.failure = err
	return err
}

// peers returns the nodes that can take messages. Stock nodes do not gossip,
// so they are never members.
func (d *Drainer) peers() []cluster.Peer {
	return slices.DeleteFunc(d.o.Cluster.Members(), func(p cluster.Peer) bool {
		return p.Self || p.Role != cluster.NSQD || p.State != cluster.Alive || p.Draining
	})
}

// A sender ships the messages of one pass.
type sender struct {
	*Drainer
	failures map[string]int // by peer
}

// send tries each peer in turn. Channels are spread over the peers, and while
// none fails, all of one channel goes to the same peer and keeps its order.
func (s *sender) send(ctx context.Context, shipment broker.Shipment) error {
	encoded := encodeCargo(cargo{shipment, s.audience(shipment)}, time.Now())
	rank := func(p cluster.Peer) uint32 {
		h := fnv.New32a()
		fmt.Fprintln(h, p.Name, shipment.Topic, shipment.Channel)
		return h.Sum32()
	}
	peers := s.peers()
	slices.SortFunc(peers, func(x, y cluster.Peer) int {
		return cmp.Or(cmp.Compare(s.failures[x.Name], s.failures[y.Name]), cmp.Compare(rank(x), rank(y)))
	})
	err := errNoPeer
	for _, peer := range peers {
		if err = s.sendTo(ctx, peer.Name, encoded); err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.moved += len(shipment.Messages)
			return nil
		}
		s.failures[peer.Name]++
		err = fmt.Errorf("%s: %w", peer.HTTPAddress(), err)
	}
	return err
}

// audience returns the channels that await a paused topic's own backlog.
func (s *sender) audience(shipment broker.Shipment) (names []string) {
	if shipment.Channel != "" {
		return nil
	}
	for _, t := range s.o.Broker.Stats(broker.StatsFilter{Topic: shipment.Topic}) {
		for _, c := range t.Channels {
			if !protocol.IsEphemeral(c.Name) {
				names = append(names, c.Name)
			}
		}
	}
	return names
}

func (s *sender) sendTo(ctx context.Context, peer string, encoded []byte) error {
	if len(encoded) > maxCargoBytes {
		return fmt.Errorf("a message is too large to hand over: the limit is %d bytes", maxCargoBytes)
	}
	p := part{id: rand.Uint64(), total: len(encoded)}
	for p.data = range slices.Chunk(encoded, maxPartBytes) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := s.o.Cluster.Call(ctx, peer, service, p.encode()); err != nil {
			return err
		}
		p.offset += len(p.data)
	}
	return nil
}
