//go:build unix

package field

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

const onBilling = "?topic=orders&channel=billing"

// giveHome gives orders the cluster's scope, and returns the leader of its home and the other nodes.
func giveHome(t *testing.T, c *rig.Cluster) (leader *rig.Daemon, doors []*rig.Daemon) {
	t.Helper()
	rig.Until(t, "every node has founded a volume", func() bool {
		return c.Nodes[0].Put(t, "/policy?topic=orders", `{"replicas":3,"scope":"cluster"}`).Status == http.StatusOK
	})
	c.AwaitWhole(t)
	c.Nodes[0].Create(t, "orders", "billing")
	for _, node := range c.Nodes {
		if len(node.Topic(t, "orders").List("parts")) > 0 {
			leader = node
		} else {
			doors = append(doors, node)
		}
	}
	if len(doors) != len(c.Nodes)-1 {
		t.Fatalf("%d nodes have a replicated part, want 1", len(c.Nodes)-len(doors))
	}
	return leader, doors
}

// expectPage checks the bodies in a reply, and returns its messages.
func expectPage(t *testing.T, reply rig.Reply, bodies ...string) []rig.Object {
	t.Helper()
	messages := reply.JSON().List("messages")
	var got []string
	for _, m := range messages {
		got = append(got, m.Text("body"))
	}
	if !slices.Equal(got, bodies) {
		t.Fatalf("%v: want the bodies %q", reply, bodies)
	}
	return messages
}

func receiptsOf(messages ...rig.Object) (query string) {
	for _, m := range messages {
		query += "&receipt=" + m.Text("receipt")
	}
	return query
}

// startPost makes a request in the background. One that gets no reply has the status 0.
func startPost(t *testing.T, node *rig.Daemon, target string) <-chan rig.Reply {
	done := make(chan rig.Reply, 1)
	go func() {
		reply, _ := node.Try(t, http.MethodPost, target, nil)
		done <- reply
	}()
	return done
}

func TestAnyDoorServesAClusterTopic(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 0, 4) // one has no copy
	leader, doors := giveHome(t, c)
	a, b := doors[0], doors[1]
	a.Do(t, http.MethodPatch, "/policy?topic=orders", `{"retention":"1h"}`).OK()

	expectPage(t, a.Post(t, "/channel/pull"+onBilling+"&wait=10ms", ""))
	pulling := func() bool {
		return strings.Contains(leader.Get(t, "/debug/pprof/goroutine?debug=1").OK(), "(*Pull).Take")
	}
	caller := rig.DialWire(t, a.HTTP)
	caller.Write("POST /channel/pull" + onBilling + "&wait=5m HTTP/1.1\r\nHost: " + a.HTTP + "\r\n\r\n")
	rig.Until(t, "the pull waits at the leader", pulling)
	caller.Close()
	rig.Until(t, "the pull has ended with its caller", func() bool { return !pulling() })

	waiting := startPost(t, a, "/channel/pull"+onBilling+"&wait=1m")
	b.Publish(t, "orders", "one")
	held := receiptsOf(expectPage(t, <-waiting, "one")...)
	for _, node := range c.Nodes {
		node.Post(t, "/channel/touch"+onBilling+held, "").Is(`{"touched":1}`)
		expectPage(t, node.Get(t, "/channel/peek"+onBilling+"&state=in_flight"), "one")
		expectPage(t, node.Get(t, "/topic/messages?topic=orders"), "one")
	}
	b.Post(t, "/channel/req"+onBilling+held, "").Is(`{"requeued":1}`)
	a.Post(t, "/channel/fin"+onBilling+held, "").Fails(http.StatusConflict, "STALE_RECEIPT")
	held = receiptsOf(expectPage(t, b.Post(t, "/channel/pull"+onBilling, ""), "one")...)
	doors[2].Post(t, "/channel/fin"+onBilling+held, "").Is(`{"finished":1}`)

	asked := make(chan rig.Reply, 1)
	go func() {
		reply, _ := a.Try(t, http.MethodPost, "/request?topic=orders&timeout=1m", strings.NewReader("question"))
		asked <- reply
	}()
	held = receiptsOf(expectPage(t, b.Post(t, "/channel/pull"+onBilling+"&wait=1m", ""), "question")...)
	b.Post(t, "/channel/fin"+onBilling+held+"&reply=1", "answer").OK()
	(<-asked).Is("answer")

	large := slices.Repeat([]string{strings.Repeat("x", 500_000)}, 8)
	a.Publish(t, "orders", large...)
	expectPage(t, b.Post(t, "/channel/pull"+onBilling+"&max=8", ""), large...)

	a.Post(t, "/channel/pause"+onBilling, "").OK()
	b.Post(t, "/channel/seek"+onBilling+"&to=oldest", "").OK()
	leader.AwaitChannel(t, "orders", "billing", rig.Object{"paused": true, "depth": 10})
	a.Post(t, "/channel/empty"+onBilling, "").OK()
	leader.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 0})

	a.Post(t, "/channel/pull"+onBilling+"&max=0", "").Fails(http.StatusBadRequest, "INVALID_ARG_MAX")
	a.Get(t, "/channel/peek"+onBilling+"&only=me").Fails(http.StatusBadRequest, "INVALID_ARG_ONLY")
	a.Get(t, "/channel/peek"+onBilling+"&only=node").Fails(http.StatusNotFound, "TOPIC_NOT_FOUND")
	a.Get(t, "/channel/peek?topic=orders&channel=nobody").Fails(http.StatusNotFound, "CHANNEL_NOT_FOUND")
	for _, node := range c.Nodes {
		node.Post(t, "/topic/delete?topic=orders", "").OK()
	}
	leader.AwaitTopic(t, "orders", nil)
}

