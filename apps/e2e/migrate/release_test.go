package migrate

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

func TestTheReleasesDataOpensWhole(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig.Daemon, testing.TB){
		"after a clean stop": (*rig.Daemon).Stop,
		"after SIGKILL":      func(node *rig.Daemon, _ testing.TB) { node.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := rig.Release.NSQD(t, "--max-bytes-per-file=16384")
			fillChannels(t, node)
			paymentID := fillLedger(t, node)
			node.Publish(t, "held", "emptied")
			node.Post(t, "/topic/empty?topic=held", "").OK()
			node.Post(t, "/topic/pause?topic=held", "").OK()
			node.Create(t, "held", "later")
			node.Publish(t, "held", "held back")
			want := unfinished(t, node)
			end(node, t)

			// The second start reads what the first has made of the release's files.
			node.Replace(t, rig.Millrace)
			rig.ExpectSame(t, unfinished(t, node), want)
			end(node, t)
			node.Restart(t)
			rig.ExpectSame(t, unfinished(t, node), want)

			node.AwaitTopic(t, "held", rig.Object{"paused": true, "depth": 1})
			node.Post(t, "/topic/unpause?topic=held", "").OK()
			rig.ExpectSame(t, node.Subscribe(t, "held", "later", 2).Drain(1), []string{"held back"})
			checkChannels(t, node)
			checkLedger(t, node, paymentID)
		})
	}
}

const jobsBacklog = 900 // several segments

// fillChannels leaves messages finished, in flight, requeued with a delay, dead,
// deferred and ready on jobs/work, and an emptied channel beside it.
func fillChannels(t *testing.T, node *rig.Daemon) {
	node.Put(t, "/policy?topic=jobs&channel=work", `{"max_attempts":2}`).OK()
	node.Create(t, "jobs", "work", "emptied")
	c := node.Subscribe(t, "jobs", "work", 2)
	next := func(body string) rig.Message {
		node.Publish(t, "jobs", body)
		return c.Message()
	}
	c.Fin(next("finished"))
	c.Req(next("delayed"), time.Hour)
	c.Req(next("dead"), 0)
	c.Req(c.Message(), 0)
	node.AwaitChannel(t, "jobs.work.dead", "held", rig.Object{"depth": 1})
	next("in flight")
	next("in flight too")

	for batch := range slices.Chunk(rig.Bodies(jobsBacklog), 100) {
		node.Publish(t, "jobs", batch...)
	}
	node.Post(t, "/pub?topic=jobs&defer=3600000", "deferred").OK()
	node.Publish(t, "jobs?key=k&h.tenant=acme", "tagged")
	node.AwaitChannel(t, "jobs", "work", rig.Object{"depth": jobsBacklog + 1, "in_flight_count": 2, "deferred_count": 2})
	node.Post(t, "/channel/empty?topic=jobs&channel=emptied", "").OK()
	// A pause is answered once the channel's journal is saved, with all the above.
	node.Post(t, "/channel/pause?topic=jobs&channel=work", "").OK()
}

func checkChannels(t *testing.T, node *rig.Daemon) {
	node.AwaitChannel(t, "jobs", "emptied", rig.Object{"depth": 0, "deferred_count": 0})
	node.AwaitChannel(t, "jobs", "work", rig.Object{"paused": true, "depth": jobsBacklog + 3, "deferred_count": 2})
	for _, m := range node.Get(t, "/channel/peek?topic=jobs&channel=work&state=deferred").JSON().List("messages") {
		if delay := time.Duration(m.Int("due") - m.Int("timestamp")); (delay - time.Hour).Abs() > rig.Patience {
			t.Errorf("%s is due after %v, not an hour", m, delay)
		}
	}
	node.Await(t, "/policy?topic=jobs&channel=work", rig.Object{"effective": rig.Object{"max_attempts": rig.Object{"value": 2, "source": "cluster"}}})
	node.Post(t, "/channel/redrive?topic=jobs&channel=work", "").JSON().Expect(t, rig.Object{"redriven": 1})
	node.Post(t, "/channel/unpause?topic=jobs&channel=work", "").OK()
	want := append(rig.Bodies(jobsBacklog), "in flight", "in flight too", "tagged", "dead")
	rig.ExpectSame(t, node.Subscribe(t, "jobs", "work", 100).Drain(len(want)), want)
}

// fillLedger leaves a dedup id, and a staged, a committed and an aborted
// transaction. It returns the id of the message with the dedup id.
func fillLedger(t *testing.T, node *rig.Daemon) (id string) {
	node.Create(t, "payments", "books")
	for _, token := range []string{"staged", "committed", "aborted"} {
		node.Post(t, "/pub?topic=payments&prepare="+token, token).OK()
	}
	node.Post(t, "/pub?topic=payments&commit=committed", "").OK()
	node.Post(t, "/pub?topic=payments&abort=aborted", "").OK()
	return node.Post(t, "/pub?topic=payments&ids=1&dedup=p1", "once").JSON().Strings("ids")[0]
}

