package node

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/relay"
	"github.com/millrace/millrace/pkg/policy"
)

// This file keeps a consumer joined to wherever its topic's messages are.

// Subscribe adds a consumer to a channel. Topic and channel are made if need be.
func (n *Node) Subscribe(topicName, channel string, o broker.ConsumerOptions) (*Consumer, error) {
	k := &Consumer{node: n, topic: topicName, channel: channel, options: o}
	k.legs.Store(new(legs))
	k.reviews.Store(1) // so that none runs beside the first plan
	n.consumers.add(k)
	again, err := k.plan()
	for deadline := time.Now().Add(homeWait); again && time.Now().Before(deadline); again, err = k.plan() {
		n.pause()
	}
	if err != nil {
		k.Close()
		return nil, err
	}
	if k.reviews.Add(-1) > 0 {
		go k.replan()
	}
	return k, nil
}

// review has the legs chosen again soon. It does not block.
func (k *Consumer) review() {
	if k.reviews.Add(1) == 1 {
		go k.replan()
	}
}

// replan waits for a home's leader for as long as the connection lasts.
func (k *Consumer) replan() {
	for {
		asked := k.reviews.Load()
		again, err := k.plan()
		if again {
			k.node.pause()
			continue
		} else if err != nil {
			k.options.Peer.Evict()
			return
		}
		if k.reviews.Add(-asked) == 0 {
			return
		}
	}
}

// plan gives the consumer the legs that it should have. Again says that its
// error may pass.
func (k *Consumer) plan() (again bool, err error) {
	k.planning.Lock()
	defer k.planning.Unlock()
	n := k.node
	if k.closed.Load() {
		return false, nil
	} else if n.closed.Load() {
		return false, broker.ErrClosed
	}
	next := *k.legs.Load()
	home, here := n.Home(k.topic)
	away := home.Volume != "" && !here
	if old := next.remote; old != nil && (old.Ended() || home != next.home || !away) {
		next.remote = nil
		defer old.Close()
	}
	if old := next.local; old != nil && old.ended.Load() {
		next.local = nil
		defer old.Close()
	}
	next.home = home
	defer k.setLegs(&next)

	if next.local == nil {
		next.local, err = k.joinLocal()
	} else if here {
		err = n.createChannels(k.topic, []string{k.channel}) // the home may have yet to get it
	}
	if away && (err == nil || isAway(err)) {
		if err = nil; next.remote == nil {
			k.setLegs(new(next)) // finding the leader takes time
			next.remote, err = k.joinRemote(home)
		}
	}
	return home.Volume != "" && isAway(err), err
}

func (k *Consumer) setLegs(l *legs) {
	k.sharing.Lock()
	defer k.sharing.Unlock()
	k.legs.Store(l)
	if k.ready > 0 {
		k.shareLocked()
		k.options.Peer.Wake()
	}
}

// A localLeg is a consumer's subscription on this node, and the peer of that.
type localLeg struct {
	*subscription
	broker.Peer
	consumer *Consumer
	ended    atomic.Bool
}

func (k *Consumer) joinLocal() (_ *localLeg, err error) {
	leg, o := &localLeg{Peer: k.options.Peer, consumer: k}, k.options
	o.Peer = leg
	if leg.subscription, err = k.node.subscribe(k.topic, k.channel, o); err != nil {
		return nil, err
	}
	return leg, nil
}

// Evict keeps the connection if the topic's home is elsewhere, as it is once
// this node has lost the lead. A kick or a deletion comes from there.
func (l *localLeg) Evict() {
	k := l.consumer
	if home, here := k.node.Home(k.topic); home.Volume == "" || here {
		k.evict()
		return
	}
	l.ended.Store(true)
	k.review()
}

// evict keeps a plan from making a channel again that has just been deleted.
func (k *Consumer) evict() {
	k.closed.Store(true)
	k.options.Peer.Evict()
}

func (k *Consumer) joinRemote(home policy.Home) (*relay.Subscription, error) {
	conn, err := k.node.reach(home.Volume)
	if errors.Is(err, errNoCluster) {
		return nil, err
	} else if err != nil {
		return nil, homeError{k.topic, err}
	}
	return relay.Subscribe(conn, relay.Target{Topic: k.topic, List: home.List}, k.channel, k.options, func(evicted bool) {
		if evicted {
			k.evict()
		} else {
			k.review()
		}
	})
}
