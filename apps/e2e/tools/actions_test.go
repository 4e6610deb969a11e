package tools

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// A question is an nsqctl that waits for answers.
type question struct {
	t *testing.T
	*process
	asked int
}

// ask starts a command, and waits for its first question.
func (c ctl) ask(line string, texts ...string) *question {
	c.t.Helper()
	q := &question{t: c.t, process: start(c.t, rig.Millrace, "nsqctl", c.args(line)...)}
	q.next(texts...)
	return q
}

// next waits for another question, which must hold some texts.
func (q *question) next(texts ...string) {
	q.t.Helper()
	const prompt = "Go on?"
	q.asked++
	rig.Eventually(q.t, func() error {
		if said := read(q.t, q.stderr); strings.Count(said, prompt) < q.asked {
			return fmt.Errorf("no question %d in %q", q.asked, said)
		}
		return nil
	})
	expect(q.t, rig.Result{Stderr: strings.Split(read(q.t, q.stderr), prompt)[q.asked-1]}, 0, texts...)
}

func (q *question) say(answer string) *question {
	q.t.Helper()
	_, err := io.WriteString(q.stdin, answer+"\n")
	rig.Must(q.t, err)
	return q
}

func (q *question) ends(code int, texts ...string) {
	q.t.Helper()
	expect(q.t, q.wait(q.t), code, texts...)
}

func expectDepth(t *testing.T, node *rig.Daemon, topic, channel string, depth int) {
	t.Helper()
	node.AwaitChannel(t, topic, channel, rig.Object{"depth": depth})
}

func TestCtlEmptyAsksAgainWhenANodeThaws(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a", "b")
	a, b := c.Nodes[0], c.Nodes[1]
	b.Publish(t, "orders", rig.Bodies(898)...)
	rig.Must(t, b.Process.Freeze())
	c.Lookupds[0].AwaitNodes(t, a)
	q := nsqctl.ask("empty orders/billing", a.HTTP+" ready 2", b.HTTP+" missing", "2 on 1 node")

	rig.Must(t, b.Process.Thaw())
	c.Settle(t)
	q.say("y").next(b.HTTP+" is back", b.HTTP+" ready 900", "902 on 2 nodes")
	expectDepth(t, a, "orders", "billing", 2)

	// What arrives now needs no third question, and stays.
	b.Publish(t, "orders", "late")
	q.say("y").ends(0, a.HTTP+" done 2 messages dropped", b.HTTP+" done 900 messages dropped")
	equal(t, b.Subscribe(t, "orders", "billing", 1).Message().Body, "late")
}

func TestCtlPauseAndCreateHoldForTheCluster(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a")
	a, b := c.Nodes[0], c.Nodes[1]
	b.Kill()
	later := b.HTTP + " missing It gets the change when it is back"
	nsqctl.run("pause orders/billing", 3, a.HTTP+" done", later)
	nsqctl.run("create orders/audit", 3, a.HTTP+" done", later)
	nsqctl.run("policy set orders retention=1h", 3, a.HTTP+" done", later)
	b.Restart(t)
	b.AwaitChannel(t, "orders", "billing", rig.Object{"paused": true})
	expectDepth(t, b, "orders", "audit", 0)

	joined := c.AddNode(t, launch.Config{})
	c.Settle(t)
	joined.Publish(t, "orders", "b")
	joined.AwaitChannel(t, "orders", "billing", rig.Object{"paused": true, "depth": 1})
	nsqctl.run("pause orders/billing", 0, joined.HTTP+" unchanged")
	nsqctl.run("unpause orders/billing", 0, b.HTTP+" done", joined.HTTP+" done")
	joined.AwaitChannel(t, "orders", "billing", rig.Object{"paused": false})

	// A deletion takes its pause along, which would make the channel again.
	nsqctl.run("pause orders/billing", 0)
	nsqctl.run("delete orders --yes", 0, joined.HTTP+" ready 2", "This deletes the topic orders", joined.HTTP+" done")
	nsqctl.json("policy list", 0).Expect(t, rig.Object{"policies": []rig.Object{{"fields": rig.Object{"retention": "1h"}}}})

	joined.Kill()
	c.Lookupds[0].AwaitNodes(t, a, b)
	nsqctl.run("topics", 3, "nsqctl forget "+joined.HTTP)
	nsqctl.run("empty elsewhere", 1, "nsqctl forget "+joined.HTTP)
	nsqctl.run("peek elsewhere", 1, "nsqctl forget "+joined.HTTP)
	nsqctl.run("policy diff "+rig.File(t, "none.toml", ""), 1, "nsqctl forget "+joined.HTTP)
	nsqctl.run("policy list", 0, "its config file may set more: "+joined.HTTP)
	nsqctl.run("forget --yes "+joined.HTTP, 0, "Told 2 nodes")
	nsqctl.run("topics", 0)
}

