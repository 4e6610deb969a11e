package tools

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

// A ctl runs nsqctl against the daemon at one address.
type ctl struct {
	t       *testing.T
	address string
}

// answer runs a command line, whose words hold no spaces, with some input.
func (c ctl) answer(input, line string) rig.Result {
	c.t.Helper()
	return rig.Millrace.Pipe(c.t, input, "nsqctl", c.args(line)...)
}

func (c ctl) args(line string) []string {
	return append([]string{"--address", c.address, "--timeout=30s"}, strings.Fields(line)...)
}

func (c ctl) run(line string, code int, texts ...string) rig.Result {
	c.t.Helper()
	return expect(c.t, c.answer("", line), code, texts...)
}

func (c ctl) json(line string, code int) rig.Object {
	c.t.Helper()
	return rig.ParseObject(c.t, c.run(line+" --json", code).Stdout)
}

// twoNodes returns a cluster whose nodes have orders/billing, with some messages each.
func twoNodes(t *testing.T, bodies ...string) (*rig.Cluster, ctl) {
	t.Helper()
	c := rig.StartCluster(t, 1, 2)
	for _, member := range c.Members() {
		member.Await(t, "/members", rig.Object{"settled": true})
	}
	for _, node := range c.Nodes {
		node.Create(t, "orders", "billing")
		node.Publish(t, "orders", bodies...)
		node.AwaitChannel(t, "orders", "billing", rig.Object{"depth": len(bodies)})
	}
	return c, ctl{t, c.Lookupds[0].HTTP}
}

// stockNode registers a mock of NSQ's nsqd, which has orders/billing.
func stockNode(t *testing.T, lookupd *rig.Daemon) (name string) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/stats" {
			http.Error(w, `{"message":"NOT_FOUND"}`, http.StatusNotFound)
			return
		}
		fmt.Fprint(w, `{"version":"1.3.0","health":"OK","topics":[{"topic_name":"orders","channels":[{"channel_name":"billing"}]}]}`)
	}))
	t.Cleanup(server.Close)
	name = server.Listener.Addr().String()
	register(t, lookupd, name)
	return name
}

// register lists the node at an HTTP address on a lookupd, until the test ends.
func register(t *testing.T, lookupd *rig.Daemon, addr string) {
	t.Helper()
	w := rig.DialWire(t, lookupd.TCP)
	w.Write("  V1")
	w.SendBody("IDENTIFY", rig.Object{
		"broadcast_address": addr[:strings.LastIndex(addr, ":")], "hostname": "old", "version": "1.3.0",
		"tcp_port": rig.Port(addr), "http_port": rig.Port(addr),
	}.String())
	w.Packet()
	awaitListed(t, lookupd, addr)
}

func awaitListed(t *testing.T, lookupd *rig.Daemon, addr string) {
	t.Helper()
	rig.Until(t, addr+" is listed", func() bool {
		for _, n := range lookupd.Get(t, "/nodes").JSON().List("producers") {
			if fmt.Sprint(n.Text("broadcast_address"), ":", n.Int("http_port")) == addr {
				return true
			}
		}
		return false
	})
}

func TestCtlStatusAndTopics(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a", "b")
	c.Nodes[0].Create(t, "other")
	for _, member := range c.Members() {
		ctl{t, member.HTTP}.run("status", 0, c.Nodes[0].HTTP+" ok", c.Nodes[1].HTTP+" ok")
	}
	nsqctl.run("status", 0, c.Lookupds[0].HTTP+" alive")
	nsqctl.json("status", 0).Find("nodes", "node", c.Nodes[0].HTTP).Expect(t, rig.Object{
		"result": rig.Object{"health": "OK", "gossip": true, "topics": 2, "unfinished": 2},
	})
	nsqctl.run("topics", 0, "orders/billing 4 0 0", "other 0")
	nsqctl.run("topics --by-node", 0, c.Nodes[1].HTTP+" DEPTH", "orders/billing 2 0 0")
	nsqctl.json("topics ord*", 0).Expect(t, rig.Object{
		"complete": true, "topics": []rig.Object{{"topic_name": "orders", "channels": []rig.Object{{"depth": 4}}}},
	})
}

