package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/policy"
)

// reminders has a retention, so that a seek could bring back whatever is on disk.
var (
	reminders     = route{"reminders", "sender"}
	reminderRules = []rule{
		{reminders.topic, "", `{"retention": "24h"}`},
		{reminders.topic, reminders.channel, `{"start": "oldest"}`},
	}
)

// A reminder is a message whose key is its body, and which is not consumed until the end.
type reminder struct {
	body              string
	tried             bool // so it may be gone
	cancelled, erased bool
}

// A canceller publishes reminders, and cancels or erases some.
type canceller struct {
	*cluster
	sent      int
	reminders []*reminder // those that were acknowledged
}

func (c *canceller) step(rng *rand.Rand, p *process) {
	if len(c.reminders) == 0 || rng.IntN(2) == 0 {
		c.sent++
		r := &reminder{body: fmt.Sprintf("<reminder %d>", c.sent)}
		batch := []broker.Publish{{Count: 1, Body: []byte(r.body), Options: &broker.PublishOptions{Keys: []string{r.body}}}}
		if c.call(p, func() error { p.Publish(reminders.topic, batch); return batch[0].Err }) == nil {
			c.reminders = append(c.reminders, r)
		}
		return
	}
	r, erase := oneOf(rng, c.reminders...), rng.IntN(3) == 0
	r.tried = true
	for _, p := range c.running() {
		var count broker.Cancelled
		err := c.call(p, func() (err error) {
			count, _, err = p.Cancel(reminders.topic, broker.Cancellation{Key: r.body, Erase: erase})
			return err
		})
		if err != nil || count.Messages == 0 {
			continue
		}
		c.notef("%s has cancelled %s (erase: %t)", p.id, r.body, erase)
		c.seen["cancels"]++
		if r.cancelled, r.erased = true, r.erased || erase; erase {
			c.seen["erases"]++
			c.checkErased(r, p)
		}
	}
}

func (c *canceller) checkErased(r *reminder, p *process) {
	if files := p.fs.Holding([]byte(r.body)); len(files) > 0 {
		c.violatef("%s was erased, and %s has it in %v", r.body, p.id, files)
	}
}

// replay seeks to the oldest message on every node, and checks what comes.
func (c *canceller) replay() {
	var got []string
	for _, p := range c.running() {
		t, err := p.Topic(reminders.topic)
		if err != nil {
			continue
		}
		if err := c.call(p, func() (err error) {
			var channel *node.Channel
			if channel, err = t.Channel(reminders.channel); err != nil {
				return err
			} else if _, _, err = channel.Seek(policy.Position{Kind: policy.Oldest}); err != nil {
				return err
			}
			pulled, err := p.Pull(c.t.Context(), reminders.topic, reminders.channel, broker.PullOptions{Max: 10_000})
			for ; len(pulled) > 0 && err == nil; pulled, err = p.Pull(c.t.Context(), reminders.topic, reminders.channel, broker.PullOptions{Max: 10_000}) {
				var receipts []string
				for _, m := range pulled {
					got, receipts = append(got, string(m.Body)), append(receipts, m.Receipt)
				}
				if _, err := channel.Finish(broker.FinishOptions{Receipts: receipts}); err != nil {
					return err
				}
			}
			return err
		}); err != nil {
			c.violatef("replaying on %s: %v", p.id, err)
		}
	}
	for _, r := range c.reminders {
		if came := slices.Contains(got, r.body); came && r.cancelled {
			c.violatef("%s was cancelled, and is delivered", r.body)
		} else if !came && !r.tried {
			c.violatef("%s is lost", r.body)
		}
	}
}

func TestClusterCancels(t *testing.T) {
	t.Parallel()
	for seed := range clusterSeeds(t, 6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			playCluster(t, uint64(seed), 3+seed%2, func(cluster *cluster) {
				c := &canceller{cluster: cluster}
				c.policies = policiesOf(t, slices.Concat(clusterRules, reminderRules))
				c.startAll()
				for range 2 {
					c.addClient(c.machines[0], 300*time.Millisecond, c.step)
				}
				c.sleep(2 * time.Second)
				for round := 0; round < 3 && len(c.violations) == 0; round++ {
					if round == 1 { // the first machine has the reminders so far
						c.addAndDrain(c.machines[0], func(m *machine) { c.addClient(m, 300*time.Millisecond, c.step) })
					}
					c.takeBackups()
					c.suffer()
				}
				if c.stopClients(); !c.settle() || !c.eventually(c.checkLevel) {
					return
				}
				c.sleep(10 * time.Second)
				for _, r := range c.reminders {
					for _, p := range c.running() {
						if r.erased {
							c.checkErased(r, p)
						}
					}
				}
				c.replay()
			})
		})
	}
}
