package conformance

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func probeDeferredBatch(t *testing.T, kit rig.Kit) string {
	node, topic := plain(t, kit), rig.Name(t)
	node.Create(t, topic, "c")
	node.Post(t, "/mpub?defer=3600000&topic="+topic, "a\nb").Is("OK")
	return fmt.Sprint(deferredOf(t, node, topic, 2), " deferred")
}

func probeMaxDefer(t *testing.T, kit rig.Kit) string {
	node := kit.NSQD(t, "--max-defer-timeout=5s")
	return fmt.Sprintf("%s %s, HTTP %d %d", answer(t, node, "DPUB t 5000", "m"), answer(t, node, "DPUB t 5001", "m"),
		node.Post(t, "/pub?topic=t&defer=5000", "m").Status, node.Post(t, "/pub?topic=t&defer=5001", "m").Status)
}

func probeAuthPost(t *testing.T, kit rig.Kit) string {
	node, auth := guarded(t, kit, "--auth-http-request-method=post")
	auth.Allow("s", everything)
	node.Dial(t).Auth("s")
	r := auth.Requests()[0]
	expectMatch(t, r.Params.Get("remote_ip"), `^127\.[\d.]+$`)
	return fmt.Sprint(r.Method, " ", r.Header.Get("Content-Type"), " ",
		rig.Object{"common_name": r.Params["common_name"], "secret": r.Params["secret"], "tls": r.Params["tls"]})
}

func probeTopologyKeys(t *testing.T, kit rig.Kit) string {
	node := plain(t, kit)
	want := rig.Object{"topology_region": "", "topology_zone": ""}
	return either(node.Dial(t).Identify(nil).Match(want) == nil && node.Get(t, "/info").JSON().Match(want) == nil, "present", "absent")
}

// subscribeFrom subscribes to t/c from a region and zone.
func subscribeFrom(t *testing.T, node *rig.Daemon, region, zone string) (*rig.Conn, rig.Object) {
	t.Helper()
	c := node.Dial(t)
	reply := c.Identify(rig.Object{"topology_region": region, "topology_zone": zone})
	c.Sub("t", "c", 1)
	c.Sync()
	return c, reply
}

func probeTopologyReported(t *testing.T, kit rig.Kit) string {
	place := func(o rig.Object) string { return o.Text("topology_region") + "/" + o.Text("topology_zone") }
	d := kit.Lookupd(t)
	node := kit.NSQD(t, registersWith(d), "--topology-region=r", "--topology-zone=z", "--enable-experiment=unknown")
	d.AwaitNodes(t, node)
	c, reply := subscribeFrom(t, node, "cr", "cz")
	c.Pub("t", "m")
	channel := node.AwaitChannel(t, "t", "c", rig.Object{
		"global_msg_count": 1, "zone_local_msg_count": rig.Absent, "region_local_msg_count": rig.Absent,
	})
	return fmt.Sprintf("IDENTIFY %s, /info %s, client %s, /nodes %s", place(reply), place(node.Get(t, "/info").JSON()),
		place(channel.List("clients")[0]), place(d.Get(t, "/nodes").JSON().List("producers")[0]))
}

func probeLocality(t *testing.T, kit rig.Kit) string {
	node := kit.NSQD(t, "--topology-region=r", "--topology-zone=z", "--enable-experiment=topology-aware-consumption")
	global, _ := subscribeFrom(t, node, "far", "far")
	region, _ := subscribeFrom(t, node, "r", "near")
	zone, _ := subscribeFrom(t, node, "r", "z")
	for i, body := range []string{"first", "second", "third"} {
		node.Publish(t, "t", body)
		node.AwaitChannel(t, "t", "c", rig.Object{"in_flight_count": i + 1})
	}
	node.AwaitChannel(t, "t", "c", rig.Object{"zone_local_msg_count": 1, "region_local_msg_count": 1, "global_msg_count": 1})
	return fmt.Sprintf("zone %s, region %s, global %s", zone.Message().Body, region.Message().Body, global.Message().Body)
}

func probeOwnVersion(t *testing.T, kit rig.Kit) string {
	want := rig.Object{"millrace_version": rig.AnyString}
	return either(plain(t, kit).Get(t, "/info").JSON().Match(want) == nil &&
		lookupd(t, kit).Get(t, "/info").JSON().Match(want) == nil, "present", "absent")
}

func probeLongDelay(t *testing.T, kit rig.Kit) string {
	return answer(t, plain(t, kit), "DPUB "+rig.Name(t)+" 86400000", "m")
}

func probeCrash(t *testing.T, kit rig.Kit) string {
	node := kit.NSQD(t)
	node.Publish(t, "t", rig.Bodies(3)...)
	node.Restart(t)
	return fmt.Sprint(node.Topic(t, "t").Int("depth"), " of 3")
}

func probeDelayAfterRestart(t *testing.T, kit rig.Kit) string {
	node := kit.NSQD(t)
	threeWays(t, node, "t")
	node.Stop(t)
	node.Restart(t)
	return fmt.Sprint(deferredOf(t, node, "t", 3), " deferred")
}

func probeOrder(t *testing.T, kit rig.Kit) string {
	node, topic, bodies := strict(t, kit), rig.Name(t), rig.Bodies(100)
	for batch := range slices.Chunk(bodies, 20) {
		node.Publish(t, topic, batch...)
	}
	return either(slices.Equal(node.Subscribe(t, topic, "c", 7).Drain(len(bodies)), bodies), "as published", "mixed")
}

func probeBackendDepth(t *testing.T, kit rig.Kit) string {
	node, topic := strict(t, kit), rig.Name(t)
	node.Publish(t, topic, rig.Bodies(10)...)
	node.Subscribe(t, topic, "c", 4)
	channel := node.AwaitChannel(t, topic, "c", rig.Object{"in_flight_count": 4})
	return fmt.Sprintf("depth %d, backend_depth %d", channel.Int("depth"), channel.Int("backend_depth"))
}

func probeNodeLookup(t *testing.T, kit rig.Kit) string {
	node, topic := plain(t, kit), rig.Name(t)
	node.Create(t, topic, "c")
	var statuses []string
	for _, route := range []string{"/lookup", "/nodes", "/topics", "/channels"} {
		statuses = append(statuses, strconv.Itoa(node.Get(t, route+"?topic="+topic).Status))
	}
	return strings.Join(statuses, " ")
}

func probeUnregisteredChannel(t *testing.T, kit rig.Kit) string {
	d, topic := lookupd(t, kit), rig.Name(t)
	register(t, d, topic+" c").do("UNREGISTER " + topic + " c")
	return either(len(d.Get(t, "/channels?topic="+topic).JSON().Strings("channels")) > 0, "lingers", "gone")
}

func probeMisspeltKey(t *testing.T, kit rig.Kit) string {
	node := kit.NSQD(t, "--config="+rig.File(t, "nsqd.cfg", "msg_timout = 1000"))
	warned := regexp.MustCompile(`WARNING: .*msg_timout.*\bmsg_timeout`).MatchString(node.Log())
	return either(warned, "names msg_timeout", "silence")
}