func TestCtlPolicy(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a", "b")
	nsqctl.run("policy set ord*/billing max_attempts=9 bind=eu.*,all retry_backoff=1s", 0,
		c.Nodes[0].HTTP+" done Saved.", c.Nodes[1].HTTP+" done Saved.", "warning:")
	nsqctl.run("policy unset ord*/billing retry_backoff", 0)
	nsqctl.run("policy set ord*/billing max_atempts=3", 1, "INVALID_POLICY", "max_atempts")
	nsqctl.run("policy list", 0, "ord*/billing cluster bind=eu.*,all max_attempts=9")
	ctl{t, c.Nodes[1].HTTP}.run("policy show orders/billing", 0, "max_attempts 9 cluster ord*/billing", "paused false default")

	nsqctl.run("policy set orders/billing max_depth=1", 1, "can drop messages", "nothing was changed")
	nsqctl.run("policy delete ord*/billing", 1, "max_attempts: 9 -> unset", "nothing was changed")
	nsqctl.json("policy", 0).Expect(t, rig.Object{"policies": []rig.Object{{"topic": "ord*"}}})
	expect(t, nsqctl.answer("y\n", "policy delete ord*/billing"), 0)
	c.Nodes[0].Get(t, "/policy").JSON().Expect(t, rig.Object{"policies": rig.Set{}})
}

func TestCtlPeek(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "\x1b[31mred\r\tcell\u202e\u009b", strings.Repeat("x", 100)+"end")
	c.Nodes[0].Publish(t, "orders?h.tenant=acme", "\xff\xfe")
	for _, line := range []string{"peek orders/billing", "peek orders --full", "peek orders --json"} {
		if out := nsqctl.run(line, 0).Stdout; strings.ContainsAny(out, "\x1b\r\t\u202e\u009b") || !utf8.ValidString(out) {
			t.Errorf("%s passed on a control character: %q", line, out)
		}
	}
	nsqctl.run("peek orders/billing", 0, `\x1b[31mred\r\tcell\u202e\u009b`, "x... (103B)", `\xff\xfe`)
	nsqctl.run("peek orders --full --from=time:-1h", 0, "xend", "tenant: acme")
	nsqctl.json("peek orders/billing --limit=1 --node="+c.Nodes[1].HTTP, 0).Expect(t, rig.Object{"nodes": []rig.Object{
		{"node": c.Nodes[1].HTTP, "result": rig.Object{"messages": []rig.Object{{"body": "\x1b[31mred\r\tcell\u202e\u009b"}}}},
	}})
	nsqctl.run("peek orders/billing --limit=2", 0, c.Nodes[0].HTTP+" has more; raise --limit")
	nsqctl.run("peek orders --limit=2", 0, "go on with --node="+c.Nodes[0].HTTP+" --from=seq:3")
	for _, target := range []string{"orders", "orders/billing"} {
		if said := nsqctl.run("peek --limit=3 "+target, 0).Stderr; said != "" {
			t.Errorf("all of %s was shown, and nsqctl says %q", target, said)
		}
	}

	holder := c.Nodes[0].Subscribe(t, "orders", "billing", 1)
	m := holder.Message()
	nsqctl.run("peek orders/billing --state=in_flight", 0, m.ID, "held by "+holder.LocalAddr())
	nsqctl.run("peek orders/nobody", 1, "no node has the channel orders/nobody")
}

func TestCtlSeek(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a", "b", "c")
	depths := func(want ...int) {
		t.Helper()
		for i, node := range c.Nodes {
			node.AwaitChannel(t, "orders", "billing", rig.Object{"depth": want[i]})
		}
	}
	nsqctl.run("policy set orders retention=1h", 0)
	expect(t, nsqctl.answer("no\n", "seek orders/billing newest"), 1, "on 2 nodes", "6 unfinished messages")
	depths(3, 3)
	nsqctl.run("seek orders/billing newest --yes", 0, c.Nodes[0].HTTP+" done From seq:1 to seq:4. Up to 3 messages skipped.")
	depths(0, 0)

	result := nsqctl.json("seek orders/billing time:-1h --yes", 0)
	if to := result.Text("to"); !strings.HasPrefix(to, "time:2") {
		t.Errorf("the nodes were sent %q, not one point in time", to)
	}
	depths(3, 3)
	nsqctl.run("seek orders/billing seq:2 --yes", 2, "--node")
	nsqctl.run("seek orders/billing seq:2 --yes --node="+c.Nodes[1].HTTP, 0)
	depths(3, 2)
	nsqctl.run("seek orders/billing seq:99 --yes --node="+c.Nodes[1].HTTP, 1, "OUT_OF_RANGE")
}

