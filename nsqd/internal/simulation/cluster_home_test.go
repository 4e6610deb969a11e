package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

var (
	// Consumers leave everyBill alone until the end, so it has all that was stored.
	billsByKey = route{"bills", "by-key"}
	everyBill  = route{"bills", "all"}
)

const (
	accounts = 3
	// staleFor is how long a deposed leader, or a door, may go on delivering.
	staleFor = 6 * time.Second
)

// A bill is the nth message of an account's.
type bill struct{ account, n int }

func (b bill) String() string { return fmt.Sprintf("%d/%d", b.account, b.n) }

// billers is the clients of a topic with scope = "cluster". Each uses any node.
type billers struct {
	*cluster
	// stored counts each account's bills that were acknowledged, and first those that have been delivered.
	stored, first [accounts]int
	ids           map[bill]protocol.ID
	confirmed     map[bill]time.Time
	// read has when each connection was last read. What came since has waited for its client.
	read map[*connection]time.Time
}

// TestHome has as many seeds as TestCluster, and the same faults. Nodes are also added and drained.
func TestHome(t *testing.T) {
	t.Parallel()
	for seed := range clusterSeeds(t, 9) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			playCluster(t, uint64(seed), 3+seed%2, func(c *cluster) {
				b := c.startBillers()
				for round := 0; round < 3 && len(c.violations) == 0; round++ {
					if c.suffer(); round == 0 {
						c.takeBackups()
					}
					if c.rng.IntN(4) == 0 {
						b.addAndDrain(b.anyMachine(), b.addConsumer)
					}
				}
				b.audit()
			})
		})
	}
}

// startHome starts the machines under some rules, with one volume as the home of their topics.
func (c *cluster) startHome(rules ...rule) {
	c.startAll()
	var home string
	founder := c.anyMachine().process
	must := func(err error) {
		if err != nil {
			c.t.Fatal(err)
		}
	}
	must(c.call(founder, func() (err error) {
		home, err = founder.OwnVolume(context.Background())
		return err
	}))
	var policies []policy.Policy
	for _, r := range rules {
		p, err := policy.Parse(r.topic, r.channel, []byte(r.fields))
		if must(err); p.ClusterScoped() {
			p = p.WithHomes(policy.Homes{home})
		}
		policies = append(policies, p)
	}
	c.policies = policy.NewSet(policies, nil)
	for _, m := range c.machines {
		c.unlocked(func() { m.process.SetPolicies(c.policies) })
	}
}

func (c *cluster) startBillers() *billers {
	c.startHome(
		rule{"bills", "", `{"replicas": 3, "scope": "cluster", "dedup_window": "24h"}`},
		rule{"bills", billsByKey.channel, fmt.Sprintf(`{"order": "key", "fair": %t}`, len(c.machines)%2 == 0)},
		rule{"bills", everyBill.channel, `{"start": "oldest"}`},
	)
	b := &billers{cluster: c, ids: map[bill]protocol.ID{}, confirmed: map[bill]time.Time{}, read: map[*connection]time.Time{}}
	for _, m := range c.machines {
		b.addConsumer(m)
	}
	for account := range accounts {
		rng := rand.New(rand.NewPCG(c.rng.Uint64(), 0))
		c.clients.Go(func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			for ; !c.stopping; c.sleep(upTo(rng, 600*time.Millisecond)) {
				b.produce(rng, bill{account, b.stored[account]})
			}
		})
	}
	return b
}

// produce sends a bill until it is acknowledged, to another node each time.
func (b *billers) produce(rng *rand.Rand, next bill) {
	name, key := next.String(), []string{strconv.Itoa(next.account)}
	steps := []broker.PublishOptions{{Keys: key, Dedup: name}}
	if rng.IntN(3) == 0 {
		steps = []broker.PublishOptions{{Keys: key, Prepare: name}, {Commit: name}}
	}
	steps[0].Priority = protocol.Priority(next.n%3 - 1) // which must not break the order of an account
	for len(steps) > 0 && !b.stopping {
		m, batch := oneOf(rng, b.machines...), []broker.Publish{{Count: 1, Body: []byte(name), Options: &steps[0]}}
		if !m.up() {
			b.sleep(100 * time.Millisecond)
			continue
		}
		p := m.process
		switch err := b.call(p, func() error { p.Publish(everyBill.topic, batch); return batch[0].Err }); {
		case errors.Is(err, broker.ErrNoTransaction):
			b.violatef("the transaction of bill %v was forgotten", next)
			return
		case err != nil:
			b.seen["bills sent again"]++
			b.sleep(100 * time.Millisecond)
		case len(steps) == 1:
			b.seen["bills"]++
			b.stored[next.account]++
			b.checkID(next, batch[0].ID)
			return
		default:
			steps = steps[1:]
		}
	}
}