func TestADoorDecidesWhoMayFinishUndeliveredMessages(t *testing.T) {
	t.Parallel()
	const worker, ops = "worker-0123456789abcdef", "ops-0123456789abcdef"
	key := "--gossip-key-file=" + rig.File(t, "key", "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=\n")
	c := rig.StartCluster(t, 0, 3, key, "--token-file="+rig.File(t, "tokens", "root admin root-0123456789abcdef\n"))
	for _, node := range c.Nodes {
		node.API = node.WithToken("root-0123456789abcdef")
	}
	leader, _ := giveHome(t, c)
	leader.Publish(t, "orders", "one", "two")
	tokens := rig.File(t, "tokens", "worker consume "+worker+"\nops admin "+ops+"\n")
	door := c.AddNode(t, launch.Config{Args: []string{key, "--token-file=" + tokens}})
	door.Await(t, "/policy", rig.Object{"policies": []rig.Object{{"topic": "orders"}}})

	door.Post(t, "/channel/pull"+onBilling, "").Fails(http.StatusUnauthorized, "UNAUTHORIZED")
	expectPage(t, door.WithToken(worker).Post(t, "/channel/pull"+onBilling, ""), "one")
	door.WithToken(worker).Post(t, "/channel/fin"+onBilling+"&upto=newest", "").Fails(http.StatusForbidden, "FORBIDDEN")
	door.WithToken(ops).Post(t, "/channel/fin"+onBilling+"&upto=newest", "").Is(`{"finished":2}`)
	leader.AwaitLog(t, "token=ops")
}

