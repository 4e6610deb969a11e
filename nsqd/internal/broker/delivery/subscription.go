package delivery

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// A Subscription is a client of a [Group]. It has a [Consumer] in each part, and
// its methods are theirs: it asks them for messages in turn, under one ready
// count, and passes each answer to the one whose log has the id.
type Subscription struct {
	group   *Group
	kind    kind
	options broker.ConsumerOptions
	credit  credit
	// list is replaced under mu. The last consumer stays in it for good.
	list atomic.Pointer[[]*Consumer]
	turn int // Deliver owns it

	mu                sync.Mutex
	ready, grantLimit int
	gone              broker.ConsumerCounts // of the consumers whose parts have left
}

// credit counts what a subscription with several parts has in flight.
//
// A consumer that finds none left stands out of line until Deliver comes to it.
// So a finish does not hand its slot straight back to the same part.
type credit struct {
	// taking is held by a part while it decides how much to grant, and grants it.
	taking sync.Mutex
	used   atomic.Int64
}

// recountLocked brings the credit up to date with what k holds.
func (k *Consumer) recountLocked() {
	held := k.holder.Held()
	if k.left {
		held = 0
	} else if k.holder.Isolated() {
		held = max(held, k.ready)
	}
	change := int64(held - k.counted)
	k.counted = held
	if before := k.credit.used.Add(change) - change; change < 0 && before >= int64(k.ready) {
		k.peer.Wake()
	}
}

// share makes k count against cr, or with nil against its own ready count alone.
func (k *Consumer) share(cr *credit) {
	defer k.unlock(k.lock())
	if k.credit != nil {
		k.credit.used.Add(-int64(k.counted))
	}
	k.credit, k.counted = cr, 0
}

func (s *Subscription) consumers() []*Consumer {
	if list := s.list.Load(); list != nil {
		return *list
	}
	return nil
}

// attach gives s a consumer in c, unless that is closed.
func (s *Subscription) attach(c *Channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.consumers()
	k := newConsumer(c, s.options, s.kind)
	k.subscription, k.ready, k.grantLimit = s, s.ready, s.grantLimit
	if len(old) > 0 {
		k.credit, k.busy = &s.credit, true
	}
	if k.join() != nil {
		return
	}
	if len(old) == 1 {
		old[0].share(&s.credit)
	}
	list := append(slices.Clone(old), k)
	s.list.Store(&list)
	if len(old) > 0 && s.ready > 0 {
		s.options.Peer.Wake()
	}
}

// detach ends the consumer in c, and evicts the peer if that was its last.
func (s *Subscription) detach(c *Channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := s.consumers()
	i := slices.IndexFunc(list, func(k *Consumer) bool { return k.channel == c })
	if i < 0 {
		return
	}
	k := list[i]
	c.mu.Lock()
	if !k.left {
		if k.leaveLocked(); len(list) == 1 {
			k.peer.Evict()
		}
	}
	c.mu.Unlock()
	if len(list) == 1 {
		return
	}
	s.gone.AddCounters(k.Counts())
	if list = slices.Delete(slices.Clone(list), i, i+1); len(list) == 1 {
		list[0].share(nil)
	}
	s.list.Store(&list)
	s.options.Peer.Wake()
}

// SetReady sets how many messages may be in flight, from all parts together.
func (s *Subscription) SetReady(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = n
	list := s.consumers()
	for _, k := range list {
		k.SetReady(n)
	}
	if len(list) > 1 && n > 0 {
		s.options.Peer.Wake()
	}
}

// Deliver is [Consumer.Deliver] for the next part that has a grant.
func (s *Subscription) Deliver(visit func(*broker.Message) error) (again bool, err error) {
	list := s.consumers()
	for range list {
		if s.turn++; s.turn >= len(list) {
			s.turn = 0
		}
		if again, err = list[s.turn].Deliver(visit); again {
			break
		}
	}
	return again, err
}

// owner returns the consumer whose part has the id. If none has, any will say so.
func owner(list []*Consumer, id protocol.ID) *Consumer {
	for _, k := range list[1:] {
		if k.channel.source.Log.Has(id) {
			return k
		}
	}
	return list[0]
}

// Finish is [Consumer.Finish].
func (s *Subscription) Finish(ids []protocol.ID, failed []int) []int {
	list := s.consumers()
	if len(list) == 1 {
		return list[0].Finish(ids, failed)
	}
	eachRun(list, len(ids), func(i int) protocol.ID { return ids[i] }, func(k *Consumer, start, end int) {
		before := len(failed)
		failed = k.Finish(ids[start:end], failed)
		for i := before; i < len(failed); i++ {
			failed[i] += start
		}
	})
	return failed
}

// eachRun divides n ids into runs that have one owner each.
func eachRun(list []*Consumer, n int, id func(int) protocol.ID, visit func(k *Consumer, start, end int)) {
	for start, end := 0, 0; start < n; start = end {
		k := owner(list, id(start))
		for end++; end < n && owner(list, id(end)) == k; {
			end++
		}
		visit(k, start, end)
	}
}

// GiveBack is [Consumer.GiveBack].
func (s *Subscription) GiveBack(messages []broker.Message) {
	eachRun(s.consumers(), len(messages), func(i int) protocol.ID { return messages[i].ID }, func(k *Consumer, start, end int) {
		k.GiveBack(messages[start:end])
	})
}

// Requeue is [Consumer.Requeue].
func (s *Subscription) Requeue(id protocol.ID, delay time.Duration) bool {
	return owner(s.consumers(), id).Requeue(id, delay)
}

// Touch is [Consumer.Touch].
func (s *Subscription) Touch(id protocol.ID) bool { return owner(s.consumers(), id).Touch(id) }

// InFlight is [Consumer.InFlight].
func (s *Subscription) InFlight(id protocol.ID) bool { return owner(s.consumers(), id).InFlight(id) }

// Close is [Consumer.Close].
func (s *Subscription) Close(stopping bool) {
	g := s.group
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.subscriptions, s)
	for _, k := range s.consumers() {
		if k.Close(stopping); s.kind == pull {
			g.pulledAt = k.channel.now()
		}
	}
}

// Counts returns the subscription's figures.
func (s *Subscription) Counts() broker.ConsumerCounts {
	s.mu.Lock()
	defer s.mu.Unlock()
	total := s.gone
	total.Ready = s.ready
	for _, k := range s.consumers() {
		counts := k.Counts()
		total.AddCounters(counts)
		total.InFlight += counts.InFlight
	}
	return total
}
