package node_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// The cases here need more than a script can say.

// withNode runs a test in a bubble, on a started node.
func withNode(t *testing.T, test func(*testing.T, *script)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newScript(t)
		must(t, s.start())
		test(t, s)
	})
}

// during calls f in the middle of the first file operation that matches.
func (n *machine) during(kind faultfs.Kind, glob string, f func()) {
	n.fs.SetFault(func(op faultfs.Op) error {
		if op.Kind == kind && policy.Match(glob, op.Name) {
			n.fs.SetFault(nil)
			f()
		}
		return nil
	})
}

func TestPublishDuringUnpauseKeepsBacklog(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("create t/x; pause t; pub t a")
		s.during(faultfs.Sync, "*topic.journal*", func() { s.pub("t", "b") })
		s.run("unpause t; drain t/x => a b")
	})
}

func TestPublishDuringCreateFollowsBacklog(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("pub t a")
		s.during(faultfs.Sync, "*channel-x*", func() { s.pub("t", "b") })
		s.run("create t/x; pub t c; drain t/x => a b c")
	})
}

func TestTopicBeingMadeCountsAgainstTheLimit(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("option MaxTopics=2; restart; pub t a; fail EIO list; pub u a => EIO")
		var refusal string
		s.during(faultfs.List, "*topic-v*", func() { refusal = s.pub("w", "a") })
		s.run("pub v a; listed => t/ v/")
		if refusal != "Limit" {
			t.Errorf("a third topic, made beside the second: %q", refusal)
		}
	})
}

func TestPreCreationSurvivesAnyKill(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("cluster t x y")
		for calls, refusal := 0, "untried"; refusal != ""; calls++ {
			s.fs.CutAt(s.fs.Ops() + calls)
			refusal = s.pub("t", "a")
			s.run("kill; pub t b; stat t/x Depth>0; stat t/y Depth>0; delete t")
		}
	})
}

func TestBatch(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		once, lost := &broker.PublishOptions{Dedup: "1"}, &broker.PublishOptions{To: []string{"nobody"}}
		batch := []broker.Publish{
			{Count: 1, Body: []byte("a"), Options: once},
			{Count: 1, Body: []byte("b"), Options: once},
			{Count: 1, Body: []byte("c"), Options: lost},
			{Count: 1, Body: []byte("d")},
		}
		s.run("option SyncEvery=2500; restart; create t/x; pub t first")
		if err := s.PublishAtomic("t", batch); !errors.Is(err, broker.ErrNoRoute) {
			t.Errorf("an atomic batch with a refusal: %v", err)
		}
		writes := s.fs.Ops(faultfs.Write)
		s.Publish("t", batch)
		if n := s.fs.Ops(faultfs.Write) - writes; n != 1 {
			t.Errorf("the batch took %d writes", n)
		}
		a, b, c, d := batch[0], batch[1], batch[2], batch[3]
		if a.Err != nil || a.Duplicate || !b.Duplicate || b.ID != a.ID || !errors.Is(c.Err, broker.ErrNoRoute) || d.ID != a.ID+1 {
			t.Errorf("results: %+v", batch)
		}
		s.run("drain t/x => first a d")
	})
}

func TestIDsAreNeverReused(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("pub t a; powercut; create t; pub t b; powercut; pub t c; delete t; pub t d; clock -5m; pub t e; kill; pub t f")
		seen := map[protocol.ID]bool{}
		for _, id := range s.ids {
			seen[id] = true
		}
		if len(seen) != 6 {
			t.Errorf("ids: %v", s.ids)
		}
	})
}

func TestSampling(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("sub k t/x 2000 SampleRate=25")
		must(t, s.publish("t", nil, slices.Repeat([]string{"m"}, 2000)...).Err)
		n := len(s.recv(s.clients["k"]))
		if n < 300 || n > 700 { // ten standard deviations
			t.Errorf("got %d of 2000", n)
		}
		s.run(fmt.Sprintf("stat t/x Depth=0 InFlight=%d", n))
	})
}

func TestTimersAreOnTimeAmongManyChannels(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		for i := range 600 {
			s.run(fmt.Sprintf("sub idle t#ephemeral/c%d 1", i))
		}
		s.run("sub j busy/x 99; fill busy?defer=500 50 10; sub k new/x 1; pub new?defer=200 a")
		s.run("sleep 199ms; recv k; sleep 1ms; recv k => a; sleep 299ms; recv j; sleep 1ms; recv j => m1..m50 (50)")
	})
}

func TestThousandsOfRollovers(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("option SegmentBytes=1; restart")
		for range 20 {
			s.run("fill t 100 10; drain t/x => m1..m100 (100); sleep 1s; stat t Segments<2 Damaged=0")
		}
		s.run("errors => 0; disk Used<20000")
	})
}

