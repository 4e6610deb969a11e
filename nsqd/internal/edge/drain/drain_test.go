package drain

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/drainstate"
)

func TestDrainWaitsForConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork().start(t, faultfs.New())
		must(t, n.broker.Accept(one("t", "c")))
		must(t, n.publish("t", &broker.PublishOptions{Prepare: "x"}))
		must(t, n.publish("e#ephemeral", nil))
		must(t, n.Start(drainstate.Options{Exit: true}))
		if err := n.publish("t", nil); !errors.Is(err, broker.ErrDraining) {
			t.Fatalf("a publish gave %v", err)
		}
		settle()
		expect(t, "blockers", n.Status().Blockers, []drainstate.Blocker{
			{Topic: "t", Messages: 1, Reason: "prepared, and not yet committed or aborted"},
			{Topic: "t", Channel: "c", Messages: 1, Reason: "no consumer"},
		})

		must(t, n.publish("t", &broker.PublishOptions{Abort: "x"}))
		pulled, err := n.broker.Pull(t.Context(), "t", "c", broker.PullOptions{Max: 1})
		must(t, err)
		settle()
		expect(t, "blockers", n.Status().Blockers, []drainstate.Blocker{{Topic: "t", Channel: "c", Messages: 1, Reason: "in flight"}})
		expect(t, "exited", n.hasExited(), false)

		topic, _ := n.broker.Topic("t")
		channel, _ := topic.Channel("c")
		_, err = channel.Finish(broker.FinishOptions{Receipts: []string{pulled[0].Receipt}})
		must(t, err)
		settle()
		expect(t, "exited", n.hasExited(), true)
		must(t, n.Conclude())
		expect(t, "the next start drains", newNetwork().start(t, n.disk.Crash(0)).Status().Draining, false)
	})
}

func TestDrainAndCancelSurviveAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork().start(t, faultfs.New())
		options := drainstate.Options{Handover: true}
		must(t, n.Start(options))
		n = newNetwork().start(t, n.disk.Crash(0))
		settle()
		expect(t, "status", n.Status(), drainstate.Status{Draining: true, Options: options})
		expect(t, "exited", n.hasExited(), false)
		expect(t, "announced", n.Hosts()[0].Draining, true)

		must(t, n.Cancel())
		must(t, n.publish("t", nil))
		expect(t, "announced", n.Hosts()[0].Draining, false)
		expect(t, "status", newNetwork().start(t, n.disk.Crash(0)).Status(), drainstate.Status{})
	})
}

func TestALatePublishKeepsTheDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork().start(t, faultfs.New())
		must(t, n.Start(drainstate.Options{Exit: true}))
		<-n.exited
		n.broker.SetDraining(false) // as if the publish had passed the check earlier
		must(t, n.publish("t", nil))
		if n.Cancel() == nil || n.Conclude() == nil {
			t.Fatal("the drain ended")
		}
		expect(t, "the next start drains", newNetwork().start(t, n.disk.Kill()).Status().Draining, true)
	})
}
