package replica_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// free deletes the oldest messages.
func (c *cluster) free(count int) {
	lane, _ := c.awaitLeader(5 * time.Second).lead().Lane(topic)
	seqs, first := new(seqset.Set), lane.Topic().Log().First()
	seqs.Add(first, first+uint64(count))
	c.must(lane.Apply(op.Free{Seqs: seqs}))
	c.stored = c.stored[count:]
}

func TestMemberThatIsAwayIsReplacedInTime(t *testing.T) {
	withVolume(t, 4, func(c *cluster) {
		away, spare := c.nodes[1], c.nodes[3]
		away.kill()
		time.Sleep(replaceAfter - time.Second)
		if spare.status().ID != "" {
			c.Fatal("it was replaced early")
		}
		c.publish(30)
		c.awaitWhole()
		away.start()
		c.awaitWhole()
		time.Sleep(time.Second)
		if left := away.files("", ""); len(left) != 1 {
			c.Errorf("the removed copy has left %q", left)
		}
	})
}

func TestForgottenMemberIsReplacedAtOnce(t *testing.T) {
	withVolume(t, 4, func(c *cluster) {
		c.nodes[0].Forget(c.nodes[2].self.Address) // it is alive
		c.nodes[1].kill()
		c.nodes[0].Forget(c.nodes[1].self.Address)
		c.await("a new copy", 3*time.Second, func() bool { return c.nodes[3].status().Whole() })
		c.awaitWhole()
	})
}

func TestNewCopySurvivesAPowerCutAtEachChangeOfItsState(t *testing.T) {
	for cutAt := range int32(6) {
		withVolume(t, 4, func(c *cluster) {
			spare, fs := c.nodes[3], c.nodes[3].fs
			var writes atomic.Int32
			fs.SetFault(func(op faultfs.Op) error {
				if op.Kind == faultfs.Write && strings.Contains(op.Name, replica.StateName) && writes.Add(1) > cutAt {
					fs.CutAt(0)
				}
				return nil
			})
			c.nodes[1].kill()
			c.nodes[0].Forget(c.nodes[1].self.ID)
			c.await("the cut", 5*time.Second, func() bool { return writes.Load() > cutAt })
			spare.cutPower()
			spare.start()
			c.awaitWhole()
		})
	}
}

// Raft would have the other two wait for three of the four voters that they know.
func TestLeaderIsLostWhenOnlyTheRemovedMemberKnowsOfItsRemoval(t *testing.T) {
	withVolume(t, 4, func(c *cluster) {
		leader, removed, others := c.nodes[0], c.nodes[1], c.nodes[2:]
		c.network.SetDelay(50 * time.Millisecond)
		removed.SetLeaving(true)
		c.await("a fourth member", 5*time.Second, func() bool { return len(leader.status().Members) == 4 })
		c.await("the removal", 5*time.Second, func() bool { return len(leader.status().Members) == 3 })
		for _, n := range others {
			c.network.Cut(leader.self.ID, n.self.ID)
		}
		leader.destroy()
		// Now and then the leader hangs up before the removed one has heard, and it learns later.
		c.await("the copy's end", 15*time.Second, func() bool { return removed.status().ID == "" })
		c.wantStored(c.awaitLeader(10*time.Second, others...))
	})
}

// Of four voters, the full one keeps the leader elected and takes no entry, and the new one is out of its reach.
func TestLeaderThatCanCommitNothingMakesWay(t *testing.T) {
	withVolume(t, 4, func(c *cluster) {
		leader, full, added := c.nodes[0], c.nodes[1], c.nodes[3]
		full.fs.SetCapacity(full.fs.Used() + minFreeBytes/4)
		time.Sleep(2 * time.Second)
		c.network.SetDelay(50 * time.Millisecond)
		full.SetLeaving(true)
		c.await("a fourth voter", 5*time.Second, func() bool {
			members := leader.status().Members
			return len(members) == 4 && members[3].Voter
		})
		added.kill() // before it can answer for the removal
		time.Sleep(time.Second)
		c.network.SetDelay(0) // or the successor might hand the lead back before its first commit
		c.network.Cut("a", "d")
		c.network.Cut("b", "c") // so only the leader can get three votes
		leader.kill()
		leader.start()
		c.await("its election", 5*time.Second, func() bool { return leader.status().Leader == leader.self.ID })
		added.start()
		c.wantStored(c.awaitLeader(10 * time.Second))
	})
}

