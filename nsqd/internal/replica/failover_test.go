package replica_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

func TestFoundingNeedsThreeNodesThatHoldCopies(t *testing.T) {
	withNodes(t, 3, func(c *cluster) {
		c.nodes[2].member.Announce(func(n *replica.Node) { n.Holds = false })
		if err := c.nodes[0].awaitOwn(); !errors.Is(err, replica.ErrTooFewNodes) || len(c.nodes[0].Volumes()) != 0 {
			c.Fatalf("got %v and %v", err, c.nodes[0].Volumes())
		}
		c.must(c.nodes[2].awaitOwn()) // it may have its own
	})
}

func TestFailedFoundingLeavesNothing(t *testing.T) {
	withNodes(t, 3, func(c *cluster) {
		c.nodes[2].fs.Fail(faultfs.ErrDropped, faultfs.Sync)
		if err := c.nodes[0].awaitOwn(); err == nil {
			c.Fatal("a volume was founded on two disks")
		}
		c.await("the copies' end", 10*time.Second, func() bool {
			return len(c.nodes[0].Volumes())+len(c.nodes[1].Volumes())+len(c.nodes[2].Volumes()) == 0
		})
		c.nodes[2].fs.SetFault(nil)
		c.must(c.nodes[0].awaitOwn())
	})
}

func TestFailedFoundingLeavesNothingOnceItsSilentNodeIsReplaced(t *testing.T) {
	withNodes(t, 3, func(c *cluster) {
		invited, silent := c.nodes[1], c.nodes[2]
		c.network.Cut("a", "c")
		c.network.Cut("b", "c")
		if err := c.nodes[0].awaitOwn(); err == nil {
			c.Fatal("a volume was founded on two disks")
		}
		silent.destroy()
		if time.Sleep(10 * time.Second); len(invited.Volumes()) == 0 {
			c.Fatal("the copy has gone, though the third might have entries")
		}
		silent.start()
		c.await("the copy's end", 10*time.Second, func() bool { return len(invited.Volumes()) == 0 })
	})
}

func TestFoundingCutShortLeavesNothing(t *testing.T) {
	withNodes(t, 3, func(c *cluster) {
		founder := c.nodes[0]
		founder.fs.SetFault(func(op faultfs.Op) error {
			if op.Kind == faultfs.Write {
				founder.fs.CutAt(0)
			}
			return nil
		})
		if err := founder.awaitOwn(); err == nil {
			c.Fatal("a volume was founded without a disk")
		}
		founder.kill()
		if founder.start(); len(founder.Volumes()) > 0 {
			c.Errorf("left with %+v", founder.Volumes())
		}
	})
}

// silentFailover is the longest timeout, and a split vote.
const silentFailover = 2400 * time.Millisecond

func TestFailoverAndHandback(t *testing.T) {
	for name, stop := range map[string]struct {
		end   func(*node)
		limit time.Duration
	}{
		"terminated": {(*node).terminate, 50 * time.Millisecond},
		"killed":     {(*node).kill, 300 * time.Millisecond},
		"power cut":  {(*node).cutPower, silentFailover},
	} {
		t.Run(name, func(t *testing.T) {
			withVolume(t, 3, func(c *cluster) {
				founder := c.nodes[0]
				stop.end(founder)
				leader := c.awaitLeader(stop.limit)
				if c.wantStored(leader); leader.lead().Own() || leader.lead().Orphan() {
					c.Error("the volume is still its founder's")
				}
				c.publish(5)
				founder.start()
				c.awaitLeader(7*time.Second, founder)
				c.publish(5)
				c.awaitWhole()
			})
		})
	}
}

// The followers' clocks tick together here, so about one election in ten is split.
func TestSilentLeaderIsReplacedAfterOneTimeout(t *testing.T) {
	for range 25 {
		withVolume(t, 3, func(c *cluster) {
			time.Sleep(time.Second) // until the founder is known to claim the lead
			c.nodes[0].cutPower()
			c.awaitLeader(silentFailover)
		})
	}
}

func TestPowerCutOfAllKeepsWhatWasConfirmed(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		for _, pause := range []time.Duration{0, time.Second, 6 * time.Second} {
			c.publish(20)
			time.Sleep(pause)
			for _, n := range c.nodes {
				n.cutPower()
			}
			for _, n := range c.nodes[1:] {
				n.start()
			}
			c.wantStored(c.awaitLeader(5 * time.Second))
			c.nodes[0].start()
			c.awaitLeader(7*time.Second, c.nodes[0])
			c.awaitWhole()
		}
	})
}

func TestNothingIsConfirmedBeforeASecondFsync(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		for _, n := range c.nodes[1:] {
			n.fs.Fail(faultfs.ErrDropped, faultfs.Sync)
		}
		if err := c.nodes[0].publish("doubtful"); !errors.Is(err, volume.ErrInDoubt) {
			c.Fatalf("got %v", err)
		}
		for _, n := range c.nodes[1:] {
			n.fs.SetFault(nil)
		}
		c.awaitWhole()
	})
}

func TestLeaderWithoutAMajorityStops(t *testing.T) {
	for name, cut := range map[string]func(c *cluster, other string){
		"unheard": func(c *cluster, other string) { c.network.Cut("a", other) },
		"deaf":    func(c *cluster, other string) { c.network.Cut(other, "a") },
	} {
		t.Run(name, func(t *testing.T) {
			withVolume(t, 3, func(c *cluster) {
				cut(c, "b")
				cut(c, "c")
				if err := c.nodes[0].publish("doubtful"); !errors.Is(err, volume.ErrInDoubt) {
					c.Fatalf("got %v", err)
				}
				c.publish(5, c.nodes[1:]...)
				if err := c.nodes[0].awaitOwn(); !errors.Is(err, volume.ErrNoLeader) || !strings.Contains(err.Error(), "in touch") {
					c.Errorf("got %v", err)
				}
				c.network.Heal()
				c.awaitWhole()
			})
		})
	}
}

func TestLeaderWhoseDiskHangsGivesWay(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		thaw := make(chan struct{})
		c.nodes[0].fs.SetFault(func(o faultfs.Op) error {
			if o.Kind == faultfs.Write && strings.Contains(o.Name, replica.StoreDir) {
				<-thaw
			}
			return nil
		})
		if err := c.nodes[0].publish("doubtful"); !errors.Is(err, volume.ErrInDoubt) {
			c.Errorf("got %v", err)
		}
		c.publish(5, c.nodes[1:]...)
		close(thaw)
		c.awaitWhole()
	})
}

func TestAllStopAtOnceWithoutDelay(t *testing.T) {
	withVolume(t, 3, func(c *cluster) {
		start, done := time.Now(), make(chan bool)
		for _, n := range c.nodes {
			go func() {
				n.terminate()
				done <- true
			}()
		}
		for range c.nodes {
			<-done
		}
		if took := time.Since(start); took > time.Second {
			c.Errorf("it took %v", took)
		}
		for _, n := range c.nodes {
			n.start()
		}
		c.awaitLeader(time.Second, c.nodes[0])
		c.awaitWhole()
	})
}