func (b *billers) checkID(of bill, id protocol.ID) {
	if known, seen := b.ids[of]; seen && known != id {
		b.violatef("bill %v is stored as %v and as %v", of, known, id)
	}
	b.ids[of] = id
}

func (b *billers) addConsumer(m *machine) {
	s := b.newSubscriber(2)
	b.addClient(m, 300*time.Millisecond, func(rng *rand.Rand, p *process) {
		old := s.connections[billsByKey]
		if k := s.connect(p, billsByKey); k != nil {
			if old != nil && old != k && old.process == p {
				b.violatef("%s has closed a consumer's connection, and goes on", p.id)
			}
			for got, id := range b.receive(k) {
				b.answer(k, got, id, rng.IntN(6))
			}
		}
	})
}

func (b *billers) receive(k *connection) map[bill]protocol.ID {
	var messages []broker.Message
	if b.call(k.process, func() error {
		for again := true; again; {
			again, _ = k.Deliver(func(m *broker.Message) error { messages = append(messages, m.Clone()); return nil })
		}
		return nil
	}) != nil {
		return nil
	}
	bills, arrived := map[bill]protocol.ID{}, cmp.Or(b.read[k], time.Now())
	b.read[k] = time.Now()
	for _, m := range messages {
		var got bill
		if _, err := fmt.Sscanf(string(m.Body), "%d/%d", &got.account, &got.n); err != nil {
			b.violatef("got %q", m.Body)
		}
		b.checkID(got, m.ID)
		if bills[got] = m.ID; k.route != billsByKey {
			continue
		}
		if next := &b.first[got.account]; got.n > *next {
			b.violatef("bill %v came before bill %d", got, *next)
		} else if got.n == *next {
			*next++
		}
		if at, ok := b.confirmed[got]; ok && arrived.Sub(at) > staleFor {
			b.violatef("bill %v came again, %v after its finish was confirmed", got, arrived.Sub(at))
		}
	}
	return bills
}

func (b *billers) answer(k *connection, got bill, id protocol.ID, choice int) {
	switch choice {
	case 0:
		b.unlocked(func() { k.Requeue(id, 0) })
	case 1, 2: // a door passes an HTTP finish on to the leader
		for _, p := range b.running() {
			if _, here := p.Home(k.topic); here && b.onChannel(&connection{route: k.route, process: p}, func(ch *node.Channel) error {
				_, err := ch.Finish(broker.FinishOptions{IDs: []protocol.ID{id}})
				return err
			}) == nil {
				b.seen["bills confirmed"]++
				b.confirmed[got] = cmp.Or(b.confirmed[got], time.Now())
			}
		}
	default:
		b.unlocked(func() { k.Finish([]protocol.ID{id}, nil) })
	}
}

// audit drains both channels through one node. Each must have had every bill.
func (b *billers) audit() {
	b.stopClients()
	if !b.settle() {
		return
	}
	b.endAll(powerCut)
	b.sleep(staleFor)
	b.startAll()
	s, p, had := b.newSubscriber(all), b.anyMachine().process, map[bill]bool{}
	b.eventually(func() error {
		for _, r := range []route{billsByKey, everyBill} {
			for k, more := s.connect(p, r), true; k != nil && more; {
				b.sleep(20 * time.Millisecond)
				bills := b.receive(k)
				for got, id := range bills {
					had[got] = had[got] || r == everyBill
					b.unlocked(func() { k.Finish([]protocol.ID{id}, nil) })
				}
				more = len(bills) > 0
			}
		}
		for account, stored := range b.stored {
			for n := range stored {
				if !had[bill{account, n}] || b.first[account] <= n {
					return fmt.Errorf("bill %v is lost", bill{account, n})
				}
			}
		}
		return b.checkEmpty()
	})
	b.sleep(time.Second) // for the finishes to be committed
}