func TestCtlRedrive(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a", "b")
	nsqctl.run("policy set orders/billing max_attempts=1", 0)
	nsqctl.run("peek orders/billing --dead", 0)
	for _, node := range c.Nodes {
		node.AwaitChannel(t, "orders", "billing", rig.Object{"dead_topic": rig.AnyString})
		conn := node.Subscribe(t, "orders", "billing", 2)
		conn.Req(conn.Message(), 0)
		conn.Req(conn.Message(), 0)
		node.AwaitChannel(t, "orders.billing.dead", "held", rig.Object{"depth": 2})
		conn.Close()
		node.AwaitChannel(t, "orders", "billing", rig.Object{"client_count": 0, "dead_count": 2})
	}
	nsqctl.run("doctor", 0, "note dead_letters orders/billing orders.billing.dead holds 4 dead letters")

	nsqctl.run("peek orders/billing --dead --limit=1", 0, "has more")
	dead := nsqctl.json("peek orders/billing --dead", 0).Find("nodes", "node", c.Nodes[0].HTTP).Object("result")
	discard := "redrive orders/billing --discard --id=" + dead.Find("messages", "body", "a").Text("id")
	nsqctl.run(discard, 1, "drops 1 dead letter of orders/billing", "nothing was changed")
	nsqctl.run(discard+" --yes", 0, c.Nodes[0].HTTP+" done 1 discarded", c.Nodes[1].HTTP+" unchanged")
	nsqctl.run(discard+" --yes", 1, "found 0 of the 1 dead letter named")
	nsqctl.run("redrive orders/billing", 0, c.Nodes[0].HTTP+" done 1 redriven", c.Nodes[1].HTTP+" done 2 redriven")
	equal(t, c.Nodes[0].Subscribe(t, "orders", "billing", 1).Message().Body, "b")
}

func TestCtlDrain(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a", "b")
	leaving, staying := c.Nodes[0], c.Nodes[1]
	nsqctl.run("drain "+leaving.HTTP, 1, "refuse publishes", "nothing was changed")
	nsqctl.run("drain nowhere --yes", 1, "does not name one node")

	// With no consumer it waits, and says why. An interrupt leaves the drain on.
	p := start(t, rig.Millrace, "nsqctl", nsqctl.args("drain --yes "+leaving.HTTP)...)
	await(t, p.stderr, "2 messages left, 0 moved; waiting for orders/billing")
	leaving.Get(t, "/drain").JSON().Expect(t, rig.Object{"exit": true})
	expect(t, p.terminate(t), 1, "the drain goes on")
	leaving.Get(t, "/drain").JSON().Expect(t, rig.Object{"draining": true, "exit": true})
	nsqctl.run("drain", 0, leaving.HTTP+" draining", staying.HTTP+" serving", "orders/billing 2")
	nsqctl.run("drain --cancel "+leaving.HTTP, 0, "serving")
	leaving.Publish(t, "orders", "c")

	nsqctl.run("drain --handover --yes "+leaving.HTTP, 0, leaving.HTTP+" stopped yes 3 0")
	leaving.AwaitExit(t)
	staying.AwaitChannel(t, "orders", "billing", rig.Object{"depth": 5})
}

func TestCtlDrainSeesACrash(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	node.Publish(t, "orders", "a")
	p := start(t, rig.Millrace, "nsqctl", ctl{t, node.HTTP}.args("drain --yes "+node.HTTP)...)
	await(t, p.stderr, "1 message left")
	node.Kill()
	expect(t, p.wait(t), 1, "stopped answering before it was empty")
}

func TestCtlOnAMixedCluster(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a")
	lookupd := c.Lookupds[0]
	nsqctl.run("doctor", 0, "note no_consumer orders/billing", "0 problems")
	nsqctl.run("doctor --stuck-after=1ns", 1, "problem no_consumer orders/billing", "no consumer is connected")

	stock, gone := stockNode(t, lookupd), stoppedDaemon(t).HTTP
	nsqctl.run("policy set orders retention=1h", 3, stock+" failed STOCK: stock NSQ has no policies")
	seek := nsqctl.json("seek orders/billing oldest --yes", 3)
	seek.Expect(t, rig.Object{"complete": false})
	seek.Find("nodes", "node", stock).Expect(t, rig.Object{"error": rig.AnyString, "result": rig.Absent})
	seek.Find("nodes", "node", c.Nodes[0].HTTP).Expect(t, rig.Object{"error": rig.Absent, "result": rig.Object{"position": "seq:1"}})

	register(t, lookupd, gone)
	unjoined := rig.Millrace.NSQD(t, "--lookupd-tcp-address="+lookupd.TCP)
	awaitListed(t, lookupd, unjoined.HTTP)
	nsqctl.run("status", 3, gone+" unreachable", stock+" ok NSQ 1.3.0 no", "1 of 5 nodes failed")
	nsqctl.run("topics", 3, "orders/billing 2", gone)
	nsqctl.run("doctor", 1, "note stock "+stock, "problem unreachable "+gone, "problem unjoined "+unjoined.HTTP)
}

