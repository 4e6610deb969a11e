package replica_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// eraseNewest erases the last message through the first node, and returns its body.
func (c *cluster) eraseNewest() string {
	lead, last := c.nodes[0].lead(), len(c.stored)-1
	lane, _ := lead.Lane(topic)
	seqs, end := new(seqset.Set), lane.Topic().End()
	seqs.Add(end-1, end)
	for _, o := range []op.Op{op.Cancel{Log: topicLog, Seqs: seqs, Erase: true}, op.Free{Seqs: seqs}, op.Purge{}} {
		c.must(lane.Apply(o))
	}
	body := c.stored[last]
	c.stored = c.stored[:last]
	return body
}

func (n *node) wantErased(body string) {
	n.cluster.Helper()
	if files := n.fs.Holding([]byte(body)); len(files) > 0 {
		n.cluster.Errorf("node %s has an erased body in %q", n.self.ID, files)
	}
}

func TestSlowFillEndsThoughErasesGoOn(t *testing.T) {
	const slowSync = 5 * time.Second
	withVolume(t, 4, func(c *cluster) {
		leader, spare := c.nodes[0], c.nodes[3]
		// A fill ends by saving the topic's state, which here outlasts a purge's grace.
		spare.fs.SetFault(func(o faultfs.Op) error {
			if o.Kind == faultfs.Sync && strings.Contains(o.Name, "topic.journal") {
				time.Sleep(slowSync)
			}
			return nil
		})
		c.nodes[1].kill()
		leader.Forget(c.nodes[1].self.Address)
		for start := time.Now(); !spare.status().Whole(); time.Sleep(500 * time.Millisecond) {
			if time.Since(start) > time.Minute {
				c.Fatalf("the new copy is still not whole: %+v", spare.status())
			}
			c.publish(1)
			body := c.eraseNewest()
			c.must(leader.lead().AwaitPurge())
			leader.wantErased(body)
		}
		spare.fs.SetFault(nil)
		time.Sleep(slowSync) // for one that is under way
		c.awaitWhole()
	})
}

func TestSalvageBringsBackNothingThatWasErased(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		c.publish(20)
		c.awaitWhole()
		stale, current := c.nodes[2], c.nodes[:2]
		stale.terminate()
		body := c.eraseNewest()
		time.Sleep(2 * time.Minute)
		for _, n := range current {
			n.terminate()
			c.must(n.fs.Remove(slices.Sorted(slices.Values(n.files(replica.StoreDir, ".seg")))[1]))
		}
		for _, n := range c.nodes {
			n.start()
		}
		c.awaitLeader(time.Minute)
		time.Sleep(time.Minute)
		for _, n := range c.nodes {
			n.wantErased(body)
		}
		c.awaitWhole()
	})
}