func TestFailedSendGoesBack(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("sub k t/x 3; pub t a b c")
		_, err := s.clients["k"].Deliver(func(m *broker.Message) error {
			if label(m) == "b" {
				return syscall.EPIPE
			}
			return nil
		})
		if !errors.Is(err, syscall.EPIPE) {
			t.Errorf("Deliver: %v", err)
		}
		s.run("close k; drain t/x => b c; stat t/x InFlight=1")
	})
}

func TestPullEnds(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		pull := func(ctx context.Context) <-chan error {
			ended := make(chan error)
			go func() {
				_, err := s.Pull(ctx, "t", "x", broker.PullOptions{Max: 1, Wait: time.Hour})
				ended <- err
			}()
			synctest.Wait()
			return ended
		}
		ctx, cancel := context.WithCancel(t.Context())
		left := pull(ctx)
		cancel()
		if err := <-left; !errors.Is(err, context.Canceled) {
			t.Errorf("after its caller left: %v", err)
		}
		s.run("pub t a; drain t/x => a")
		evicted := pull(t.Context())
		s.run("delete t/x")
		if err := <-evicted; !errors.Is(err, broker.ErrClosed) {
			t.Errorf("after its channel went: %v", err)
		}
	})
}

func TestRequest(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		request := func(body string) <-chan string {
			answer := make(chan string, 1)
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				reply, err := s.Request(ctx, "t", []byte(body), nil, func() {})
				answer <- result(err, string(reply))
			}()
			synctest.Wait()
			return answer
		}
		a, b, c := request("a"), request("b"), request("c")
		s.run("pull t/x 3 => a b c; ack-reply t/x b to-b => 1; pub t?reply=@a to-a; pub t?reply=@a again")
		s.run("sleep 10s; pub t?reply=@c late; listed => t/ t/x")
		if got, want := []string{<-a, <-b, <-c}, []string{"to-a", "to-b", context.DeadlineExceeded.Error()}; !slices.Equal(got, want) {
			t.Errorf("answers %q, want %q", got, want)
		}
	})
}

func TestLargeBatchesAreSplit(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		const count = 3 // of which two pass the 8 MiB of a batch
		must(t, s.publish("t#ephemeral", nil, slices.Repeat([]string{strings.Repeat("x", 4<<20)}, count)...).Err)
		for _, want := range []int{2, 1} {
			pulled, err := s.Pull(t.Context(), "t#ephemeral", "x", broker.PullOptions{Max: count})
			if err != nil || len(pulled) != want || pulled[0].Attempts != 1 {
				t.Fatalf("pulled %d, want %d first deliveries: %v", len(pulled), want, err)
			}
		}
	})
}

func TestSteadyTrafficAllocatesNothingPerMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // not parallel: the count is the process's
		s := newScript(t)
		s.run("option SyncEvery=1000000; sub k t/x 100")
		var (
			k     = s.clients["k"]
			batch = slices.Repeat([]broker.Publish{{Count: 1, Body: []byte("body")}}, 100)
			ids   []protocol.ID
		)
		allocs := testing.AllocsPerRun(200, func() {
			ids = ids[:0]
			s.Publish("t", batch)
			k.receive(func(m *broker.Message) { ids = append(ids, m.ID) })
			if len(ids) != len(batch) || k.Finish(ids, nil) != nil {
				t.Fatalf("%d messages went round", len(ids))
			}
		})
		// The test's disk allocates, and the race detector empties pools at random.
		if allocs > 20 {
			t.Errorf("%v allocations for 100 messages", allocs)
		}
		t.Log(allocs, "allocations for 100 messages")
	})
}

// BenchmarkPullAndFinish should cost the same however many pulls are outstanding.
func BenchmarkPullAndFinish(b *testing.B) {
	for _, outstanding := range []int{0, 20_000} {
		b.Run(fmt.Sprint(outstanding), func(b *testing.B) {
			o := node.DefaultOptions()
			o.FS, o.Dir, o.MsgTimeout = vfs.Memory(), "data", time.Hour
			node, err := node.Open(o)
			must(b, err)
			defer node.Close()
			pull := func() string {
				must(b, node.PublishAtomic("t", []broker.Publish{{Count: 1, Body: []byte("m")}}))
				pulled, err := node.Pull(b.Context(), "t", "x", broker.PullOptions{Max: 1})
				must(b, err)
				return pulled[0].Receipt
			}
			for range outstanding {
				pull()
			}
			topic, err := node.CreateTopic("t")
			must(b, err)
			c, err := topic.CreateChannel("x")
			must(b, err)
			for b.Loop() {
				_, err := c.Finish(broker.FinishOptions{Receipts: []string{pull()}})
				must(b, err)
			}
		})
	}
}

func TestExpiredDedupIDsLeaveTheTableAtAStart(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("option MaxLedgerEntries=2; restart; pub t?dedup=1 a; pub t?dedup=2 b; clock 121s")
		must(t, s.Close())
		s.opts.Directory, s.cluster.unsettled = nil, true // a node without a cluster, which nothing settles
		must(t, s.start())
		must(t, s.publish("t", &broker.PublishOptions{Dedup: "3"}, "c").Err)
	})
}
