package node_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
)

// The cases here hold file operations up for good. A call that waits for one of
// them never returns, so no result depends on how long anything takes.

// hold blocks the operations that match until release, and counts them.
func (n *machine) hold(glob string, kinds ...faultfs.Kind) (held *atomic.Int64, release func()) {
	held, gate := new(atomic.Int64), make(chan struct{})
	n.fs.SetFault(func(op faultfs.Op) error {
		if slices.Contains(kinds, op.Kind) && policy.Match(glob, op.Name) {
			held.Add(1)
			<-gate
		}
		return nil
	})
	return held, func() { close(gate) }
}

// sleepUntilHeld lets time pass until an operation is held.
func sleepUntilHeld(t *testing.T, held *atomic.Int64) {
	t.Helper()
	synctest.Wait()
	for i := 0; held.Load() == 0; i++ {
		if sleep(50 * time.Millisecond); i == 200 {
			t.Fatal("the operation was never made")
		}
	}
}

func keyed(key int) *broker.PublishOptions {
	return &broker.PublishOptions{Keys: []string{fmt.Sprint(key)}}
}

// This one runs in real time, which a goroutine that waits for a mutex does not stop.
func TestReadingKeysHoldsUpNoPublish(t *testing.T) {
	t.Parallel()
	n := newMachine(t)
	n.setPolicy("t", "c", `{"order":"key"}`)
	must(t, n.start())
	topic, err := n.CreateTopic("t")
	must(t, err)
	_, err = topic.CreateChannel("c")
	must(t, err)
	batch := make([]broker.Publish, 20_000)
	for i := range batch {
		batch[i] = broker.Publish{Count: 1, Body: []byte("m"), Options: keyed(i)}
	}
	must(t, n.PublishAtomic("t", batch))
	must(t, n.Close())
	must(t, n.start())
	c, err := n.subscribe("t", "c", broker.ConsumerOptions{})
	must(t, err)

	held, release := n.hold("*.seg", faultfs.Read)
	var consumer sync.WaitGroup
	defer consumer.Wait()
	defer release()
	consumer.Go(func() {
		for c.SetReady(100); held.Load() == 0; time.Sleep(time.Millisecond) {
			c.receive(func(*broker.Message) {})
		}
	})
	for held.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	must(t, n.publish("t", keyed(0), "next").Err)
}

func TestLargeKeyedPublishReadsNothing(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run(`policy t/c {"order":"key"}; create t/c`)
		c, err := s.subscribe("t", "c", broker.ConsumerOptions{})
		must(t, err)
		c.SetReady(1)
		_, release := s.hold("*.seg", faultfs.Read)
		defer release()
		must(t, s.publish("t", keyed(0), slices.Repeat([]string{strings.Repeat("m", 500)}, 20_000)...).Err)
		synctest.Wait()
		must(t, s.publish("t", keyed(1), "next").Err)
	})
}

func TestDedupCheckpointHoldsUpNoPublish(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		held, release := s.hold("*ledger.journal*", faultfs.Write)
		defer release()
		first := &broker.PublishOptions{Dedup: "first"}
		must(t, s.publish("t", first, "m").Err)
		sleepUntilHeld(t, held)
		must(t, s.publish("t", &broker.PublishOptions{Dedup: "second"}, "m").Err)
		if p := s.publish("t", first, "m"); p.Err != nil || !p.Duplicate {
			t.Errorf("a repeat got %+v", p)
		}
	})
}

func TestManyTopicsKeepToTheCapOnSyncs(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run(`policy */* {"order":"key"}`)
		var running atomic.Int64
		var publishers sync.WaitGroup
		held, release := s.hold("*", faultfs.Sync, faultfs.SyncDir)
		for i := range 1000 {
			publishers.Go(func() {
				running.Add(1)
				if err := s.publish(fmt.Sprint("t", i), keyed(i), "m").Err; err != nil {
					t.Error(err)
				}
				running.Add(-1)
			})
		}
		synctest.Wait()
		if held.Load() != 16 || running.Load() != 1000 {
			t.Errorf("%d publishes wait for %d syncs at once, want 1000 for 16", running.Load(), held.Load())
		}
		release()
		publishers.Wait()
	})
}

