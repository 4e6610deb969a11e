package conformance

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func probeUnderstatedBatch(t *testing.T, kit rig.Kit) string {
	c := strict(t, kit).Dial(t)
	c.Write("MPUB " + rig.Name(t) + "\n" + rig.Int32(1) + rig.Batch(slices.Repeat([]string{bytesOf(maxMsgSize)}, 5)...))
	return c.Reply().Code()
}

func probeTopicOfBadBatch(t *testing.T, kit rig.Kit) string {
	node, topic := plain(t, kit), rig.Name(t)
	expectMatch(t, answer(t, node, "MPUB "+topic, rig.Batch()), "E_BAD_BODY")
	return either(node.Topic(t, topic) != nil, "created", "absent")
}

func probeSecondIdentify(t *testing.T, kit rig.Kit) string {
	return either(sampled(t, kit, 200, 1, 99) > 100, "second applies", "first applies")
}

// Of 40,000 messages, 1% and 2% are each at least seven standard deviations from 600.
func probeSampleRate(t *testing.T, kit rig.Kit) string {
	return either(sampled(t, kit, 40000, 1) < 600, "1%", "2%")
}

func probeNoFlushTimer(t *testing.T, kit rig.Kit) string {
	node, topic := plain(t, kit), rig.Name(t)
	c := node.Dial(t)
	c.Identify(rig.Object{"output_buffer_timeout": -1, "heartbeat_interval": 60000})
	c.Sub(topic, "c", 10)
	node.Publish(t, topic, "delivered")
	return c.Message().Body
}

func probeSpilledDelays(t *testing.T, kit rig.Kit) string {
	node := kit.NSQD(t, "--mem-queue-size=1")
	for range 3 {
		node.Post(t, "/pub?topic=t&defer=3600000", "m").OK()
	}
	node.Create(t, "t", "c")
	return fmt.Sprint(deferredOf(t, node, "t", 3), " of 3 deferred")
}

func probeDiskFailure(t *testing.T, kit rig.Kit) string {
	var node *rig.Daemon
	if kit == rig.Stock {
		node = kit.NSQD(t, "--mem-queue-size=0")
		rig.Must(t, os.RemoveAll(node.DataPath))
	} else {
		node = kit.NSQD(t, fmt.Sprint("--min-free-bytes=", int64(1)<<60))
	}
	codes := []string{answer(t, node, "PUB t", "m"), answer(t, node, "MPUB t", rig.Batch("m")), answer(t, node, "DPUB t 1", "m")}
	pub := node.Post(t, "/pub?topic=t", "m")
	if health := node.Stats(t, "").Text("health"); health == "OK" {
		t.Error("health is OK")
	}
	return fmt.Sprintf("%s, /pub %d %s, /ping %d",
		strings.Join(codes, " "), pub.Status, rig.ParseObject(t, pub.Body).Text("message"), node.Get(t, "/ping").Status)
}

func probeDebugActions(t *testing.T, kit rig.Kit) string {
	node := plain(t, kit)
	return fmt.Sprint(node.Put(t, "/debug/setblockrate?rate=0", "").Status, node.Post(t, "/debug/freememory", "").Status)
}

func probePubCounts(t *testing.T, kit rig.Kit) string {
	node := plain(t, kit)
	c := node.Dial(t)
	c.Pub(rig.Name(t), "m")
	c.Pub(rig.Name(t), "m")
	return fmt.Sprint(len(node.Stats(t, "").Find("producers", "remote_address", c.LocalAddr()).List("pub_counts")), " listed")
}

func probeCipherName(t *testing.T, kit rig.Kit) string {
	ca := rig.NewAuthority(t)
	node := kit.NSQD(t, ca.Flags(t)...)
	c, err := secure(t, node, ca.Client(nil))
	rig.Must(t, err)
	c.Sub("t", "c", 0)
	client := node.AwaitChannel(t, "t", "c", onlyClient(rig.Object{"tls_version": "TLS1.3"})).List("clients")[0]
	return regexp.MustCompile(`^[a-zA-Z]*`).FindString(client.Text("tls_cipher_suite"))
}

func probeQuickStatsd(t *testing.T, kit rig.Kit) string {
	statsd := newCollector(t)
	kit.NSQD(t, statsd.flag(), "--statsd-interval=100ms", "--statsd-prefix=").Publish(t, "t", "m")
	statsd.awaitPushes(t, 2, "", map[string]int64{"topic.t.depth|g": 1})
	return "pushed"
}

func probeIntegerBool(t *testing.T, kit rig.Kit) string {
	return kit.NSQD(t, "--config="+rig.File(t, "nsqd.cfg", "snappy = 0")).Get(t, "/config/snappy").OK()
}

func probeNegativeSize(t *testing.T, kit rig.Kit) string {
	p := dialV1(t, lookupd(t, kit))
	p.Write("IDENTIFY\n" + rig.Int32(-1))
	code, _, _ := strings.Cut(p.Packet(), " ")
	return code
}

func probeLingeringName(t *testing.T, kit rig.Kit) string {
	d, topic := lookupd(t, kit), rig.Name(t)+"#ephemeral"
	p := register(t, d, topic)
	p.Close()
	rig.Until(t, "the peer is gone", func() bool { return p.in(d) == nil })
	return either(slices.Contains(d.Get(t, "/topics").JSON().Strings("topics"), topic), "lingers", "gone")
}

func probeWildcardDelete(t *testing.T, kit rig.Kit) string {
	d := kit.Lookupd(t)
	d.Create(t, "t")
	d.Post(t, "/topic/delete?topic=*", "")
	return either(len(d.Get(t, "/topics").JSON().Strings("topics")) == 0, "deletes all", "deletes none")
}