func checkLedger(t *testing.T, node *rig.Daemon, id string) {
	node.AwaitTopic(t, "payments", rig.Object{"staged_count": 1})
	node.Post(t, "/pub?topic=payments&ids=1&dedup=p1", "twice").JSON().Expect(t, rig.Object{"duplicate": true, "ids": rig.Set{id}})
	node.Post(t, "/pub?topic=payments&ids=1&commit=committed", "").JSON().Expect(t, rig.Object{"duplicate": true})
	node.Post(t, "/pub?topic=payments&commit=aborted", "").Fails(404, "NO_TRANSACTION")
	node.Post(t, "/pub?topic=payments&commit=staged", "").OK()
	rig.ExpectSame(t, node.Subscribe(t, "payments", "books", 5).Drain(3), []string{"committed", "once", "staged"})
}

// unfinished describes each message that a channel of the node has yet to finish.
func unfinished(t *testing.T, node *rig.Daemon) (lines []string) {
	t.Helper()
	for _, topic := range node.Stats(t, "").List("topics") {
		for _, channel := range topic.List("channels") {
			where := fmt.Sprintf("topic=%s&channel=%s", topic.Text("topic_name"), channel.Text("channel_name"))
			for _, state := range []string{"ready", "in_flight", "deferred"} {
				for _, m := range node.Get(t, "/channel/peek?limit=1000&state="+state+"&"+where).JSON().List("messages") {
					lines = append(lines, fmt.Sprintln(where, m["id"], m["timestamp"], m["attempts"], m["body"], m["keys"], m["headers"], state == "deferred"))
				}
			}
		}
	}
	if len(lines) < jobsBacklog || !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, " 1 in flight ") }) {
		t.Fatalf("the backlog or the attempt in flight is missing from %d messages", len(lines))
	}
	return lines
}

func TestAClusterOfTheReleaseIsUpgradedOneProcessAtATime(t *testing.T) {
	t.Parallel()
	t.Run("without a key", func(t *testing.T) { upgradeCluster(t) })
	t.Run("with a key", func(t *testing.T) {
		upgradeCluster(t,
			"--gossip-key-file="+rig.File(t, "keys", base64.StdEncoding.EncodeToString(make([]byte, 32))),
			"--token-file="+rig.File(t, "tokens", "ops admin "+adminToken+"\n"))
	})
}

// adminToken is needed to write policies in a cluster with a gossip key.
const adminToken = "0123456789abcdef0123456789abcdef"

func upgradeCluster(t *testing.T, flags ...string) {
	t.Parallel()
	c := rig.Release.Cluster(t, 0, 0)
	for range 2 {
		c.AddLookupd(t, flags...)
	}
	for range 3 {
		node := c.AddNode(t, launch.Config{Args: append(flags, "--max-bytes-per-file=16384")})
		node.API = node.WithToken(adminToken)
	}
	c.Settle(t)
	var waiting []string
	for _, node := range c.Nodes {
		node.Create(t, "orders", "busy", "idle")
		waiting = append(waiting, backlog(t, node, "orders", 500)...)
	}
	busy := rig.NewConsumer(t, "orders", "busy", nil, nil)
	rig.Must(t, busy.ConnectToNSQLookupds([]string{c.Lookupds[0].HTTP, c.Lookupds[1].HTTP}))
	l := startLoad(t, "orders", c.Nodes)

	order := []*rig.Daemon{c.Nodes[0], c.Lookupds[0], c.Nodes[1], c.Lookupds[1], c.Nodes[2]}
	for i, member := range order {
		l.advance(t)
		member.Stop(t)
		member.Replace(t, rig.Millrace)
		member.API = member.WithToken(adminToken)
		c.Settle(t)

		// Names and policies cross between the versions, in both directions.
		for j, writer := range []*rig.Daemon{c.Nodes[0], c.Nodes[2]} {
			topic := fmt.Sprint("step", i, "-", j)
			writer.Create(t, topic)
			writer.Put(t, "/policy?topic="+topic, `{"retention":"1h"}`).OK()
			for _, reader := range c.Members() {
				reader.AwaitProducers(t, topic, writer)
				reader.Await(t, "/policy?topic="+topic, rig.Object{"effective": rig.Object{"retention": rig.Object{"source": "cluster"}}})
			}
		}
	}
	l.advance(t)
	l.stop()

	all := slices.Concat(waiting, l.bodies())
	busy.Await(t, all...)
	c.Lookupds[0].Discover(t, "orders", "idle", nil).Await(t, all...)
}
