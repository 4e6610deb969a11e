package simulation

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/policy"
)

// damageFirstInTurn publishes to inTurn, and damages the first message in the leader's
// copy. The leader has yet to find out.
func (c *cluster) damageFirstInTurn() (*process, *message) {
	c.startAll()
	first, leader := c.publishToFirst(2, inTurn).messages[0], c.machines[0]
	c.publishToFirst(100, inTurn)
	c.stop(leader) // to empty its cache
	c.startAll()
	c.settle()
	image := leader.fs.Clone()
	for _, name := range image.Files() {
		data, _ := vfs.ReadFile(image, name)
		if at := bytes.Index(data, []byte(first.body)); at >= 0 && strings.Contains(name, replica.StoreDir) {
			leader.fs.FlipBit(name, int64(at), 0)
			leader.damaged, c.harmed[leader.id] = true, true
		}
	}
	return leader.process, first
}

// The damaged messages are whole in the other copies, so they still come first.
func TestDamagedLeaderKeepsOrder(t *testing.T) {
	playCluster(t, 0, 3, func(c *cluster) {
		leader, _ := c.damageFirstInTurn()
		s := c.newSubscriber(1)
		if got := s.receive(s.connect(leader, inTurn)); len(got) > 0 {
			c.violatef("the damaged copy delivered %s", got[0].name)
		}
	})
}

func TestDamagedLeaderTakesNoMessageForGone(t *testing.T) {
	t.Parallel()
	oldest := policy.Position{Kind: policy.Oldest}
	for name, ask := range map[string]func(p *process, topic *node.Topic, key string) error{
		"read": func(_ *process, topic *node.Topic, _ string) error {
			_, _, err := topic.Read(oldest, 1, nil)
			return err
		},
		"find": func(_ *process, topic *node.Topic, key string) error {
			_, _, _, err := topic.Find(broker.Search{Key: key}, oldest, 1, nil)
			return err
		},
		"peek": func(_ *process, topic *node.Topic, _ string) error {
			channel, err := topic.Channel(inTurn.channel)
			if err == nil {
				_, err = channel.Peek(broker.Ready, 1, nil)
			}
			return err
		},
		"cancel": func(p *process, _ *node.Topic, key string) error {
			_, _, err := p.Cancel(inTurn.topic, broker.Cancellation{Key: key})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			playCluster(t, 0, 3, func(c *cluster) {
				leader, damaged := c.damageFirstInTurn()
				if err := c.call(leader, func() error {
					topic, err := leader.Topic(inTurn.topic)
					if err != nil {
						return err
					}
					return ask(leader, topic, damaged.name)
				}); !errors.Is(err, broker.ErrNoLeader) {
					c.violatef("got %v", err)
				}
			})
		})
	}
}
