package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/drainstate"
)

var handover = drainstate.Options{Handover: true}

// stock gives a node messages with a history, and returns them.
func stock(t *testing.T, n *testNode) []broker.Shipment {
	t.Helper()
	rich, dead := one("t", "a"), one("t.dead", "held")
	rich.Messages = append(rich.Messages, broker.Transfer{
		Body: []byte("rich"), Timestamp: 9, Attempts: 4, Due: time.Now().Add(time.Hour),
		Keys: []string{"k"}, Headers: map[string][]string{"h": {"1", "2"}},
	})
	dead.Dead = true
	for _, s := range []broker.Shipment{one("lone", ""), rich, one("t", "b"), dead} {
		must(t, n.broker.Accept(s))
	}
	must(t, n.publish("lone", &broker.PublishOptions{Dedup: "once"}))
	must(t, n.publish("lone", &broker.PublishOptions{Prepare: "staged"}))
	return n.shipments(t)
}

func pair(t *testing.T) (from, to *testNode, want []broker.Shipment) {
	t.Helper()
	net := newNetwork()
	from, to = net.start(t, faultfs.New()), net.start(t, faultfs.New())
	return from, to, stock(t, from)
}

// delivers reports whether the node gives out the message of t/b, and puts that back.
func (n *testNode) delivers(t *testing.T) bool {
	t.Helper()
	topic, err := n.broker.Topic("t")
	if err != nil {
		return false
	}
	channel, err := topic.Channel("b")
	if err != nil {
		return false
	}
	pulled, _ := n.broker.Pull(context.Background(), "t", "b", broker.PullOptions{Max: 1})
	channel.Abandon(pulled)
	return len(pulled) > 0
}

func (n *testNode) awaitEmpty(t *testing.T) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); len(n.Status().Blockers) > 0; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("the drain is stuck: %+v", n.Status())
		}
	}
}

func (n *testNode) blockedBy(t *testing.T, reason string) {
	t.Helper()
	if got := n.Status().Blockers; len(got) == 0 || !strings.Contains(got[0].Reason, reason) {
		t.Fatalf("blockers: %+v, want first %q", got, reason)
	}
}

func (n *testNode) adoptedFiles() []string {
	names, _ := n.disk.List("/" + node.AdoptedDir)
	return names
}

// at calls f before the first call of a kind whose file's name has a text.
func at(disk *faultfs.FS, kind faultfs.Kind, text string, f func()) {
	once := sync.OnceFunc(f)
	disk.SetFault(func(o faultfs.Op) error {
		if o.Kind == kind && strings.Contains(o.Name, text) {
			once()
		}
		return nil
	})
}

func TestAVolumeArrivesAsItWasAndMovesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to, want := pair(t)
		must(t, from.publish("e#ephemeral", nil))
		must(t, from.Start(handover))
		from.awaitEmpty(t)
		expect(t, "status", from.Status(), drainstate.Status{Draining: true, Options: handover, Moved: 7})
		expect(t, "topics left", len(from.broker.Stats(broker.StatsFilter{})), 1)
		expect(t, "adopted", to.shipments(t), want)

		must(t, from.Cancel())
		must(t, to.Start(handover))
		to.awaitEmpty(t)
		from = from.cutPower(t, 0)
		expect(t, "adopted again", from.shipments(t), want)
		expect(t, "left", to.cutPower(t, 0).shipments(t), nil)

		must(t, from.publish("lone", &broker.PublishOptions{Dedup: "once"}))
		must(t, from.publish("lone", &broker.PublishOptions{Commit: "staged"}))
		expect(t, "depth with the commit, and without the repeat", from.broker.Stats(broker.StatsFilter{Topic: "lone"})[0].Depth, 3)
	})
}

// The power goes at each call that either side makes to its disk.
func TestAPowerCutAtAnyStepLosesAndRepeatsNothing(t *testing.T) {
	for victim, name := range []string{"sender", "receiver"} {
		for step, reached := 0, true; reached; step++ {
			synctest.Test(t, func(t *testing.T) {
				defer func() {
					if t.Failed() {
						t.Logf("the %s lost power at step %d", name, step)
					}
				}()
				from, to, want := pair(t)
				settle()
				nodes, cut := []*testNode{from, to}, make(chan struct{})
				from.net.Isolate(string(to.id))
				must(t, from.Start(handover))
				n := nodes[victim]
				cutAt := n.disk.Ops() + step
				vanish := sync.OnceFunc(func() {
					n.disk.CutAt(0)
					n.member.Vanish()
					close(cut)
				})
				n.disk.SetFault(func(o faultfs.Op) error {
					if o.N >= cutAt {
						vanish()
					}
					return nil
				})
				from.net.Heal()
				select {
				case <-cut:
				case <-time.After(time.Second):
					reached = false
				}
				from.net.Isolate(string(to.id))
				nodes[victim] = n.cutPower(t, uint64(step))
				from, to = nodes[0], nodes[1]
				synctest.Wait()
				if from.delivers(t) && to.delivers(t) {
					t.Fatal("both serve the volume")
				}
				from.net.Heal()
				from.awaitEmpty(t)
				expect(t, "left", from.cutPower(t, 0).shipments(t), nil)
				to = to.cutPower(t, 0)
				expect(t, "adopted", to.shipments(t), want)
				expect(t, "staged", to.broker.Stats(broker.StatsFilter{Topic: "lone"})[0].Staged, 1)
				expect(t, "folders", len(to.adoptedFiles()), 1)
			})
			if t.Failed() {
				return
			} else if !reached && step < 20 {
				t.Fatalf("the %s took only %d steps", name, step)
			}
		}
	}
}