func TestPublishesToManyTopicsShareOneSync(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		round := func() (syncs int) {
			before := s.fs.Ops(faultfs.Sync, faultfs.SyncDir)
			var pending []node.Pending
			for i := range 100 {
				batch := []broker.Publish{{Count: 1, Body: []byte("m")}}
				pending = append(pending, s.Submit(fmt.Sprint("t", i), batch, nil))
				must(t, batch[0].Err)
			}
			for _, p := range pending {
				must(t, p.Wait())
			}
			return s.fs.Ops(faultfs.Sync, faultfs.SyncDir) - before
		}
		round() // makes the topics
		round() // makes the write-ahead log
		if syncs := round(); syncs != 1 {
			t.Errorf("100 publishes took %d syncs, want 1", syncs)
		}
	})
}

func TestHealthChangesNothingAndWaitsForNoRewrite(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run(`option SegmentBytes=4000; restart; policy t {"retention":"24h"}; create t/c`)
		for range 10 {
			must(t, s.publish("t", nil, slices.Repeat([]string{strings.Repeat("m", 100)}, 30)...).Err)
		}
		c, err := s.channel("t", "c")
		must(t, err)
		_, err = c.Finish(broker.FinishOptions{UpTo: policy.Position{Kind: policy.AtSeq, Seq: 280}, Undelivered: true})
		must(t, err)
		sleep(10 * time.Second)
		s.fs.SetCapacity(s.fs.Used())
		changes := func() int { return s.fs.Ops() - s.fs.Ops(faultfs.Free) }
		before := changes()
		must(t, s.Health()) // a publish could make room
		if sleep(10 * time.Second); changes() != before {
			t.Errorf("asking made %d file operations", changes()-before)
		}

		s.fs.SetCapacity(s.fs.Used() + 10_000)
		held, release := s.hold("*.seg.tmp", faultfs.Open)
		trimmed := make(chan error)
		go func() {
			topic, _ := s.Topic("t")
			_, err := topic.Trim(policy.Position{Kind: policy.Newest}, false)
			trimmed <- err
		}()
		sleepUntilHeld(t, held)
		s.fs.SetCapacity(s.fs.Used())
		must(t, s.Health())
		s.fs.SetCapacity(1 << 30)
		release()
		must(t, <-trimmed)
	})
}

func TestSlowStatfsHoldsUpOnePublish(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("pub t a; pub u a; sleep 5s")
		held, release := s.hold("*", faultfs.Free)
		defer release()
		go s.publish("t", nil, "measures")
		sleepUntilHeld(t, held)
		for range 3 {
			s.run("pub t b; pub u b; sleep 2s")
		}
		s.run("pub t?prepare=p c")
	})
}

func TestSlowDirectoryHoldsUpNoOtherWork(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run(`policy u {"segment_age":"1s"}; create u/x; unsettled`)
		for i := range 2 * job.MaxDiskJobs {
			must(t, s.publish(fmt.Sprint("t", i), nil, "m").Err)
		}
		s.run("create t0/doomed")
		s.cluster.set("t0", []string{"doomed"})
		answer := s.cluster.holdAnswers("t*")
		go s.Settle()
		s.run("sleep 5s; create t0/x; delete t0/doomed; pub u m; drain u/x => m; sleep 1m; files *-u.d/*.seg => 0")
		s.cluster.set("t0", []string{"y"})
		answer()
		s.run("sleep 1s; drain t0/y => m; stat t0/doomed => absent")
	})
}

func TestLongSweepsPutOffNoSync(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run(`policy relaxed {"sync":"write"}; policy t* {"sync":"write","segment_age":"1s"}`)
		held, release := s.hold("*.seg", faultfs.Remove)
		for i := range job.MaxDiskJobs {
			s.run(fmt.Sprintf("create t%d/x; pub t%[1]d m; drain t%[1]d/x => m", i))
		}
		if sleep(time.Minute); held.Load() != job.MaxDiskJobs {
			t.Errorf("only %d sweeps are held", held.Load())
		}
		s.run("pub relaxed m")
		sleep(s.opts.SyncTimeout)
		left := s.fs.Crash(0)
		release()
		s.die(left)
		s.run("read relaxed oldest => m")
	})
}

func TestReadingABacklogForANewBindHoldsUpNoMandatoryPublish(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run(`policy t/x {"bind":["k"]}; create t/x; unsettled; doubt; pub t?key=k a; restart; stat t/x Depth=1`)
		held, release := s.hold("*.seg", faultfs.Read)
		go s.Settle()
		sleepUntilHeld(t, held)
		s.run("pub t?key=k&mandatory=true b")
		release()
		s.run("sleep 1s; drain t/x => a b")
	})
}