func TestDamageToTheLastRecordIsNotTakenForATornWrite(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		for range 2 {
			c.publish(1)
			time.Sleep(7 * time.Second) // for a checkpoint
		}
		n := c.nodes[1]
		n.cutPower()
		n.fs.Edit(slices.Max(n.files(replica.StoreDir, ".seg")), func(data []byte) []byte {
			data[len(data)-1] ^= 1
			return data
		})
		n.start()
		c.awaitWhole()
	})
}

func TestEveryNodeIsDestroyedInTurn(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		for _, n := range c.nodes {
			start := time.Now()
			n.destroy()
			c.publish(10)
			n.start()
			if c.awaitWhole(); time.Since(start) > 5*time.Second {
				c.Errorf("it took %v", time.Since(start))
			}
		}
		if !c.awaitLeader(time.Second).lead().Orphan() {
			c.Error("the volume still has a founder")
		}
	})
}

func TestCopyBehindTheLogIsFilled(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		c.nodes[1].kill()
		c.publish(30)
		c.free(25)
		time.Sleep(2 * time.Minute)
		c.publish(3)
		c.nodes[1].start()
		c.awaitWhole()
		c.nodes[1].cutPower()
		c.nodes[1].start()
		c.publish(3)
		c.awaitWhole()
	})
}

func TestLeavingNodeGivesUpItsLeadAndItsCopy(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		leaving := c.nodes[0]
		leaving.member.Announce(func(n *replica.Node) { n.Holds = false })
		leaving.SetLeaving(true)
		c.publish(5, c.nodes[1:]...)
		time.Sleep(replaceAfter)
		c.awaitWhole() // no node can take its copy
		c.addNode()
		c.await("the copy's end", 5*time.Second, func() bool { return leaving.status().ID == "" })
		c.awaitWhole()
	})
}

// Each way to damage the files of a node that is down.
var damages = map[string]func(*node){
	"a message":     func(n *node) { n.fs.FlipBit(n.files(replica.StoreDir, ".seg")[0], 700, 1) },
	"a segment":     func(n *node) { n.cluster.must(n.fs.Remove(n.files(replica.StoreDir, ".seg")[0])) },
	"the store":     func(n *node) { n.remove(replica.StoreDir) },
	"the log":       func(n *node) { n.remove(replica.LogDir) },
	"the state":     func(n *node) { n.fs.FlipBit(n.files(replica.StateName, "")[0], 40, 1) },
	"all the files": func(n *node) { n.remove("") },
}

func (n *node) remove(folder string) {
	for _, path := range n.files(folder, "") {
		n.cluster.must(n.fs.Remove(path))
	}
}

func TestDamageIsMendedFromAPeer(t *testing.T) {
	for name, damage := range damages {
		for i, role := range []string{"leader", "follower"} {
			t.Run(name+" of the "+role, func(t *testing.T) {
				withVolume(t, 3, func(c *cluster) {
					c.publish(20)
					n := c.nodes[i]
					n.terminate()
					damage(n)
					n.start()
					time.Sleep(scrubEvery / 12)
					c.awaitWhole()
					c.publish(3)
					c.awaitWhole()
				})
			})
		}
	}
}

func TestCopiesThatAreAllDamagedMendOneAnother(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		c.publish(30)
		c.awaitWhole()
		for i, n := range c.nodes {
			n.terminate()
			c.must(n.fs.Remove(n.files(replica.StoreDir, ".seg")[i]))
		}
		for _, n := range c.nodes {
			n.start()
		}
		c.awaitWhole()
	})
}

func TestRestoredDiskNeverVotes(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		leader, restored, behind := c.nodes[0], c.nodes[1], c.nodes[2]
		disk := restored.fs
		restored.kill()
		backup := disk.Crash(0)
		restored.start()
		c.awaitWhole()
		c.network.Cut(leader.self.ID, behind.self.ID)
		c.publish(5)
		time.Sleep(time.Second)
		leader.kill()
		restored.kill()
		c.network.Heal()
		restored.fs = backup
		restored.start()
		time.Sleep(10 * time.Second)
		if restored.status().State != replica.Lost || behind.status().Leader != "" {
			c.Fatalf("two copies that lack messages have gone on: %+v", restored.status())
		}
		leader.start()
		c.awaitWhole()
	})
}

func TestFullFollowerHoldsUpNothing(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		full := c.nodes[1]
		full.fs.SetCapacity(full.fs.Used() + 2000)
		c.publish(50)
		c.await("word of the full disk", 10*time.Second, func() bool {
			return slices.ContainsFunc(c.nodes[0].status().Members, func(m replica.MemberStatus) bool { return m.State != replica.InStep })
		})
		full.fs.SetCapacity(1 << 30)
		c.awaitWhole()
	})
}