func TestAPeerThatFreezesBeforeTheCommitStopsDeliveriesOnlyBriefly(t *testing.T) {
	for name, file := range map[string]string{"in the copy": ".seg", "in the last step": "channel-"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				from, frozen, want := pair(t)
				at(frozen.disk, faultfs.Open, file, func() { from.net.Isolate(string(frozen.id)) })
				must(t, from.Start(handover))
				stopped := time.Duration(0)
				for range 600 {
					if time.Sleep(100 * time.Millisecond); !from.delivers(t) {
						stopped += 100 * time.Millisecond
					}
				}
				if stopped > freezeLimit+time.Second || file == ".seg" && stopped > 0 {
					t.Errorf("deliveries stopped for %v", stopped)
				}
				other := from.net.start(t, faultfs.New())
				from.awaitEmpty(t)
				expect(t, "the other peer", other.shipments(t), want)
				time.Sleep(streamTimeout + resumeWithin)
				expect(t, "what the frozen peer keeps", len(frozen.adoptedFiles()), 0)
			})
		})
	}
}

// inDoubt returns a sender whose peer has adopted its volume, and has been cut off.
func inDoubt(t *testing.T) (from, to *testNode, want []broker.Shipment) {
	t.Helper()
	from, to, want = pair(t)
	to.disk.SetFault(func(o faultfs.Op) error {
		if o.Kind == faultfs.Rename && !strings.Contains(o.Name, node.TopicsDir) {
			to.net.Isolate(string(to.id))
		}
		return nil
	})
	must(t, from.Start(handover))
	time.Sleep(time.Minute)
	to.disk.SetFault(nil)
	from.blockedBy(t, "whether it has adopted")
	expect(t, "who delivers", []bool{from.delivers(t), to.delivers(t)}, []bool{false, true})
	return from, to, want
}

func TestALostAnswerIsGivenEvenAfterTheVolumeHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to, _ := inDoubt(t)
		if err := from.broker.DeleteTopic("t", nil); !errors.Is(err, broker.ErrDraining) {
			t.Errorf("deleting a frozen topic gave %v", err)
		}
		if err := from.publish("lone", &broker.PublishOptions{Commit: "staged"}); !errors.Is(err, broker.ErrDraining) {
			t.Errorf("a commit to a frozen topic gave %v", err)
		}
		for _, topic := range []string{"lone", "t", "t.dead"} {
			must(t, to.broker.DeleteTopic(topic, nil))
		}
		settle()
		expect(t, "adopted", to.broker.Adopted().IDs(), nil)
		from, _ = from.cutPower(t, 0), to.cutPower(t, 0)
		expect(t, "delivers after a restart", from.delivers(t), false)
		from.net.Heal()
		from.awaitEmpty(t)
		expect(t, "moved", from.Status().Moved, 7)
		expect(t, "left", from.shipments(t), nil)
	})
}

func TestCancelInDoubt(t *testing.T) {
	for _, answers := range []bool{true, false} {
		t.Run(fmt.Sprint("the peer answers: ", answers), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				from, _, _ := inDoubt(t)
				if answers {
					from.net.Heal()
				}
				must(t, from.Cancel())
				expect(t, "delivers", from.delivers(t), !answers)

				// The old commit must not cost what comes later.
				must(t, from.publish("later", nil))
				from.net.Heal()
				must(t, from.Start(drainstate.Options{}))
				from = from.cutPower(t, 0)
				settle()
				expect(t, "later", from.broker.Stats(broker.StatsFilter{Topic: "later"})[0].Depth, 1)
			})
		})
	}
}

func TestWhatIsFinishedInTimeIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to, _ := pair(t)
		quick, err := from.broker.Pull(t.Context(), "t", "b", broker.PullOptions{Max: 1})
		must(t, err)
		_, err = from.broker.Pull(t.Context(), "t", "a", broker.PullOptions{Max: 1})
		must(t, err)
		must(t, from.Start(handover))
		time.Sleep(finishGrace / 2)
		topic, _ := from.broker.Topic("t")
		channel, _ := topic.Channel("b")
		_, err = channel.Finish(broker.FinishOptions{Receipts: []string{quick[0].Receipt}})
		must(t, err)
		from.awaitEmpty(t)
		expect(t, "delivers the finished one", to.delivers(t), false)
		slow, err := to.broker.Pull(t.Context(), "t", "a", broker.PullOptions{Max: 1})
		must(t, err)
		expect(t, "attempts of the other", slow[0].Attempts, 1)
	})
}

func TestHandoverWaitsForAFitPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net := newNetwork()
		from, peer := net.start(t, faultfs.New()), net.start(t, faultfs.New())
		large := one("t", "b")
		large.Messages[0].Body = make([]byte, 3<<20)
		must(t, from.broker.Accept(large))
		peer.SetDraining(true)
		must(t, from.Start(handover))
		blockedBy := func(reason string) {
			t.Helper()
			settle()
			from.blockedBy(t, reason)
			expect(t, "delivers", from.delivers(t), true)
		}
		blockedBy(errNoPeer.Error())

		peer.edit(func(h *cluster.Host) { h.Draining, h.Capable = false, false })
		blockedBy(errOldPeers.Error())

		peer.broker.SetDraining(true) // the news has not arrived
		peer.edit(func(h *cluster.Host) { h.Capable = true })
		blockedBy(broker.ErrDraining.Error())

		peer.disk.SetCapacity(1 << 20)
		peer.broker.SetDraining(false)
		blockedBy("the disk is full: the volume needs")
		must(t, peer.publish("own", nil))

		peer.disk.SetCapacity(1 << 30)
		from.awaitEmpty(t)
		expect(t, "delivers", peer.delivers(t), true)
	})
}

func TestANodeWithOnlyNamesNeedsNoPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork().start(t, faultfs.New())
		_, err := n.broker.CreateTopic("t")
		must(t, err)
		must(t, n.Start(drainstate.Options{Handover: true, Exit: true}))
		<-n.exited
		expect(t, "notes", len(n.Status().Notes), 1)
	})
}

func TestJudgeCopy(t *testing.T) {
	const in, leaving, away = replica.InStep, replica.Leaving, replica.Away
	for _, tc := range []struct {
		name, leader string
		others       []replica.CopyState
		hosts        int
		want         string
	}{
		{"it leads", "0", []replica.CopyState{in, in}, 3, "lead"},
		{"nobody can take it", "1", []replica.CopyState{in, in}, 3, ""},
		{"a fourth node can", "1", []replica.CopyState{in, in}, 4, "being moved"},
		{"the fourth has joined", "1", []replica.CopyState{in, in, in}, 4, "being moved"},
		{"another is away", "1", []replica.CopyState{in, away}, 3, "majority"},
		{"all are leaving", "0", []replica.CopyState{leaving, leaving}, 3, ""},
	} {
		v := replica.Status{Leader: tc.leader, State: leaving}
		for i, state := range slices.Insert(tc.others, 0, leaving) {
			v.Members = append(v.Members, replica.MemberStatus{Node: fmt.Sprint(i), Voter: true, State: state})
		}
		var hosts []cluster.Host
		for i := range tc.hosts {
			hosts = append(hosts, cluster.Host{ID: cluster.MemberID(fmt.Sprint(i)), Holds: true})
		}
		if got := judgeCopy(v, "0", hosts); !strings.Contains(got, tc.want) || tc.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestACancelGoesWithItsVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to, want := pair(t)
		cancel := func(n *testNode, o broker.Cancellation) int {
			count, _, err := n.broker.Cancel("lone", o)
			must(t, err)
			return count.Messages
		}
		for _, key := range []string{"reminder", "secret"} {
			must(t, from.publish("lone", &broker.PublishOptions{Keys: []string{key}}))
		}
		expect(t, "cancelled", cancel(from, broker.Cancellation{Key: "reminder"}), 1)
		expect(t, "erased", cancel(from, broker.Cancellation{Key: "secret", Erase: true}), 1)
		must(t, from.Start(handover))
		from.awaitEmpty(t)
		to = to.cutPower(t, 0)
		expect(t, "adopted", to.shipments(t), want)
		expect(t, "files with the erased key", to.disk.Holding([]byte("secret")), nil)
		expect(t, "erased after the drain", cancel(to, broker.Cancellation{Key: "reminder", Erase: true}), 1)
		expect(t, "files with its key", to.disk.Holding([]byte("reminder")), nil)
	})
}

func TestCancelsAndErasesHoldThroughAHandover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to, want := pair(t)
		cancel := func(key string, erase bool) {
			count, _, err := from.broker.Cancel("lone", broker.Cancellation{Key: key, Erase: erase})
			if err != nil || count.Messages != 1 {
				t.Errorf("%s: took %+v: %v", key, count, err)
			}
		}
		for _, key := range []string{"cancelled before", "erased before", "cancelled meanwhile", "erased meanwhile"} {
			must(t, from.publish("lone", &broker.PublishOptions{Keys: []string{key}}))
		}
		cancel("cancelled before", false)
		cancel("erased before", true)
		at(to.disk, faultfs.Sync, "topic-lone.d/0", func() { // the first of the two fills ends
			if len(to.disk.Holding([]byte("erased meanwhile"))) == 0 {
				t.Error("the peer has yet to be sent the message")
			}
			cancel("cancelled meanwhile", false)
			cancel("erased meanwhile", true)
		})
		must(t, from.Start(handover))
		from.awaitEmpty(t)
		to = to.cutPower(t, 0)
		expect(t, "adopted", to.shipments(t), want)
		expect(t, "files with what was erased", len(to.disk.Holding([]byte("erased "))), 0)
	})
}
