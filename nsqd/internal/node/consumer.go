package node

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/relay"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// rebalanceEvery is how soon one leg gets the ready count that timeouts have freed in the other.
const rebalanceEvery = 250 * time.Millisecond

// A Consumer is a connection's subscription. It draws from the parts that this node
// serves, and from the topic's home if another node leads that. Its methods are
// those of package delivery's Subscription.
type Consumer struct {
	node           *Node
	topic, channel string
	options        broker.ConsumerOptions
	legs           atomic.Pointer[legs]

	// planning is held while the legs are chosen, and guards their replacing.
	planning job.Mutex
	closed   atomic.Bool
	// reviews counts the requests for a plan that have yet to be met.
	reviews atomic.Int64

	// sharing is held while the legs are told of ready.
	sharing   job.Mutex
	ready     int
	rebalance *time.Timer
	// remoteTurn is Deliver's own.
	remoteTurn bool
}

// legs is where a consumer's messages come from at one moment. Either may be nil.
type legs struct {
	local  *localLeg
	remote *relay.Subscription
	home   policy.Home
}

// SetReady sets how many messages may be in flight, from both legs together.
func (k *Consumer) SetReady(n int) {
	k.sharing.Lock()
	defer k.sharing.Unlock()
	k.ready = n
	k.shareLocked()
}

// shareLocked gives each leg what the other leaves.
func (k *Consumer) shareLocked() {
	l, left := k.legs.Load(), k.ready
	if l.local != nil {
		if l.remote == nil {
			l.local.SetReady(k.ready)
			return
		}
		l.local.SetReady(max(k.ready-l.remote.Counts().InFlight, 0))
		left -= l.local.Counts().InFlight
		if k.rebalance == nil && k.ready > 0 && !k.closed.Load() {
			k.rebalance = time.AfterFunc(rebalanceEvery, k.catchUp)
		}
	}
	if l.remote != nil {
		l.remote.SetReady(max(left, 0))
	}
}

func (k *Consumer) catchUp() {
	if remote := k.legs.Load().remote; remote != nil && remote.Counts().InFlight > 0 {
		remote.Refresh()
	}
	k.sharing.Lock()
	defer k.sharing.Unlock()
	k.rebalance = nil
	k.shareLocked()
}

// reshare follows a change of what is in flight.
func (k *Consumer) reshare(l *legs) {
	if l.local != nil && l.remote != nil {
		k.sharing.Lock()
		defer k.sharing.Unlock()
		k.shareLocked()
	}
}

// Deliver calls visit for each message of one grant.
func (k *Consumer) Deliver(visit func(*broker.Message) error) (again bool, err error) {
	l := k.legs.Load()
	if l.remote == nil && l.local != nil {
		return l.local.Deliver(visit)
	}
	for i := 0; i < 2 && !again; i++ {
		if k.remoteTurn = !k.remoteTurn; k.remoteTurn && l.remote != nil {
			again, err = l.remote.Deliver(visit)
		} else if !k.remoteTurn && l.local != nil {
			again, err = l.local.Deliver(visit)
		}
		k.reshare(l)
	}
	return again, err
}

// Finish appends to failed the indexes of the messages that the consumer does not hold.
func (k *Consumer) Finish(ids []protocol.ID, failed []int) []int {
	l := k.legs.Load()
	defer k.reshare(l)
	switch {
	case l.local != nil && l.remote == nil:
		return l.local.Finish(ids, failed)
	case l.local == nil && l.remote != nil:
		return l.remote.Finish(ids, failed)
	case l.local == nil:
		for i := range ids {
			failed = append(failed, i)
		}
		return failed
	}
	elsewhere := l.local.Finish(ids, nil)
	if len(elsewhere) == 0 {
		return failed
	}
	rest := make([]protocol.ID, len(elsewhere))
	for i, at := range elsewhere {
		rest[i] = ids[at]
	}
	for _, i := range l.remote.Finish(rest, nil) {
		failed = append(failed, elsewhere[i])
	}
	return failed
}

// Requeue gives a message back, and reports whether the consumer held it.
func (k *Consumer) Requeue(id protocol.ID, delay time.Duration) bool {
	l := k.legs.Load()
	defer k.reshare(l)
	return l.local != nil && l.local.Requeue(id, delay) || l.remote != nil && l.remote.Requeue(id, delay)
}

// Touch restarts a message's timeout, and reports whether the consumer held it.
func (k *Consumer) Touch(id protocol.ID) bool {
	l := k.legs.Load()
	return l.local != nil && l.local.Touch(id) || l.remote != nil && l.remote.Touch(id)
}

// InFlight reports whether any consumer of the channel holds a message.
func (k *Consumer) InFlight(id protocol.ID) bool {
	l := k.legs.Load()
	return l.local != nil && l.local.InFlight(id) || l.remote != nil && l.remote.InFlight(id)
}

// Counts returns the subscription's figures. A home counts what it has delivered itself.
func (k *Consumer) Counts() (counts broker.ConsumerCounts) {
	l := k.legs.Load()
	if l.local != nil {
		counts = l.local.Counts()
	}
	if l.remote != nil {
		remote := l.remote.Counts()
		counts.Ready, counts.InFlight = max(counts.Ready, remote.Ready), counts.InFlight+remote.InFlight
	}
	return counts
}

// Close ends the subscription. The messages that the consumer holds wait out
// their timeouts, unless the channel's policy says otherwise. An ephemeral
// channel goes with its last consumer.
func (k *Consumer) Close() {
	k.closed.Store(true)
	k.node.consumers.remove(k)
	k.planning.Lock()
	defer k.planning.Unlock()
	l := k.legs.Load()
	if l.local != nil {
		l.local.Close()
	}
	if l.remote != nil {
		l.remote.Close()
	}
}

// consumers lists a node's by topic.
type consumers struct {
	mu      sync.Mutex
	byTopic map[string]map[*Consumer]struct{}
}

func (cs *consumers) add(k *Consumer) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.byTopic == nil {
		cs.byTopic = make(map[string]map[*Consumer]struct{})
	}
	if cs.byTopic[k.topic] == nil {
		cs.byTopic[k.topic] = make(map[*Consumer]struct{})
	}
	cs.byTopic[k.topic][k] = struct{}{}
}

func (cs *consumers) remove(k *Consumer) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if delete(cs.byTopic[k.topic], k); len(cs.byTopic[k.topic]) == 0 {
		delete(cs.byTopic, k.topic)
	}
}

// review has a topic's consumers choose their legs again, if it has or had a home.
func (cs *consumers) review(topic string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.reviewLocked(topic)
}

func (cs *consumers) reviewAll() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for topic := range cs.byTopic {
		cs.reviewLocked(topic)
	}
}

func (cs *consumers) reviewLocked(topic string) {
	var home *policy.Home
	for k := range cs.byTopic[topic] {
		if home == nil {
			home = new(k.node.policies.set.Load().Home(topic))
		}
		if home.Volume != "" || k.legs.Load().home.Volume != "" {
			k.review()
		}
	}
}

// A watchedDirectory has consumers look at the topics that come to the node.
type watchedDirectory struct {
	broker.Directory
	consumers *consumers
}

func (d watchedDirectory) Added(topic, channel string) {
	if d.Directory.Added(topic, channel); channel == "" {
		d.consumers.review(topic)
	}
}
