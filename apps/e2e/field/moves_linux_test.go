package field

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

func TestFrozenNodeGoesAndComesBack(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 2)
	lookupd, frozen, other := c.Lookupds[0], c.Nodes[0], c.Nodes[1]
	frozen.Publish(t, "t", "backlog")
	lookupd.AwaitProducers(t, "t", frozen)

	rig.Must(t, frozen.Process.Freeze())
	timed(t, "frozen node gone", func() { lookupd.AwaitNodes(t, other) })
	rig.Must(t, frozen.Process.Thaw())
	timed(t, "thawed node back", func() { lookupd.AwaitProducers(t, "t", frozen) })
	lookupd.Discover(t, "t", "c", nil).Await(t, "backlog")
}

func TestSeedNameResolvesElsewhere(t *testing.T) {
	t.Parallel()
	// The node gets a hosts file of its own, and no other source of names.
	etc := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(etc, "nsswitch.conf"), []byte("hosts: files\n"), 0o600))
	pointAt := func(seed *rig.Daemon) {
		next := filepath.Join(etc, "next")
		rig.Must(t, os.WriteFile(next, []byte(seed.Process.Host()+" seed.test\n"), 0o600))
		rig.Must(t, os.Rename(next, filepath.Join(etc, "hosts")))
	}
	wrapper := withMounts(t, `mount --bind "$0" /etc`, etc)

	c := rig.StartCluster(t, 1, 0)
	first := c.Lookupds[0]
	port, name := fmt.Sprint(rig.Port(first.Gossip)), "--cluster-name="+c.Name
	pointAt(first)
	node := rig.Millrace.Start(t, "nsqd", launch.Config{
		Args:    []string{name, "--join=seed.test:" + port},
		Env:     []string{"GODEBUG=netdns=go"},
		Wrapper: wrapper,
	})
	node.Publish(t, "t", "backlog")
	first.AwaitProducers(t, "t", node)

	first.Kill()
	host := launch.Loopback()
	second := rig.Millrace.Start(t, "nsqlookupd", launch.Config{
		Host: host,
		Args: []string{name, "--gossip-address=" + net.JoinHostPort(host, port)},
	})
	pointAt(second)
	timed(t, "listed by the new seed", func() { second.AwaitProducers(t, "t", node) })
	second.Discover(t, "t", "c", nil).Await(t, "backlog")
}