func TestDoorsWaitOutAFailover(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*rig.Daemon, testing.TB){
		"killed":  func(d *rig.Daemon, _ testing.TB) { d.Kill() },
		"frozen":  func(d *rig.Daemon, t testing.TB) { rig.Must(t, d.Process.Freeze()) },
		"stopped": (*rig.Daemon).Stop,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := rig.StartCluster(t, 0, 3)
			leader, doors := giveHome(t, c)
			leader.Publish(t, "orders", "done", "held")
			pulled := expectPage(t, doors[0].Post(t, "/channel/pull"+onBilling+"&max=2", ""), "done", "held")
			doors[1].Post(t, "/channel/fin"+onBilling+receiptsOf(pulled[0]), "").Is(`{"finished":1}`)
			// Both doors wait, and one of them will lead.
			var polls []<-chan rig.Reply
			for i, door := range doors {
				polls = append(polls, startPost(t, door, fmt.Sprint("/channel/pull?topic=orders&wait=1m&channel=late", i)))
				leader.AwaitChannel(t, "orders", fmt.Sprint("late", i), rig.Object{"depth": 0})
			}

			fail(leader, t)
			defer leader.Kill()
			began := time.Now()
			doors[0].Post(t, "/channel/fin"+onBilling+receiptsOf(pulled[0]), "").Is(`{"finished":0}`)
			t.Logf("a finish was answered after %v", time.Since(began))
			doors[1].Post(t, "/channel/fin"+onBilling+receiptsOf(pulled[1]), "").Fails(http.StatusConflict, "STALE_RECEIPT")
			expectPage(t, doors[1].Post(t, "/channel/pull"+onBilling+"&max=2&wait=1m", ""), "held")
			doors[0].Publish(t, "orders", "new")
			for _, poll := range polls {
				expectPage(t, <-poll, "new")
			}
		})
	}
}

func TestADoorSaysWhetherARequestMayHaveTakenEffect(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 0, 3)
	leader, doors := giveHome(t, c)
	door := doors[0]
	expectPage(t, door.Get(t, "/channel/peek"+onBilling)) // leaves a stream open
	doors[1].Kill()
	rig.Must(t, leader.Process.Freeze())
	defer leader.Kill()
	expectIn(t, door.Post(t, "/channel/empty"+onBilling, "").Fails(http.StatusInternalServerError, "INTERNAL_ERROR").Text("detail"), "may or may not")
	expectIn(t, door.Post(t, "/channel/empty"+onBilling, "").Fails(http.StatusServiceUnavailable, "NO_LEADER").Text("detail"), "done nothing")
}

// withLeftovers starts a cluster in which every node has the messages old-1 to old-3, and the home new-1 and new-2.
func withLeftovers(t *testing.T) (leader *rig.Daemon, doors []*rig.Daemon) {
	t.Helper()
	c := rig.StartCluster(t, 0, 3)
	for _, node := range c.Nodes {
		node.Create(t, "orders", "billing")
		node.Publish(t, "orders", "old-1", "old-2", "old-3")
	}
	leader, doors = giveHome(t, c)
	doors[0].Publish(t, "orders", "new-1", "new-2")
	return leader, doors
}

func TestADoorReachesItsLeftoversAndTheHome(t *testing.T) {
	t.Parallel()
	leader, doors := withLeftovers(t)
	a, b := doors[0], doors[1]

	from := "oldest"
	for _, want := range [][]string{{"old-1", "old-2"}, {"old-3"}, {"new-1", "new-2"}, nil} {
		reply := a.Get(t, "/topic/messages?topic=orders&limit=2&from="+from)
		expectPage(t, reply, want...)
		from = reply.JSON().Text("next")
	}
	from = "oldest"
	for _, want := range [][]string{{"old-2"}, {"new-2"}} {
		reply := a.Get(t, "/topic/find?topic=orders&contains=-2&from="+from)
		expectPage(t, reply, want...)[0].Expect(t, rig.Object{"channels": rig.Object{"billing": rig.Object{"state": "ready"}}})
		from = reply.JSON().Text("next")
	}
	if from != "" {
		t.Errorf("a search goes on past the home, at %s", from)
	}
	id := expectPage(t, a.Get(t, "/topic/find?topic=orders&contains=new-1"), "new-1")[0].Text("id")
	expectPage(t, b.Get(t, "/topic/find?topic=orders&id="+id), "new-1")
	expectPage(t, a.Get(t, "/channel/peek"+onBilling), "old-1", "old-2", "old-3")
	a.Post(t, "/channel/fin"+onBilling+"&upto=seq:1", "").Fails(http.StatusBadRequest, "INVALID_REQUEST")

	a.Post(t, "/channel/pause"+onBilling, "").OK()
	for _, node := range []*rig.Daemon{a, leader} {
		node.AwaitChannel(t, "orders", "billing", rig.Object{"paused": true})
	}
	a.Post(t, "/channel/unpause"+onBilling, "").OK()

	own := expectPage(t, a.Post(t, "/channel/pull"+onBilling+"&max=9", ""), "old-1", "old-2", "old-3")
	others := a.Post(t, "/channel/pull"+onBilling+"&max=9", "").JSON().List("messages")
	if len(others) != 5 {
		t.Fatalf("got %v, want the leader's leftovers and the home's messages", others)
	}
	a.Post(t, "/channel/touch"+onBilling+receiptsOf(own[0]), "").Is(`{"touched":1}`)
	a.Post(t, "/channel/fin"+onBilling+receiptsOf(append(others, own...)...), "").Is(`{"finished":8}`)

	b.Publish(t, "orders", "new-3")
	expectPage(t, b.Get(t, "/channel/peek"+onBilling+"&only=home"), "new-3")
	b.Post(t, "/channel/delete"+onBilling, "").OK()
	for _, node := range []*rig.Daemon{b, leader} {
		node.AwaitChannel(t, "orders", "billing", nil)
	}
}

