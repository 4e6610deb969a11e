package features

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/client"
)

// A sender publishes numbered messages, and repeats each until it is answered.
type sender struct {
	name  string
	steps func(id string) []client.Options
	done  atomic.Int64
}

func (s *sender) id(n int64) string { return fmt.Sprint(s.name, "-", n) }

// run publishes until the node goes down, or until more reports false.
func (s *sender) run(l *life, p *nsq.Producer, more func(*life) bool) {
	// Not every kill falls between a write and its answer, so also act as if
	// the last answers had been lost.
	for n := max(s.done.Load()-3, 0); ; n++ {
		for _, o := range s.steps(s.id(n)) {
			if !l.publish(p, o.Topic("orders"), s.id(n)) {
				return
			}
		}
		if n == s.done.Load() {
			if s.done.Add(1); !more(l) {
				return
			}
		}
	}
}

func TestExactlyOnceThroughKills(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string]func(string) []client.Options{
		"dedup":  func(id string) []client.Options { return []client.Options{{Dedup: id}} },
		"commit": func(id string) []client.Options { return []client.Options{{Prepare: id}, {Commit: id}} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testExactlyOnce(t, steps)
		})
	}
}

func testExactlyOnce(t *testing.T, steps func(string) []client.Options) {
	const kills, perLife, maxBacklog = 4, 25, 300
	node := rig.Millrace.NSQD(t, "--max-bytes-per-file=4096", "--msg-timeout=10m")
	node.Put(t, "/policy?topic=orders", `{"retention":"1h","dedup_window":"1h"}`).OK()
	node.Create(t, "orders", "billing")
	senders := []*sender{{name: "a", steps: steps}, {name: "b", steps: steps}, {name: "c", steps: steps}}

	var (
		mu        sync.Mutex
		ids       = map[string]string{} // by body
		confirmed = map[string]bool{}
		confirms  atomic.Int64
		published atomic.Int64
	)
	begin := func(more func(*life) bool) *life {
		l := newLife(t, node)
		for range 2 {
			l.consume("orders", "billing", 8, func(m *client.Message) error {
				body, id := string(m.Body), string(m.ID[:])
				mu.Lock()
				if confirmed[body] {
					t.Errorf("%s came again after its confirmed fin", body)
				}
				if first, ok := ids[body]; ok && first != id {
					t.Errorf("%s came under the ids %s and %s", body, first, id)
				}
				ids[body] = id
				mu.Unlock()
				if err := (client.Node{URL: node.URL}).Finish(l.ctx, "orders", "billing", m.Message); err != nil {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				confirmed[body] = true
				confirms.Add(1)
				return nil
			})
		}
		for _, s := range senders {
			p := l.producer()
			l.workers.Go(func() { s.run(l, p, more) })
		}
		return l
	}

	for range kills {
		goal := confirms.Load() + perLife*int64(len(senders))
		l := begin(func(l *life) bool {
			// However slow the consumers are, the last life must drain the backlog.
			for published.Add(1); published.Load()-confirms.Load() > maxBacklog && l.ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
			return true
		})
		rig.Until(t, "messages flow", func() bool { return confirms.Load() >= goal })
		l.end(true)
		node.Restart(t)
	}
	var stopped atomic.Int64
	l := begin(func(*life) bool { stopped.Add(1); return false })
	rig.Until(t, "every publish is answered", func() bool { return stopped.Load() == int64(len(senders)) })
	node.AwaitChannel(t, "orders", "billing", drained)
	node.AwaitTopic(t, "orders", rig.Object{"staged_count": 0})

	var sent []string
	for _, s := range senders {
		for n := range s.done.Load() {
			sent = append(sent, s.id(n))
		}
	}
	rig.ExpectSame(t, stored(t, node, "orders"), sent)
	l.end(true)
	if i := slices.IndexFunc(sent, func(body string) bool { return ids[body] == "" }); i >= 0 {
		t.Errorf("%s was never delivered", sent[i])
	}
	t.Logf("%d messages through %d kills", len(sent), kills)
}

func TestFINMayFollowAConfirmedFin(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	c := node.Subscribe(t, "orders", "billing", 1)
	node.Publish(t, "orders", "a")
	m := c.Message()
	node.Post(t, "/channel/fin?topic=orders&channel=billing&id="+m.ID, "").JSON().Expect(t, rig.Object{"finished": 1})
	c.Fin(m)
	c.Sync()
	c.Fin(m) // but only one
	c.ExpectError("E_FIN_FAILED")
	node.AwaitChannel(t, "orders", "billing", rig.Object{"clients": []rig.Object{{"finish_count": 1}}})
}
