package tools

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// Too few copies and blocked UDP are provoked in package field.

func TestDoctorNamesWhatHoldsAChannelBack(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 2, "--msg-timeout=15m")
	a, b := c.Nodes[0], c.Nodes[1]
	operator, nsqctl := rig.NewOperator(t, c.Lookupds[0], "--stuck-after=1s"), ctl{t, c.Lookupds[0].HTTP}
	channel := func(topic, fields string, nodes ...*rig.Daemon) {
		a.Put(t, "/policy?channel=c&topic="+topic, fields).OK()
		for _, node := range append(nodes, a) {
			node.Create(t, topic, "c")
		}
	}

	// A reminder is older than the limit, and fresh messages wait for the rate.
	channel("healthy", `{"rate":50}`)
	a.Post(t, "/pub?topic=healthy&defer=3600000", "reminder").OK()
	a.Consume(t, "healthy", "c", nil)
	time.Sleep(time.Second)
	for _, look := range []func(testing.TB) []string{operator.Doctor, operator.Overview} {
		rig.Eventually(t, func() error {
			a.AwaitChannel(t, "healthy", "c", rig.Object{"depth": 0, "deferred_count": 1})
			a.Publish(t, "healthy", rig.Bodies(25)...)
			if lines := look(t); len(lines) > 0 {
				return fmt.Errorf("a healthy cluster has %q", lines)
			}
			return nil
		})
	}

	channel("rate", `{"rate":0.001}`)
	a.Publish(t, "rate", "1", "2")
	k := a.Subscribe(t, "rate", "c", 10)
	k.Fin(k.Message())

	channel("backoff", `{"order":"key","retry_backoff":"30m"}`)
	a.Publish(t, "backoff?key=k", "1", "2")
	k = a.Subscribe(t, "backoff", "c", 10)
	k.Req(k.Message(), 0)

	channel("rdy", `{}`)
	a.Publish(t, "rdy", "1")
	a.Subscribe(t, "rdy", "c", 0)

	channel("elsewhere", `{}`, b)
	a.Subscribe(t, "elsewhere", "c", 1)
	b.Publish(t, "elsewhere", "1")

	channel("crashed", `{}`)
	a.Publish(t, "crashed", "1", "2")
	k = a.Subscribe(t, "crashed", "c", 1)
	k.Message()
	k.Close()

	channel("holding", `{}`)
	a.Publish(t, "holding", "1")
	a.Subscribe(t, "holding", "c", 1).Message()

	a.Put(t, "/policy?topic=full", `{"max_bytes":3000}`).OK()
	channel("full", `{"paused":true}`)
	channel("forward", `{"forward_to":"full"}`)
	a.Publish(t, "forward", slices.Repeat([]string{strings.Repeat("x", 1000)}, 5)...)

	channel("keys", `{"fair":true}`)
	a.Subscribe(t, "keys", "c", 1)
	for keys := range slices.Chunk(rig.Bodies(110_000), 10_000) {
		const before, after = `{"body":"x","options":{"key":"`, `"}}`
		a.Post(t, "/mpub?format=json&topic=keys", "["+before+strings.Join(keys, after+","+before)+after+"]").OK()
	}

	channel("unrouted", `{"bind":["eu.*"]}`)
	a.Publish(t, "unrouted?key=us.1", "1")

	channel("partly", `{}`, b)
	b.Post(t, "/channel/pause?topic=partly&channel=c", "").OK()

	channel("shut", `{}`)
	a.Post(t, "/topic/pause?topic=shut", "").OK()
	a.Publish(t, "shut", "1")

	channel("dying", `{"max_attempts":3,"dead_topic":"shared"}`)
	channel("sound", `{"max_attempts":3,"dead_topic":"shared"}`)
	a.Publish(t, "dying", "poison")
	k = a.Subscribe(t, "dying", "c", 1)
	for range 3 {
		k.Req(k.Message(), 0)
	}

	operator.AwaitOnly(t,
		"problem rate rate/c", "problem backoff backoff/c", "problem rdy_zero rdy/c", "problem no_consumer elsewhere/c On "+b.HTTP,
		"problem no_consumer crashed/c", "problem stuck holding/c", "problem forward_blocked forward/c", "note paused full/c",
		"problem unrouted unrouted 1 message", "problem partly_paused partly/c", "note paused shut", "note dead_letters shared/held",
		"problem keys_full keys/c", "problem stuck keys/c")

	nsqctl.run("topics", 0, "paused on 1 of 2 nodes", "topic paused")
	for topic, want := range map[string]rig.Object{"sound": {"dead_letters": 0, "shared_dead_letters": 1}, "shut": {"topic_paused": true}} {
		operator.Admin.Await(t, "/api/live?topic="+topic, rig.Object{"topics": []rig.Object{{"channels": []rig.Object{want}}}})
	}
	letters := nsqctl.json("peek dying/c --dead", 0).Find("nodes", "node", a.HTTP).Object("result")
	letters.Find("messages", "body", "poison").Expect(t, rig.Object{"attempts": 3})

	receipt := b.Post(t, "/channel/pull?topic=elsewhere&channel=c", "").JSON().List("messages")[0].Text("receipt")
	refusal := a.Post(t, "/channel/fin?topic=elsewhere&channel=c&receipt="+url.QueryEscape(receipt), "").Fails(http.StatusConflict, "STALE_RECEIPT")
	if detail := refusal.Text("detail"); !strings.Contains(detail, "the node that gave it") || strings.Contains(detail, "timed out") {
		t.Errorf("a FIN on the wrong node is refused with %q", detail)
	}
}

