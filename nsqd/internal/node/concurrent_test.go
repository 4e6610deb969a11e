package node_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/policy"
)

// TestConcurrentUse is for the race detector, and for deadlocks. Administration
// that loses nothing runs beside traffic, all of which must arrive.
func TestConcurrentUse(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		const publishers, each = 3, 60
		s.run(`option SegmentBytes=500; restart; policy t/x {"max_attempts":2}; policy t/out {"forward_to":"u"}; create u/x`)
		topic, err := s.CreateTopic("t")
		must(t, err)
		x, err := topic.Channel("x")
		must(t, err)

		var workers sync.WaitGroup
		repeat := func(f func(i int) error) {
			workers.Go(func() {
				for i := range each {
					if err := f(i); err != nil {
						t.Error(err)
					}
					time.Sleep(time.Duration(i%3) * 50 * time.Millisecond) // in step with the broker's jobs
				}
			})
		}
		var seen sync.Map
		consume := func(i int) error {
			pulled, err := s.Pull(t.Context(), "t", "x", broker.PullOptions{Max: 3})
			for _, p := range pulled {
				if receipts := []string{p.Receipt}; i%2 == 0 {
					err = errors.Join(err, x.Requeue(receipts, 0))
				} else if _, err = x.Finish(broker.FinishOptions{Receipts: receipts}); err == nil {
					seen.Store(string(p.Body), true)
				}
			}
			return err
		}
		for p := range publishers {
			repeat(func(i int) error {
				body := fmt.Sprint(p, "-", i)
				return s.publish("t", &broker.PublishOptions{Dedup: body}, body).Err
			})
			repeat(consume)
		}
		for _, name := range []string{"t", "e#ephemeral", "e#ephemeral"} {
			repeat(func(int) error {
				c, err := s.subscribe(name, "c#ephemeral", broker.ConsumerOptions{})
				if err == nil {
					c.SetReady(5)
					c.receive(func(*broker.Message) {})
					c.Close()
				}
				if errors.Is(err, broker.ErrClosed) { // it lost too many races with deletion
					return nil
				}
				return err
			})
		}
		repeat(func(i int) error { return topic.SetPaused(i%2 == 0) })
		repeat(func(int) error { _, err := x.Redrive(broker.RedriveOptions{}); return err })
		repeat(func(int) error { _, err := topic.Trim(policy.Position{Kind: policy.Newest}, false); return err })
		repeat(func(int) error { return errors.Join(s.publish("gone", nil, "m").Err, s.DeleteTopic("gone", nil)) })
		repeat(func(int) error {
			s.SetPolicies(policy.NewSet(s.policies, nil))
			s.Stats(broker.StatsFilter{Clients: true})
			return s.Health()
		})
		workers.Wait()

		sleep(time.Second)
		_, err = x.Redrive(broker.RedriveOptions{})
		must(t, err)
		for range publishers * each {
			must(t, consume(1))
		}
		arrived := 0
		for range seen.Range {
			arrived++
		}
		if arrived != publishers*each {
			t.Errorf("%d of %d messages arrived", arrived, publishers*each)
		}
		s.run(fmt.Sprintf("stat u/x Depth=%d; stat e#ephemeral => absent; errors => 0", publishers*each))
	})
}
