package conformance

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

// listen returns a socket on which nothing is accepted unless the test does so.
func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	rig.Must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func registersWith(d *rig.Daemon) string { return "--lookupd-tcp-address=" + d.TCP }

// eachPairing runs test with every kit's nsqd against every kit's nsqlookupd.
func eachPairing(t *testing.T, test func(t *testing.T, nodes, lookupds rig.Kit)) {
	rig.EachKit(t, func(t *testing.T, nodes rig.Kit) {
		for _, lookupds := range rig.Kits() {
			t.Run(fmt.Sprint("with ", lookupds), func(t *testing.T) { test(t, nodes, lookupds) })
		}
	})
}

// awaitRegistered waits until the lookupds list a topic. NSQ's nsqd gives a
// lookupd one second to answer and tries again at the next change, so this
// keeps making changes.
func awaitRegistered(t *testing.T, node *rig.Daemon, topic string, lookupds ...*rig.Daemon) {
	t.Helper()
	for _, d := range lookupds {
		rig.Until(t, fmt.Sprint(d, " lists ", topic), func() bool {
			node.Create(t, rig.Name(t)+"#ephemeral")
			r := d.Get(t, "/lookup?topic="+topic)
			return r.Status == 200 && len(r.JSON().List("producers")) > 0
		})
	}
}

func TestNodeIdentifiesItself(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		l := listen(t)
		kit.NSQD(t, "--lookupd-tcp-address="+l.Addr().String(), "--broadcast-tcp-port=1234", "--broadcast-http-port=1235", "--broadcast-address=node.invalid")
		rig.Must(t, l.SetDeadline(time.Now().Add(rig.Patience)))
		conn, err := l.Accept()
		rig.Must(t, err)
		w := rig.NewWire(t, conn)
		if line := w.Line(); line != "  V1IDENTIFY" {
			t.Fatalf("got %q, want the magic and IDENTIFY", line)
		}
		rig.ParseObject(t, w.Packet()).Expect(t, rig.Object{
			"broadcast_address": "node.invalid", "hostname": hostname(t), "tcp_port": 1234, "http_port": 1235, "version": "1.3.0",
		})
		w.Write(rig.Sized("not JSON"))
		w.ExpectClosed()
	})
}

func TestNodeRegisters(t *testing.T) {
	eachPairing(t, func(t *testing.T, nodes, lookupds rig.Kit) {
		d := lookupds.Lookupd(t)
		node := nodes.NSQD(t, registersWith(d))
		d.AwaitNodes(t, node)
		node.Create(t, "t", "c", "e#ephemeral")
		node.Publish(t, "bare", "m")
		awaitLookup(t, d, "t", 1, "c", "e#ephemeral")
		d.AwaitProducers(t, "bare", node)
		d.Discover(t, "bare", "c", nil).Await(t, "m")

		// After a lost connection it registers everything again.
		d.Restart(t)
		awaitRegistered(t, node, "t", d)
		awaitLookup(t, d, "t", 1, "c", "e#ephemeral")

		node.Post(t, "/channel/delete"+on("t", "e#ephemeral"), "").OK()
		awaitLookup(t, d, "t", 1, "c")
		node.Post(t, "/topic/delete?topic=t", "").OK()
		d.AwaitProducers(t, "t")

		node.Stop(t)
		d.AwaitNodes(t)
		node.Restart(t)
		d.AwaitProducers(t, "bare", node)
	})
}

func TestChannelsArePrecreated(t *testing.T) {
	eachPairing(t, func(t *testing.T, nodes, lookupds rig.Kit) {
		first, second := lookupds.Lookupd(t), lookupds.Lookupd(t)
		first.Create(t, "t", "a", "e#ephemeral")
		second.Create(t, "t", "b")
		node := nodes.NSQD(t, patient(registersWith(first), registersWith(second))...)
		node.Create(t, "sign")
		awaitRegistered(t, node, "sign", first, second)

		node.Dial(t).Pub("t", "the first message")
		node.AwaitTopic(t, "t", rig.Object{"channels": []rig.Object{{"channel_name": "a", "depth": 1}, {"channel_name": "b", "depth": 1}}})

		// A lookupd that is down holds nobody up.
		first.Kill()
		second.Create(t, "u", "b")
		node.Publish(t, "u", "m")
		node.AwaitChannel(t, "u", "b", rig.Object{"depth": 1})
	})
}

func TestLookupdsChangeAtRunTime(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		old, next := kit.Lookupd(t), kit.Lookupd(t)
		node := kit.NSQD(t, "--config="+rig.File(t, "nsqd.cfg", fmt.Sprintf("nsqlookupd_tcp_addresses = [%q]", old.TCP)))
		node.Create(t, "t")
		old.AwaitProducers(t, "t", node)

		list := fmt.Sprintf("[%q]", next.TCP)
		node.Put(t, "/config/nsqlookupd_tcp_addresses", list).Is(list)
		expectConfig(t, node, "nsqlookupd_tcp_addresses", list)
		next.AwaitProducers(t, "t", node)
		old.AwaitNodes(t)
	})
}