func TestPublishesStopWhileAFreeCanStillCommit(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		for _, n := range c.nodes[1:] {
			n.fs.SetCapacity(n.fs.Used() + minFreeBytes + 100<<10)
		}
		time.Sleep(2 * time.Second)
		lead := c.nodes[0].lead()
		for lead.AwaitRoom(1000) == nil {
			c.publish(1)
		}
		if err := lead.Room(1000); !errors.Is(err, disk.ErrFull) || len(c.stored) < 50 {
			c.Fatalf("got %v after %d messages", err, len(c.stored))
		}
		c.free(len(c.stored) - 1)
		c.must(lead.AwaitRoom(1000))
		c.awaitWhole()
	})
}

func TestFailureOfACopyIsMendedByItsRestart(t *testing.T) {
	for _, kind := range []faultfs.Kind{faultfs.Write, faultfs.Sync, faultfs.SyncDir, faultfs.Open} {
		t.Run(string(kind), func(t *testing.T) {
			withVolume(t, 3, func(c *cluster) {
				c.nodes[1].fs.Fail(faultfs.ErrDropped, kind)
				c.publish(20)
				time.Sleep(8 * time.Second)
				c.nodes[1].fs.SetFault(nil)
				c.publish(5)
				c.awaitWhole()
				c.nodes[1].cutPower()
				c.nodes[1].start()
				c.awaitWhole()
			})
		})
	}
}

func TestRecoverMakesTheSurvivorANewVolume(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		survivor := c.nodes[2]
		if _, err := survivor.Recover(c.volume); !errors.Is(err, replica.ErrNotLost) {
			c.Fatalf("got %v for a volume that is whole", err)
		}
		c.publish(5)
		time.Sleep(time.Second)
		for _, n := range c.nodes[:2] {
			n.destroy()
		}
		for _, n := range c.nodes[:2] {
			n.start()
		}
		time.Sleep(2 * replaceAfter)
		if s := survivor.status(); s.Serving || !strings.Contains(s.Problem, "only 1 of its 3") {
			c.Fatalf("got %+v", s)
		}
		r, err := survivor.Recover(c.volume)
		if c.must(err); r.Damaged || time.Since(r.LastHeard) < 2*replaceAfter {
			c.Errorf("got %+v", r)
		}
		c.volume = r.Volume
		c.publish(5)
		c.awaitWhole()
	})
}

// The other two are lost, one of them with its identity kept, while a first member that has no entry is being filled.
func TestCopyThatHasOnlyBeenFilledIsNotTakenForAFailedFounding(t *testing.T) {
	withNodes(t, 3, func(c *cluster) {
		founder, late, third := c.nodes[0], c.nodes[1], c.nodes[2]
		c.network.Cut("a", "c")
		time.AfterFunc(time.Second, func() {
			late.kill()
			c.network.Heal()
		})
		c.must(founder.awaitOwn())
		c.volume = founder.Volumes()[0].ID
		_, err := founder.lead().CreateTopic(topic, op.CreateTopic{Log: topicLog})
		c.must(err)
		c.publish(10)
		time.Sleep(2 * time.Minute) // until the log has dropped them

		var cut atomic.Bool
		fs := late.fs
		fs.SetFault(func(o faultfs.Op) error {
			if o.Kind == faultfs.Sync && strings.Contains(o.Name, replica.StoreDir) && strings.HasSuffix(o.Name, ".seg") {
				fs.CutAt(0)
				cut.Store(true)
			}
			return nil
		})
		late.start()
		c.await("the fill", 5*time.Second, cut.Load)
		late.kill()
		founder.kill()
		founder.remove("")
		third.destroy()
		for _, n := range c.nodes {
			n.start()
		}
		time.Sleep(time.Minute)
		r, err := late.Recover(c.volume)
		c.must(err)
		c.volume = r.Volume
		c.awaitWhole()
	})
}

func TestDissolvedVolumeLeavesEveryNode(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		c.nodes[2].kill()
		c.must(c.nodes[0].lead().Dissolve())
		time.Sleep(5 * time.Second)
		c.nodes[2].start()
		c.await("the copies' end", 10*time.Second, func() bool {
			return !slices.ContainsFunc(c.nodes, func(n *node) bool { return len(n.Volumes()) > 0 || len(n.files("", "")) > 1 })
		})
		for _, n := range c.nodes {
			n.kill()
		}
		time.Sleep(8 * 24 * time.Hour)
		for _, n := range c.nodes {
			n.start()
		}
		time.Sleep(time.Second)
		for _, n := range c.nodes {
			if left := n.files("", ""); len(left) > 0 {
				c.Errorf("%q is left", left)
			}
		}
	})
}