func TestDoctorComparesTheNodesSetups(t *testing.T) {
	t.Parallel()
	const token, other = "0123456789abcdef0123456789abcdef", "fedcba9876543210fedcba9876543210"
	key := "--gossip-key-file=" + rig.File(t, "keys", base64.StdEncoding.EncodeToString([]byte(token)))
	line, oddTokens := "ops admin "+token+"\n", rig.File(t, "tokens", "ops admin "+other+"\n")
	c := rig.StartCluster(t, 0, 0)
	lookupd := c.AddLookupd(t, key)
	add := func(flags ...string) *rig.Daemon { return c.AddNode(t, launch.Config{Args: append(flags, key)}) }
	small := add("--token-file="+rig.File(t, "tokens", line), "--max-dedup-ids=1")
	local := add("--token-file="+rig.File(t, "tokens", "# the same\n"+line),
		"--config="+rig.File(t, "nsqd.cfg", "[[policy]]\ntopic = \"orders\"\nretention = \"77h\"\n"))
	odd, open := add("--token-file="+oddTokens), add(rig.StartAuthServer(t, nil).Flag())
	c.Settle(t)
	small.WithToken(token).Publish(t, "orders?dedup=a", "1")
	small.WithToken(token).Publish(t, "orders?prepare=b", "2")

	operator := rig.NewOperator(t, lookupd)
	lasting := []string{
		"problem dedup_full " + small.HTTP, "problem transactions_full " + small.HTTP, "problem policies_differ " + local.HTTP + " Its config file has other policies than that of 127.",
		"problem http_open " + open.HTTP, "problem tokens_differ " + open.HTTP + " It has no tokens",
	}
	operator.AwaitOnly(t, append(lasting, "problem tokens_differ "+odd.HTTP)...)
	ctl{t, lookupd.HTTP}.run("policy show orders", 0, "On "+local.HTTP+":", "retention 77h")

	// Anyone may read these, so nothing in them may depend on what the tokens are.
	public := func() string {
		return odd.Get(t, "/info").OK() + odd.Stats(t, "include_mem=false").Text("config_policies")
	}
	before := public()
	rig.Must(t, os.WriteFile(oddTokens, []byte(line), 0o600))
	odd.Signal(t, syscall.SIGHUP)
	operator.AwaitOnly(t, lasting...)
	equal(t, public(), before)
	lookupd.Get(t, "/members").JSON().Find("members", "gossip_address", odd.Gossip).Expect(t, rig.Object{"tokens": "set 1"})
}