func TestCtlCountsALostNode(t *testing.T) {
	t.Parallel()
	c, nsqctl := twoNodes(t, "a")
	c.Nodes[1].Kill()
	c.Lookupds[0].AwaitNodes(t, c.Nodes[0])
	nsqctl.run("redrive orders/billing", 3, c.Nodes[1].HTTP+": it stopped answering")
	nsqctl.run("doctor", 1, "problem lost "+c.Nodes[1].HTTP)

	nsqctl.run("forget --yes "+c.Nodes[1].HTTP, 0, "Told 1 node")
	rig.Until(t, "the lookupd has forgotten it too", func() bool { return nsqctl.answer("", "status").Code == 0 })
}

func TestCtlTokensAndTLS(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123456789abcdef"
	ca, tokens := rig.NewAuthority(t), rig.File(t, "tokens", "ops admin "+token+"\n")
	host := launch.Loopback()
	cert := ca.Issue(t, "nsqd", host)
	node := rig.Millrace.Start(t, "nsqd", launch.Config{Host: host, Args: []string{
		"--token-file=" + tokens, "--tls-cert=" + cert.CertFile, "--tls-key=" + cert.KeyFile,
	}})
	node.WithToken(token).Publish(t, "orders", "hello")
	nsqctl, own := ctl{t, node.HTTP}, "--token-file="+rig.File(t, "token", token+"\n")

	nsqctl.run("topics", 0, "orders 1")
	nsqctl.run("peek orders", 1, "UNAUTHORIZED", "NSQCTL_TOKEN")
	nsqctl.run("peek orders "+own, 0, "hello")
	if r := nsqctl.run("peek orders --token-file="+tokens, 1, "one token and nothing else"); strings.Contains(r.Stderr, token) {
		t.Errorf("the token is in %q", r.Stderr)
	}
	secure := ctl{t, "https://" + node.HTTPS}
	secure.run("status", 1, "certificate")
	secure.run("peek orders --tls-root-ca-file="+ca.CertFile+" "+own, 0, "hello")
}

func TestCtlKeepsItsTokenOffPlainHTTP(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123456789abcdef"
	ca, tokens := rig.NewAuthority(t), "--token-file="+rig.File(t, "tokens", "ops admin "+token+"\n")
	key := "--gossip-key-file=" + rig.File(t, "keys", base64.StdEncoding.EncodeToString([]byte(token)))
	c := rig.StartCluster(t, 0, 1, tokens, key)
	for range 2 {
		host := launch.Loopback()
		cert := ca.Issue(t, "nsqd", host)
		c.AddNode(t, launch.Config{Host: host, Args: []string{tokens, key, "--tls-cert=" + cert.CertFile, "--tls-key=" + cert.KeyFile}})
	}
	for i, body := range []string{"on-plain", "on-first", "on-second"} {
		c.Nodes[i].WithToken(token).Publish(t, "orders", body)
	}
	c.Settle(t)

	peek := "peek orders --tls-root-ca-file=" + ca.CertFile + " --token-file=" + rig.File(t, "token", token)
	ctl{t, "https://" + c.Nodes[1].HTTPS}.run(peek, 3, "on-first", "on-second", c.Nodes[0].HTTP+": UNAUTHORIZED: it serves no HTTPS")
	ctl{t, c.Nodes[1].HTTP}.run(peek, 0, "on-plain", "on-first", "on-second")
}

func TestCtlUsage(t *testing.T) {
	t.Parallel()
	expect(t, rig.Millrace.Run(t, "nsqctl", "status"), 2, "--address")
	gone := stoppedDaemon(t).HTTP
	nsqctl := ctl{t, gone}
	nsqctl.run("status", 1, gone)
	for line, cause := range map[string]string{
		"":                                 "name a command",
		"frobnicate":                       "no command",
		"status --frob":                    "-frob",
		"seek orders/billing":              "usage: nsqctl seek",
		"seek orders oldest":               "is not TOPIC/CHANNEL",
		"seek orders/billing yesterday":    "position",
		"peek orders --dead":               "are for TOPIC/CHANNEL",
		"policy set orders retention":      "FIELD=VALUE",
		"redrive orders/billing --limit=0": "must be positive",
		"drain --handover":                 "name the node",
	} {
		nsqctl.run(line, 2, cause)
	}
}