func TestCtlActions(t *testing.T) {
	t.Parallel()
	c, _ := twoNodes(t, "a")
	a, b, lookupd := c.Nodes[0], c.Nodes[1], c.Lookupds[0]
	for name, run := range map[string]func(*testing.T, ctl){
		"create makes a topic on every node, and pub reaches it": func(t *testing.T, nsqctl ctl) {
			nsqctl.run("create fresh", 0, a.HTTP+" done", b.HTTP+" done")
			b.AwaitTopic(t, "fresh", rig.Object{"depth": 0})
			nsqctl.run("create fresh/x", 0)
			nsqctl.run("create fresh/y", 0)
			nsqctl.run("create fresh/y", 0, a.HTTP+" unchanged", b.HTTP+" unchanged")
			expect(t, nsqctl.answer("\ufeffone\r\n\r\ntwo", "pub fresh/x --node="+b.HTTP), 0, "Published 2 messages on "+b.HTTP)
			rig.ExpectSame(t, b.Subscribe(t, "fresh", "x", 2).Drain(2), []string{"one", "two"})
			expectDepth(t, b, "fresh", "y", 0)
			nsqctl.run("pub fresh?dedup=1 m --node="+a.HTTP, 0, "Published 1 message")
			nsqctl.run("pub fresh?dedup=1 m --node="+a.HTTP, 0, "Published nothing")
			nsqctl.run("pub fresh/nobody m", 1, "NO_ROUTE")
		},
		"deleting a name spares a topic that a node has got since": func(t *testing.T, nsqctl ctl) {
			lookupd.Create(t, "idle")
			q := nsqctl.ask("delete idle", "only the name is deleted")
			a.Publish(t, "idle", "one")
			q.say("y").next(a.HTTP+" has changed", "with 1 unfinished message")
			a.Publish(t, "idle", "two")
			q.say("y").next(a.HTTP+" has got more messages", "with 2 unfinished messages", "Whatever arrives on "+a.HTTP)
			a.AwaitTopic(t, "idle", rig.Object{"depth": 2})
			a.Publish(t, "idle", "three")
			q.say("y").ends(0, a.HTTP+" done", b.HTTP+" absent")
			a.AwaitTopic(t, "idle", nil)
			nsqctl.run("delete never --yes", 1, "no node has the topic never")
		},
		"seek and trim count what they skip, and spare what comes later": func(t *testing.T, nsqctl ctl) {
			a.Create(t, "lag", "c")
			a.Publish(t, "lag", rig.Bodies(300)...)
			q := nsqctl.ask("seek lag/c time:2200-01-01T00:00:00Z", "skips 300 unfinished messages", "can't be undone")
			a.Publish(t, "lag", "x", "y")
			q.say("y").ends(0, "300 messages skipped")
			equal(t, strings.Contains(read(t, q.stdout), "undo"), false)
			expectDepth(t, a, "lag", "c", 2)

			nsqctl.run("trim lag/c newest", 2, "nsqctl seek lag/c newest")
			q = nsqctl.ask("trim lag newest --force", "drops 2 unfinished messages")
			a.Publish(t, "lag", "z")
			q.say("y").ends(0, "2 unfinished messages dropped")
			expectDepth(t, a, "lag", "c", 1)
		},
		"discard takes only the dead letters that it counted": func(t *testing.T, nsqctl ctl) {
			nsqctl.run("policy set jobs/* max_attempts=1 dead_topic=graves", 0)
			kill := func(channel string, n int) {
				a.Create(t, "jobs", channel)
				before := a.Channel(t, "jobs", channel).Int("dead_count")
				conn := a.Subscribe(t, "jobs", channel, n)
				defer conn.Close()
				a.Publish(t, "jobs?to="+channel, rig.Bodies(n)...)
				for range n {
					conn.Req(conn.Message(), 0)
				}
				a.AwaitChannel(t, "jobs", channel, rig.Object{"dead_count": int(before) + n})
			}
			kill("other", 3)
			kill("c", 7)
			q := nsqctl.ask("redrive jobs/c --discard", "drops 7 dead letters")
			kill("c", 100)
			q.say("y").ends(0, a.HTTP+" done 7 discarded")
			expectDepth(t, a, "graves", "held", 103)
		},
		"resuming under a policy's pause fails": func(t *testing.T, nsqctl ctl) {
			a.Create(t, "held.up", "c")
			nsqctl.run("policy set held*/* paused=true", 0)
			nsqctl.run("unpause held.up/c", 1, "the policy held*/* keeps it paused")
		},
		"a policy is checked before the question": func(t *testing.T, nsqctl ctl) {
			if r := nsqctl.run("policy set orders max_age=soon", 1, "want a duration"); strings.Contains(r.Stderr, "Go on?") {
				t.Errorf("it asked about a bad value: %s", r.Stderr)
			}
			nsqctl.run("policy set orders/biling rate=5", 1, "No node has the channel orders/biling", "there are now: billing", "nothing was changed")
			a.AwaitChannel(t, "orders", "biling", nil)
			nsqctl.run("policy unset orders/biling rate", 0, a.HTTP+" unchanged")
			a.AwaitChannel(t, "orders", "biling", nil)

			q := nsqctl.ask("policy set orders/billing max_depth=9", "max_depth: unset -> 9")
			a.Put(t, "/policy?topic=orders&channel=billing", `{"max_depth":5}`).OK()
			q.say("y").next("has been changed meanwhile", "max_depth: 5 -> 9")
			q.say("y").ends(0)
			lookupd.AwaitLog(t, "max_depth: 5 -> 9")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, ctl{t, lookupd.HTTP})
		})
	}
}

