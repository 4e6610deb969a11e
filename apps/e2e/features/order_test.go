package features

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
)

// An orderCheck judges deliveries whose bodies count up from 0 for each key.
//
// A handler may run long after its delivery has timed out, so the order in which
// different consumers' handlers run proves nothing. The rules use only cause and
// effect: a message comes after some FIN of the one before it, and a connection
// never goes back. After a crash a key may resume at an earlier message.
type orderCheck struct {
	t *testing.T

	mu                       sync.Mutex
	reached                  map[string]int // how many of a key's messages have ever had a FIN
	first, allowed           map[string]int // in this life: the first seen, and the latest that may be
	fins, requeues, timeouts int
}

func (c *orderCheck) begin() {
	c.first, c.allowed = map[string]int{}, map[string]int{}
}

func (c *orderCheck) handler(l *life, seed uint64) client.HandlerFunc {
	random, latest := rand.New(rand.NewPCG(seed, 0)), map[string]int{}
	return func(m *client.Message) error {
		m.DisableAutoResponse()
		key := m.Keys[0]
		n, _ := strconv.Atoi(string(m.Body))
		c.mu.Lock()
		defer c.mu.Unlock()
		if _, seen := c.first[key]; !seen {
			c.first[key], c.allowed[key] = n, min(n, c.reached[key])
		}
		if n > c.allowed[key] {
			c.t.Errorf("%s: message %d came before message %d was finished", key, n, c.allowed[key])
		}
		if before := max(latest[key], c.first[key]); n < before {
			c.t.Errorf("%s: message %d came after message %d", key, n, before)
		}
		latest[key] = n

		switch roll := random.IntN(100); {
		case roll < 2:
			c.timeouts++
			context.AfterFunc(l.ctx, m.Finish) // too late for the node; go-nsq waits for it
		case roll < 20:
			c.requeues++
			go m.RequeueWithoutBackoff(time.Duration(roll%3) * time.Millisecond)
		default:
			c.fins++
			c.allowed[key], c.reached[key] = max(c.allowed[key], n+1), max(c.reached[key], n+1)
			go m.Finish()
		}
		return nil
	}
}

func (c *orderCheck) finished() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fins
}

func TestOrderByKey(t *testing.T) {
	t.Parallel()
	const keys, perKey, consumers, restarts = 24, 40, 8, 4
	node := rig.Millrace.NSQD(t)
	node.Put(t, "/policy?topic=accounts&channel=ledger", `{"order":"key","msg_timeout":"200ms"}`).OK()
	producer := node.Producer(t, nil)
	for n := 0; n < perKey; n += 2 { // in pairs, so that neighbours share a key
		for k := range keys {
			topic := client.Options{Keys: []string{fmt.Sprint("account-", k)}}.Topic("accounts")
			rig.Must(t, producer.MultiPublish(topic, [][]byte{fmt.Append(nil, n), fmt.Append(nil, n+1)}))
		}
	}
	producer.Stop()

	check := &orderCheck{t: t, reached: map[string]int{}}
	for round := range restarts + 1 {
		l, goal := newLife(t, node), check.finished()+keys*perKey/8
		check.begin()
		for i := range consumers {
			l.consume("accounts", "ledger", 4, check.handler(l, uint64(round*consumers+i)))
		}
		rig.Until(t, "the consumers make progress", func() bool {
			expectOneInFlightPerKey(t, node)
			return round < restarts && check.finished() >= goal || node.Channel(t, "accounts", "ledger").Match(drained) == nil
		})
		l.end(round%2 == 0)
		if round < restarts {
			node.Restart(t)
		}
	}

	for k := range keys {
		if got := check.reached[fmt.Sprint("account-", k)]; got != perKey {
			t.Errorf("account-%d: finished %d messages, want %d", k, got, perKey)
		}
	}
	t.Logf("%d FINs, %d REQs, %d left to time out", check.fins, check.requeues, check.timeouts)
}

func expectOneInFlightPerKey(t *testing.T, node *rig.Daemon) {
	t.Helper()
	held := map[string]bool{}
	for _, m := range node.Get(t, "/channel/peek?topic=accounts&channel=ledger&state=in_flight").JSON().List("messages") {
		key := m.Strings("keys")[0]
		if held[key] {
			t.Errorf("%s has two messages in flight", key)
		}
		held[key] = true
	}
}
