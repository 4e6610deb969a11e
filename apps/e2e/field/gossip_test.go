package field

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

func TestWrongJoinIsRefusedAndAMoveIsNot(t *testing.T) {
	t.Parallel()
	production, staging := rig.StartCluster(t, 0, 1), rig.StartCluster(t, 0, 2)
	stray := staging.Nodes[1]
	stray.Publish(t, "t", "kept")
	stray.Await(t, "/members", rig.Object{"settled": true})
	stray.Stop(t)

	flags := append(production.Join(), "--data-path="+stray.DataPath)
	stray = rig.Millrace.NSQD(t, flags...)
	stray.AwaitLog(t, "belongs to another cluster")
	production.Settle(t)

	stray.Stop(t)
	rig.Must(t, os.Remove(filepath.Join(stray.DataPath, "cluster.state")))
	moved := rig.Millrace.NSQD(t, flags...)
	production.Nodes[0].AwaitNodes(t, production.Nodes[0], moved)
	moved.Await(t, "/members", rig.Object{"waiting_for": ""})
	moved.Consume(t, "t", "c", nil).Await(t, "kept")
}

func TestMissingClusterStateWaitsForAnOperator(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	node.Publish(t, "t", "a")
	node.Stop(t)
	rig.Must(t, os.Remove(filepath.Join(node.DataPath, "cluster.state")))
	node.Restart(t)
	node.AwaitLog(t, "POST /policy/confirm")
	rig.NewOperator(t, node).Await(t, "problem waiting "+node.HTTP)
	node.Await(t, "/stats?format=json", rig.Object{"awaiting_policies": true})
	if metrics := node.Get(t, "/metrics").OK(); !strings.Contains(metrics, "\nnsq_awaiting_policies 1\n") {
		t.Errorf("/metrics does not show the wait:\n%s", metrics)
	}
	node.Post(t, "/policy/confirm", "").OK()
	node.Await(t, "/stats?format=json", rig.Object{"awaiting_policies": false})
	node.Await(t, "/members", rig.Object{"waiting_for": ""})
}

func TestChannelDeletedWhileItsHolderIsDownReachesEveryNode(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 0, 3)
	deleter, holder, third := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	deleter.Create(t, "t", "x", "y")
	holder.Create(t, "t", "x", "y")
	third.AwaitProducers(t, "t", deleter, holder)
	holder.Stop(t)
	deleter.Post(t, "/channel/delete?topic=t&channel=y", "").OK()
	third.Await(t, "/channels?topic=t", rig.Object{"channels": rig.Set{"x"}})
	third.Publish(t, "t", "meanwhile")

	holder.Restart(t)
	for node, depth := range map[*rig.Daemon]int{third: 1, deleter: 0} {
		node.Await(t, "/stats?format=json&topic=t&channel=y", rig.Object{"topics": []rig.Object{{"channels": []rig.Object{{"depth": depth}}}}})
	}
}

func TestOnlyTCPIsOpenBetweenMembers(t *testing.T) {
	t.Parallel()
	name := "--cluster-name=" + rig.Name(t)
	a := behindTCPOnly(t, name)
	b := behindTCPOnly(t, name, "--join="+a.Gossip)
	a.AwaitNodes(t, a, b)
	b.AwaitNodes(t, a, b)
	a.Publish(t, "new", "m")
	b.AwaitProducers(t, "new", a)
	b.AwaitLog(t, "UDP is blocked")
	rig.NewOperator(t, b).Await(t, "problem udp_blocked "+b.HTTP)
}

// behindTCPOnly starts an nsqd whose advertised gossip address passes
// connections on, and swallows packets.
func behindTCPOnly(t *testing.T, flags ...string) *rig.Daemon {
	tcp, err := net.Listen("tcp", net.JoinHostPort(launch.Loopback(), "0"))
	rig.Must(t, err)
	t.Cleanup(func() { tcp.Close() })
	udp, err := net.ListenPacket("udp", tcp.Addr().String())
	rig.Must(t, err)
	t.Cleanup(func() { udp.Close() })
	d := rig.Millrace.NSQD(t, append(flags, rig.Gossip, "--gossip-advertise-address="+tcp.Addr().String())...)
	pipe := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from)
	}
	go func() {
		for {
			in, err := tcp.Accept()
			if err != nil {
				return
			}
			if out, err := net.Dial("tcp", d.Gossip); err != nil {
				in.Close()
			} else {
				go pipe(in, out)
				go pipe(out, in)
			}
		}
	}()
	return d
}
