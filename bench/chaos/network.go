//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// A network is a bridge inside the sandbox, with a namespace for each daemon.
// The harness, and so every client, sits on the bridge itself.
type network struct {
	dir    string
	bridge string
	prefix string // of its /24
	hosts  []*host
}

// A host is one network namespace, kept alive by a mount.
type host struct{ ip, namespace string }

var networksMade atomic.Uint32

func newNetwork(dir string) (*network, error) {
	id := networksMade.Add(1)
	n := &network{dir: dir, bridge: fmt.Sprint("chaos", id), prefix: fmt.Sprintf("10.%d.%d.", byte(id>>8), byte(id))}
	return n, executeAll(
		[]string{"ip", "link", "add", "name", n.bridge, "up", "type", "bridge"},
		[]string{"ip", "address", "add", n.clientIP() + "/24", "dev", n.bridge},
	)
}

func (n *network) clientIP() string { return n.prefix + "1" }

func (n *network) addHost() (*host, error) {
	number := len(n.hosts) + 2
	link := fmt.Sprintf("%sh%d", n.bridge, number)
	h := &host{ip: fmt.Sprint(n.prefix, number), namespace: filepath.Join(n.dir, link)}
	if err := os.WriteFile(h.namespace, nil, 0o600); err != nil {
		return nil, err
	}
	n.hosts = append(n.hosts, h)
	return h, executeAll(
		[]string{"unshare", "--net=" + h.namespace, "ip", "link", "set", "lo", "up"},
		[]string{"ip", "link", "add", "name", link, "master", n.bridge, "up", "type", "veth", "peer", "name", "eth0", "netns", h.namespace},
		h.inside("ip", "address", "add", h.ip+"/24", "dev", "eth0"),
		h.inside("ip", "link", "set", "eth0", "up"),
	)
}

// close frees what it can. The end of the sandbox frees the rest.
func (n *network) close() {
	for _, h := range n.hosts {
		_ = unmount(h.namespace)
	}
	_ = execute("ip", "link", "delete", n.bridge)
}

// inside returns the command line that runs argv on the host.
func (h *host) inside(argv ...string) []string {
	return append([]string{"nsenter", "--net=" + h.namespace}, argv...)
}

// block silently drops all packets from peers, and TCP to them. Dropping UDP on
// its way out would give the sender an error, which a real partition does not:
// the far side must block that.
func (h *host) block(peers []string) error {
	return execute(h.inside("nft", fmt.Sprintf(`table ip chaos {
		chain in { type filter hook input priority 0; ip saddr { %[1]s } drop; }
		chain out { type filter hook postrouting priority 0; ip daddr { %[1]s } meta l4proto tcp drop; }
	}`, strings.Join(peers, ", ")))...)
}

func (h *host) unblock() error { return execute(h.inside("nft", "delete table ip chaos")...) }

func executeAll(commands ...[]string) error {
	for _, argv := range commands {
		if err := execute(argv...); err != nil {
			return err
		}
	}
	return nil
}