func TestDoctorMissesLostData(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 4)
	lookupd, wiped, stopped, drained := c.Lookupds[0], c.Nodes[1], c.Nodes[2], c.Nodes[3]
	operator, nsqctl := rig.NewOperator(t, lookupd), ctl{t, lookupd.HTTP}
	stopped.Create(t, "orders", "billing")
	stopped.Publish(t, "orders", rig.Bodies(900)...)
	stopped.Post(t, "/drain", "").OK()
	operator.AwaitOnly(t, "note draining "+stopped.HTTP)

	nsqctl.run("drain --yes "+drained.HTTP, 0, "stopped")
	operator.Admin.Await(t, "/api/live", rig.Object{"departed": []rig.Object{{"node": drained.HTTP, "drained": true}}})

	stopped.Stop(t)
	wiped.Kill()
	rig.Must(t, wiped.Process.Wipe())
	wiped.Restart(t)
	want := []string{"problem disk_lost " + wiped.HTTP, "problem stopped " + stopped.HTTP}
	operator.AwaitOnly(t, want...)
	operator.Admin.Await(t, "/api/live", rig.Object{"total": rig.Object{"lacks": rig.Set{stopped.HTTP}}})
	nsqctl.run("status", 3, wiped.HTTP+" disk_lost", stopped.HTTP+" stopped", "900 unfinished", "2 problems")

	// Without the only lookupd, nsqadmin still has the nodes. A new one learns what is missed.
	lookupd.Kill()
	rig.Until(t, "the overview misses just the lookupd", func() bool {
		lines := slices.DeleteFunc(operator.Overview(t), func(line string) bool { return !strings.HasPrefix(line, "problem unreachable") })
		return len(lines) == 1 && strings.Contains(lines[0], lookupd.HTTP)
	})
	operator.Admin.Get(t, "/api/nodes/"+wiped.HTTP).OK()
	lookupd.Restart(t)
	operator.AwaitOnly(t, want...)

	nsqctl.run("forget "+wiped.HTTP, 1, "The node itself goes on", "nothing was changed")
	nsqctl.run("forget --yes "+wiped.HTTP, 0, "Told 2 nodes")
	nsqctl.run("forget --yes "+stopped.HTTP, 0)
	operator.AwaitOnly(t)
	nsqctl.run("status", 0, wiped.HTTP+" ok")
	nsqctl.run("forget --yes "+wiped.HTTP, 1, "is running")

	// A node that has lost only the file with its identity still has its messages.
	kept := c.Nodes[0]
	kept.Publish(t, "kept", "1")
	kept.Kill()
	rig.Must(t, os.Remove(filepath.Join(kept.DataPath, "cluster.state")))
	kept.Restart(t)
	kept.Await(t, "/members", rig.Object{"settled": true, "waiting_for": ""})
	operator.AwaitOnly(t, "note no_channel kept")
}

func TestDoctorFindsNoFaultWithOlderNodes(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 1)
	stock := rig.Stock.NSQD(t, "--lookupd-tcp-address="+c.Lookupds[0].TCP)
	release := rig.Release.NSQD(t, c.Join()...)
	operator := rig.NewOperator(t, c.Lookupds[0], "--stuck-after=1s")
	for _, node := range []*rig.Daemon{c.Nodes[0], stock, release} {
		node.Create(t, "orders", "billing")
		node.Post(t, "/pub?topic=orders&defer=3600000", "reminder").OK()
		node.Subscribe(t, "orders", "billing", 1)
	}
	c.Lookupds[0].AwaitProducers(t, "orders", c.Nodes[0], stock, release)
	time.Sleep(time.Second) // the reminders become older than the limit
	operator.AwaitOnly(t, "note stock "+stock.HTTP)
}