func TestDeadLettersFromBeforeTheHomeCanBeRedriven(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 0, 3)
	c.Nodes[0].Put(t, "/policy"+onBilling, `{"max_attempts":1}`).OK()
	for _, node := range c.Nodes {
		node.Create(t, "orders", "billing")
		node.Publish(t, "orders", "dead-1", "dead-2")
		held := receiptsOf(expectPage(t, node.Post(t, "/channel/pull"+onBilling+"&max=2", ""), "dead-1", "dead-2")...)
		node.Post(t, "/channel/req"+onBilling+held, "").OK()
		node.AwaitChannel(t, "orders", "billing", rig.Object{"dead_count": 2})
	}
	_, doors := giveHome(t, c)
	// An empty part stays for as long as dead letters may return to it.
	doors[1].Post(t, "/channel/redrive"+onBilling+"&only=node&discard=true", "").JSON().Expect(t, rig.Object{"discarded": 2})
	doors[1].AwaitTopic(t, "orders", nil)
	// The leader has two, and this door two more.
	doors[0].Post(t, "/channel/redrive"+onBilling+"&limit=3", "").JSON().Expect(t, rig.Object{"redriven": 3})
	expectPage(t, doors[0].Post(t, "/channel/pull"+onBilling+"&max=9", ""), "dead-1")
}

