package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/replication"
)

// publishToFirst sends n messages to the first machine, as one batch.
func (c *cluster) publishToFirst(n int, routes ...route) *batch {
	b := c.newBatch(routes[0].topic, n, 10, routes)
	c.publish(c.machines[0].process, b, broker.PublishOptions{})
	return b
}

// cutAllPower leaves nothing that was not synced.
func (c *cluster) cutAllPower() {
	c.endAll(powerCut)
	for _, m := range c.machines {
		m.fs = m.fs.Crash(0)
	}
}

func TestVolumeIsOnAMajorityOfDisksBeforeItsFirstOK(t *testing.T) {
	playCluster(t, 0, 3, func(c *cluster) {
		c.startAll()
		if !c.publishToFirst(1, mail, unread).stored.made() {
			c.violatef("the first publish has failed")
		}
		c.cutAllPower()
		c.wipe(c.machines[0])
		c.startAll()
	})
}

func TestCopiesForgetDedupIDsAlike(t *testing.T) {
	playCluster(t, 0, 3, func(c *cluster) {
		c.neverReplayed = true
		c.startAll()
		for i := range 6 {
			b := c.newBatch(lossy.topic, 1, 10, []route{lossy})
			c.waive(b)
			c.publish(c.machines[0].process, b, broker.PublishOptions{Dedup: fmt.Sprint(i)})
			c.sleep(lossyDedupWindow)
		}
	})
}

// Raft itself would lose the commit index, and the change with it.
func TestChangeOfMembersIsDurableOnceItIsApplied(t *testing.T) {
	playCluster(t, 0, 3, func(c *cluster) {
		c.startAll()
		c.publishToFirst(1, mail, unread)
		leader, replaced := c.machines[0], c.machines[1]
		c.wipe(replaced)
		c.start(replaced, 0)
		c.setTrap("change=ConfChangeRemoveNode", 1, everyone, powerCut)(patience)
		c.cutAllPower()
		c.start(leader, 0)
		members := leader.process.Replicas().Volumes()[0].Members
		if len(members) != replication.Copies || !slices.ContainsFunc(members, func(m replica.MemberStatus) bool { return m.Node == replaced.id }) {
			c.violatef("on its own, the leader has the members %+v", members)
		}
		c.startAll()
	})
}

func TestFailoverKeepsEveryGapInAChannel(t *testing.T) {
	const messages = 20_000
	playCluster(t, 0, 3, func(c *cluster) {
		c.startAll()
		for range messages / 500 {
			c.publishToFirst(500, payments)
		}
		s := c.newSubscriber(messages)
		k := s.connect(c.machines[0].process, payments)
		led, _ := k.process.tenure()
		var ids []protocol.ID
		for i, d := range s.receive(k) {
			if i%2 == 0 {
				ids = append(ids, d.id)
				d.waived, d.gone, c.answeredIn[d.claim] = true, onDisk(), led
			}
		}
		if err := c.onChannel(k, func(ch *node.Channel) error {
			_, err := ch.Finish(broker.FinishOptions{IDs: ids})
			return err
		}); err != nil || len(ids) != messages/2 {
			c.violatef("finishing %d messages: %v", len(ids), err)
		}
		c.wipe(c.machines[0])
		c.startAll()
	})
}

func TestClusterStruckAtEachStepOfAReplacement(t *testing.T) {
	t.Parallel()
	for i, step := range changeSteps {
		for _, whom := range []reach{itself, others, everyone} {
			t.Run(fmt.Sprint(step, "/", whom), func(t *testing.T) {
				playCluster(t, uint64(i), 3, func(c *cluster) {
					c.boot(1)
					c.sleep(time.Second)
					c.settle()
					m := c.machines[i%len(c.machines)]
					c.wipe(m)
					c.start(m, 0)
					if !c.setTrap(step, 1, whom, powerCut)(patience) {
						c.violatef("no node has logged %q", step)
					}
					c.relieve()
				})
			})
		}
	}
}
