package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/protocol"
)

var (
	jobsByPriority = route{"jobs", "plain"}
	jobsByTenant   = route{"jobs", "fair"}
	jobsByKey      = route{"jobs", "by-key"}
)

// TestRanksOutlastFaults publishes a flood through any nodes, and then a few
// messages that must pass it, on each channel, after whatever comes next.
func TestRanksOutlastFaults(t *testing.T) {
	t.Parallel()
	const flood = 20_000
	faults := map[string]func(*cluster){
		"restart":  func(c *cluster) { c.cutAllPower(); c.startAll() },
		"failover": func(c *cluster) { c.homeOf("jobs").end(powerCut) },
		"any":      func(c *cluster) { c.suffer(); c.settle() },
	}
	for name, fault := range faults {
		for seed := range uint64(2) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				playCluster(t, seed, 3, func(c *cluster) {
					c.startHome(
						rule{"jobs", "", `{"replicas": 3, "scope": "cluster", "dedup_window": "24h"}`},
						rule{"jobs", jobsByPriority.channel, `{"order": "none"}`},
						rule{"jobs", jobsByTenant.channel, `{"fair": true}`},
						rule{"jobs", jobsByKey.channel, `{"order": "key"}`},
					)
					c.publishJobs("flood", flood, protocol.PriorityNormal)
					c.publishJobs("other", 1, protocol.PriorityNormal)
					c.publishJobs("idle", 1, protocol.PriorityLow)
					c.publishJobs("urgent", 1, protocol.PriorityHigh)
					fault(c)
					c.expectJobs(jobsByPriority, "urgent"+strings.Repeat(" flood", 8)+" idle flood")
					for _, r := range []route{jobsByTenant, jobsByKey} {
						c.expectJobs(r, "urgent flood other"+strings.Repeat(" flood", 6)+" idle flood")
					}
					c.sleep(time.Second)
					c.startAll()
					c.emptyJobs()
				})
			})
		}
	}
}

// homeOf returns the process that leads a topic's home, once there is one.
func (c *cluster) homeOf(topic string) (home *process) {
	if !c.eventually(func() error {
		for _, home = range c.running() {
			if _, here := home.Home(topic); here {
				return nil
			}
		}
		return errors.New("no node leads the home of " + topic)
	}) {
		c.t.Fatal(c.violations)
	}
	return home
}

// publishJobs stores n messages whose key and body are name.
func (c *cluster) publishJobs(name string, n int, priority protocol.Priority) {
	bodies := slices.Repeat(append([]byte{0, 0, 0, byte(len(name))}, name...), n)
	c.eventually(func() error {
		p, o := c.anyMachine().process, &broker.PublishOptions{Keys: []string{name}, Priority: priority, Dedup: name}
		batch := []broker.Publish{{Count: n, Bodies: bodies, Options: o}}
		return c.call(p, func() error { p.Publish("jobs", batch); return batch[0].Err })
	})
}

// expectJobs has a consumer with RDY 1, on any node, finish a channel's first messages.
func (c *cluster) expectJobs(r route, want string) {
	var got []string
	s, p := c.newSubscriber(1), oneOf(c.rng, c.running()...)
	c.eventually(func() error {
		for k := s.connect(p, r); k != nil && len(got) <= strings.Count(want, " "); c.sleep(50 * time.Millisecond) {
			before := len(got)
			c.unlocked(func() {
				for again := true; again && len(got) == before; {
					var ids []protocol.ID
					again, _ = k.Deliver(func(m *broker.Message) error {
						got, ids = append(got, string(m.Body)), append(ids, m.ID)
						return nil
					})
					k.Finish(ids, nil)
				}
			})
			if len(got) == before {
				break
			}
		}
		if have := strings.Join(got, " "); have != want {
			return fmt.Errorf("%s delivered %q, want %q", r, have, want)
		}
		return nil
	})
	if k := s.connections[r]; k != nil {
		c.unlocked(k.Close)
	}
}

// emptyJobs leaves the audit no backlog.
func (c *cluster) emptyJobs() {
	for _, r := range []route{jobsByPriority, jobsByTenant, jobsByKey} {
		c.eventually(func() error {
			return c.onChannel(&connection{route: r, process: c.homeOf(r.topic)}, func(ch *node.Channel) error {
				_, err := ch.Empty()
				return err
			})
		})
	}
}