func TestCtlCountsReplicatedMessagesOnce(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 3)
	nsqctl := ctl{t, c.Lookupds[0].HTTP}
	c.Nodes[0].Create(t, "copied", "c")
	c.Nodes[0].Publish(t, "copied", "in the local part")
	nsqctl.run("policy set copied replicas=3", 0)
	nsqctl.run("policy set whole replicas=3 scope=cluster", 0)
	for topic, total := range map[string]int{"copied": 4, "whole": 3} {
		nsqctl.run("create "+topic+"/c", 0)
		for _, node := range c.Nodes {
			node.Create(t, topic, "c")
			node.Publish(t, topic, "early")
		}
		q := nsqctl.ask("empty "+topic+"/c", fmt.Sprint("for good: ", total, " on"))
		c.Nodes[0].Publish(t, topic, "late")
		q.say("y").ends(0)
		nsqctl.run("topics "+topic, 0, topic+"/c 1 0 0")
		equal(t, c.Nodes[0].Subscribe(t, topic, "c", 1).Message().Body, "late")
	}

	// With two nodes forgotten, every node answers, but the volumes' messages are out of reach.
	last := c.Nodes[0]
	c.Nodes[1].Kill()
	c.Nodes[2].Kill()
	c.Lookupds[0].AwaitNodes(t, last)
	rig.Eventually(t, func() error {
		if volumes := last.Get(t, "/volumes").JSON().List("volumes"); slices.ContainsFunc(volumes, func(v rig.Object) bool { return v["leader"] != "" }) {
			return fmt.Errorf("one still has a leader: %v", volumes)
		}
		return nil
	})
	for _, node := range c.Nodes[1:] {
		nsqctl.run("forget --yes "+node.HTTP, 0, "can't be replaced")
	}
	for line, status := range map[string]int{"topics": 3, "peek whole": 1, "empty whole/c --yes": 1, "empty copied/c --yes": 1} {
		nsqctl.run(line, status, "which no node led")
	}
	nsqctl.run("delete whole --yes", 3, last.HTTP+" failed NO_LEADER")
}

func TestCtlAsksAboutAPolicyThoughNoNodeAnswers(t *testing.T) {
	t.Parallel()
	nsqctl := ctl{t, rig.Millrace.Lookupd(t).HTTP}
	nsqctl.run("policy set orders max_age=1h", 1, "can drop messages", "nothing was changed")
	nsqctl.run("policy set orders max_age=1h --yes", 0, "is now: max_age=1h")
}

func TestCtlShowsARefusalAsOne(t *testing.T) {
	t.Parallel()
	flags := []string{
		"--token-file=" + rig.File(t, "tokens", "shop publish secret"),
		"--gossip-key-file=" + rig.File(t, "keys", strings.Repeat("A", 43)+"="),
	}
	c := rig.StartCluster(t, 0, 0)
	lookupd, node := c.AddLookupd(t, flags...), c.AddNode(t, launch.Config{Args: flags})
	c.Settle(t)
	node.WithToken("secret").Publish(t, "orders", "a")
	r := ctl{t, lookupd.HTTP}.run("pause orders --token-file="+rig.File(t, "token", "secret"), 1, node.HTTP+" failed FORBIDDEN")
	for _, untrue := range []string{"Paused", "This holds", "give a token"} {
		if strings.Contains(r.Stdout+r.Stderr, untrue) {
			t.Errorf("it says %q:\n%s%s", untrue, r.Stdout, r.Stderr)
		}
	}
}

// Stock NSQ and the release can't keep to a bound, so the tool looks for arrivals.
func TestCtlActionsOnOlderNodes(t *testing.T) {
	t.Parallel()
	for _, kit := range []rig.Kit{rig.Stock, rig.Release} {
		t.Run(kit.String(), func(t *testing.T) {
			t.Parallel()
			node := kit.NSQD(t)
			nsqctl := ctl{t, node.HTTP}
			nsqctl.run("create orders/billing", 0)
			nsqctl.run("pub orders a b", 0, "Published 2 messages")
			if kit == rig.Stock {
				nsqctl.run("pub orders/billing x", 1, "is stock NSQ")
			}
			expectDepth(t, node, "orders", "billing", 2)
			q := nsqctl.ask("empty orders/billing", "2 on 1 node")
			node.Publish(t, "orders", "c")
			expectDepth(t, node, "orders", "billing", 3)
			q.say("y").next("has got more messages", "3 on 1 node", "Whatever arrives")
			q.say("y").ends(0, "done")
			expectDepth(t, node, "orders", "billing", 0)
			for _, paused := range []bool{true, false} {
				nsqctl.run(map[bool]string{true: "pause", false: "unpause"}[paused]+" orders", 0, "done")
				node.AwaitTopic(t, "orders", rig.Object{"paused": paused})
			}
			nsqctl.run("delete orders --yes", 0)
			node.AwaitTopic(t, "orders", nil)
		})
	}
}