func TestToolsMeetAClusterTopicOnce(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"nsqctl", "nsqadmin"} {
		rig.Millrace.Path(t, program) // a build could outlast the subscription's heartbeats
	}
	c := rig.StartCluster(t, 1, 3)
	leader, doors := giveHome(t, c)
	c.Lookupds[0].AwaitProducers(t, "orders", c.Nodes...)
	doors[0].Subscribe(t, "orders", "billing", 0)
	doors[0].Publish(t, "orders", "the-only-one")

	for _, target := range []string{"orders", "orders/billing"} {
		if out := nsqctl(t, c, 0, "peek", target); strings.Count(out, "the-only-one") != 1 {
			t.Errorf("peek %s shows:\n%s", target, out)
		}
	}
	if out := nsqctl(t, c, 0, "find", "orders", "--contains=only"); strings.Count(out, "the-only-one") != 1 {
		t.Errorf("find shows:\n%s", out)
	}
	rig.ParseObject(t, nsqctl(t, c, 0, "topics", "--json")).Expect(t, rig.Object{"topics": []rig.Object{{"channels": []rig.Object{{"depth": 1}}}}})
	nsqctl(t, c, 0, "seek", "orders/billing", "oldest", "--yes")
	nsqctl(t, c, 0, "policy", "set", "orders/billing", "max_attempts=1")
	failing := doors[1].Subscribe(t, "orders", "billing", 1)
	failing.Req(failing.Message(), 0)
	leader.AwaitChannel(t, "orders", "billing", rig.Object{"dead_count": 1})
	failing.Close()
	leader.AwaitChannel(t, "orders", "billing", rig.Object{"client_count": 1})
	expectIn(t, nsqctl(t, c, 0, "redrive", "orders/billing"), "1 redriven")
	for _, route := range []string{"/channel/seek", "/channel/redrive"} {
		if leader.AwaitLog(t, route); strings.Count(leader.Log(), route) != 1 {
			t.Errorf("%s was repeated:\n%s", route, leader.Log())
		}
	}

	lookupd := "--lookupd-http-address=" + c.Lookupds[0].HTTP
	admin := rig.Millrace.Admin(t, lookupd)
	expectPage(t, admin.Get(t, "/api/messages"+onBilling), "the-only-one")
	admin.Get(t, "/api/topics/orders/billing").JSON().Expect(t, rig.Object{"depth": 1, "client_count": 1})
	for _, kit := range rig.Kits() {
		admin := kit.Admin(t, lookupd)
		succeeds := func(reply rig.Reply) { reply.JSON().Expect(t, rig.Object{"message": ""}) }
		succeeds(admin.Post(t, "/api/topics", `{"topic":"orders","channel":"audit"}`))
		succeeds(admin.Post(t, "/api/topics/orders/audit", `{"action":"pause"}`))
		leader.AwaitChannel(t, "orders", "audit", rig.Object{"paused": true})
		succeeds(admin.Post(t, "/api/topics/orders/audit", `{"action":"empty"}`))
		succeeds(admin.Do(t, http.MethodDelete, "/api/topics/orders/audit", ""))
		leader.AwaitChannel(t, "orders", "audit", nil)
	}
}

func TestFindAndRejectThroughAFailover(t *testing.T) {
	t.Parallel()
	rig.Millrace.Path(t, "nsqctl")
	c := rig.StartCluster(t, 1, 3)
	leader, doors := giveHome(t, c)
	a, b := doors[0], doors[1]
	due := time.Now().Add(time.Hour).Truncate(time.Second)
	a.Post(t, "/pub?topic=orders&key=o-1", "poison").OK()
	a.Post(t, "/pub?topic=orders&key=o-1&at="+due.UTC().Format(time.RFC3339), "later").OK()
	pulled := expectPage(t, a.Post(t, "/channel/pull"+onBilling+"&wait=30s", ""), "poison")
	b.Post(t, "/channel/req"+onBilling+"&dead=true&reason=bad"+receiptsOf(pulled...), "").Is(`{"dead":1}`)
	a.Post(t, "/pub?topic=orders&key=filler", strings.Repeat(".", 1<<20)).OK()
	for _, follower := range doors {
		rig.Until(t, "a follower has indexed its keys", func() bool {
			files, _ := filepath.Glob(filepath.Join(follower.DataPath, "volumes", "*", "topics", "topic-orders.d", "*.key"))
			return len(files) > 0
		})
	}

	leader.Kill()
	found := expectPage(t, a.Get(t, "/topic/find?topic=orders&key=o-1"), "poison", "later")
	found[0].Expect(t, rig.Object{"channels": rig.Object{"billing": rig.Object{"state": "finished"}}})
	if off := time.Unix(0, found[1].Object("channels").Object("billing").Int("due")).Sub(due); off.Abs() > time.Second {
		t.Errorf("the message is due %v off its time", off)
	}
	expectIn(t, nsqctl(t, c, 3, "find", "orders", "--key=o-1"), "held in orders.billing.dead", "rejected; bad", leader.HTTP)

	b.Kill()
	rig.Until(t, "find says what it can't search", func() bool {
		r := rig.Millrace.Run(t, "nsqctl", "--address", c.Lookupds[0].HTTP, "find", "orders", "--key=o-1")
		return r.Code == 1 && strings.Contains(r.Stderr, "so it was not searched")
	})
}
